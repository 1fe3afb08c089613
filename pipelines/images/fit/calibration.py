"""What cross-validation says of the finished scores: how novel images score, and when labels are right."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from firstsight.pipelines.images.arrays import Array, concat_columns
from firstsight.pipelines.images.fit.folds import ScoredFold
from firstsight.pipelines.images.fit.logistic import fit_logistic
from firstsight.pipelines.images.model.decisions import CALIBRATION_TERMS, OUTCOMES, UNNAMED, Decisions
from firstsight.pipelines.images.model.examples import Examples
from firstsight.pipelines.images.model.head import NO_NAME_FLOOR, ScoreWeights
from firstsight.pipelines.images.model.profile import LEVELS, NoveltyProfile, moments

# All are judgements.
_FLAGGABLE_LEVEL = 0.5  # few batches flag an image below this, so those do not calibrate the novel labels
_NAMELESS_SHARE = 0.02  # of the novel images are taken to be of classes that are not among the names
_PENALTY = 1e-3
_ACCURACY_LEVELS = (-3.0, 3.0)  # beyond these, accuracy is taken to stay as it is


def choose_name_floor(scored: Sequence[ScoredFold], weights: ScoreWeights, keep_named: float) -> float:
    """The cosine to a name's prototype that the share `keep_named` of the rightly named images reach."""
    if keep_named == 1:
        return NO_NAME_FLOOR
    cosines: list[float] = []
    for (fold, _), found in zip(scored, _with_true_gate(scored, weights), strict=True):
        cosines += found.scores.name_fit[
            _is_flaggable(found) & (found.unseen_label == fold.held.classes)
        ].tolist()
    return float(np.quantile(cosines, 1 - keep_named)) if cosines else 0.0


def calibrate(
    scored: Sequence[ScoredFold], weights: ScoreWeights, held: Examples, novelty: Array, labels: Array
) -> tuple[NoveltyProfile, Array | None]:
    """The model's `profile` and `label_calibration`. `held` got `novelty` and `labels` out of fold."""
    classes = len(held.seen_vectors)
    if not scored:
        return NoveltyProfile.assumed(novelty, labels, held), None
    decided = _with_true_gate(scored, weights)
    is_novel, mass, right = concat_columns(
        (fold.is_novel, fold.weights, fold.is_right(found.scores.seen, found.scores.unseen))
        for (fold, _), found in zip(scored, decided, strict=True)
    )
    levels = np.concatenate([found.level for found in decided if found.level is not None])
    accuracy = np.stack(
        [_accuracy_curve(levels[side], right[side], mass[side]) for side in (~is_novel, is_novel)]
    )
    profile = NoveltyProfile.of(novelty, labels, classes, levels[is_novel], accuracy)
    return profile, _label_calibration(scored, weights, decided)


def _with_true_gate(scored: Sequence[ScoredFold], weights: ScoreWeights) -> list[Decisions]:
    """Each fold's decisions, if its gate made no mistake."""
    folds = [(fold, weights.combine(evidence)) for fold, evidence in scored]
    centred = [scores.novelty - scores.novelty[~fold.is_novel].mean() for fold, scores in folds]
    seen = [values[~fold.is_novel] for (fold, _), values in zip(folds, centred, strict=True)]
    # One fold may hold out too few images to measure their spread.
    deviation = moments(np.concatenate(seen))[1] if seen else 1
    return [
        Decisions(scores, np.where(fold.is_novel, -np.inf, np.inf), 1, values / deviation)
        for (fold, scores), values in zip(folds, centred, strict=True)
    ]


def _is_flaggable(found: Decisions) -> Array:
    assert found.level is not None
    return np.asarray(found.is_novel & (found.level > _FLAGGABLE_LEVEL))


def _accuracy_curve(levels: Array, right: Array, mass: Array) -> Array:
    """The share of right labels at each of `LEVELS`, by a logistic regression."""
    terms, grid = (np.c_[np.ones(len(x)), np.clip(x, *_ACCURACY_LEVELS)] for x in (levels, LEVELS))
    return np.asarray(expit(grid @ fit_logistic(terms, right, mass, np.zeros(2), _PENALTY)))


def _label_calibration(
    scored: Sequence[ScoredFold], weights: ScoreWeights, decided: list[Decisions]
) -> Array:
    """Shape (outcome, term): for each outcome, a logistic regression of whether the label is right."""
    cases = []
    for (fold, evidence), found in zip(scored, decided, strict=True):
        names, flaggable = len(fold.fitted.unseen_vectors), _is_flaggable(found)
        right = (found.label == fold.held.classes) & (found.outcome != UNNAMED)
        shares = np.where(fold.is_novel, flaggable * (1 - _NAMELESS_SHARE) * bool(names), 1)
        cases.append((found.outcome, found.calibration_terms, right, fold.weights * shares))
        # With its own name struck out, an image of a hidden class stands for one that should be unknown.
        own = np.arange(names) == (fold.held.classes - len(fold.fitted.seen_vectors))[:, None]
        struck_out = {
            scorer: scores - 1e3 * own.astype(np.float32) for scorer, scores in evidence.names.items()
        }
        other = Decisions(
            weights.combine(evidence._replace(names=struck_out)), found.threshold, 1, found.level
        )
        mass = fold.weights * flaggable * _NAMELESS_SHARE
        cases.append((other.outcome, other.calibration_terms, other.outcome == UNNAMED, mass))
    outcomes, terms, right, mass = concat_columns(cases)
    groups, prior = ((outcomes == outcome) & (mass > 0) for outcome in OUTCOMES), np.zeros(CALIBRATION_TERMS)
    return np.stack([fit_logistic(terms[g], right[g], mass[g], prior, _PENALTY) for g in groups])
