"""Fitting the default head, whose scorers and weights are chosen by cross-validation.

Folds over images choose how seen classes are scored. Folds over classes, in which some seen classes are
hidden, choose how novelty and names are.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from firstsight.pipelines.images.arrays import Array, concat_columns
from firstsight.pipelines.images.estimation import (
    ClassStatistics,
    fit_prototype_map,
    fold_spaces,
    refit_space,
)
from firstsight.pipelines.images.fit.calibration import calibrate, choose_name_floor
from firstsight.pipelines.images.fit.folds import ClassFold, ScoredFold, class_folds
from firstsight.pipelines.images.fit.scorers import affordable_scorers, fit_class_map, fit_scorers
from firstsight.pipelines.images.fit.weights import (
    auroc,
    choose_gate,
    choose_name_blend,
    choose_seen_blend,
    fit_gate,
    outlier_line,
)
from firstsight.pipelines.images.model.examples import Examples
from firstsight.pipelines.images.model.head import (
    BEST_NEIGHBOR,
    NEIGHBOR,
    PROTOTYPE,
    SEEN_SCORERS,
    PrototypeHead,
    ScorerOutputs,
    Scorers,
    ScoreWeights,
    blend,
)
from firstsight.pipelines.images.model.model import threshold_keeping
from firstsight.pipelines.images.model.profile import BatchEstimate, moments
from firstsight.pipelines.images.model.prototypes import Space
from firstsight.pipelines.images.settings import ImageFitSettings

_SHRINKAGES = (0.5, 0.2, 0.8)  # the grid that cross-validation searches; a tie goes to the first
# Judgements.
_NEIGHBOR_GAIN = 0.003  # in AUROC, for which the nearest-neighbour search is worth its time
_TREND_IMAGES = 100  # the fewest in a fold for `_as_if_fitted_on_all` to measure anything
_CANDIDATES = 10  # the classes of each held-out image that the seen blend is fitted on


class _HeldOut(NamedTuple):
    """Training images, each as scored by scorers that were fitted without its fold."""

    rows: Array
    novelty_features: Array
    candidates: Array  # shape (image, candidate): the likeliest classes
    scores: Array  # shape (image, candidate, seen scorer)


def fit_prototypes(examples: Examples, sample: Array, settings: ImageFitSettings) -> dict[str, Any]:
    """The head, its gate and its calibration, as fields of `ImageModel`. It keeps the rows `sample`."""
    folds = list(class_folds(examples))
    shrinkage = max(_SHRINKAGES, key=lambda shrinkage: _prototype_merit(folds, shrinkage))
    space, wanted = ClassStatistics(examples).space(shrinkage), affordable_scorers(examples)
    scored = [_score_fold(fold, shrinkage, wanted) for fold in folds]
    if not _neighbors_help(scored, len(examples.seen_vectors)):
        wanted = wanted - {NEIGHBOR}
        for _, evidence in scored:
            evidence.seen.pop(NEIGHBOR, None)
    scorers = fit_scorers(space, examples, wanted)
    return _tune(scorers, fit_class_map(space, examples), examples.where(sample), scored, settings)


def refit_names(head: PrototypeHead, sample: Examples, settings: ImageFitSettings) -> dict[str, Any]:
    """As `fit_prototypes`, for a head whose unseen names have changed. Its seen labels stay as they are."""
    scorers = replace(head.scorers, zero_shot=fit_scorers(head.space, sample, ()).zero_shot)
    scored = [_score_fold(fold, head.space.shrinkage, scorers.seen.kinds) for fold in class_folds(sample)]
    return _tune(scorers, head.class_map, sample, scored, settings, head.weights.seen_blend)


def _tune(
    scorers: Scorers,
    class_map: Array,
    sample: Examples,
    scored: Sequence[ScoredFold],
    settings: ImageFitSettings,
    seen_blend: Array | None = None,
) -> dict[str, Any]:
    classes = len(sample.seen_vectors)
    name_blend = choose_name_blend(scored, classes, is_paired=sample.origin is not None)
    held = _held_out(scorers, sample, name_blend)
    if seen_blend is None:
        seen_blend = choose_seen_blend(held.scores, held.candidates == sample.classes[held.rows, None])
        scorers = replace(scorers, taught_line=_taught_line(held.scores))
    gate = choose_gate(scored, name_blend, classes)
    sharpness = float(gate[0])
    gate /= sharpness
    weights = ScoreWeights(seen_blend, name_blend, gate, 0.0, outlier_line(held.novelty_features, gate))
    if len(sample.unseen_vectors):
        weights = replace(weights, name_floor=choose_name_floor(scored, weights, settings.keep_named))

    novelty = weights.novelty(held.novelty_features)
    novelty = _as_if_fitted_on_all(scorers, weights, sample, held.rows, novelty)
    labels = held.candidates[np.arange(len(novelty)), (held.scores @ seen_blend).argmax(axis=1)]
    profile, label_calibration = calibrate(scored, weights, sample.where(held.rows), novelty, labels)
    keep = settings.keep_seen
    threshold = threshold_keeping(novelty, keep) if keep else profile.threshold(BatchEstimate())
    sample_novelty = np.full(len(sample.classes), np.nan, np.float32)
    sample_novelty[held.rows] = novelty
    return {
        "head": PrototypeHead(scorers, class_map, weights),
        "threshold": threshold,
        "is_fixed": bool(keep),
        "keep_seen": keep or float((novelty <= threshold).mean()),
        "sharpness": sharpness,
        "profile": profile,
        "label_calibration": label_calibration,
        "sample_novelty": sample_novelty,
    }


def _prototype_merit(folds: Sequence[ClassFold], shrinkage: float) -> float:
    """The accuracy on each side of the gate, plus the gate's AUROC, that prototypes alone reach."""
    merit = 0.0
    for fold in folds:
        space, fitted = fold.statistics.space(shrinkage), fold.fitted
        seen = space.project(fold.held.features).cosines
        unseen = seen @ fit_prototype_map(space.seen_prototype, fitted.seen_vectors, fitted.unseen_vectors)
        novelty = unseen.max(axis=1, initial=-1) / 2 - seen.max(axis=1)
        merit += fold.weights @ fold.is_right(seen, unseen) + auroc(novelty, fold.is_novel)
    return merit


