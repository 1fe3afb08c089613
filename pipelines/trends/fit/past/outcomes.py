"""The past trends to learn from: those of an onsets file, or else those that reach an outcome."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstsight.pipelines.trends.counts import Counts
from firstsight.pipelines.trends.fit.past.sample import read_lead_ups
from firstsight.pipelines.trends.model.paper import active_windows
from firstsight.pipelines.trends.model.signals import SignalConfig
from firstsight.pipelines.trends.settings import TrendFitSettings
from firstsight.pipelines.trends.tiles import TOPIC_STRIDE, Cells, Tile
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import PathLike
from firstsight.storage.schemas.trends import AUTHOR_SPANS
from firstsight.storage.tables.times import TimeOptions
from firstsight.storage.trends.onsets import read_onsets
from firstsight.storage.trends.stored.steps import DAY
from firstsight.storage.trends.text.topics import fold_typed

log = logging.getLogger(__name__)

OnsetsLike = pd.DataFrame | PathLike | None


# What a trend is when nobody says, as judgements: this multiple of its usual level, and so many over it.
_MULTIPLE, _MIN_POSTS, _MIN_AUTHORS = 5.0, 20, 8
_MIN_RANKED_POSTS = 5  # for a topic to count as one of the busiest, however quiet the others are
_MIN_BASELINE = 8  # known buckets, for a multiple of them to mean something
_MAX_WARM_UP_SHARE = 0.25  # of a short history, which cannot spare a day for its first baseline
_MIN_TEXT_SHARE = 1 / 3  # new texts for each new author, for a trend to be many people writing
_LONGEST_RUN_UP = 160  # buckets; the longest in the Twitter and news sets
_LEVEL_BUCKETS = 24  # of silence are added to an earlier history, so that a short one shows a low level
_MIN_RUN_UP_RATE = 0.1  # posts a bucket; 0.25 gave the same horizons on Twitter, news and the front page


@dataclass(frozen=True)
class Onsets:
    """Past trends, by topic and then time. A `step` counts buckets from the first one's start.

    Topics are numbered as in `Counts.sorted_topics`. `warm_up` is the number of known buckets that went by
    before trends were looked for.
    """

    topic: NDArray[np.intp]
    step: NDArray[np.float64]
    source: str
    given: bool = False
    warm_up: int = 0

    def __len__(self) -> int:
        return len(self.topic)

    def take(self, which: Any) -> "Onsets":
        return replace(self, topic=self.topic[which], step=self.step[which])

    @property
    def flat_index(self) -> NDArray[np.int64]:
        """The flat index of the first bucket that ends after each onset."""
        return self.topic * TOPIC_STRIDE + np.floor(self.step).astype(np.int64)


def onsets_table(onsets: OnsetsLike, counts: Counts, settings: TrendFitSettings) -> pd.DataFrame | None:
    """The onsets as text and naive UTC. Their times are read as those of the counts' dumps were."""
    if onsets is None:
        return None
    if settings.outcomes:
        raise InputError(f"--onsets and {settings.outcomes[0]} both say what a trend is: give one of them")
    attrs = counts.input.dataset.attrs
    zone, hints = attrs.get("settings", {}).get("timezone", "UTC"), attrs.get("hints", {})
    return read_onsets(onsets, TimeOptions(zone, hints.get("date_order"), hints.get("time_format")))


