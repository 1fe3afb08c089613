"""Cross-validation over classes: in each fold, some seen classes are hidden and stand in for unseen ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.estimation import ClassStatistics
from firstsight.pipelines.images.model.examples import FOLDS, Examples
from firstsight.pipelines.images.model.head import ScorerOutputs

_MIN_CLASSES = 4  # two to hide and two to fit on
# The rest are judgements, which trade the noise of the estimates against the time of a fit.
_MIN_FOLDS, _MAX_FOLDS = 5, 8  # between them, as many as it takes to hide every class
_FOLDS_OF_FEW_CLASSES, _FEW_CLASSES = 12, 16  # few classes give noisy folds, and cheap ones
_HIDDEN_IMAGES = 40  # of a hidden class are scored, beside those that the fold holds out anyway
_MAX_IMAGES, _MAX_PER_CLASS, _MAX_CLASSES, _MAX_NAMES = 12_000, 400, 400, 100  # in one fold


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


ScoredFold = tuple[ClassFold, ScorerOutputs]  # with the scores of its held-out images


def class_folds(examples: Examples) -> Iterator[ClassFold]:
    """The folds, of which there are none with too few classes.

    A fold has as many names to choose from as the model will: real unseen names join it as distractors.
    """
    classes, named = len(examples.seen_vectors), len(examples.unseen_vectors)
    if classes < _MIN_CLASSES:
        return
    count = min(classes, _MAX_CLASSES)
    hidden = max(min(named or count, count // 4), 2)
    examples = examples.where(examples.ranks < min(_MAX_IMAGES // count, _MAX_PER_CLASS))
    splits = [held for held in map(examples.is_held, range(FOLDS)) if held.any()]
    folds = (
        np.clip(count // hidden, _MIN_FOLDS, _MAX_FOLDS) if count > _FEW_CLASSES else _FOLDS_OF_FEW_CLASSES
    )
    random, order = np.random.default_rng(0), np.arange(0)
    for fold, is_held in zip(range(folds), cycle(splits)):
        # Every class is hidden once before any is hidden again.
        order = np.roll(order, hidden) if fold % (count // hidden) else random.permutation(classes)
        numbers, vectors, kept = (
            np.argsort(order)[examples.classes],
            examples.seen_vectors[order],
            count - hidden,
        )
        distractors = random.permutation(named)[: max(min(named, _MAX_NAMES) - hidden, 0)]
        names = np.vstack([vectors[kept : count if named else 0], examples.unseen_vectors[distractors]])
        renumbered = replace(examples, classes=numbers, seen_vectors=vectors[:kept], unseen_vectors=names)
        is_held = is_held | (numbers >= kept) & (examples.ranks < _HIDDEN_IMAGES)
        fitted, held = (
            renumbered.where(~is_held & (numbers < kept)),
            renumbered.where(is_held & (numbers < count)),
        )
        if (held.classes < kept).any():
            center = fitted.features.mean(axis=0)
            origin = None if examples.origin is None else examples.origin - center
            fitted, held = (replace(x, features=x.features - center, origin=origin) for x in (fitted, held))
            yield ClassFold(fitted, held, ClassStatistics(fitted))