def _score_fold(fold: ClassFold, shrinkage: float, wanted: Collection[int]) -> ScoredFold:
    space = fold.statistics.space(shrinkage)
    return fold, fit_scorers(space, fold.fitted, wanted).score(space.project(fold.held.features))


def _neighbors_help(scored: Sequence[ScoredFold], classes: int) -> bool:
    """Whether the nearest training image tells novel images from seen ones better than the rest can."""
    if not scored:
        return False
    features = [evidence.novelty_features(name_logits=np.zeros((0, 0))) for _, evidence in scored]
    areas = []
    for kept in (np.ones(features[0].shape[1]), np.arange(features[0].shape[1]) != BEST_NEIGHBOR):
        cases = [(fold, values * kept, 1.0) for (fold, _), values in zip(scored, features, strict=True)]
        gate = fit_gate(cases, classes)
        areas.append(np.mean([auroc(values @ gate, fold.is_novel) for fold, values, _ in cases]))
    return bool(areas[0] - areas[1] > _NEIGHBOR_GAIN)


def _held_out(scorers: Scorers, sample: Examples, name_blend: Array) -> _HeldOut:
    parts = []
    for held, space in fold_spaces(scorers.space, sample):
        evidence = _refitted(scorers, space, sample.where(~held), sample.features[held])
        features = evidence.novelty_features(blend(evidence.names, name_blend))
        parts.append((np.flatnonzero(held), features, *_candidates(evidence)))
    return _HeldOut(*concat_columns(parts))


def _refitted(scorers: Scorers, space: Space, fitted: Examples, features: Array) -> ScorerOutputs:
    """How scorers like these, but fitted on other images and in their space, score the features."""
    refit = replace(fit_scorers(space, fitted, scorers.seen.kinds), taught_line=scorers.taught_line)
    return refit.score(space.project(features))


def _as_if_fitted_on_all(
    scorers: Scorers, weights: ScoreWeights, sample: Examples, rows: Array, novelty: Array
) -> Array:
    """The novelty of the held-out `rows`, moved to where a model fitted on all the folds would put it.

    With more training images, seen images look more familiar. Leaving out a second fold shows how the mean
    and the spread of their novelty change with the log of that number.
    """
    first = sample.is_held(0)
    second = np.zeros_like(first)
    second[~first] = sample.where(~first).is_held(1)
    if min(first.sum(), second.sum()) < _TREND_IMAGES:
        return novelty
    fitted = sample.where(~first & ~second)
    evidence = _refitted(scorers, refit_space(scorers.space, fitted), fitted, sample.features[first])
    fewer, more = moments(weights.combine(evidence).novelty), moments(novelty[first[rows]])
    steps = float(np.log(len(first) / (~first).sum()) / np.log((~first).sum() / len(fitted.classes)))
    fall, widening = steps * max(fewer[0] - more[0], 0), (more[1] / fewer[1]) ** steps
    return np.asarray((novelty - more[0]) * widening + more[0] - fall)


def _candidates(evidence: ScorerOutputs) -> tuple[Array, Array]:
    """Each image's nearest classes, and their scores by each seen scorer, which are 0 if it is missing."""
    cosines = evidence.seen[PROTOTYPE]
    count = min(_CANDIDATES, cosines.shape[1])
    candidates = np.argpartition(-cosines, count - 1, axis=1)[:, :count]
    scores = np.zeros((*candidates.shape, len(SEEN_SCORERS)), np.float32)
    for scorer, values in evidence.seen.items():
        scores[:, :, scorer] = np.take_along_axis(values, candidates, axis=1)
    return candidates, scores


def _taught_line(scores: Array) -> Array:
    """For each scorer, the line that gives the best cosines the mean and spread of its own best scores."""
    best = scores.max(axis=1)
    slopes = best.std(axis=0) / max(float(best[:, PROTOTYPE].std()), 1e-6)
    return np.stack([slopes, best.mean(axis=0) - slopes * best[:, PROTOTYPE].mean()], axis=1)