def match_onsets(table: pd.DataFrame, counts: Counts) -> Onsets:
    """The rows of the table that name a topic of the counts, at a time that they cover."""
    names, typed = pd.Index(counts.sorted_topics), pd.Index(table["topic"])
    topic = find_topics(names, typed)
    if (topic < 0).all():
        raise InputError(
            f"no onset matches a topic of {counts.name}: the onsets name "
            f"{format_list(typed.unique(), 3) or 'nothing'}, "
            f"and the counts {format_list(names, 3)}. Spell them alike"
        )
    if len(lost := typed[topic < 0].unique()):
        log.warning("Left out the onsets of topics that the counts lack: %s", format_list(lost))
    step = counts.clock.steps(table["onset"].to_numpy())
    inside = (topic >= 0) & (step > counts.start) & (step <= counts.stop)
    first, last = counts.clock.times([counts.start, counts.stop])
    if not inside.any():
        raise InputError(
            f"no onset falls after {first} and by {last}, the period of {counts.name} in use: they run "
            f"from {table['onset'].min()} to {table['onset'].max()}. Check the time zone, --since and --until"
        )
    if outside := (topic >= 0).sum() - inside.sum():
        log.info("Left out %s onsets that are not between %s and %s", outside, first, last)
    # Those just outside stay, so that their run-up or aftermath is not taken for a false alarm.
    near = (topic >= 0) & (abs(step) < TOPIC_STRIDE // 4)
    return in_order(topic[near], step[near], "the onsets given", given=True)


def find_topics(names: "pd.Index[Any]", typed: "pd.Index[Any]") -> NDArray[np.intp]:
    """The position among the `names` of each typed one, or -1. Case and a # are ignored where one fits."""
    topic = names.get_indexer(typed)
    if (topic < 0).any():
        folded = pd.Series(np.arange(len(names)), names.map(fold_typed))
        folded = folded[~folded.index.duplicated(keep=False)]
        topic = np.where(topic < 0, folded.reindex(typed.map(fold_typed), fill_value=-1), topic)
    return topic


def in_order(topic: NDArray[Any], step: NDArray[Any], source: str, given: bool = False) -> Onsets:
    topic, step = np.unique(np.array([topic, step], float), axis=1)
    return Onsets(topic.astype(np.intp), step, source, given)


def derive_onsets(counts: Counts, settings: TrendFitSettings, config: SignalConfig) -> Onsets:
    """An onset at the start of each bucket in which a topic reaches the outcome after a pause."""
    pause, span = counts.clock.buckets(6 * 3600, 14, 180), counts.clock.buckets(1800, 1, 15)
    warm_up = 0
    if level := settings.onset_rate:
        outcome, measure = f"reaching {level:g} posts a bucket", partial(_over_bar, 1, np.ones(counts.stop))
    elif rank := settings.onset_rank:
        level, outcome = 1.0, f"entering the {rank} busiest topics"
        measure = partial(_over_bar, span, _rank_bar(counts, rank, span, config.unit))
    else:
        level, span = settings.onset_multiple or _MULTIPLE, AUTHOR_SPANS[-1] if config.authors else span
        usual = "usual authors" if config.authors else "baseline"
        outcome = f"reaching {level:g} times the topic's {usual}"
        # A baseline of less than a day may be one night, and every common word is a multiple of that.
        warm_up = counts.clock.buckets(DAY, 0, int(_MAX_WARM_UP_SHARE * counts.known.sum()))
        measure = partial(_multiple, span, min(max(warm_up, _MIN_BASELINE), config.baseline), config)
    find = partial(_first_reached, measure, level, pause)
    found = counts.visit(find, "Finding trends", config.look_back + span + pause, authors=config.authors)
    onsets = in_order(*np.divmod(np.concatenate([np.empty(0, int), *found]), TOPIC_STRIDE), outcome)
    return replace(onsets, warm_up=warm_up)


def brings_texts(counts: Counts, onsets: Onsets, config: SignalConfig) -> NDArray[np.bool_]:
    """Whether each trend's new authors wrote texts of their own, and did not repeat the same few."""
    span, keys = (
        AUTHOR_SPANS[-1],
        onsets.topic * TOPIC_STRIDE + np.clip(onsets.step, 0, counts.stop - 1).astype(int),
    )
    shares, at = read_lead_ups(
        counts, keys, 1, partial(_text_share, span, config), config.look_back, authors=True
    )
    return np.asarray(shares[at] >= _MIN_TEXT_SHARE)


def run_ups(counts: Counts, onsets: Onsets, unit: float) -> NDArray[np.int64]:
    """For how many buckets before each onset its topic had, on balance, over twice its earlier level.

    That is a CUSUM estimate of the change point. A topic that was silent must also keep up a trickle, or
    its whole silence would count. `unit` is what stands for one post.
    """
    keys = onsets.topic * TOPIC_STRIDE + np.ceil(onsets.step).astype(int) - 1
    lengths, at = read_lead_ups(counts, keys, 1, partial(_run_up, unit), 2 * _LONGEST_RUN_UP)
    return np.asarray(lengths[at], np.int64)


def _run_up(unit: float, cells: Cells, keys: NDArray[Any]) -> NDArray[Any]:
    earlier = keys - _LONGEST_RUN_UP
    level = cells.sums(earlier, _LONGEST_RUN_UP) / (cells.buckets(earlier, _LONGEST_RUN_UP) + _LEVEL_BUCKETS)
    widths, cells = range(1, _LONGEST_RUN_UP + 1), cells.of_topics(keys // TOPIC_STRIDE)
    bar = np.maximum(2 * level, _MIN_RUN_UP_RATE * unit)
    excess = np.array([cells.sums(keys, n) - bar * cells.buckets(keys, n) for n in widths])
    lengths = np.minimum(_LONGEST_RUN_UP - excess[::-1].argmax(axis=0), keys % TOPIC_STRIDE + 1)
    return np.where(excess.max(axis=0, initial=0) > 0, lengths, 0)


def _text_share(span: int, config: SignalConfig, cells: Cells, keys: NDArray[Any]) -> NDArray[Any]:
    texts, authors = (
        cells.sums(keys, span, name) - span * cells.usual(keys - span, config.baseline, name)
        for name in ("texts", "authors")
    )
    return np.asarray(texts / np.maximum(authors, 1))


def _first_reached(measure: Any, level: float, pause: int, tile: Tile, cells: Cells) -> NDArray[Any]:
    keys = cells.between(tile.start - pause, tile.stop)
    keys = keys[measure(cells, keys) >= level]
    starts = (np.diff(keys, prepend=-TOPIC_STRIDE) > pause) & (keys % TOPIC_STRIDE >= tile.start)
    # A topic that is there already when the data begins, or resumes, did not reach it then.
    return np.asarray(keys[starts & (cells.buckets(keys, 3) == 3)])


def _multiple(span: int, known: int, config: SignalConfig, cells: Cells, keys: NDArray[Any]) -> NDArray[Any]:
    """The last posts or new authors, over what the baseline leads one to expect; 0 if few, or a cycle's.

    It is also 0 until so many buckets of the baseline are `known`.
    """
    name, fewest = ("authors", _MIN_AUTHORS) if config.authors else ("count", _MIN_POSTS * config.unit)
    recent, expected = cells.sums(keys, span, name), span * cells.usual(keys - span, config.baseline, name)
    sound = (cells.buckets(keys - span, config.baseline) >= known) & (recent >= expected + fewest)
    for period in config.cycles:
        sound &= recent > 2 * cells.sums(keys - period, span, name)
    return np.where(sound, recent / np.maximum(expected, config.unit), 0)


def _rank_bar(counts: Counts, rank: int, span: int, unit: float) -> NDArray[Any]:
    """At each step, the recent posts that a topic needs to be among the busiest."""
    leaders = pd.DataFrame({"step": np.empty(0, int), "posts": np.empty(0)})
    for found in counts.visit(partial(_leaders, rank, span), "Ranking topics", span):
        leaders = _highest(pd.concat([leaders, found]), rank)
    last = leaders.groupby("step")["posts"].agg(["min", "size"]).query(f"size == {rank}")
    bar = np.full(counts.stop, _MIN_RANKED_POSTS * unit)
    bar[last.index] = np.maximum(last["min"], bar[last.index])
    return bar


def _leaders(rank: int, span: int, tile: Tile, cells: Cells) -> pd.DataFrame:
    keys = active_windows(cells, span, tile.start, tile.stop)
    return _highest(pd.DataFrame({"step": keys % TOPIC_STRIDE, "posts": cells.sums(keys, span)}), rank)


def _highest(rows: pd.DataFrame, rank: int) -> pd.DataFrame:
    return rows.sort_values("posts", ascending=False).groupby("step").head(rank)


def _over_bar(span: int, bar: NDArray[Any], cells: Cells, keys: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(cells.sums(keys, span) / bar[keys % TOPIC_STRIDE])
