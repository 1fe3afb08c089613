"""Choosing the weights that blend the scorers: logistic regressions on held-out images."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from firstsight.pipelines.images.arrays import Array, concat_columns
from firstsight.pipelines.images.fit.folds import ClassFold, ScoredFold
from firstsight.pipelines.images.fit.logistic import fit_conditional_logit, fit_logistic
from firstsight.pipelines.images.model.head import NAME_SCORERS, blend
from firstsight.pipelines.images.model.profile import moments

# The priors and lower bounds, chosen on the training files of CIFAR-10, CIFAR-100, grocery and banking77.
_SEEN_PRIOR, _MIN_SEEN = np.array([3.0, 0.8, 3, 0.3]), np.array([0.1, 0, 0, 0])  # by seen scorer
_NAME_PRIOR, _MIN_NAME = np.array([12.0, 0, 0]), np.array([1.0, 0, 0])  # by name scorer
_NAME_PRIOR_IF_PAIRED = np.array([3.0, 0, 1])
_FOR_DISTRACTORS = np.array([0.0, 22, 0])  # added to the prior as the share of distractors grows
_GATE_PRIOR = np.array([12.0, 2, 3, 4, 10, 0.3, 4, 0.5, 0.5])  # by novelty feature
_MIN_GATE = np.array([1.0, 0, 0, 0, 0, 0, 0, 0, 0])
_SEEN_PENALTY = 20.0  # divided by the number of images
_NAME_PENALTY, _GATE_PENALTY = 1.0, 0.5  # divided by the number of seen classes
_WRONG_WEIGHT = 0.3  # in the gate's fit, of an image that would get a wrong label on its own side
# Judgements.
_NAME_IMAGES = 4000  # bounds the time of the regression
_OUTLIER_MARGIN = 2.0  # novelty is at most this many deviations below that by the nearest prototype alone


def choose_seen_blend(scores: Array, is_true: Array) -> Array:
    """The weights under which held-out images are likeliest to get their classes, among some candidates.

    `scores` has shape (image, candidate, scorer), and `is_true` marks each image's class.
    """
    rows = np.asarray(is_true.any(axis=1))
    truth, penalty = is_true[rows].argmax(axis=1), _SEEN_PENALTY / len(rows)
    return fit_conditional_logit(scores[rows], truth, np.ones(len(truth)), _SEEN_PRIOR, penalty, _MIN_SEEN)


def choose_name_blend(scored: Sequence[ScoredFold], classes: int, is_paired: bool) -> Array:
    """The weights of the scorers under which the hidden classes' images are likeliest to get their names."""
    prior = _NAME_PRIOR_IF_PAIRED if is_paired else _NAME_PRIOR
    if not scored or not len(scored[0][0].fitted.unseen_vectors):
        return prior.astype(np.float32)
    cases = []
    for fold, evidence in scored:
        rows = np.flatnonzero(fold.is_novel)[: _NAME_IMAGES // len(scored)]
        missing = np.zeros_like(evidence.names[0])
        terms = np.stack([evidence.names.get(scorer, missing)[rows] for scorer in NAME_SCORERS], axis=2)
        cases.append((terms, fold.held.classes[rows] - len(fold.fitted.seen_vectors), fold.weights[rows]))
    terms, truth, weights = concat_columns(cases)
    # Prototypes alone are a good prior among likely names, and a poor one among many distractors.
    distractor_share = 0 if is_paired else 1 - (truth.max() + 1) / terms.shape[1]
    prior = prior + distractor_share**2 * _FOR_DISTRACTORS
    return fit_conditional_logit(terms, truth, weights, prior, _NAME_PENALTY / classes, _MIN_NAME)


def choose_gate(scored: Sequence[ScoredFold], name_blend: Array, classes: int) -> Array:
    """The weights that turn novelty features into log odds. Images that can get their label count most."""
    cases = []
    for fold, evidence in scored:
        unseen = blend(evidence.names, name_blend)
        right = fold.is_right(blend(evidence.seen, _SEEN_PRIOR), unseen) | (not unseen.shape[1])
        cases.append((fold, evidence.novelty_features(unseen), np.where(right, 1, _WRONG_WEIGHT)))
    return fit_gate(cases, classes)


def fit_gate(cases: Sequence[tuple[ClassFold, Array, Array | float]], classes: int) -> Array:
    """As `choose_gate`, from each fold with the novelty features and the weights of its held-out images."""
    if not cases:
        return _GATE_PRIOR.astype(np.float32)
    # Each model gets a threshold of its own, so a shift of a whole fold tells nothing.
    features, is_novel, weights = concat_columns(
        (values - values[~fold.is_novel].mean(axis=0), fold.is_novel, fold.weights * weight)
        for fold, values, weight in cases
    )
    weights /= np.bincount(is_novel, weights)[is_novel.astype(int)]
    # The intercept's prior is the value at which the prior weights give mean log odds of zero.
    prior = np.append(_GATE_PRIOR, -np.average(features @ _GATE_PRIOR, weights=weights))
    terms, lowest = np.c_[features, np.ones(len(features))], np.append(_MIN_GATE, -np.inf)
    return fit_logistic(terms, is_novel, weights, prior, _GATE_PENALTY / classes, lowest)[:-1]


def outlier_line(features: Array, gate: Array) -> Array:
    """The line from the first novelty feature to the least novelty, given those of held-out seen images.

    The gate's weights come from the hidden classes, and need not hold for an image that is unlike them all.
    """
    (mean, deviation), (plain_mean, plain_deviation) = moments(features @ gate), moments(features[:, 0])
    slope = deviation / plain_deviation
    return np.array([slope, mean - _OUTLIER_MARGIN * deviation - slope * plain_mean], np.float32)


def auroc(scores: Array, is_positive: Array) -> float:
    """The chance that a positive case scores above a negative one."""
    ranks, positives = pd.Series(scores).rank().to_numpy(), int(is_positive.sum())
    return float(ranks[is_positive].mean() - (positives + 1) / 2) / (len(scores) - positives)
