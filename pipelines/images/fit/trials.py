"""Trials, in each of which some of the seen classes play the unseen."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.model.heads import Examples
from firstsight.pipelines.images.model.space import Moments

_TRIALS, _TRIALS_OF_FEW, _FEW = 8, 12, 16  # few classes give noisy trials, and cheap ones
_IMAGES = 12_000
_FEWEST_CLASSES, _MOST_CLASSES, _MOST_NAMES = 4, 400, 100


@dataclass(frozen=True)
class Trial:
    """Images to fit on and images to judge. The classes that play the unseen are numbered last."""

    fitted: Examples
    held: Examples
    moments: Moments

    @property
    def is_novel(self) -> Array:
        return self.held.classes >= len(self.fitted.seen_vectors)

    @property
    def weights(self) -> Array:
        """Each class counts the same, and each side adds up to 1."""
        shares = 1 / np.bincount(self.held.classes)[self.held.classes]
        return np.asarray(shares / np.bincount(self.is_novel, shares)[self.is_novel.astype(int)])

    def is_right(self, seen: Array, unseen: Array) -> Array:
        """Whether its own side's scores label each image right. With no names, a flag is right."""
        named = unseen.argmax(axis=1) + seen.shape[1] == self.held.classes if unseen.shape[1] else True
        return np.where(self.is_novel, named, seen.argmax(axis=1) == self.held.classes)


def make_trials(examples: Examples) -> Iterator[Trial]:
    """None with too few classes.

    A trial has as many names to choose from as the model will: the real unseen names make up the number.
    """
    classes, named = len(examples.seen_vectors), len(examples.unseen_vectors)
    if classes < _FEWEST_CLASSES:
        return
    count = min(classes, _MOST_CLASSES)
    hidden = max(min(named or count, count // 4), 2)
    fit, held = examples.where(examples.ranks < _IMAGES // count).split()
    random, order = np.random.default_rng(0), np.arange(0)
    for trial in range(_TRIALS if count > _FEW else _TRIALS_OF_FEW):
        # Every class takes its turn before any has a second one.
        order = np.roll(order, hidden) if trial % (count // hidden) else random.permutation(classes)
        number, vectors, kept = np.argsort(order), examples.seen_vectors[order], count - hidden
        rivals = random.permutation(named)[: max(min(named, _MOST_NAMES) - hidden, 0)]
        names = np.vstack([vectors[kept : count if named else 0], examples.unseen_vectors[rivals]])
        fitted, judged = (
            Examples(part.features, number[part.classes], part.ranks, vectors[:kept], names).where(
                number[part.classes] < limit
            )
            for part, limit in ((fit, kept), (held, count))
        )
        if 0 < (judged.classes >= kept).sum() < len(judged.classes):
            center = fitted.features.mean(axis=0)
            fitted, judged = (replace(part, features=part.features - center) for part in (fitted, judged))
            yield Trial(fitted, judged, Moments(fitted))
