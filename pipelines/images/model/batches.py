"""Estimating a batch's share of novel images, and its drift, from the novelty of its images.

The novelty of a batch is a mixture of two distributions, that of seen images and that of novel ones. The
model knows both from cross-validation, so their shares can be found by the likelihood of the batch. This is
the estimation of class priors under label shift, with the posterior mean in place of the usual EM.
"""

import numpy as np
from scipy.special import softmax

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.model.profile import (
    DEFAULT_NOVEL_SHARE,
    USUAL_SEPARATION,
    BatchEstimate,
    NoveltyProfile,
    class_medians,
    smoothed_counts,
)

# Judgements.
_PRIOR_IMAGES = 20  # the default share weighs as much as this many images of the batch
_SHARES, _SEPARATIONS = (np.arange(250) + 0.5) / 250, np.linspace(0.45, 1.25, 9)  # the posterior's grid
_MIN_DRIFT_IMAGES = 50
MIN_CLASS_SHARE = 0.3  # of its share in training, for a class to count as present in a batch
_DRIFT_ERRORS = 2.5  # standard errors by which a shift must exceed zero
_MAX_DRIFT = 4.0  # in levels; images that have moved further are no longer taken for the same classes
# Chosen on the training files of CIFAR-10, CIFAR-100 and grocery.
_SEPARATION_DEVIATION = 0.12  # of its prior
# Novel images shift the classes too, by this many levels times their share, and by `_SURE_DRIFT` at most.
_SHIFT_BY_NOVEL, _MIN_DRIFT, _SURE_DRIFT = 0.55, 0.22, 0.5


class BatchEstimator:
    """Holds a table of likelihoods, so that each of many batches costs little."""

    def __init__(self, profile: NoveltyProfile) -> None:
        self._profile = profile
        ratios = np.stack([profile.likelihood_ratio(separation) for separation in _SEPARATIONS])
        mixtures = 1 + _SHARES[:, None, None] * (ratios - 1)
        # Each mixture is scaled to add up to 1, since a ratio that never falls is not quite a density ratio.
        self._log_likelihood = np.log(mixtures / (mixtures @ profile.seen_density)[:, :, None])
        novel, seen = _PRIOR_IMAGES * DEFAULT_NOVEL_SHARE, _PRIOR_IMAGES * (1 - DEFAULT_NOVEL_SHARE)
        of_share = (novel - 1) * np.log(_SHARES) + (seen - 1) * np.log(1 - _SHARES)
        of_separation = -np.square((_SEPARATIONS - USUAL_SEPARATION) / _SEPARATION_DEVIATION) / 2
        self._log_prior = of_share[:, None] + of_separation

    def __call__(self, novelty: Array, labels: Array) -> BatchEstimate:
        """From the novelty and the seen labels of a batch's images. One image alone gets the default."""
        if len(novelty) < 2:
            return BatchEstimate()
        steady = self._given(novelty, drift=0.0)
        shift, error = class_shift(self._profile, novelty, labels)
        needed = min(_MIN_DRIFT + _SHIFT_BY_NOVEL * steady.novel_share, _SURE_DRIFT)
        has_drifted = max(needed, _DRIFT_ERRORS * error) <= shift <= _MAX_DRIFT
        return self._given(novelty, round(shift, 2)) if has_drifted else steady

    def _given(self, novelty: Array, drift: float) -> BatchEstimate:
        # The batch is smoothed as the densities were, or their extra width would hide novel images.
        counts = smoothed_counts(self._profile.levels(novelty, drift), self._profile.bandwidth)
        posterior = softmax(self._log_likelihood @ counts + self._log_prior)
        share, separation = posterior.sum(axis=1) @ _SHARES, posterior.sum(axis=0) @ _SEPARATIONS
        return BatchEstimate(round(float(share), 3), drift, round(float(separation), 2))


def class_shift(profile: NoveltyProfile, novelty: Array, labels: Array) -> tuple[float, float]:
    """How many levels the seen classes of a batch have moved since training, and the standard error of that.

    Novel images also raise the levels of the classes that they resemble, but they swell those classes. So
    the half of the classes that has swollen least must have moved too, and most classes must be present.
    """
    fitted = labels < len(profile.class_level)
    if fitted.sum() < _MIN_DRIFT_IMAGES:
        return 0.0, 0.0
    medians, counts = class_medians(profile.levels(novelty), labels, len(profile.class_level))
    shifts, swelling = medians - profile.class_level, counts / (profile.class_share * fitted.sum())
    present = swelling >= MIN_CLASS_SHARE
    if 2 * profile.class_share[present].sum() <= 1:
        return 0.0, 0.0
    lean = present & (swelling <= np.median(swelling[present]))
    # The error of a median is 1.25 times that of a mean, and at least that of so many single images.
    error = 1.25 * max(shifts[lean].std() / lean.sum() ** 0.5, counts[lean].sum() ** -0.5)
    return float(min(np.median(shifts[lean]), np.median(shifts[present]))), float(error)
