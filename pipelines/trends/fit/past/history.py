"""A store's past with its trends marked, and the subsets that it is split into for validation."""

import logging
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstsight.pipelines.trends.counts import Counts
from firstsight.pipelines.trends.fit.past.outcomes import (
    Onsets,
    brings_texts,
    derive_onsets,
    match_onsets,
    run_ups,
)
from firstsight.pipelines.trends.fit.past.sample import WindowSampler
from firstsight.pipelines.trends.fit.past.story_budget import alerts_per_story
from firstsight.pipelines.trends.fit.past.verdicts import apply_verdicts, topic_penalties
from firstsight.pipelines.trends.model.signals import SPANS, SignalConfig
from firstsight.pipelines.trends.settings import TrendFitSettings
from firstsight.pipelines.trends.tiles import TOPIC_STRIDE, Cells, Tile
from firstsight.storage.errors import InputError
from firstsight.storage.trends.stored.steps import DAY

log = logging.getLogger(__name__)

# All of these are judgements.
MIN_BUCKETS = 12
MAX_ONSETS = 5_000  # that are learned from; all the windows around each are held in memory
_FOLDS = 4
_FORWARD_CUTS = (0.4, 0.6, 0.8)  # the share of onsets that lie before each fold
_SPREAD_HORIZONS = 10  # that the middle 80% of onsets must span, for folds to run forward in time
_MAX_AFTERMATH_HORIZONS = 8  # two days, at a horizon of six hours
_BASELINE_WEEKS = 4  # gave the headlines a tenth more lead than one
_BASELINE_BUCKETS = (128, 2688)  # the fewest and the most
_CURVE_BUCKETS = 64  # of each past trend, which the model keeps for charts and shapes

BY_TOPIC = "by topic"
"""The kind of a split whose folds divide the topics."""


class TooLittleError(InputError):
    """A subset of the history lacks trends or non-trends. Other subsets may do."""


@dataclass(frozen=True, eq=False)
class Subset:
    """Some topics, as a mask, from step `start` to `stop`."""

    topics: NDArray[np.bool_]
    start: int
    stop: int

    def __hash__(self) -> int:
        return hash((self.topics.tobytes(), self.start, self.stop))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Subset) and hash(self) == hash(other)

    def holds(self, flat_index: NDArray[Any]) -> NDArray[np.bool_]:
        topic, step = flat_index // TOPIC_STRIDE, flat_index & TOPIC_STRIDE - 1
        return np.asarray(self.topics[topic] & (step >= self.start) & (step < self.stop))

    def holds_onsets(self, onsets: Onsets) -> NDArray[np.bool_]:
        return self.topics[onsets.topic] & (onsets.step > self.start) & (onsets.step <= self.stop)


@dataclass(frozen=True)
class Split:
    """Folds of (learn, judge) subsets."""

    kind: str
    folds: list[tuple[Subset, Subset]]

    @property
    def judged(self) -> Subset:
        """All that the folds judge."""
        subsets = [judge for _, judge in self.folds]
        return Subset(
            np.any([subset.topics for subset in subsets], axis=0), subsets[0].start, subsets[-1].stop
        )


