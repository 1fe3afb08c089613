"""Fitting the default head. Its weights and thresholds are chosen by cross-validation over seen classes.

H is the usual figure of merit in zero-shot learning: the harmonic mean of seen and unseen accuracy.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import log_softmax

from firstsight.pipelines.images.arrays import Array, concat_columns
from firstsight.pipelines.images.estimation import ClassStatistics, fit_prototype_map, out_of_fold
from firstsight.pipelines.images.fit.folds import ClassFold, class_folds
from firstsight.pipelines.images.fit.logistic import fit_conditional_logit, fit_logistic
from firstsight.pipelines.images.fit.scorers import fit_class_map, fit_scorers
from firstsight.pipelines.images.model.decisions import (
    CALIBRATION_TERMS,
    OUTCOMES,
    UNNAMED,
    Decisions,
    Scores,
)
from firstsight.pipelines.images.model.examples import Examples
from firstsight.pipelines.images.model.model import threshold_keeping
from firstsight.pipelines.images.model.prototypes import (
    NO_NAME_FLOOR,
    Projection,
    PrototypeHead,
    ScoreWeights,
    Space,
    blend_scorers,
)
from firstsight.pipelines.images.settings import KEEP_WITH_NAMES, KEEP_WITHOUT_NAMES, ImageFitSettings

# The grids that cross-validation searches.
_SHRINKAGES = (0.5, 0.2, 0.8)  # a tie goes to the first
_NAME_WEIGHTS = (0.5, 0.9)  # of the cosine to the best name, in the simple gate that ranks the shrinkages
_TEMPERATURES = np.geomspace(0.01, 0.5, 18)
_KEEP_SHARES = np.arange(0.5, 0.995, 0.01)
# The priors of the logistic regressions, chosen on the training files of CIFAR-10 and CIFAR-100.
_BLEND_PRIOR = np.array([12.0, 0, 0, 0, 0])  # in the order of `ZeroShotScorers.score`
_BLEND_FOR_DISTRACTORS = np.array([0.0, 10, 0, 4, 8])  # added as the share of distractors grows
_GATE_PRIOR = np.array([25.0, 4, 6, 8, 18])  # in the order of the novelty features
_MIN_BLEND, _MIN_GATE = np.array([1.0, 0, 0, 0, 0]), np.array([5.0, 0, 0, 0, 0])
_BLEND_PENALTY, _GATE_PENALTY = 1.0, 2.0  # divided by the number of seen classes
_CALIBRATION_PENALTY = 1e-3
_BLEND_IMAGES = 4000  # a judgement, which bounds the time of that regression
# Judgements: the share of a batch that `confidence` takes to be of classes that the model has no name for.
_NAMELESS_WITH_NAMES, _NAMELESS_WITHOUT_NAMES = 0.02, 0.1

# A fold, the projection of its held-out images, and their scores from each zero-shot scorer.
_Scored = tuple[ClassFold, Projection, list[Array]]


def fit_prototypes(examples: Examples, settings: ImageFitSettings) -> dict[str, Any]:
    """The head, its gate and its calibration, as fields of `ImageModel`."""
    folds = list(class_folds(examples))
    space = ClassStatistics(examples).space(max(_SHRINKAGES, key=lambda shrinkage: _best_h(folds, shrinkage)))
    return fit_in_space(space, fit_class_map(space, examples), examples, folds, settings)


def fit_in_space(
    space: Space, class_map: Array, examples: Examples, folds: Sequence[ClassFold], settings: ImageFitSettings
) -> dict[str, Any]:
    """As `fit_prototypes`, given the space. This is all that has to be redone when unseen names change."""
    classes, names = len(examples.seen_vectors), len(examples.unseen_vectors)
    scored = [_score_fold(fold, space.shrinkage) for fold in folds]
    scorers = fit_scorers(space, examples, class_map)
    blend = _choose_blend(scored, classes) if scored and names else _BLEND_PRIOR.astype(np.float32)
    gate = _choose_gate(scored, blend, classes) if scored else _GATE_PRIOR.astype(np.float32)
    sharpness = float(gate[0])

    novelty, losses = [], np.zeros(len(_TEMPERATURES))
    for held, images in out_of_fold(space, examples):
        novelty.append(blend_scorers(images, scorers.score(images), blend)[1] @ gate / sharpness)
        truth = (np.arange(len(held.classes)), held.classes)
        losses -= [log_softmax(images.cosines / float(t), axis=1)[truth].sum() for t in _TEMPERATURES]
    weights = ScoreWeights(float(_TEMPERATURES[losses.argmin()]), blend, gate / sharpness, name_floor=0.0)

    keep = settings.keep_seen or (_choose_keep_seen(scored, weights) if names else KEEP_WITHOUT_NAMES)
    if names:
        weights = replace(weights, name_floor=_choose_name_floor(scored, weights, keep, settings.keep_named))
    # `confidence` takes all classes to be equally common in a batch, but at most half of it to be novel.
    novel_share = min(names / (names + classes), 0.5)
    return {
        "head": PrototypeHead(space, class_map, scorers, weights),
        "threshold": threshold_keeping(np.concatenate(novelty), keep),
        "keep_seen": keep,
        "sharpness": sharpness,
        "calibration": _calibrate(scored, weights, keep, sharpness, novel_share) if scored else None,
    }


def _best_h(folds: Sequence[ClassFold], shrinkage: float) -> float:
    """The best total H that predicted prototypes alone reach, which is enough to rank the shrinkages."""
    curves = np.zeros((len(_NAME_WEIGHTS), len(_KEEP_SHARES)))
    for fold in folds:
        space, fitted = fold.statistics.space(shrinkage), fold.fitted
        seen = space.project(fold.held.features).cosines
        unseen = seen @ fit_prototype_map(space.seen_prototype, fitted.seen_vectors, fitted.unseen_vectors)
        right, best_name = fold.is_right(seen, unseen), unseen.max(axis=1, initial=-1)
        curves += [_h_curve(fold, weight * best_name - seen.max(axis=1), right) for weight in _NAME_WEIGHTS]
    return float(curves.max())


def _score_fold(fold: ClassFold, shrinkage: float) -> _Scored:
    space, fitted = fold.statistics.space(shrinkage), fold.fitted
    images = space.project(fold.held.features)
    # With no names the class map is not used, and any array of its shape saves fitting it.
    class_map = fit_class_map(space, fitted) if len(fitted.unseen_vectors) else space.seen_prototype.T
    return fold, images, fit_scorers(space, fitted, class_map).score(images)


def _choose_blend(scored: Sequence[_Scored], classes: int) -> Array:
    """The weights of the scorers under which the hidden classes' images are likeliest to get their names."""
    cases = []
    for fold, _, by_scorer in scored:
        rows = np.flatnonzero(fold.is_novel)[: _BLEND_IMAGES // len(scored)]
        terms = np.stack([scores[rows] for scores in by_scorer], axis=2)
        cases.append((terms, fold.held.classes[rows] - len(fold.fitted.seen_vectors), fold.weights[rows]))
    terms, truth, weights = concat_columns(cases)
    # Prototypes alone are a good prior among likely names, and a poor one among many distractors.
    distractor_share = 1 - (truth.max() + 1) / terms.shape[1]
    prior = _BLEND_PRIOR + distractor_share**2 * _BLEND_FOR_DISTRACTORS
    return fit_conditional_logit(terms, truth, weights, prior, _BLEND_PENALTY / classes, _MIN_BLEND)


def _choose_gate(scored: Sequence[_Scored], blend: Array, classes: int) -> Array:
    """The weights that turn novelty features into log odds, fitted on images that can be labelled rightly."""
    cases = []
    for fold, images, by_scorer in scored:
        unseen, features = blend_scorers(images, by_scorer, blend)
        # Each model gets a threshold of its own, so a shift of a whole fold tells nothing.
        features -= features[~fold.is_novel].mean(axis=0)
        rows = fold.is_right(images.seen_cosines, unseen)
        cases.append((features[rows], fold.is_novel[rows], fold.weights[rows]))
    features, is_novel, weights = concat_columns(cases)
    if is_novel.all() or not is_novel.any():
        return _GATE_PRIOR.astype(np.float32)
    weights /= np.bincount(is_novel, weights)[is_novel.astype(int)]
    # The intercept's prior is the value at which the prior weights give mean log odds of zero.
    prior = np.append(_GATE_PRIOR, -np.average(features @ _GATE_PRIOR, weights=weights))
    terms, lowest = np.c_[features, np.ones(len(features))], np.append(_MIN_GATE, -np.inf)
    return fit_logistic(terms, is_novel, weights, prior, _GATE_PENALTY / classes, lowest)[:-1]


def _choose_keep_seen(scored: Sequence[_Scored], weights: ScoreWeights) -> float:
    """The share of seen images to leave unflagged that gives the best mean H."""
    if not scored:
        return KEEP_WITH_NAMES
    curve = np.zeros(len(_KEEP_SHARES))
    for fold, images, by_scorer in scored:
        novelty, seen, unseen, _ = weights.combine(images, by_scorer)
        curve += _h_curve(fold, novelty, fold.is_right(seen, unseen))
    # Of shares that tie, the largest raises the fewest false flags.
    return round(float(_KEEP_SHARES[::-1][curve[::-1].argmax()]), 2)


def _choose_name_floor(scored: Sequence[_Scored], weights: ScoreWeights, keep: float, named: float) -> float:
    """The cosine to a name's prototype that the share `named` of the rightly named images reach."""
    if named == 1:
        return NO_NAME_FLOOR
    cosines: list[float] = []
    for fold, images, by_scorer in scored:
        found = _decide(fold, weights.combine(images, by_scorer), keep, sharpness=1)
        cosines += found.scores.name_fit[found.is_novel & (found.unseen_label == fold.held.classes)].tolist()
    return float(np.quantile(cosines, 1 - named)) if cosines else 0.0


def _calibrate(
    scored: Sequence[_Scored], weights: ScoreWeights, keep: float, sharpness: float, novel_share: float
) -> Array:
    """Shape (outcome, term): for each outcome, a logistic regression of whether the label is right."""
    nameless, cases = _NAMELESS_WITH_NAMES if novel_share else _NAMELESS_WITHOUT_NAMES, []
    for fold, images, by_scorer in scored:
        found = _decide(fold, weights.combine(images, by_scorer), keep, sharpness)
        right = (found.label == fold.held.classes) & (found.outcome != UNNAMED)
        shares = (1 - nameless) * np.where(fold.is_novel, novel_share, 1 - novel_share)
        cases.append((found.outcome, found.calibration_terms, right, fold.weights * shares))
        # With its own name struck out, an image of a hidden class stands for one that should be unknown.
        own = np.arange(by_scorer[0].shape[1]) == (fold.held.classes - len(fold.fitted.seen_vectors))[:, None]
        struck_out = [scores - 1e3 * own.astype(np.float32) for scores in by_scorer]
        found = _decide(fold, weights.combine(images, struck_out), keep, sharpness)
        right = found.outcome == UNNAMED
        cases.append((found.outcome, found.calibration_terms, right, fold.weights * fold.is_novel * nameless))
    outcomes, terms, right, mass = concat_columns(cases)
    groups, prior = ((outcomes == outcome) & (mass > 0) for outcome in OUTCOMES), np.zeros(CALIBRATION_TERMS)
    return np.stack([fit_logistic(terms[g], right[g], mass[g], prior, _CALIBRATION_PENALTY) for g in groups])


def _decide(fold: ClassFold, scores: Scores, keep: float, sharpness: float) -> Decisions:
    return Decisions(scores, float(np.quantile(scores.novelty[~fold.is_novel], keep)), sharpness)


def _h_curve(fold: ClassFold, novelty: Array, right: Array) -> Array:
    """H at each of `_KEEP_SHARES`."""
    is_novel, credit = fold.is_novel, fold.weights * right
    flagged = novelty > np.quantile(novelty[~is_novel], _KEEP_SHARES)[:, None]
    seen, unseen = ~flagged @ (credit * ~is_novel), flagged @ (credit * is_novel)
    return np.asarray(2 * seen * unseen / np.maximum(seen + unseen, 1e-12))
