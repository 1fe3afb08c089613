"""Scoring each fold with what was learned from the others, and choosing settings by the result."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.pipelines.trends.fit.history import Split, TooLittleError
from firstsight.pipelines.trends.fit.judge import LEAST_FALSE_ALERTS, AlertCurve, WindowLabels
from firstsight.pipelines.trends.fit.library import TrainingFold
from firstsight.pipelines.trends.model.voter import FLOOR, Hyperparameters, blend, gather

_DOUBTFUL = -2.0
_CLEARLY = 1.5  # standard errors by which a setting must beat the one before


def calibrated_threshold(curve: AlertCurve, times: float = 1.0, least: float = 0.0) -> float:
    """The threshold that spends the budget, or so many `times` it."""
    every = bool(curve.truth.history.settings.alerts_per_day)
    return curve.threshold(times * max(curve.budget, least), every)


def utility(curve: AlertCurve) -> NDArray[np.float64]:
    """What the alerts were worth to each trend, at thresholds around the one asked for.

    Catching a trend at all counts half, catching it by its onset another half, and a lead of a whole
    horizon one more.
    """
    history = curve.truth.history
    thresholds = (calibrated_threshold(curve, times, LEAST_FALSE_ALERTS) for times in (0.5, 0.7, 1, 1.4, 2))
    leads = np.array([curve.leads(threshold) for threshold in thresholds])
    values = 0.5 * (leads >= -history.grace) + 0.5 * (leads >= 0) + np.maximum(leads, 0) / history.horizon
    return np.asarray(values.mean(axis=0))


def is_clear(gain: NDArray[Any], least: float = 0.0) -> bool:
    """Whether a gain, trend by trend, is more than chance and more than `least`."""
    return len(gain) > 1 and bool(gain.mean() > max(_CLEARLY * gain.std(ddof=1) / np.sqrt(len(gain)), least))


class Validation:
    """The folds of a split that have enough to learn from, each with its training.

    Attributes:
        folds: Each training, and the windows that it is tried on.
        momentum: Of every window that a fold holds, and -inf of the others.
    """

    def __init__(
        self, truth: WindowLabels, split: Split, lead_weight: float | None, most_references: int
    ) -> None:
        self.truth, self.lead_weight, sample, usable = truth, lead_weight, truth.sample, []
        self.folds: list[tuple[TrainingFold, NDArray[np.intp]]] = []
        self.momentum = np.full(len(sample.flat_index), -np.inf)
        self._votes: dict[Hyperparameters, NDArray[Any]] = {}
        for learn, judge in split.folds:
            with suppress(TooLittleError):
                training = TrainingFold(truth, learn, lead_weight, most_references)
                windows = np.flatnonzero(judge.holds(sample.flat_index) & sample.unusual)
                self.folds.append((training, windows))
                usable.append((learn, judge))
                self.momentum[windows] = training.momentum(sample.latest(windows)) if training.momentum else 0
        if not self.folds:
            raise TooLittleError(
                f"{truth.history.counts.name} is too little history to check a model on: no part of it holds "
                "both trends and other posts to learn from. Add data, with topics that did not trend"
            )
        self.split = replace(split, folds=usable)

    def curve(self, design: Hyperparameters) -> AlertCurve:
        """Designs that differ only in what follows the vote share it."""
        self._vote(design, [design.gamma])
        scored, scores = self.momentum > -np.inf, self.momentum.copy()
        votes = self._votes[_voting(design, design.gamma)][scored]
        scores[scored] = blend(votes, scores[scored], design.mix) if self.lead_weight else votes
        sample = self.truth.sample
        scores[(sample.age < design.warm_up) | ~design.votes_on(sample.states)] = -np.inf
        return self.truth.judge(scores, self.split.judged, design.persistence)

    def curves(self, designs: Sequence[Hyperparameters]) -> Iterator[AlertCurve]:
        """Designs that differ only in γ, or in what follows the vote, share their distances."""
        for design in designs:
            alike = [other.gamma for other in designs if _voting(other, 0) == _voting(design, 0)]
            self._vote(design, alike)
            yield self.curve(design)

    def choose(self, designs: Iterable[Hyperparameters], least: float = 0.0) -> Hyperparameters:
        """The first design, unless a later one is clearly better, and gains `least`."""
        designs = list(dict.fromkeys(designs))
        values = map(utility, self.curves(designs))
        best, held = designs[0], next(values)
        for design, found in zip(designs[1:], values, strict=True):
            if is_clear(found - held, least):
                best, held = design, found
        return best

    def caught(self, design: Hyperparameters) -> NDArray[np.float64]:
        """1 for each trend that has an alert, early or late, and 0 for the others."""
        return np.isfinite(self.curve(design).leads(self.threshold(design))).astype(float)

    def threshold(self, design: Hyperparameters) -> float:
        """Modest windows are spared in a store's first week only, and the rate must hold after it too."""
        settings = self.truth.history.settings
        threshold = calibrated_threshold(self.curve(replace(design, modest=True)))
        if not self.lead_weight:
            threshold = np.log(settings.theta) if settings.theta else threshold
        else:
            # A budget that nobody asked for is not spent on windows that look far more like non-trends.
            threshold = max(
                threshold, FLOOR if settings.false_alarms or settings.alerts_per_day else _DOUBTFUL
            )
        return float(np.float32(threshold))  # scores are stored as float32, and compare with it as such

    def _vote(self, design: Hyperparameters, gammas: Iterable[float]) -> None:
        if not (wanted := sorted({gamma for gamma in gammas if _voting(design, gamma) not in self._votes})):
            return
        stream, votes = self.truth.sample.stream, np.zeros((len(wanted), len(self.momentum)), np.float32)
        for training, windows in self.folds:
            voter, (cells, ends) = training.voter(design), gather(stream.ends[windows], design.window)
            votes[:, windows] = voter.votes(voter.channels(stream.signals[:, cells]), ends, wanted)
        self._votes |= {_voting(design, gamma): row for gamma, row in zip(wanted, votes, strict=True)}


def _voting(design: Hyperparameters, gamma: float) -> Hyperparameters:
    return Hyperparameters(design.channels, design.window, design.history, gamma)
