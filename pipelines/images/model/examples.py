"""Labelled images, as a model is fitted on them and as it keeps a sample of them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from firstsight.pipelines.images.arrays import Array

FOLDS = 5  # the usual number for cross-validation


@dataclass(frozen=True)
class Examples:
    """Labelled images of the seen classes, and the unit vectors of all class names."""

    features: Array  # centred and scaled, in float32
    classes: Array  # each image's row in `seen_vectors`
    ranks: Array  # each image's place among those of its class, in a shuffled order
    folds: Array  # the fold of cross-validation that holds each image out
    seen_vectors: Array
    unseen_vectors: Array
    origin: Array | None = None  # where the raw features' zero lies, if they share the names' space

    def where(self, rows: Array) -> Self:
        per_image = ("features", "classes", "ranks", "folds")
        return replace(self, **{name: getattr(self, name)[rows] for name in per_image})

    def is_held(self, fold: int) -> Array:
        """Which images a fold holds out. A class that lies wholly in one fold is never held out."""
        inside = self.folds == fold
        return np.asarray(inside & (np.bincount(self.classes, ~inside)[self.classes] > 0))

    def split(self) -> tuple[Self, Self]:
        """The training and held-out parts of the first fold that holds any image out."""
        held = next(rows for rows in map(self.is_held, range(FOLDS)) if rows.any())
        return self.where(~held), self.where(held)

    def class_sums(self, values: Array) -> Array:
        """Add up values of shape (image, ...) by class."""
        order = np.argsort(self.classes, kind="stable")
        starts = np.searchsorted(self.classes[order], np.arange(1, len(self.seen_vectors)))
        return np.stack([values[rows].sum(axis=0) for rows in np.split(order, starts)])


def ranks_in_class(classes: Array, keys: Array) -> Array:
    """Each row's place among the rows of its class, in the order of their keys."""
    order = np.lexsort((keys, classes))
    ranks = np.empty(len(order), np.intp)
    ranks[order] = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return ranks
