"""Fitting the default head, with all that it weighs chosen on trials among the seen classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.fit.blending import fit_choice, fit_odds
from firstsight.pipelines.images.fit.trials import Trial, make_trials
from firstsight.pipelines.images.model.heads import Examples, log_softmax
from firstsight.pipelines.images.model.namers import NAMERS, Namers, fit_class_map, prototype_map
from firstsight.pipelines.images.model.prototypes import PrototypeHead, Rules, blended
from firstsight.pipelines.images.model.space import Moments, Space, View
from firstsight.pipelines.images.model.verdicts import OUTCOMES, TERMS, Verdicts
from firstsight.pipelines.images.settings import ImageFitSettings

KEEP_WITH_NAMES, KEEP_WITHOUT_NAMES = 0.7, 0.95

_SHRINKAGES = (0.5, 0.2, 0.8)  # a tie goes to the first
_NAME_WEIGHTS = (0.5, 0.9)
_TEMPERATURES = np.geomspace(0.01, 0.5, 18)
_SHARES = np.arange(0.5, 0.995, 0.01)
_BLEND: Array = 12 * np.eye(len(NAMERS))[0]
_BLEND_AMONG_RIVALS = np.array([0.0, 10, 0, 4, 8])
_GATE = np.array([25.0, 4, 6, 8, 18])
_LEAST_GATE = np.array([5.0, 0, 0, 0, 0])
_BLEND_PULL, _GATE_PULL, _CONFIDENCE_PULL = 1.0, 2.0, 1e-3  # the first two per seen class
_BLEND_IMAGES = 4000
_NO_FLOOR = -2.0  # below every cosine
# What `confidence` takes a batch to hold: each class as often as any other, but no more novel images than
# seen ones; and of all images, this share from classes that the model has no name for.
_NAMELESS_WITH_NAMES, _NAMELESS_WITHOUT = 0.02, 0.1


class Fitted(NamedTuple):
    """A head, the novelty of held-out seen images, and the fields of `ImageModel` that go with them."""

    head: PrototypeHead
    held_novelty: Array
    keep_seen: float
    sharpness: float
    calibration: Array | None


@dataclass(frozen=True)
class _Run:
    """A trial's held-out images, and their scores by each namer."""

    trial: Trial
    view: View
    named: list[Array]


def fit_prototypes(examples: Examples, settings: ImageFitSettings) -> Fitted:
    trials = list(make_trials(examples))
    space = Moments(examples).space(max(_SHRINKAGES, key=lambda shrinkage: _merit(trials, shrinkage)))
    return fit_names(space, fit_class_map(space, examples), examples, trials, settings)


def fit_names(
    space: Space, class_map: Array, examples: Examples, trials: Sequence[Trial], settings: ImageFitSettings
) -> Fitted:
    """All of the head that depends on the unseen names."""
    classes, names = len(examples.seen_vectors), len(examples.unseen_vectors)
    runs, namers = [_run(trial, space.shrinkage) for trial in trials], Namers.fit(space, examples, class_map)
    blend = _choose_blend(runs if names else [], classes)
    gate = _choose_gate(runs, blend, classes)
    sharpness = float(gate[0])

    novelty, losses = [], np.zeros(len(_TEMPERATURES))
    for held, view in space.held_out(examples):
        novelty.append(blended(view, namers.scores(view), blend)[1] @ gate / sharpness)
        truth = (np.arange(len(held.classes)), held.classes)
        losses -= [log_softmax(view.cosines / float(t))[truth].sum() for t in _TEMPERATURES]
    rules = Rules(float(_TEMPERATURES[losses.argmin()]), blend, gate / sharpness, 0.0)

    keep = settings.keep_seen or (_choose_share(runs, rules) if names else KEEP_WITHOUT_NAMES)
    if names:
        rules = replace(rules, name_floor=_choose_floor(runs, rules, keep, settings.keep_named))
    calibration = _calibrate(runs, rules, keep, sharpness, min(names / (names + classes), 0.5))
    return Fitted(
        PrototypeHead(space, class_map, namers, rules), np.concatenate(novelty), keep, sharpness, calibration
    )


def _merit(trials: Sequence[Trial], shrinkage: float) -> float:
    """The best mean H of prototypes alone, which is enough to rank the spaces."""
    curves = np.zeros((len(_NAME_WEIGHTS), len(_SHARES)))
    for trial in trials:
        space, fitted = trial.moments.space(shrinkage), trial.fitted
        seen = space.view(trial.held.features).cosines
        unseen = seen @ prototype_map(space.seen_prototype, fitted.seen_vectors, fitted.unseen_vectors)
        right, named = trial.is_right(seen, unseen), unseen.max(axis=1, initial=-1)
        curves += [
            _harmonic_means(trial, weight * named - seen.max(axis=1), right) for weight in _NAME_WEIGHTS
        ]
    return float(curves.max())


def _run(trial: Trial, shrinkage: float) -> _Run:
    space, fitted = trial.moments.space(shrinkage), trial.fitted
    view = space.view(trial.held.features)
    # With no names there is nothing for a ridge regression to map to.
    class_map = fit_class_map(space, fitted) if len(fitted.unseen_vectors) else space.seen_prototype.T
    return _Run(trial, view, Namers.fit(space, fitted, class_map).scores(view))


