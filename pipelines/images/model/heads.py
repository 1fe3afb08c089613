"""What the two methods share: the examples that they learn from, and the scores that they give."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from firstsight.pipelines.images.arrays import Array

FOLDS = 5


class Scores(NamedTuple):
    """A head's view of some images.

    `seen` and `unseen` are logits of shape (image, class). `fit` is negative where no name fits the image.
    """

    novelty: Array
    seen: Array
    unseen: Array
    fit: Array


@dataclass(frozen=True)
class Examples:
    """Labelled images of the seen classes, and the unit vectors of all class names.

    Attributes:
        features: Centred and scaled, in float32.
        classes: Each image's row in `seen_vectors`.
        ranks: Each image's place among those of its class, in a shuffled order.
    """

    features: Array
    classes: Array
    ranks: Array
    seen_vectors: Array
    unseen_vectors: Array

    def where(self, rows: Array) -> Self:
        return replace(self, features=self.features[rows], classes=self.classes[rows], ranks=self.ranks[rows])

    def split(self, fold: int = 0) -> tuple[Self, Self]:
        """The images to fit on, and a fifth of each class held out, unless it has only one."""
        held = ((self.ranks - 1) % FOLDS == fold) & (np.bincount(self.classes)[self.classes] > 1)
        return self.where(~held), self.where(held)

    def class_sums(self, values: Array) -> Array:
        """Add up values of shape (image, ...) by class."""
        order = np.argsort(self.classes, kind="stable")
        starts = np.searchsorted(self.classes[order], np.arange(1, len(self.seen_vectors)))
        return np.stack([values[rows].sum(axis=0) for rows in np.split(order, starts)])


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    logs: Array = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return logs


def softmax(logits: Array) -> Array:
    weights: Array = np.exp(logits - logits.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def log_sum_exp(logits: Array) -> Array:
    most = logits.max(axis=1)
    total: Array = most + np.log(np.exp(logits - most[:, None]).sum(axis=1))
    return total


def ranks_in_class(classes: Array, keys: Array) -> Array:
    """Each row's place among the rows of its class, in the order of their keys."""
    order = np.lexsort((keys, classes))
    ranks = np.empty(len(order), np.intp)
    ranks[order] = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return ranks


def ridge(inputs: Array, moments: Array, decay: float) -> Array:
    """The weights W that minimise mean |inputs W - targets|² + decay |W|², given inputs' × targets."""
    gram = (inputs.T @ inputs).astype(np.float64) + decay * len(inputs) * np.eye(inputs.shape[1])
    return np.linalg.solve(gram, moments).astype(np.float32)