@dataclass(frozen=True)
class History:
    """Counts and their past trends.

    Attributes:
        studied: The onsets that are learned from and judged; the others only excuse alerts.
        horizon: An alert this many buckets before an onset, or fewer, is early. As many after, it is late.
        penalties: What an editor's verdicts take off the scores of some topics.
    """

    counts: Counts
    settings: TrendFitSettings
    config: SignalConfig
    onsets: Onsets
    studied: NDArray[np.bool_]
    horizon: int
    penalties: dict[str, float]

    @classmethod
    def read(
        cls,
        counts: Counts,
        table: pd.DataFrame | None,
        verdicts: pd.DataFrame | None,
        settings: TrendFitSettings,
    ) -> Self:
        """`table` holds the onsets, if they are given, and `verdicts` an editor's, which overrule them."""
        if not len(counts.topics):
            raise InputError(f"{counts.name} has no topics: add data, or ingest it with a lower --min-count")
        covered = int(counts.known[counts.start :].sum())
        if covered < MIN_BUCKETS:
            raise InputError(
                f"{counts.name} covers {covered} buckets, which is too little history: a model needs "
                f"{MIN_BUCKETS}. Add data, or ingest it with a smaller --bin"
            )
        if settings.window and settings.window > (known := counts.known.sum()):
            raise InputError(
                f"{counts.name} covers {known} buckets, which is too little history for "
                f"--window {settings.window}: shorten it, or add data"
            )
        config = SignalConfig(
            settings.baseline or min(_baseline(counts), counts.stop),
            _post_unit(counts),
            counts.cycles,
            settings.window if settings.window and settings.method == "auto" else SPANS[-1],
            counts.has_authors,
        )
        onsets = derive_onsets(counts, settings, config) if table is None else match_onsets(table, counts)
        if config.authors:
            with_texts = brings_texts(counts, onsets, config)
            in_period = with_texts[_whole(counts).holds_onsets(onsets)]  # nothing is known of the others
            config = replace(config, texts=bool(2 * in_period.sum() > len(in_period)))
            onsets = onsets.take(with_texts) if config.texts and not onsets.given else onsets
        horizon = _horizon(counts, onsets, settings, config.unit)
        if verdicts is not None:
            onsets = apply_verdicts(onsets, verdicts, counts, horizon)
        inside = np.flatnonzero(_whole(counts).holds_onsets(onsets))
        if len(inside) < 2:
            cure = (
                "list more" if onsets.given else "give --onsets, or a lower --onset-rate or --onset-multiple"
            )
            raise InputError(
                f"{counts.name} has too little history: a model needs two past trends, and there are "
                f"{len(inside)} by {onsets.source}. Add data, or {cure}"
            )
        if len(inside) > MAX_ONSETS:
            log.info("Using a random %s of the %s past trends", f"{MAX_ONSETS:,}", f"{len(inside):,}")
        studied = np.zeros(len(onsets), bool)
        studied[np.random.default_rng(settings.seed).permutation(inside)[:MAX_ONSETS]] = True
        if settings.stories_per_day:  # a first guess to tune with, from how the past trends group
            rate = settings.stories_per_day * alerts_per_story(
                counts, onsets.flat_index[studied] - 1, horizon
            )
            settings = settings.model_copy(update={"alerts_per_day": rate})
        return cls(counts, settings, config, onsets, studied, horizon, topic_penalties(verdicts, counts))

    @property
    def whole(self) -> Subset:
        return _whole(self.counts)

    def period(self, subset: Subset) -> Subset:
        """All topics, over the steps of a subset."""
        return replace(subset, topics=self.whole.topics)

    @property
    def grace(self) -> int:
        """Buckets after an onset in which an alert is still of some use."""
        return min(self.counts.clock.buckets(3600, 2, 12), self.horizon)

    @property
    def cooldown(self) -> int:
        """Buckets under the threshold that end a burst."""
        return max(_usual_horizon(self.counts), min(self.horizon, 64))

    @property
    def burst(self) -> int:
        """Buckets either side of a window within which another may belong to the same trend."""
        return self.horizon + self.cooldown

    @property
    def aftermath(self) -> int:
        """Buckets after an onset in which its topic has no other, as lists of trends wait before a repeat."""
        gaps = np.diff(self.onsets.flat_index) - self.horizon
        return int(gaps.min(initial=_MAX_AFTERMATH_HORIZONS * self.horizon))

    @property
    def curve_length(self) -> int:
        """Buckets of each past trend that the default method keeps."""
        return self.settings.history or _CURVE_BUCKETS

    def warm_up(self, buckets: int = 1) -> int:
        """So many known buckets before an alert, or more if no trend could be found so soon."""
        return min(max(buckets, self.onsets.warm_up), self.config.look_back)

    @property
    def first_warm_up(self) -> int:
        """The warm-up that was given, or else the shortest."""
        return min(self.settings.warm_up or self.warm_up(), self.config.look_back)

    def sampler(self, select: Any, measure: Any, margin: int) -> WindowSampler:
        onsets = self.onsets.flat_index[self.studied]
        return WindowSampler(select, measure, margin, onsets, self.horizon + 1, self.settings.seed)

    def is_spread_out(self, subset: Subset) -> bool:
        """Whether the subset's trends follow one another, as in a stream. Examples lie side by side."""
        steps = self.onsets.step[self.studied & subset.holds_onsets(self.onsets)]
        return bool(np.ptp(np.quantile(steps, [0.1, 0.9])) > _SPREAD_HORIZONS * self.horizon)

    def split(self, subset: Subset) -> Split:
        """Folds that run forward in time if the onsets are spread out, and that divide the topics if not.

        A topic has the same fold in every subset of a period. So a backtest that holds out one fold validates
        on the others, and a model that leaves out two folds serves them both.
        """
        inside = self.studied & subset.holds_onsets(self.onsets)
        steps, trending = np.sort(self.onsets.step[inside]), np.unique(self.onsets.topic[inside])
        if len(steps) < 2:
            raise TooLittleError(f"{self.counts.name} has too few past trends to hold some out: add data")
        if len(trending) < 2 or self.is_spread_out(subset):
            firsts = steps[np.maximum((np.array(_FORWARD_CUTS) * len(steps)).astype(int), 1)]
            # A fold begins with the whole run-up to its first onset, unless the first of all is in it.
            cuts = np.unique(np.maximum(firsts - self.horizon, np.ceil(steps[0])).astype(int)).tolist()
            folds = [
                (replace(subset, stop=start), replace(subset, start=start, stop=stop))
                for start, stop in zip(cuts, [*cuts[1:], subset.stop], strict=True)
            ]
            return Split("forward in time", folds)
        everywhere = np.unique(
            self.onsets.topic[self.studied & self.period(subset).holds_onsets(self.onsets)]
        )
        random, count = np.random.default_rng(self.settings.seed), min(_FOLDS, len(everywhere))
        fold = random.permutation(len(subset.topics)) % count
        fold[everywhere] = random.permutation(len(everywhere)) % count
        folds = [
            (
                replace(subset, topics=subset.topics & (fold != at)),
                replace(subset, topics=subset.topics & (fold == at)),
            )
            for at in np.unique(fold[trending])
        ]
        return Split(BY_TOPIC, folds)

    def covered(self, start: Any, stop: Any) -> Any:
        """How many buckets between two steps are known."""
        seen = np.concatenate([[0], np.cumsum(self.counts.known)])
        return np.maximum(seen[np.clip(stop, 0, len(seen) - 1)] - seen[np.clip(start, 0, len(seen) - 1)], 0)

    def quiet_buckets(self, subset: Subset) -> int:
        """The subset's covered buckets, over all its topics, in which an alert would be false."""
        flat_index = self.onsets.flat_index[subset.topics[self.onsets.topic]]
        origins = self.onsets.topic[subset.topics[self.onsets.topic]] * TOPIC_STRIDE
        stops = flat_index + self.horizon
        starts = np.maximum(flat_index - self.horizon - 1, np.concatenate([[-TOPIC_STRIDE], stops[:-1]]))
        near = self.covered(
            np.maximum(starts - origins, subset.start), np.minimum(stops - origins, subset.stop)
        )
        return int(subset.topics.sum() * self.covered(subset.start, subset.stop) - near.sum())


