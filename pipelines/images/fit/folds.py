"""Cross-validation over classes: in each fold, some seen classes are hidden and stand in for unseen ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.estimation import ClassStatistics
from firstsight.pipelines.images.model.examples import Examples

_MIN_CLASSES = 4  # two to hide and two to fit on
# The rest are judgements, which trade the noise of the estimates against the time of a fit.
_FOLDS, _FOLDS_OF_FEW_CLASSES, _FEW_CLASSES = 8, 12, 16  # few classes give noisy folds, and cheap ones
_MAX_IMAGES, _MAX_CLASSES, _MAX_NAMES = 12_000, 400, 100  # in one fold


@dataclass(frozen=True)
class ClassFold:
    """Images to fit on, and held-out images that include the hidden classes, which are numbered last."""

    fitted: Examples
    held: Examples
    statistics: ClassStatistics

    @property
    def is_novel(self) -> Array:
        return self.held.classes >= len(self.fitted.seen_vectors)

    @property
    def weights(self) -> Array:
        """Of the held-out images. Classes count equally, and the seen and the novel each add up to 1."""
        shares = 1 / np.bincount(self.held.classes)[self.held.classes]
        return np.asarray(shares / np.bincount(self.is_novel, shares)[self.is_novel.astype(int)])

    def is_right(self, seen: Array, unseen: Array) -> Array:
        """Whether the logits would label each image rightly if the gate made no mistake.

        With no unseen names, a flag is all that a novel image needs.
        """
        named = unseen.argmax(axis=1) + seen.shape[1] == self.held.classes if unseen.shape[1] else True
        return np.where(self.is_novel, named, seen.argmax(axis=1) == self.held.classes)


def class_folds(examples: Examples) -> Iterator[ClassFold]:
    """The folds, of which there are none with too few classes.

    A fold has as many names to choose from as the model will: real unseen names join it as distractors.
    """
    classes, named = len(examples.seen_vectors), len(examples.unseen_vectors)
    if classes < _MIN_CLASSES:
        return
    count = min(classes, _MAX_CLASSES)
    hidden = max(min(named or count, count // 4), 2)
    fit, held_out = examples.where(examples.ranks < _MAX_IMAGES // count).split()
    random, order = np.random.default_rng(0), np.arange(0)
    for fold in range(_FOLDS if count > _FEW_CLASSES else _FOLDS_OF_FEW_CLASSES):
        # Every class is hidden once before any is hidden again.
        order = np.roll(order, hidden) if fold % (count // hidden) else random.permutation(classes)
        number, vectors, kept = np.argsort(order), examples.seen_vectors[order], count - hidden
        distractors = random.permutation(named)[: max(min(named, _MAX_NAMES) - hidden, 0)]
        names = np.vstack([vectors[kept : count if named else 0], examples.unseen_vectors[distractors]])
        fitted = Examples(fit.features, number[fit.classes], fit.ranks, vectors[:kept], names)
        held = Examples(held_out.features, number[held_out.classes], held_out.ranks, vectors[:kept], names)
        fitted, held = fitted.where(fitted.classes < kept), held.where(held.classes < count)
        if 0 < (held.classes >= kept).sum() < len(held.classes):
            center = fitted.features.mean(axis=0)
            fitted, held = (replace(part, features=part.features - center) for part in (fitted, held))
            yield ClassFold(fitted, held, ClassStatistics(fitted))
