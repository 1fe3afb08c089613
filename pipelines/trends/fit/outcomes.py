"""The past trends to learn from: those of an onsets file, or else those that reach an outcome."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstsight.kernels.trends.bursts import burst_levels
from firstsight.pipelines.trends.counts import TOPIC_STRIDE, Counts, Tile
from firstsight.pipelines.trends.settings import TrendFitSettings
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import PathLike
from firstsight.storage.tables.times import TimeOptions
from firstsight.storage.trends.onsets import read_onsets

log = logging.getLogger(__name__)

OnsetsLike = pd.DataFrame | PathLike | None


_MULTIPLES = (5.0, 3.0, 2.0)
_ENOUGH = 10  # onsets, for a default multiple to stand
_LEAST_POSTS = 20  # above the baseline, for a multiple of it to mean something
_LEAST_BASELINE = 8  # buckets


@dataclass(frozen=True)
class Onsets:
    """Past trends, by topic and then time. A `step` counts buckets from the first one's start."""

    topic: NDArray[np.intp]
    step: NDArray[np.float64]
    source: str
    given: bool = False

    def __len__(self) -> int:
        return len(self.topic)

    @property
    def flat_index(self) -> NDArray[np.int64]:
        """On the line of all topics, the first bucket that ends after each onset."""
        return self.topic * TOPIC_STRIDE + np.floor(self.step).astype(np.int64)


def onsets_table(onsets: OnsetsLike, counts: Counts, settings: TrendFitSettings) -> pd.DataFrame | None:
    """The onsets as text and naive UTC. A file's times are read as those of the counts' dumps were."""
    if onsets is None:
        return None
    if settings.outcomes:
        raise InputError(f"--onsets and {settings.outcomes[0]} both say what a trend is: give one of them")
    if not isinstance(onsets, pd.DataFrame):
        attrs = counts.input.dataset.attrs
        zone = attrs.get("settings", {}).get("timezone", "UTC")
        return read_onsets(onsets, TimeOptions(zone, attrs.get("hints", {}).get("date_order")))
    if not {"topic", "onset"} <= set(onsets.columns):
        raise InputError(
            f'the onsets have columns {format_list(onsets.columns)}, and need "topic" and "onset"'
        )
    times = pd.to_datetime(onsets["onset"], utc=True, format="ISO8601", errors="coerce")
    if times.isna().any():
        raise InputError(
            f"the onset {format_list(onsets['onset'][times.isna()], 1)} is not a time: "
            "write it as 2024-05-01T12:00"
        )
    return pd.DataFrame({"topic": onsets["topic"].astype(str), "onset": times.dt.tz_localize(None)})


def match_onsets(table: pd.DataFrame, counts: Counts) -> Onsets:
    """The rows of the table that name a topic of the counts, at a time that they cover."""
    names, typed = pd.Index(counts.topics).astype(str), pd.Index(table["topic"])
    topic = names.get_indexer(typed)
    if (topic < 0).any():
        plain = pd.Series(np.arange(len(names)), _plain(names))
        plain = plain[~plain.index.duplicated(keep=False)]
        topic = np.where(topic < 0, plain.reindex(_plain(typed), fill_value=-1), topic)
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
    return _in_order(topic[near], step[near], "the onsets given", given=True)


def derive_onsets(counts: Counts, settings: TrendFitSettings, baseline: int, unit: float) -> Onsets:
    """An onset at the start of each bucket in which a topic reaches the outcome after a pause."""
    pause, span = counts.clock.buckets(6 * 3600, 14, 180), counts.clock.buckets(1800, 1, 15)
    if settings.onset_rate:
        levels, outcome = [settings.onset_rate], "reaching {:g} posts a bucket"
        measure: Any = _rate
    elif rank := settings.onset_rank:
        levels, outcome = [1.0], f"entering the {rank} busiest topics"
        measure = partial(_over_bar, span, _rank_bar(counts, rank, span, unit))
    else:
        levels = [settings.onset_multiple] if settings.onset_multiple else list(_MULTIPLES)
        outcome = "reaching {:g} times the topic's baseline"
        measure = partial(_multiple, span, baseline, unit, counts.cycles)
    find = partial(_first_reached, measure, levels, pause)
    tiles = list(counts.visit(find, "Finding trends", baseline + span + pause, pause, counts.cycles))
    found = []
    for at, level in enumerate(levels):
        topic, step = np.concatenate([np.empty((2, 0), int), *(tile[at] for tile in tiles)], axis=1)
        found.append(_in_order(topic, step, outcome.format(level)))
    onsets = next((onsets for onsets in found if len(onsets) >= _ENOUGH), max(found, key=len))
    log.info("No onsets given: found %s by %s", f"{len(onsets):,}", onsets.source)
    return onsets


