"""A fitted image model: how it labels features, and how it is kept as a dataset."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.model.decisions import Decisions
from firstsight.pipelines.images.model.examples import Examples, ranks_in_class
from firstsight.pipelines.images.model.paper import PaperHead
from firstsight.pipelines.images.model.prototypes import PrototypeHead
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
    calibration: Array | None = None
    sample_feature: Array | None = None
    sample_class: Array | None = None

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Self:
        head = PrototypeHead if "whitening" in dataset else PaperHead
        model: Self = _read(cls, dataset, head=_read(head, dataset))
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
        features = self.sample_feature.astype(np.float32)
        return self.head, Examples(features, classes, ranks, self.seen_vector[:fitted], self.unseen_vector)

    def without_sample(self) -> Self:
        """A much smaller model to send to workers, which still predicts the same."""
        return replace(self, sample_feature=None, sample_class=None)

    def standardise(self, features: Array) -> Array:
        return standardise(features, self.center, self.scale)

    def predict(self, features: Array, wanted: Collection[str]) -> dict[str, Array]:
        """The `wanted` variables for each image: `embedding`, or any attribute of `Decisions`."""
        results: dict[str, Array] = {}
        step = _ROWS if getattr(self.head, "reference", None) is None else _ROWS_PER_SEARCH
        for start in range(0, len(features), step):
            standard = self.standardise(features[start : start + step])
            embedding, scores = self.head.score(standard, self.seen_vector, self.unseen_vector)
            decisions = Decisions(scores, self.threshold, self.sharpness, self.calibration)
            for name in wanted:
                values = embedding if name == "embedding" else getattr(decisions, name)
                if not start:
                    results[name] = np.empty((len(features), *values.shape[1:]), values.dtype)
                results[name][start : start + step] = values
        return results


def standardise(features: Array, center: Array, scale: float) -> Array:
    """Centred and scaled, in float32. Centring comes before rounding, so a large offset costs no digits."""
    standard = features.astype(np.promote_types(features.dtype, np.float32))
    standard -= center.astype(standard.dtype)
    standard /= scale
    return standard.astype(np.float32, copy=False)


def threshold_keeping(novelty: Array, share: float) -> float:
    """The threshold that leaves this share of the images unflagged."""
    threshold = float(np.quantile(novelty, share))
    # The margin keeps copies of a training image seen, however they round.
    return float(np.float32(threshold + 1e-5 * max(abs(threshold), 1)))


def flatten(holder: Any) -> Mapping[str, Any]:
    """The fields of a dataclass and of those within it, apart from any that is None."""
    values: dict[str, Any] = {}
    for name, value in vars(holder).items():
        if value is not None:
            values |= flatten(value) if is_dataclass(value) else {name: value}
    return values


def _read(holder: Any, dataset: xr.Dataset, **values: Any) -> Any:
    """The inverse of `flatten`: an instance of the dataclass `holder`, from the variables of a dataset."""
    for field in fields(holder):
        if is_dataclass(field.type):
            values[field.name] = _read(field.type, dataset)
        elif field.name in dataset:
            array = dataset[field.name].values
            values[field.name] = array if array.ndim else array.item()
    return holder(**values)
