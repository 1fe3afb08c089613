"""Scores against the trends that followed: the alerts at every threshold, and what they were worth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.trends.bursts import burst_levels
from firstsight.pipelines.trends.counts import TOPIC_STRIDE
from firstsight.pipelines.trends.fit.history import History, Subset
from firstsight.pipelines.trends.fit.sample import Sample
from firstsight.storage.trends.steps import DAY

FALSE = -1
"""The event of a window that is near no onset."""
LEAST_FALSE_ALERTS = 4
"""To learn and to compare settings at: with fewer, single outliers decide."""

_TRENDS_PER_FALSE_ALERT = 2
_MOST_FPR = 0.03


class WindowLabels:
    """What followed each window of a sample.

    Attributes:
        event: The onset that an alert there would be about, or FALSE.
        lead: Buckets from the window's end to that onset; negative after it.
    """

    def __init__(self, history: History, sample: Sample) -> None:
        self.history, self.sample = history, sample
        onsets, horizon = history.onsets, history.horizon
        after = np.searchsorted(onsets.flat_index, sample.flat_index, side="right")
        sides = np.clip([after - 1, after], 0, len(onsets) - 1)
        leads = np.where(onsets.topic[sides] == sample.topic, onsets.step[sides] - sample.step - 1, np.inf)
        just_begun = (leads[0] < 0) & (leads[0] >= -history.grace)
        side = ((abs(leads[1]) <= horizon) & ~just_begun).astype(int), np.arange(len(after))
        self.lead = leads[side]
        self.event = np.where(abs(self.lead) <= horizon, sides[side], FALSE)

    def events(self, part: Subset) -> NDArray[np.bool_]:
        """A mask of the onsets that the part is judged on."""
        return self.history.studied & part.holds_onsets(self.history.onsets)

    def examples(self, part: Subset) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The part's windows that lead into one of its trends, and those that are near none."""
        inside, false = part.holds(self.sample.flat_index), self.event == FALSE
        timely = ~false & self.events(part)[self.event] & (self.lead >= -self.history.grace)
        return np.flatnonzero(inside & timely), np.flatnonzero(inside & false & self.sample.drawn)

    @property
    def stretch(self) -> int:
        """The buckets in a stretch of one topic: all of a short series, or else a horizon."""
        history = self.history
        return history.counts.stop - history.counts.start if history.is_short else history.horizon

    def stretch_of(self, windows: NDArray[Any]) -> NDArray[np.int64]:
        topic, step = np.divmod(self.sample.flat_index[windows], TOPIC_STRIDE)
        return np.asarray(topic * TOPIC_STRIDE + (step - self.history.counts.start) // self.stretch)

    def judge(self, scores: NDArray[Any], part: Subset, persistence: int = 1) -> "AlertCurve":
        """`scores` has one for each window: -inf where no threshold would raise an alert."""
        scored = np.flatnonzero(scores > -np.inf)
        flat_index = self.sample.flat_index[scored]
        low, high = burst_levels(
            flat_index, scores[scored].astype(np.float32), persistence, self.history.cooldown
        )
        starts = (low < high) & part.holds(flat_index)
        return AlertCurve(self, part, scored[starts], low[starts], high[starts])


class _AlertCounts(NamedTuple):
    """Rising thresholds, and the number of alerts just under each."""

    levels: NDArray[np.float32]
    alerts: NDArray[np.int32]

    def lowest(self, most: float) -> float:
        """Bursts merge as a threshold falls, so their number peaks: it goes no lower than that."""
        too_many = np.flatnonzero(self.alerts > most)
        return float(self.levels[too_many[-1] if len(too_many) else np.argmax(self.alerts)])


@dataclass(frozen=True)
class AlertCurve:
    """The windows that start an alert at some threshold θ: those with low <= θ < high."""

    truth: WindowLabels
    part: Subset
    windows: NDArray[np.intp]
    low: NDArray[np.float32]
    high: NDArray[np.float32]

    @cached_property
    def event(self) -> NDArray[np.intp]:
        return self.truth.event[self.windows]

    @cached_property
    def drawn(self) -> NDArray[np.bool_]:
        return self.truth.sample.drawn[self.windows]

    @cached_property
    def quiet_days(self) -> float:
        """The topic-days sampled in which an alert would be false."""
        history = self.truth.history
        return history.quiet_buckets(self.part) * history.counts.clock.seconds / DAY * self.truth.sample.share

    @property
    def days(self) -> float:
        """The days covered, times the share of topics sampled."""
        history = self.truth.history
        buckets = history.covered(self.part.start, self.part.stop)
        return float(buckets * history.counts.clock.seconds / DAY * self.truth.sample.share)

    @property
    def budget(self) -> float:
        """The alerts that the settings allow in the part: all for --alerts-per-day, else false ones."""
        history = self.truth.history
        settings = history.settings
        if settings.alerts_per_day:
            return settings.alerts_per_day * self.days
        if settings.false_alarms:
            return settings.false_alarms * self.quiet_days
        trends = self.part.holds_onsets(history.onsets).sum() * self.truth.sample.share
        return float(min(trends / _TRENDS_PER_FALSE_ALERT, _MOST_FPR * self.stretches))

    def raised(self, threshold: float) -> NDArray[np.bool_]:
        return (self.low <= threshold) & (threshold < self.high)

    def false_alerts(self, threshold: float) -> NDArray[np.intp]:
        return self.windows.compress(self.raised(threshold) & self.drawn & (self.event == FALSE))

    def leads(self, threshold: float) -> NDArray[np.float64]:
        """For each onset, its first alert's lead in buckets: negative if late, and -inf if there is none."""
        leads = np.full(len(self.truth.history.onsets), -np.inf)
        true = self.raised(threshold) & (self.event != FALSE)
        np.maximum.at(leads, self.event[true], self.truth.lead[self.windows[true]])
        return leads[self.truth.events(self.part)]

    def threshold(self, allowed: float, all_alerts: bool = False) -> float:
        """The threshold at which new data should give so many false alerts, or so many of all."""
        ladder = self._ladder(self.drawn) if all_alerts else self._false_ladder
        if not len(high := ladder.levels):
            return 0.0
        if allowed < 1:  # rarer than anything seen: go on along an exponential tail
            tail = high[-6:] - high[-6:][0]
            return float(high[-1] - tail.sum() / max(len(tail) - 1, 1) * np.log(max(allowed, 1e-9)))
        # New data has on average one alert more over a level than the data that the level came from.
        return ladder.lowest(allowed - 0.5)

    def hindsight(self, allowed: float) -> float:
        """The lowest threshold at which, and above which, this data gives at most so many false alerts."""
        ladder = self._false_ladder
        return ladder.lowest(allowed + 1e-6) if len(ladder.levels) else float(self.high.min(initial=0) - 1)

    @cached_property
    def _false_ladder(self) -> _AlertCounts:
        return self._ladder(self.drawn & (self.event == FALSE))

    def _ladder(self, counted: NDArray[np.bool_]) -> _AlertCounts:
        low, high = np.sort(self.low[counted]), np.sort(self.high[counted])
        return _AlertCounts(high, (np.searchsorted(low, high) - np.searchsorted(high, high)).astype(np.int32))

    def within(self, part: Subset) -> "AlertCurve":
        kept = part.holds(self.truth.sample.flat_index[self.windows])
        return AlertCurve(self.truth, part, self.windows[kept], self.low[kept], self.high[kept])

    def measured_from(self, threshold: float) -> "AlertCurve":
        return replace(self, low=self.low - np.float32(threshold), high=self.high - np.float32(threshold))

    @staticmethod
    def joined(truth: WindowLabels, part: Subset, curves: Sequence["AlertCurve"]) -> "AlertCurve":
        """The curves on the folds of a part, as one."""
        windows = np.concatenate([np.empty(0, np.intp), *(curve.windows for curve in curves)])
        low, high = np.hstack([np.empty((2, 0), np.float32), *((v.low, v.high) for v in curves)])
        return AlertCurve(truth, part, windows, low, high)

    @property
    def stretches(self) -> float:
        """How many stretches with no trend were sampled."""
        return self.quiet_days * DAY / self.truth.history.counts.clock.seconds / self.truth.stretch

    def alerted_stretches(self, threshold: float) -> int:
        return len(np.unique(self.truth.stretch_of(self.false_alerts(threshold))))
