"""How the novelty of seen images and of novel ones is distributed, and what that means for a threshold.

Novelty is measured in levels here: standard deviations from the mean of held-out seen images.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri, softmax

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.model.examples import Examples

DEFAULT_NOVEL_SHARE = 0.05  # a judgement: novel images are rare
LEVELS = np.linspace(-6, 12, 361)  # at which the distributions are tabulated

# Judgements.
_BANDWIDTH = 0.8  # of the density estimates, in levels, before it is divided by the fifth root of the count
_STRANGE_SHARE = 0.02  # of novel images are unlike any hidden class, and may have any positive level
_ASSUMED_LEVEL, _ASSUMED_NAMED = 1.5, 0.6  # novel images' mean level and share of right names, if unmeasured
_MIN_DENSITY, _MIN_RATIO = 1e-7, 1e-3  # keep the likelihood ratio finite, and above zero
_CLASS_PRIOR_IMAGES = 3  # the weight of the overall median in each class's usual level
_BEYOND_SEEN = 1.0  # an image this many levels above every held-out seen image is always flagged
# Chosen on the training files of CIFAR-10, CIFAR-100, grocery and banking77.
_NOVEL_WORTH = 1.3  # of a right label for a novel image, where one for a seen image is worth 1
# Real novel images stand out less than the hidden classes did, which faced fewer seen classes.
USUAL_SEPARATION = 0.9  # the ratio of their mean levels


class BatchEstimate(NamedTuple):
    novel_share: float = DEFAULT_NOVEL_SHARE
    drift: float = 0.0  # how many levels more novel than in training the batch's seen images look
    separation: float = USUAL_SEPARATION  # the levels of its novel images, over those of the hidden classes


@dataclass(frozen=True)
class NoveltyProfile:
    """Its fields are variables of the model dataset, and are described in its schema."""

    novelty_mean: float
    novelty_deviation: float
    highest_level: float
    class_level: Array
    class_share: Array
    seen_density: Array
    novel_density: Array
    seen_accuracy: Array
    novel_accuracy: Array
    bandwidth: float

    @classmethod
    def of(cls, novelty: Array, labels: Array, classes: int, novel_levels: Array, accuracy: Array) -> Self:
        """From the novelty and seen labels of held-out seen images, and the levels of novel ones.

        `accuracy` has shape (2, level): how often a seen and a novel image get the right label, if the gate
        makes no mistake.
        """
        mean, deviation = moments(novelty)
        levels = (novelty - mean) / deviation
        bandwidth = _BANDWIDTH / len(levels) ** 0.2
        seen, novel = (smoothed_counts(values, bandwidth) / len(values) for values in (levels, novel_levels))
        medians, counts = class_medians(levels, labels, classes)
        usual = (counts * medians + _CLASS_PRIOR_IMAGES * np.median(levels)) / (counts + _CLASS_PRIOR_IMAGES)
        shares = (counts + 1) / (counts + 1).sum()
        return cls(
            mean,
            deviation,
            float(levels.max()),
            usual,
            shares,
            seen + _MIN_DENSITY,
            novel,
            accuracy[0],
            accuracy[1],
            bandwidth,
        )

    @classmethod
    def assumed(cls, novelty: Array, labels: Array, held: Examples) -> Self:
        """As `of`, where no hidden classes showed how novel images score. `held` has the true labels."""
        novel_levels = _ASSUMED_LEVEL + ndtri((np.arange(200) + 0.5) / 200)
        named = _ASSUMED_NAMED if len(held.unseen_vectors) > 1 else 1
        accuracy = np.outer([(labels == held.classes).mean(), named], np.ones(len(LEVELS)))
        return cls.of(novelty, labels, len(held.seen_vectors), novel_levels, accuracy)

    def levels(self, novelty: Array, drift: Array | float = 0.0) -> Array:
        return np.asarray((novelty - self.novelty_mean) / self.novelty_deviation - drift)

    def threshold(self, batch: BatchEstimate) -> float:
        """The novelty above which flags give the batch the most right labels."""
        gain = (
            _NOVEL_WORTH * batch.novel_share * self.likelihood_ratio(batch.separation) * self.novel_accuracy
        )
        gain = (gain - (1 - batch.novel_share) * self.seen_accuracy) * self.seen_density
        level = min(LEVELS[np.cumsum(gain[::-1])[::-1].argmax()], self.highest_level + _BEYOND_SEEN)
        return float(self.novelty_mean + self.novelty_deviation * (level + batch.drift))

    def likelihood_ratio(self, separation: float) -> Array:
        """Of novel to seen at each level. An isotonic regression removes the noise of the thin tails."""
        from scipy.optimize import isotonic_regression  # here, since steps with no model start without it

        nearer = (1 - separation) * (self.novel_density @ LEVELS)
        novel = np.interp(LEVELS + nearer, LEVELS, self.novel_density, left=0, right=0)
        novel = (1 - _STRANGE_SHARE) * novel + _STRANGE_SHARE * (LEVELS > 0) / (LEVELS > 0).sum()
        both = novel + self.seen_density
        share = isotonic_regression(novel / both, weights=both).x
        return np.asarray(np.maximum(share / (1 - share), _MIN_RATIO))


class BatchGates:
    """What the estimates of several batches mean for their images, each of which has its batch's `place`."""

    def __init__(self, profile: NoveltyProfile, batches: Sequence[BatchEstimate]) -> None:
        self._profile = profile
        self._shares, self._drifts, self._separations = np.array(batches).T
        self._ratios = {one: profile.likelihood_ratio(one) for one in set(self._separations)}

    def __call__(self, novelty: Array, places: Array) -> tuple[Array, Array]:
        """Each image's level, less its batch's drift, and the probability that it is novel."""
        levels = self._profile.levels(novelty, self._drifts[places])
        odds, shares, separations = np.empty(len(levels)), self._shares[places], self._separations[places]
        for separation, ratios in self._ratios.items():
            rows = separations == separation
            odds[rows] = np.interp(levels[rows], LEVELS, ratios) * shares[rows]
        return levels, odds / (odds + (1 - shares))


def moments(novelty: Array) -> tuple[float, float]:
    """The mean and standard deviation that turn the novelty of seen images into levels."""
    return float(novelty.mean(dtype=np.float64)), max(float(novelty.std(dtype=np.float64)), 1e-4)


def smoothed_counts(levels: Array, bandwidth: float) -> Array:
    """How many images lie at each of `LEVELS`, under a Gaussian kernel."""
    places = np.rint(np.interp(levels, LEVELS, np.arange(len(LEVELS)))).astype(np.intp)
    places, counts = np.unique(places, return_counts=True)
    return np.asarray(counts @ softmax(-0.5 * np.square((LEVELS[places, None] - LEVELS) / bandwidth), axis=1))


def class_medians(levels: Array, labels: Array, classes: int) -> tuple[Array, Array]:
    """The median level and the number of the images with each of the first `classes` labels."""
    ordered, counts = levels[np.lexsort((levels, labels))], np.bincount(labels, minlength=classes)[:classes]
    starts = np.cumsum(counts) - counts
    middles = np.clip(starts + np.stack([(counts - 1) // 2, counts // 2]), 0, len(ordered) - 1)
    return ordered[middles].mean(axis=0), counts
