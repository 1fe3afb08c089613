"""Scoring each fold with what was learned from the others, and choosing settings by the result."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.pipelines.trends.fit.history import Split, TooLittleError
from firstsight.pipelines.trends.fit.judge import LEAST_FALSE_ALERTS, Truth, Verdict
from firstsight.pipelines.trends.fit.library import Lesson
from firstsight.pipelines.trends.model.voter import FLOOR, Design, blend, gather

_DOUBTFUL = -2.0
_CLEARLY = 1.5  # standard errors by which a setting must beat the one before


def calibrated_threshold(verdict: Verdict, times: float = 1.0, least: float = 0.0) -> float:
    """The threshold that spends the budget, or so many `times` it."""
    every = bool(verdict.truth.history.settings.alerts_per_day)
    return verdict.threshold(times * max(verdict.budget, least), every)


def worth(verdict: Verdict) -> NDArray[np.float64]:
    """What the alerts were worth to each trend, at thresholds around the one asked for.

    Catching a trend at all counts half, catching it by its onset another half, and a lead of a whole
    horizon one more.
    """
    history = verdict.truth.history
    thresholds = (calibrated_threshold(verdict, times, LEAST_FALSE_ALERTS) for times in (0.5, 0.7, 1, 1.4, 2))
    leads = np.array([verdict.leads(threshold) for threshold in thresholds])
    values = 0.5 * (leads >= -history.grace) + 0.5 * (leads >= 0) + np.maximum(leads, 0) / history.horizon
    return np.asarray(values.mean(axis=0))


def is_clear(gain: NDArray[Any], least: float = 0.0) -> bool:
    """Whether a gain, trend by trend, is more than chance and more than `least`."""
    return len(gain) > 1 and bool(gain.mean() > max(_CLEARLY * gain.std(ddof=1) / np.sqrt(len(gain)), least))


class Validation:
    """The folds of a split that have enough to learn from, each with its lesson.

    Attributes:
        folds: Each lesson, and the windows that it is tried on.
        momentum: Of every window that a fold holds, and -inf of the others.
    """

    def __init__(self, truth: Truth, split: Split, haste: float | None, most_references: int) -> None:
        self.truth, self.haste, sample, usable = truth, haste, truth.sample, []
        self.folds: list[tuple[Lesson, NDArray[np.intp]]] = []
        self.momentum = np.full(len(sample.places), -np.inf)
        self._votes: dict[Design, NDArray[Any]] = {}
        for learn, judge in split.folds:
            with suppress(TooLittleError):
                lesson = Lesson(truth, learn, haste, most_references)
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

    def verdict(self, design: Design) -> Verdict:
        """Designs that differ only in what follows the vote share it."""
        self._vote(design, [design.gamma])
        scored, scores = self.momentum > -np.inf, self.momentum.copy()
        votes = self._votes[_voting(design, design.gamma)][scored]
        scores[scored] = blend(votes, scores[scored], design.mix) if self.haste else votes
        sample = self.truth.sample
        scores[(sample.age < design.warm_up) | ~design.votes_on(sample.states)] = -np.inf
        return self.truth.judge(scores, self.split.judged, design.persistence)

    def verdicts(self, designs: Sequence[Design]) -> Iterator[Verdict]:
        """Designs that differ only in γ, or in what follows the vote, share their distances."""
        for design in designs:
            alike = [other.gamma for other in designs if _voting(other, 0) == _voting(design, 0)]
            self._vote(design, alike)
            yield self.verdict(design)

    def choose(self, designs: Iterable[Design], least: float = 0.0) -> Design:
        """The first design, unless a later one is clearly better, and gains `least`."""
        designs = list(dict.fromkeys(designs))
        values = map(worth, self.verdicts(designs))
        best, held = designs[0], next(values)
        for design, found in zip(designs[1:], values, strict=True):
            if is_clear(found - held, least):
                best, held = design, found
        return best

    def caught(self, design: Design) -> NDArray[np.float64]:
        """1 for each trend that has an alert, early or late, and 0 for the others."""
        return np.isfinite(self.verdict(design).leads(self.threshold(design))).astype(float)

    def threshold(self, design: Design) -> float:
        """Modest windows are spared in a store's first week only, and the rate must hold after it too."""
        settings = self.truth.history.settings
        threshold = calibrated_threshold(self.verdict(replace(design, modest=True)))
        if not self.haste:
            threshold = np.log(settings.theta) if settings.theta else threshold
        else:
            # A budget that nobody asked for is not spent on windows that look far more like non-trends.
            threshold = max(
                threshold, FLOOR if settings.false_alarms or settings.alerts_per_day else _DOUBTFUL
            )
        return float(np.float32(threshold))  # scores are stored as float32, and compare with it as such

    def _vote(self, design: Design, gammas: Iterable[float]) -> None:
        if not (wanted := sorted({gamma for gamma in gammas if _voting(design, gamma) not in self._votes})):
            return
        stream, votes = self.truth.sample.stream, np.zeros((len(wanted), len(self.momentum)), np.float32)
        for lesson, windows in self.folds:
            voter, (cells, ends) = lesson.voter(design), gather(stream.ends[windows], design.window)
            votes[:, windows] = voter.votes(voter.channels(stream.signals[:, cells]), ends, wanted)
        self._votes |= {_voting(design, gamma): row for gamma, row in zip(wanted, votes, strict=True)}


def _voting(design: Design, gamma: float) -> Design:
    return Design(design.channels, design.window, design.history, gamma)
