"""A fitted image model: how it labels features, and how it is kept as a dataset."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import xarray as xr

from firstsight.pipelines.images.heads import Array, log_softmax
from firstsight.pipelines.images.paper import PaperHead
from firstsight.pipelines.images.prototypes import PrototypeHead
from firstsight.storage.schemas.images import IMAGE_MODEL

UNKNOWN = "unknown"

_ROWS = 1024  # at a time, so that the intermediate arrays stay in cache
_ROWS_PER_SEARCH = 16_384  # a search for neighbours first has to lay out all the references


@dataclass(frozen=True)
class Model:
    """Its fields and its head's are the variables of the model dataset, and are described there."""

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

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Self:
        def values(holder: Any) -> dict[str, Any]:
            found = {
                field.name: dataset[field.name].values for field in fields(holder) if field.name in dataset
            }
            return {name: array if array.ndim else array.item() for name, array in found.items()}

        head = PrototypeHead if "whitening" in dataset else PaperHead
        return cls(**values(cls), head=head(**values(head)))

    def to_dataset(self, **attrs: Any) -> xr.Dataset:
        values = vars(self) | vars(self.head) | {"head": None}
        return IMAGE_MODEL.dataset({k: v for k, v in values.items() if v is not None}, **attrs)

    @property
    def names(self) -> Array:
        """The name of each class number."""
        return np.array([*self.seen_class, *(list(self.unseen_class) or [UNKNOWN])], np.dtypes.StringDType())

    def judge(self, features: Array, wanted: Collection[str]) -> dict[str, Array]:
        """The wanted variables of a predictions dataset, or `probabilities` of shape (image, class).

        Labels are class numbers. The seen classes come first, then the unseen ones or else `UNKNOWN`.
        """
        results: dict[str, Array] = {}
        step = _ROWS if getattr(self.head, "reference", None) is None else _ROWS_PER_SEARCH
        for start in range(0, len(features), step):
            verdicts = self._verdicts(features[start : start + step])
            for name in wanted:
                if not start:
                    results[name] = np.empty((len(features), *verdicts[name].shape[1:]), verdicts[name].dtype)
                results[name][start : start + step] = verdicts[name]
        return results

    def _verdicts(self, features: Array) -> dict[str, Array]:
        standard = standardise(features, self.center, self.scale)
        embedding, novelty, seen, unseen = self.head.score(standard, self.seen_vector, self.unseen_vector)
        if not unseen.shape[1]:
            unseen = np.zeros((len(features), 1), np.float32)
        is_novel = novelty > self.threshold
        seen_label, unseen_label = seen.argmax(axis=1), seen.shape[1] + unseen.argmax(axis=1)
        # Novelty gives the odds of the best unseen class against the best seen one.
        odds = self.sharpness * (novelty - self.threshold)[:, None]
        logits = [seen - seen.max(axis=1, keepdims=True), unseen - unseen.max(axis=1, keepdims=True) + odds]
        probabilities = np.exp(log_softmax(np.hstack(logits)))
        return {
            "embedding": embedding,
            "novelty": novelty,
            "is_novel": is_novel,
            "label": np.where(is_novel, unseen_label, seen_label),
            "seen_label": seen_label,
            "unseen_label": unseen_label,
            "probabilities": probabilities,
            "confidence": probabilities.max(axis=1),
        }


def standardise(features: Array, center: Array, scale: float) -> Array:
    """As float32. float64 is centred before it is rounded, so that a large offset costs no digits."""
    standard = features.astype(np.promote_types(features.dtype, np.float32))
    standard -= center.astype(standard.dtype)
    standard /= scale
    return standard.astype(np.float32, copy=False)
