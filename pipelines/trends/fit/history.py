"""A store's past with its trends marked, and the parts that it is split into for validation."""

import logging
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstsight.kernels.trends.signals import FRESH, SIGNALS
from firstsight.pipelines.trends.counts import TOPIC_STRIDE, Counts, Tile
from firstsight.pipelines.trends.fit.outcomes import Onsets, derive_onsets, match_onsets
from firstsight.pipelines.trends.fit.sample import Sample, WindowSampler
from firstsight.pipelines.trends.model.signals import SignalConfig, post_unit
from firstsight.pipelines.trends.settings import TrendFitSettings
from firstsight.storage.errors import InputError
from firstsight.storage.trends.steps import DAY

log = logging.getLogger(__name__)

LEAST_BUCKETS = 12
MOST_CELLS = 1_500_000
MOST_ONSETS = 1_500
_LONGEST_RUN_UP = 160  # buckets
_SHORT_SERIES = 320  # buckets
_FOLDS = 4
_FORWARD_CUTS = (0.4, 0.6, 0.8)  # the share of onsets that lie before each fold


class TooLittleError(InputError):
    """A part of the history lacks trends or non-trends. Other parts may do."""


@dataclass(frozen=True)
class Subset:
    """Some topics, as a mask, from step `start` to `stop`."""

    topics: NDArray[np.bool_]
    start: int
    stop: int

    def holds(self, flat_index: NDArray[Any]) -> NDArray[np.bool_]:
        topic, step = np.divmod(flat_index, TOPIC_STRIDE)
        return np.asarray(self.topics[topic] & (step >= self.start) & (step < self.stop))

    def holds_onsets(self, onsets: Onsets) -> NDArray[np.bool_]:
        return self.topics[onsets.topic] & (onsets.step > self.start) & (onsets.step <= self.stop)


@dataclass(frozen=True)
class Split:
    """Folds of (learn, judge) parts."""

    kind: str
    folds: list[tuple[Subset, Subset]]

    @property
    def judged(self) -> Subset:
        """All that the folds judge."""
        parts = [judge for _, judge in self.folds]
        return Subset(np.any([part.topics for part in parts], axis=0), parts[0].start, parts[-1].stop)


