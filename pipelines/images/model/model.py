"""A fitted image model: how it labels features, and how it is kept as a dataset."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import xarray as xr

from firstsight.pipelines.images.arrays import Array, concat_columns
from firstsight.pipelines.images.model.decisions import Decisions, Scores
from firstsight.pipelines.images.model.examples import FOLDS, Examples, ranks_in_class
from firstsight.pipelines.images.model.head import PrototypeHead
from firstsight.pipelines.images.model.paper import PaperHead
from firstsight.pipelines.images.model.profile import BatchEstimate, BatchGates, NoveltyProfile
from firstsight.pipelines.images.model.stored import flatten, unflatten, upgraded
from firstsight.storage.errors import InputError
from firstsight.storage.schemas.images import IMAGE_MODEL

UNKNOWN = "unknown"

# How many images are scored at a time. Both are judgements.
_ROWS = 1024  # few enough for the intermediate arrays to stay in cache
_ROWS_PER_SEARCH = 16_384  # more for the LoOP gate, whose every search first lays out all the references


@dataclass(frozen=True)
class ImageModel:
    """Its fields and its head's are the variables of the model dataset, and are described in its schema."""

    seen_class: Array
    unseen_class: Array
    seen_vector: Array
    unseen_vector: Array
    center: Array
    scale: float
    threshold: float
    keep_seen: float
    sharpness: float
    head: PrototypeHead | PaperHead
    is_fixed: bool = True
    profile: NoveltyProfile | None = None
    label_calibration: Array | None = None
    reviewed_class: Array | None = None
    sample_feature: Array | None = None
    sample_class: Array | None = None
    sample_fold: Array | None = None
    sample_novelty: Array | None = None

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Self:
        values = upgraded(dataset)
        head = unflatten(PrototypeHead if "whitening" in values else PaperHead, values)
        model: Self = unflatten(cls, values, head=head)
        return model

    def to_dataset(self, **attrs: Any) -> xr.Dataset:
        return IMAGE_MODEL.dataset(flatten(self), **attrs)

    @property
    def names(self) -> Array:
        """The name of each class number."""
        return np.array([*self.seen_class, *self.unseen_class, UNKNOWN], np.dtypes.StringDType())

    def require_training_sample(self, step: str) -> tuple[PrototypeHead, Examples]:
        """The default head and its sample of training images. Without them, the error names `step`."""
        if isinstance(self.head, PaperHead) or self.sample_feature is None or self.sample_class is None:
            raise InputError(f"{step} needs a model of the default method: fit it without --method paper")
        classes, fitted = self.sample_class.astype(np.intp), len(self.head.space.seen_prototype)
        ranks = ranks_in_class(classes, np.arange(len(classes)))
        folds = (ranks - 1) % FOLDS if self.sample_fold is None else self.sample_fold
        features, origin = self.sample_feature.astype(np.float32), self.head.scorers.zero_shot.text_origin
        vectors = self.seen_vector[:fitted], self.unseen_vector
        return self.head, Examples(features, classes, ranks, folds, *vectors, origin)

    def without_sample(self) -> Self:
        """A much smaller model to send to workers, which still predicts the same."""
        return replace(self, sample_feature=None, sample_class=None, sample_fold=None, sample_novelty=None)

    def standardise(self, features: Array) -> Array:
        return standardise(features, self.center, self.scale)

    def given_share(self, novel_share: float | Literal["auto"]) -> BatchEstimate:
        """What is assumed of a batch that is not surveyed: the share that the user gave, or the default."""
        if novel_share == "auto":
            return BatchEstimate()
        if self.profile is None:
            raise InputError(
                "--novel-share needs a model of the default method: with --method paper, fit with --keep-seen"
            )
        return BatchEstimate(novel_share)

    def novelty_and_labels(self, features: Array) -> tuple[Array, Array]:
        """Each image's novelty and seen label, which do not depend on its batch."""
        chunks = map(self._score, np.split(features, range(_ROWS, len(features), _ROWS)))
        novelty, labels = concat_columns((scores.novelty, scores.seen.argmax(axis=1)) for scores in chunks)
        return novelty, labels.astype(np.int16)

    def threshold_for(self, batch: BatchEstimate) -> float:
        """The threshold for a batch. One that the user fixed moves only with the batch's drift."""
        if self.profile is None:
            return self.threshold
        if self.is_fixed:
            return self.threshold + batch.drift * self.profile.novelty_deviation
        return self.profile.threshold(batch)

    def predict(
        self,
        features: Array,
        wanted: Collection[str],
        batches: Sequence[BatchEstimate] = (BatchEstimate(),),
        batch_of: Array | None = None,
    ) -> dict[str, Array]:
        """The `wanted` variables for each image: `embedding`, or any attribute of `Decisions`.

        `batch_of` gives each image's place in `batches`, if there are several.
        """
        thresholds = np.array([self.threshold_for(batch) for batch in batches], np.float32)
        gates = self.profile and BatchGates(self.profile, batches)
        places = np.zeros(len(features), np.intp) if batch_of is None else batch_of
        step = _ROWS if getattr(self.head, "reference", None) is None else _ROWS_PER_SEARCH
        embedding = np.empty((len(features) * ("embedding" in wanted), self.seen_vector.shape[1]), np.float32)
        names, parts = [name for name in wanted if name != "embedding"], []
        for rows in (slice(start, start + step) for start in range(0, len(features), step)):
            scores = self._score(features[rows], embedding[rows] if len(embedding) else None)
            level, probability = gates(scores.novelty, places[rows]) if gates else (None, None)
            threshold = thresholds[places[rows]]
            found = Decisions(scores, threshold, self.sharpness, level, probability, self.label_calibration)
            parts.append([getattr(found, name) for name in names])
        results = dict(zip(names, concat_columns(parts), strict=True)) | {"embedding": embedding}
        return {name: results[name] for name in wanted}

    def _score(self, features: Array, embedding: Array | None = None) -> Scores:
        """The images' scores. It also fills in their `embedding`, if that is given."""
        standard = self.standardise(features)
        if isinstance(self.head, PaperHead):
            mapped, scores = self.head.score(standard, self.seen_vector, self.unseen_vector)
            if embedding is not None:
                embedding[:] = mapped
            return scores
        images = self.head.space.project(standard)
        if embedding is not None:
            self.head.embed(images.points, self.seen_vector, embedding)
        return self.head.score(images)


def standardise(features: Array, center: Array, scale: float) -> Array:
    """Centred and scaled, in float32. Centring comes before rounding, so a large offset costs no digits."""
    standard: Array = features - center.astype(np.promote_types(features.dtype, np.float32))
    standard /= scale
    return standard.astype(np.float32, copy=False)


def threshold_keeping(novelty: Array, share: float) -> float:
    """The threshold that leaves this share of the images unflagged."""
    threshold = float(np.quantile(novelty, share))
    # The margin keeps copies of a training image seen, however they round.
    return float(np.float32(threshold + 1e-5 * max(abs(threshold), 1)))