def _choose_blend(runs: Sequence[_Run], classes: int) -> Array:
    """The weights of the namers under which the hidden classes' images are likeliest to get their names."""
    if not runs:
        return _BLEND.astype(np.float32)
    cases = []
    for run in runs:
        rows = np.flatnonzero(run.trial.is_novel)[: _BLEND_IMAGES // len(runs)]
        terms = np.stack([scores[rows] for scores in run.named], axis=2)
        cases.append((terms, run.trial.held.classes[rows] - run.view.seen.shape[1], run.trial.weights[rows]))
    terms, truth, weights = map(np.concatenate, zip(*cases, strict=True))
    # Prototypes alone are a good prior among likely names, and a poor one among many others.
    rivals = 1 - (truth.max() + 1) / terms.shape[1]
    prior = _BLEND + rivals**2 * _BLEND_AMONG_RIVALS
    return fit_choice(terms, truth, weights, prior, _BLEND_PULL / classes, np.eye(len(_BLEND))[0])


def _choose_gate(runs: Sequence[_Run], blend: Array, classes: int) -> Array:
    """The weights of the signs of novelty, as log odds. Only images that either side can label matter."""
    if not runs:
        return _GATE.astype(np.float32)
    cases = []
    for run in runs:
        unseen, signs = blended(run.view, run.named, blend)
        rows, is_novel = run.trial.is_right(run.view.seen, unseen), run.trial.is_novel
        # The threshold is set apart for each model, so what shifts a whole trial is of no use.
        cases.append(((signs - signs[~is_novel].mean(axis=0))[rows], is_novel[rows], run.trial.weights[rows]))
    signs, is_novel, weights = map(np.concatenate, zip(*cases, strict=True))
    if is_novel.all() or not is_novel.any():
        return _GATE.astype(np.float32)
    weights /= np.bincount(is_novel, weights)[is_novel.astype(int)]
    # A constant's prior is where the prior gate balances the sides.
    prior = np.append(_GATE, -np.average(signs @ _GATE, weights=weights))
    terms, lowest = np.c_[signs, np.ones(len(signs))], np.append(_LEAST_GATE, -np.inf)
    return fit_odds(terms, is_novel, weights, prior, _GATE_PULL / classes, lowest)[:-1]


def _choose_share(runs: Sequence[_Run], rules: Rules) -> float:
    """The share of seen images to keep that gives the best mean H."""
    if not runs:
        return KEEP_WITH_NAMES
    curve = np.zeros(len(_SHARES))
    for run in runs:
        novelty, seen, unseen, _ = rules.weigh(run.view, run.named)
        curve += _harmonic_means(run.trial, novelty, run.trial.is_right(seen, unseen))
    # Of shares that tie, the largest raises the fewest false flags.
    return round(float(_SHARES[::-1][curve[::-1].argmax()]), 2)


def _choose_floor(runs: Sequence[_Run], rules: Rules, keep_seen: float, keep_named: float) -> float:
    """The cosine that this share of the images reach that are flagged and named right."""
    fits = [np.zeros(0)]
    for run in runs:
        verdicts = _verdicts(run, run.named, rules, keep_seen, 1)
        fits.append(
            verdicts.scores.fit[
                run.trial.is_novel & verdicts.is_novel & (verdicts.unseen_label == run.trial.held.classes)
            ]
        )
    if keep_named == 1:
        return _NO_FLOOR
    found = np.concatenate(fits)
    return float(np.quantile(found, 1 - keep_named)) if len(found) else 0.0


def _calibrate(
    runs: Sequence[_Run], rules: Rules, keep: float, sharpness: float, novel: float
) -> Array | None:
    """Shape (outcome, term): the weights that give the log odds of a right label."""
    if not runs:
        return None
    nameless, cases = _NAMELESS_WITH_NAMES if novel else _NAMELESS_WITHOUT, []
    for run in runs:
        is_novel, weights, truth = run.trial.is_novel, run.trial.weights, run.trial.held.classes
        found = _verdicts(run, run.named, rules, keep, sharpness)
        shares = (1 - nameless) * np.where(is_novel, novel, 1 - novel)
        cases.append(
            (found.outcome, found.terms, (found.label == truth) & (found.outcome < 2), weights * shares)
        )
        # The hidden classes again, now with their own names struck out.
        own = np.arange(run.named[0].shape[1]) == (truth - run.view.seen.shape[1])[:, None]
        found = _verdicts(
            run, [scores - 1e3 * own.astype(np.float32) for scores in run.named], rules, keep, sharpness
        )
        cases.append((found.outcome, found.terms, found.outcome == 2, weights * is_novel * nameless))
    outcome, terms, right, weights = map(np.concatenate, zip(*cases, strict=True))
    groups = ((outcome == number) & (weights > 0) for number in range(len(OUTCOMES)))
    return np.stack(
        [
            fit_odds(terms[rows], right[rows], weights[rows], np.zeros(TERMS), _CONFIDENCE_PULL)
            for rows in groups
        ]
    )


def _verdicts(run: _Run, named: list[Array], rules: Rules, keep: float, sharpness: float) -> Verdicts:
    scores = rules.weigh(run.view, named)
    return Verdicts(scores, float(np.quantile(scores.novelty[~run.trial.is_novel], keep)), sharpness)


def _harmonic_means(trial: Trial, novelty: Array, right: Array) -> Array:
    """H, the harmonic mean of seen and unseen accuracy, at each of the shares."""
    is_novel, credit = trial.is_novel, trial.weights * right
    flagged = novelty > np.quantile(novelty[~is_novel], _SHARES)[:, None]
    seen, unseen = ~flagged @ (credit * ~is_novel), flagged @ (credit * is_novel)
    means: Array = 2 * seen * unseen / np.maximum(seen + unseen, 1e-12)
    return means
