"""Scoring each fold with what was learned from the others, and choosing settings by the result."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.signals import MILD
from firstsight.pipelines.trends.history import Split, TooLittleError
from firstsight.pipelines.trends.judge import Truth, Verdict
from firstsight.pipelines.trends.library import Lesson
from firstsight.pipelines.trends.voter import Design, blend, gather

Choice = TypeVar("Choice")

_TRENDS_PER_FALSE_ALERT = 2
_MOST_FPR = 0.03
_LEAST_FALSE_ALERTS = 4  # to compare settings at: with fewer, single outliers decide
_CLEARLY = 1.5  # standard errors by which a setting must beat the one before


def false_alert_budget(verdict: Verdict) -> float:
    """The alerts that the settings allow in the verdict's part: all for --alerts-per-day, else false ones."""
    history = verdict.truth.history
    settings = history.settings
    if settings.alerts_per_day:
        return settings.alerts_per_day * verdict.days
    if settings.false_alarms:
        return settings.false_alarms * verdict.quiet_days
    trends = verdict.part.holds_onsets(history.onsets).sum() * verdict.truth.sample.share
    return float(min(trends / _TRENDS_PER_FALSE_ALERT, _MOST_FPR * verdict.stretches))


def calibrated_threshold(verdict: Verdict, times: float = 1.0, least: float = 0.0) -> float:
    """The threshold that spends the budget, or so many `times` it."""
    every = bool(verdict.truth.history.settings.alerts_per_day)
    return verdict.threshold(times * max(false_alert_budget(verdict), least), every)


def worth(verdict: Verdict) -> NDArray[np.float64]:
    """What the alerts were worth to each trend, at thresholds around the one asked for.

    Catching a trend at all counts half, catching it by its onset another half, and a lead of a whole
    horizon one more.
    """
    history = verdict.truth.history
    thresholds = (
        calibrated_threshold(verdict, times, _LEAST_FALSE_ALERTS) for times in (0.5, 0.7, 1, 1.4, 2)
    )
    leads = np.array([verdict.leads(threshold) for threshold in thresholds])
    values = 0.5 * (leads >= -history.grace) + 0.5 * (leads >= 0) + np.maximum(leads, 0) / history.horizon
    return np.asarray(values.mean(axis=0))


def choose(choices: Iterable[Choice], judge: Callable[[Choice], Verdict], least: float = 0.0) -> Choice:
    """The first choice, unless a later one is clearly better, trend by trend, and by `least` in `worth`."""
    best, *others = choices
    held = worth(judge(best)) if others else np.empty(0)
    for choice in others:
        found = worth(judge(choice))
        gain = found - held
        if len(gain) > 1 and gain.mean() > max(_CLEARLY * gain.std(ddof=1) / np.sqrt(len(gain)), least):
            best, held = choice, found
    return best


class Validation:
    """The folds of a split that have enough to learn from, each with its lesson.

    Attributes:
        folds: Each lesson, and the windows that it is tried on.
        momentum: Of every window that a fold holds, and -inf of the others.
    """

    def __init__(self, truth: Truth, split: Split, shape: str | None, most_references: int) -> None:
        self.truth, sample, usable = truth, truth.sample, []
        self.folds: list[tuple[Lesson, NDArray[np.intp]]] = []
        self.momentum = np.full(len(sample.places), -np.inf)
        self._votes: dict[Design, NDArray[Any]] = {}
        for learn, judge in split.folds:
            with suppress(TooLittleError):
                lesson = Lesson(truth, learn, shape, most_references)
                windows = np.flatnonzero(judge.holds(sample.places) & sample.unusual)
                self.folds.append((lesson, windows))
                usable.append((learn, judge))
                self.momentum[windows] = lesson.momentum(sample.latest(windows)) if lesson.momentum else 0
        if not self.folds:
            raise TooLittleError(
                f"{truth.history.counts.name} is too little history to check a model on: no part of it holds "
                "both trends and other posts to learn from. Add data, with topics that did not trend"
            )
        self.split = replace(split, folds=usable)

    def momentum_verdict(self) -> Verdict:
        return self.truth.judge(self.momentum, self.split.judged)

    def verdict(self, design: Design) -> Verdict:
        """Designs that differ only in what follows the vote share it."""
        voting = replace(design, mix=1.0, persistence=1, warm_up=1, mild=False)
        if voting not in self._votes:
            self._votes[voting] = self._vote(voting)
        scored, scores = self.momentum > -np.inf, self.momentum.copy()
        votes = self._votes[voting][scored]
        scores[scored] = blend(votes, scores[scored], design.mix) if self.folds[0][0].shape else votes
        sample = self.truth.sample
        scores[(sample.age < design.warm_up) | ((sample.states == MILD) & (not design.mild))] = -np.inf
        return self.truth.judge(scores, self.split.judged, design.persistence)

    def _vote(self, design: Design) -> NDArray[Any]:
        stream, votes = self.truth.sample.stream, np.zeros(len(self.momentum), np.float32)
        for lesson, windows in self.folds:
            voter, (cells, ends) = lesson.voter(design), gather(stream.ends[windows], design.window)
            votes[windows] = voter.votes(voter.channels(stream.signals[:, cells]), ends)
        return votes
