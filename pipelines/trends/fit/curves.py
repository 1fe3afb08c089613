"""Scores against the trends that followed: the alerts at every threshold, and what they were worth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.trends.bursts import alerts_under, burst_starts
from firstsight.pipelines.trends.fit.past.history import History, Subset, TooLittleError
from firstsight.pipelines.trends.fit.past.sample import Sample
from firstsight.pipelines.trends.fit.sharing import shared, shared_property
from firstsight.pipelines.trends.model.library import NO_TREND
from firstsight.pipelines.trends.tiles import TOPIC_STRIDE
from firstsight.storage.trends.stored.steps import DAY

MIN_FALSE_ALERTS = 4
"""The fewest false alerts that settings are learned and compared at. With fewer, single outliers decide."""

# The default budget, both judgements: a false alert for every two trends, in at most 3% of quiet stretches.
_TRENDS_PER_FALSE_ALERT, _MAX_FPR = 2, 0.03
_TAIL_ALERTS = 6  # the highest false alerts, from which a rarer threshold is extrapolated


class WindowLabels:
    """What followed each window of a sample.

    Attributes:
        event: The onset that an alert there would be about, or NO_TREND.
        lead: Buckets from the window's end to that onset; negative after it.
        within: Gives the windows of a subset.
        log_odds: Whether the scores that are judged on these windows are log odds.
    """

    def __init__(self, history: History, sample: Sample, log_odds: bool = False) -> None:
        self.history, self.sample, self.log_odds = history, sample, log_odds
        onsets, horizon = history.onsets, history.horizon
        after = np.searchsorted(onsets.flat_index, sample.flat_index, side="right")
        sides = np.clip([after - 1, after], 0, len(onsets) - 1)
        leads = np.where(onsets.topic[sides] == sample.topic, onsets.step[sides] - sample.step - 1, np.inf)
        just_begun = (leads[0] < 0) & (leads[0] >= -history.grace)
        side = ((abs(leads[1]) <= horizon) & ~just_begun).astype(int), np.arange(len(after))
        self.lead = leads[side]
        self.event = np.where(abs(self.lead) <= horizon, sides[side], NO_TREND)
        self.within = shared(partial(_windows_of, sample))

    @shared_property
    def in_aftermath(self) -> NDArray[np.bool_]:
        """Whether each window follows an onset of its topic so closely that no new one could be listed."""
        onsets, keys = self.history.onsets.flat_index, self.sample.flat_index
        since = keys - onsets[np.maximum(onsets.searchsorted(keys, "right") - 1, 0)]
        return np.asarray((since >= 0) & (since < self.history.aftermath))

    def events(self, subset: Subset) -> NDArray[np.bool_]:
        """A mask of the onsets that the subset is judged on."""
        return self.history.studied & subset.holds_onsets(self.history.onsets)

    def examples(self, subset: Subset) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The subset's windows that lead into one of its trends, and those that are near none."""
        inside = self.within(subset)
        false = self.event[inside] == NO_TREND
        near, others = inside[~false], inside[false & self.sample.drawn[inside]]
        trends = near[self.events(subset)[self.event[near]] & (self.lead[near] >= -self.history.grace)]
        if not len(trends):
            raise TooLittleError(
                f"{self.history.counts.name} has no posts on the trending topics near their onsets, so there "
                "is nothing to learn from: check the onsets' times and time zone"
            )
        if not len(others):
            raise TooLittleError(
                f"{self.history.counts.name} has no posts away from the onsets, which is too little history "
                "to tell trends from the rest: add topics that did not trend, or give a shorter --horizon"
            )
        return trends, others

    def identify(self, windows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The topics' names and the times of some windows."""
        counts = self.history.counts
        return counts.sorted_topics[self.sample.topic[windows]], counts.clock.times(self.sample.step[windows])

    def stretch_of(self, windows: NDArray[Any]) -> NDArray[np.int64]:
        """A number for the stretch that holds each window. A stretch is one horizon of one topic."""
        topic, step = np.divmod(self.sample.flat_index[windows], TOPIC_STRIDE)
        return np.asarray(topic * TOPIC_STRIDE + (step - self.history.counts.start) // self.history.horizon)

    def judge(self, scores: NDArray[Any], subset: Subset, persistence: int = 1) -> "AlertCurve":
        """`scores` has one for each window: -inf where no threshold would raise an alert."""
        keys, scores = self.sample.flat_index, scores.astype(np.float32, copy=False)
        curve = AlertCurve(
            self, self.history.whole, *burst_starts(keys, scores, persistence, self.history.cooldown)
        )
        return curve.within(subset)


def _windows_of(sample: Sample, subset: Subset) -> NDArray[np.intp]:
    return np.flatnonzero(subset.holds(sample.flat_index))


class _AlertCounts(NamedTuple):
    """Rising thresholds, and the number of alerts just under each."""

    levels: NDArray[np.float32]
    alerts: NDArray[np.int32]

    def lowest(self, most: float) -> float:
        """Bursts merge as a threshold falls, so their number peaks: it goes no lower than that."""
        too_many = self.alerts[::-1] > int(min(most, len(self.alerts)))
        return float(self.levels[-1 - too_many.argmax() if too_many.any() else self.alerts.argmax()])


@dataclass(frozen=True)
class AlertCurve:
    """The windows that start an alert at some threshold θ: those with low <= θ < high."""

    labels: WindowLabels
    subset: Subset
    windows: NDArray[np.intp]
    low: NDArray[np.float32]
    high: NDArray[np.float32]

    @shared_property
    def event(self) -> NDArray[np.intp]:
        return self.labels.event[self.windows]

    @shared_property
    def drawn(self) -> NDArray[np.bool_]:
        return self.labels.sample.drawn[self.windows]

    @shared_property
    def quiet_days(self) -> float:
        """The topic-days sampled in which an alert would be false."""
        history = self.labels.history
        return (
            history.quiet_buckets(self.subset) * history.counts.clock.seconds / DAY * self.labels.sample.share
        )

    @property
    def days(self) -> float:
        """The days covered, times the share of all topics that the subset holds and that was sampled."""
        history = self.labels.history
        buckets = history.covered(self.subset.start, self.subset.stop)
        share = self.subset.topics.mean() * self.labels.sample.share
        return float(buckets * history.counts.clock.seconds / DAY * share)

    @property
    def budget(self) -> float:
        """The alerts that the settings allow in the subset: all for --alerts-per-day, else false ones."""
        history = self.labels.history
        settings = history.settings
        if settings.alerts_per_day:
            return settings.alerts_per_day * self.days
        if settings.false_alarms:
            return settings.false_alarms * self.quiet_days
        trends = self.subset.holds_onsets(history.onsets).sum() * self.labels.sample.share
        return float(min(trends / _TRENDS_PER_FALSE_ALERT, _MAX_FPR * self.stretches))

    def raised(self, threshold: float) -> NDArray[np.bool_]:
        return (self.low <= threshold) & (threshold < self.high)

    def false_alerts(self, threshold: float) -> NDArray[np.intp]:
        return self.windows.compress(self.raised(threshold) & self.drawn & (self.event == NO_TREND))

    def leads(self, threshold: float) -> NDArray[np.float64]:
        """For each onset, its first alert's lead in buckets: negative if late, and -inf if there is none."""
        leads = np.full(len(self.labels.history.onsets), -np.inf)
        true = self.raised(threshold) & (self.event != NO_TREND)
        np.maximum.at(leads, self.event[true], self.labels.lead[self.windows[true]])
        return leads[self.labels.events(self.subset)]

    def threshold(self, allowed: float, all_alerts: bool = False) -> float:
        """The threshold at which new data should give so many false alerts, or so many of all."""
        counts = self._all_counts if all_alerts else self._false_counts
        if not len(high := counts.levels):
            return 0.0
        if allowed < 1:  # rarer than anything seen: go on along an exponential tail
            tail = high[-_TAIL_ALERTS:] - high[-_TAIL_ALERTS:][0]
            scale = tail.sum() / max(len(tail) - 1, 1)
            # False alerts grow rarer at least as fast as their log odds rise, whatever a few outliers say.
            scale = min(scale, 1.0) if self.labels.log_odds else scale
            return float(high[-1] - scale * np.log(max(allowed, 1e-9)))
        # New data has on average one alert more over a level than the data that the level came from.
        return counts.lowest(allowed - 0.5)

    def hindsight(self, allowed: float) -> float:
        """The lowest threshold at which, and above which, this data gives at most so many false alerts."""
        counts = self._false_counts
        return counts.lowest(allowed + 1e-6) if len(counts.levels) else float(self.high.min(initial=0) - 1)

    @shared_property
    def _false_counts(self) -> _AlertCounts:
        return self._alert_counts(self.drawn & (self.event == NO_TREND))

    @shared_property
    def _all_counts(self) -> _AlertCounts:
        return self._alert_counts(self.drawn)

    def _alert_counts(self, counted: NDArray[np.bool_]) -> _AlertCounts:
        low, high = np.sort(self.low[counted]), np.sort(self.high[counted])
        return _AlertCounts(high, alerts_under(low, high))

    def within(self, subset: Subset) -> "AlertCurve":
        if subset == self.subset:
            return self
        return self._take(subset.holds(self.labels.sample.flat_index[self.windows]), subset)

    def down_to(self, threshold: float) -> "AlertCurve":
        """A shorter curve, which has the same alerts at this threshold and above it."""
        return self._take(self.high >= threshold, self.subset)

    def _take(self, kept: NDArray[np.bool_], subset: Subset) -> "AlertCurve":
        at = np.flatnonzero(kept)
        return AlertCurve(self.labels, subset, self.windows[at], self.low[at], self.high[at])

    def measured_from(self, threshold: float) -> "AlertCurve":
        return replace(self, low=self.low - np.float32(threshold), high=self.high - np.float32(threshold))

    @staticmethod
    def joined(labels: WindowLabels, subset: Subset, curves: Sequence["AlertCurve"]) -> "AlertCurve":
        """The curves on the folds of a subset, as one."""
        windows = np.concatenate([np.empty(0, np.intp), *(curve.windows for curve in curves)])
        low, high = np.hstack([np.empty((2, 0), np.float32), *((v.low, v.high) for v in curves)])
        return AlertCurve(labels, subset, windows, low, high)

    @property
    def stretches(self) -> float:
        """How many stretches with no trend were sampled."""
        history = self.labels.history
        return self.quiet_days * DAY / history.counts.clock.seconds / history.horizon

    def alerted_stretches(self, threshold: float) -> int:
        stretches = np.sort(self.labels.stretch_of(self.false_alerts(threshold)))
        return int(np.count_nonzero(np.diff(stretches, prepend=-1)))  # several times as fast as np.unique
