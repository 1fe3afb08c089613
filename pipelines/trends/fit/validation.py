"""Cross-validation: scoring each fold with what was learned from the others, and judging the result."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from firstsight.pipelines.trends.fit.curves import MIN_FALSE_ALERTS, AlertCurve, WindowLabels
from firstsight.pipelines.trends.fit.past.history import Split, Subset, TooLittleError
from firstsight.pipelines.trends.fit.past.story_budget import alerts_per_story
from firstsight.pipelines.trends.fit.sharing import side_by_side

Learned = TypeVar("Learned")
Choice = TypeVar("Choice")

_STANDARD_ERRORS = 1.5  # by which a setting must beat the one before; a judgement
_STORY_ROUNDS = 3  # a judgement: the alerts in a story change slowly with the threshold
_USUAL_LEAD = 0.2  # of a horizon: about the mean lead on the headlines before May, Twitter and news
BUDGET_MULTIPLES = (0.5, 0.7, 1, 1.4, 2)  # utility is averaged over these, so that no one threshold decides
_SPARE_DEPTH = 4  # allows for a subset with few false alerts. It affects only speed


class Folds(Generic[Learned]):
    """The folds of a subset that have enough to learn from.

    Attributes:
        folds: What was learned for each, and the windows that it is tried on.
    """

    def __init__(self, labels: WindowLabels, subset: Subset, learn: Callable[[Subset], Learned]) -> None:
        self.labels, split, usable = labels, labels.history.split(subset), []
        self.folds: list[tuple[Learned, NDArray[np.intp]]] = []
        for training, held_out in split.folds:
            with suppress(TooLittleError):
                self.folds.append((learn(training), labels.within(held_out)))
                usable.append((training, held_out))
        if not usable:
            raise TooLittleError(
                f"{labels.history.counts.name} is too little history to check a model on: no part of it "
                "holds both trends and other posts to learn from. Add data, with topics that did not trend"
            )
        self.split: Split = replace(split, folds=usable)

    def scores(self, score: Callable[[Learned, NDArray[np.intp]], Any]) -> NDArray[np.float32]:
        """``score(learned, windows)`` for each fold's windows, and -inf for the windows of no fold."""
        scores = np.full(len(self.labels.sample), -np.inf, np.float32)
        found = side_by_side(lambda fold: score(*fold), self.folds)
        for (_, windows), own in zip(self.folds, found, strict=True):
            scores[windows] = own
        return scores


@dataclass(frozen=True)
class AlertRule:
    """An alert needs `persistence` buckets running above the threshold, and `warm_up` known buckets."""

    persistence: int = 1
    warm_up: int = 1

    def curve(self, labels: WindowLabels, scores: NDArray[Any], subset: Subset) -> AlertCurve:
        if self.warm_up > 1:  # a window's own bucket is always known
            scores = np.where(labels.sample["age"] >= self.warm_up, scores, -np.inf)
        return labels.judge(scores, subset, self.persistence)


def calibrated_threshold(curve: AlertCurve, times: float = 1.0, fewest: float = 0.0) -> float:
    """The threshold that spends the budget, or so many `times` it."""
    counts_all = bool(curve.labels.history.settings.alerts_per_day)
    # Scores are stored as float32, and compare with it as such.
    return float(np.float32(curve.threshold(times * max(curve.budget, fewest), counts_all)))


def final_threshold(curve: AlertCurve) -> float:
    """As `calibrated_threshold`. For a budget of stories, it is corrected by how the alerts really group."""
    history, threshold = curve.labels.history, calibrated_threshold(curve)
    settings = history.settings
    if settings.stories_per_day and settings.alerts_per_day:
        for _ in range(_STORY_ROUNDS):
            raised = curve.labels.sample.flat_index[curve.windows[curve.raised(threshold)]]
            rate = settings.stories_per_day * alerts_per_story(history.counts, raised, history.horizon)
            threshold = calibrated_threshold(curve, rate / settings.alerts_per_day)
    return threshold


def budget_leads(curve: AlertCurve) -> NDArray[np.float64]:
    """(threshold, trend): `AlertCurve.leads`, at thresholds around the one asked for."""
    return np.array([curve.leads(calibrated_threshold(curve, n, MIN_FALSE_ALERTS)) for n in BUDGET_MULTIPLES])


def utility(curve: AlertCurve) -> NDArray[np.float64]:
    """What the alerts were worth to each trend, at thresholds around the one asked for.

    Catching a trend at all counts half, catching it by its onset another half, and each `_USUAL_LEAD` of
    warning one more.
    """
    history, leads = curve.labels.history, budget_leads(curve)
    warning = np.maximum(leads, 0) / (_USUAL_LEAD * history.horizon)
    values = 0.5 * (leads >= -history.grace) + 0.5 * (leads >= 0) + warning
    return np.asarray(values.mean(axis=0))


def utilities(curve: AlertCurve, subsets: Sequence[Subset]) -> list[float]:
    """The total `utility` in each of some subsets, from only the top of the curve where that decides it."""

    def most(part: AlertCurve) -> float:
        return max(BUDGET_MULTIPLES) * max(part.budget, MIN_FALSE_ALERTS)

    top = curve.down_to(floor := curve.hindsight(_SPARE_DEPTH * most(curve)))
    parts = [top.within(subset) for subset in subsets]
    return [
        float(
            utility(part if len(part.false_alerts(floor)) > most(part) else curve.within(part.subset)).sum()
        )
        for part in parts
    ]


def is_clear(gain: NDArray[Any], least: float = 0.0) -> bool:
    """Whether a gain, trend by trend, is more than chance (a paired test) and more than `least`."""
    return len(gain) > 1 and bool(
        gain.mean() > max(_STANDARD_ERRORS * gain.std(ddof=1) / len(gain) ** 0.5, least)
    )


def choose(options: Sequence[Choice], curve: Callable[[Choice], AlertCurve]) -> Choice:
    """The first option, unless a later one is clearly better."""
    best, *others = dict.fromkeys(options)
    if not others:
        return best
    held = utility(curve(best))
    for option in others:
        if is_clear((found := utility(curve(option))) - held):
            best, held = option, found
    return best


@dataclass(frozen=True)
class Tuned:
    """A detector that was tuned and trained on a subset of the history.

    Attributes:
        curve: Its alerts on the validation folds, which `split` describes.
        score: Gives the scores of the windows within a subset: first its own, then those with other settings.
        parts: What was learned, as fields of a `TrendModel`.
    """

    rule: AlertRule
    threshold: float
    curve: AlertCurve
    split: Split
    score: Callable[[Subset], Sequence[NDArray[Any]]]
    parts: Callable[[], Mapping[str, Any]] = dict

    def judge(self, subset: Subset) -> list[AlertCurve]:
        """The alerts in a subset that it has not seen: its own, with the threshold at 0, and the others'."""
        labels, curves = self.curve.labels, []
        for found in self.score(subset):
            scores = np.full(len(labels.sample), -np.inf, np.float32)
            scores[labels.within(subset)] = found
            curves.append(self.rule.curve(labels, scores, subset))
        return [curves[0].measured_from(self.threshold), *curves[1:]]