def _plain(names: "pd.Index[str]") -> "pd.Index[str]":
    return names.str.strip().str.lstrip("#").str.casefold().str.normalize("NFKC")


def _in_order(topic: NDArray[Any], step: NDArray[Any], source: str, given: bool = False) -> Onsets:
    topic, step = np.unique(np.array([topic, step], float), axis=1)
    return Onsets(topic.astype(np.intp), step, source, given)


def _first_reached(
    measure: Any, levels: list[float], pause: int, tile: Tile, topics: NDArray[Any], counts: NDArray[Any]
) -> list[NDArray[Any]]:
    values = measure(tile, counts)
    rows, steps = np.nonzero(values >= min(levels))
    low, high = burst_levels(rows * TOPIC_STRIDE + steps, values[rows, steps].astype(np.float32), 1, pause)
    # A topic that is there already when the data begins, or resumes, did not reach it then.
    seen = (steps >= tile.margin) & (_trailing(tile.known[0], 3)[steps] == 3)
    starts = [seen & (low < np.float32(level)) & (high >= np.float32(level)) for level in levels]
    return [np.array([topics[rows[at]], steps[at] - tile.margin + tile.start]) for at in starts]


def _trailing(values: NDArray[Any], width: int, lag: int = 0) -> NDArray[Any]:
    """The sum of the `width` steps that end `lag` before each step."""
    sums = np.zeros((*values.shape[:-1], values.shape[-1] + width + lag))
    np.cumsum(values, axis=-1, out=sums[..., width + lag :])
    return sums[..., width : sums.shape[-1] - lag] - sums[..., : values.shape[-1]]


def _rate(tile: Tile, counts: NDArray[Any]) -> Any:
    return counts[0]


def _multiple(
    span: int, baseline: int, unit: float, cycles: tuple[int, ...], tile: Tile, counts: NDArray[Any]
) -> Any:
    """The last posts over what the baseline leads one to expect; 0 where they are few or a cycle's."""
    recent, seen = _trailing(counts, span), _trailing(tile.known[0], baseline, span)
    expected = _trailing(counts[0], baseline, span) * (span / np.maximum(seen, 1))
    sound = (seen >= _LEAST_BASELINE) & (recent[0] >= expected + _LEAST_POSTS * unit)
    sound &= recent[0] > 2 * recent[1:].max(axis=0, initial=0)
    return np.where(sound, recent[0] / np.maximum(expected, unit), 0)


def _rank_bar(counts: Counts, rank: int, span: int, unit: float) -> NDArray[Any]:
    """At each step, the recent posts that a topic needs to be among the busiest."""
    leaders: dict[int, NDArray[Any]] = {}
    for start, top in counts.visit(partial(_leaders, rank, span), "Ranking topics", span, span):
        leaders[start] = np.sort(np.vstack([leaders.get(start, top[:0]), top]), axis=0)[-rank:]
    bar = np.full(counts.stop, 5 * unit)
    for start, top in leaders.items():
        if len(top) == rank:
            bar[start : start + top.shape[1]] = np.maximum(top[0], 5 * unit)
    return bar


def _leaders(rank: int, span: int, tile: Tile, topics: NDArray[Any], counts: NDArray[Any]) -> Any:
    return tile.start, np.sort(_trailing(counts[0], span)[:, tile.margin :], axis=0)[-rank:]


def _over_bar(span: int, bar: NDArray[Any], tile: Tile, counts: NDArray[Any]) -> Any:
    return _trailing(counts[0], span) / bar[np.maximum(np.arange(tile.start - tile.margin, tile.stop), 0)]