def _usual_horizon(counts: Counts) -> int:
    return counts.clock.buckets(3 * 3600, 7, 90)


def _horizon(counts: Counts, onsets: Onsets, settings: TrendFitSettings, unit: float) -> int:
    """Three hours, or as long as four in five of the given trends took to build up.

    A run-up can be no longer than the history before it, so each counts in proportion to that.
    """
    if settings.horizon:
        return counts.clock.buckets(settings.horizon.total_seconds(), 1, counts.stop)
    onsets = onsets.take(_whole(counts).holds_onsets(onsets))
    if not (onsets.given and len(onsets)):
        return _usual_horizon(counts)
    lengths = run_ups(counts, onsets, unit)
    return max(
        _usual_horizon(counts), int(np.quantile(lengths, 0.8, weights=onsets.step, method="inverted_cdf"))
    )


def _baseline(counts: Counts) -> int:
    """Whole weeks even out both cycles. Where a week is very many buckets, every scan would pay for it."""
    (fewest, most), week = _BASELINE_BUCKETS, 7 * DAY // counts.clock.seconds
    if week > most:
        return week if week in counts.cycles else most
    return max(week * min(most // week, _BASELINE_WEEKS), fewest)


def _whole(counts: Counts) -> Subset:
    return Subset(np.ones(len(counts.topics), bool), counts.start, counts.stop)


def _post_unit(counts: Counts) -> float:
    """What stands for one post: 1, or if counts are fractions such as shares, a topic's smallest count."""
    if counts.input.dataset["count"].dtype.kind != "f":
        return 1.0
    smallest = [*counts.visit(_smallest_counts, "Reading")]
    return min(float(pd.concat(smallest).groupby(level=0).min().quantile(0.1)), 1.0) if smallest else 1.0


def _smallest_counts(tile: Tile, cells: Cells) -> "pd.Series[float]":
    return pd.Series(cells.columns["count"]).groupby(cells.topic).min()