@dataclass(frozen=True)
class History:
    """Counts and their past trends.

    Attributes:
        studied: The onsets that are learned from and judged; the others only excuse alerts.
        horizon: An alert this many buckets before an onset, or fewer, is early. As many after, it is late.
    """

    counts: Counts
    settings: TrendFitSettings
    recipe: SignalConfig
    onsets: Onsets
    studied: NDArray[np.bool_]
    horizon: int

    @classmethod
    def read(cls, counts: Counts, table: pd.DataFrame | None, settings: TrendFitSettings) -> Self:
        if not len(counts.topics):
            raise InputError(f"{counts.name} has no topics: add data, or ingest it with a lower --min-count")
        covered = int(counts.known[counts.start :].sum())
        if covered < LEAST_BUCKETS:
            raise InputError(
                f"{counts.name} covers {covered} buckets, which is too little history: a model needs "
                f"{LEAST_BUCKETS}. Add data, or ingest it with a smaller --bin"
            )
        baseline = settings.baseline or min(_baseline(counts), counts.stop)
        fractional = counts.input.dataset["count"].dtype.kind == "f"
        unit = min(counts.visit(_unit, "Reading"), default=1.0) if fractional else 1.0
        onsets = (
            derive_onsets(counts, settings, baseline, unit) if table is None else match_onsets(table, counts)
        )
        inside = np.flatnonzero(_whole(counts).holds_onsets(onsets))
        if len(inside) < 2:
            cure = (
                "list more" if onsets.given else "give --onsets, or a lower --onset-rate or --onset-multiple"
            )
            raise InputError(
                f"{counts.name} has too little history: a model needs two past trends, and there are "
                f"{len(inside)} by {onsets.source}. Add data, or {cure}"
            )
        if len(inside) > MOST_ONSETS:
            log.info("Using a random %s of the %s past trends", f"{MOST_ONSETS:,}", f"{len(inside):,}")
        studied = np.zeros(len(onsets), bool)
        studied[np.random.default_rng(settings.seed).permutation(inside)[:MOST_ONSETS]] = True
        history = cls(counts, settings, SignalConfig(baseline, unit, counts.cycles), onsets, studied, 0)
        return replace(history, horizon=history._horizon())

    @property
    def whole(self) -> Subset:
        return _whole(self.counts)

    @property
    def grace(self) -> int:
        """Buckets after an onset in which an alert is still of some use."""
        return min(self.counts.clock.buckets(3600, 2, 12), self.horizon)

    @property
    def cooldown(self) -> int:
        """Buckets under the threshold that end a burst."""
        return max(self._usual_horizon, min(self.horizon, 64))

    @property
    def is_short(self) -> bool:
        return self.counts.stop - self.counts.start <= _SHORT_SERIES

    def draw(
        self, recipe: SignalConfig, reach: int, length: int, every: bool = False, most_cells: int = 0
    ) -> Sample:
        flat_index = self.onsets.flat_index[self.studied]
        draw = WindowSampler(recipe, reach, length, flat_index, self.horizon + 1, self.settings.seed, every)
        if (sample := draw.fitting(self.counts, most_cells or MOST_CELLS).take(self.counts)) is None:
            raise InputError(
                f"{self.counts.name} holds no posts in this period: there is nothing to learn from"
            )
        return sample

    def split(self, part: Subset) -> Split:
        """Folds that run forward in time if the onsets are spread out, and that divide the topics if not."""
        inside = self.studied & part.holds_onsets(self.onsets)
        steps, trending = np.sort(self.onsets.step[inside]), np.unique(self.onsets.topic[inside])
        if len(steps) < 2:
            raise TooLittleError(f"{self.counts.name} has too few past trends to hold some out: add data")
        if len(trending) < 2 or np.ptp(np.quantile(steps, [0.1, 0.9])) > 10 * self.horizon:
            firsts = steps[np.maximum((np.array(_FORWARD_CUTS) * len(steps)).astype(int), 1)]
            # A fold begins with the whole run-up to its first onset, unless the first of all is in it.
            cuts = np.unique(np.maximum(firsts - self.horizon, np.ceil(steps[0])).astype(int)).tolist()
            folds = [
                (replace(part, stop=start), replace(part, start=start, stop=stop))
                for start, stop in zip(cuts, [*cuts[1:], part.stop], strict=True)
            ]
            return Split("forward in time", folds)
        random, count = np.random.default_rng(self.settings.seed), min(_FOLDS, len(trending))
        fold = random.permutation(len(part.topics)) % count
        fold[trending] = random.permutation(len(trending)) % count
        folds = [
            (
                replace(part, topics=part.topics & (fold != at)),
                replace(part, topics=part.topics & (fold == at)),
            )
            for at in range(count)
        ]
        return Split("by topic", folds)

    def covered(self, start: Any, stop: Any) -> Any:
        """How many buckets between two steps are known."""
        seen = np.concatenate([[0], np.cumsum(self.counts.known)])
        return np.maximum(seen[np.clip(stop, 0, len(seen) - 1)] - seen[np.clip(start, 0, len(seen) - 1)], 0)

    def quiet_buckets(self, part: Subset) -> int:
        """The part's covered buckets, over all its topics, in which an alert would be false."""
        flat_index = self.onsets.flat_index[part.topics[self.onsets.topic]]
        origins = self.onsets.topic[part.topics[self.onsets.topic]] * TOPIC_STRIDE
        stops = flat_index + self.horizon
        starts = np.maximum(flat_index - self.horizon - 1, np.concatenate([[-TOPIC_STRIDE], stops[:-1]]))
        near = self.covered(np.maximum(starts - origins, part.start), np.minimum(stops - origins, part.stop))
        return int(part.topics.sum() * self.covered(part.start, part.stop) - near.sum())

    @property
    def _usual_horizon(self) -> int:
        return self.counts.clock.buckets(3 * 3600, 7, 90)

    def _horizon(self) -> int:
        counts, onsets = self.counts, self.onsets
        if self.settings.horizon:
            return counts.clock.buckets(self.settings.horizon.total_seconds(), 1, counts.stop)
        # Short series that trend once, beside many that never do, are examples: all of one is its run-up.
        once = len(np.unique(onsets.topic)) == len(onsets) <= 0.8 * len(counts.topics)
        if onsets.given and self.is_short and once:
            return counts.stop - counts.start
        flat_index = onsets.flat_index[self.studied]
        sample = WindowSampler(self.recipe, FRESH, 1, flat_index, _LONGEST_RUN_UP, self.settings.seed).take(
            counts
        )
        raised = (
            sample.flat_index[sample.latest()[SIGNALS.index("ratio_8")] > 0.4] if sample else flat_index[:0]
        )
        running = (
            np.isin(flat_index[:, None] - np.arange(1, _LONGEST_RUN_UP), raised).cumprod(axis=1).sum(axis=1)
        )
        return max(self._usual_horizon, int(np.quantile(running, 0.8)))


def _baseline(counts: Counts) -> int:
    """A whole week evens out both cycles. Where that is many buckets, every scan would pay for it."""
    week = max(7 * DAY // counts.clock.seconds, 128)
    return week if week <= 2048 else 1024


def _whole(counts: Counts) -> Subset:
    return Subset(np.ones(len(counts.topics), bool), counts.start, counts.stop)


def _unit(tile: Tile, topics: NDArray[Any], counts: NDArray[Any]) -> float:
    return post_unit(counts[0])
