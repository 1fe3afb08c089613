"""The windows that a model is learned from: all of a small store, and a stated sample of a large one."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array

from firstsight.pipelines.trends.counts import Counts
from firstsight.pipelines.trends.fit.sharing import side_by_side
from firstsight.pipelines.trends.model.paper import lead_ups
from firstsight.pipelines.trends.tiles import TOPIC_STRIDE, Cells, Tile
from firstsight.storage.errors import InputError

log = logging.getLogger(__name__)

Keys = NDArray[np.int64]
Band = tuple[int, bytes, bytes]
"""Names the windows that a task handles at once, by their number, their first and their last."""

_STRETCH = 1024  # steps of a topic that are drawn or left together, so that few bursts are cut; a judgement
_ORDINARY_WINDOWS = 2_000  # are kept as examples of no trend, for a history in which nothing else stands out


@dataclass(frozen=True)
class Sample:
    """Windows in order of topic and time.

    Attributes:
        drawn: Whether each was drawn at random, and not only for being near an onset.
        share: The chance of being drawn.
        arrays: What was measured, by name. The last axis of each runs over the windows.
    """

    flat_index: Keys
    drawn: NDArray[np.bool_]
    share: float
    arrays: Mapping[str, NDArray[Any]]

    def __len__(self) -> int:
        return len(self.flat_index)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.arrays[name]

    @cached_property
    def topic(self) -> Keys:
        return self.flat_index // TOPIC_STRIDE

    @cached_property
    def step(self) -> Keys:
        return self.flat_index % TOPIC_STRIDE


class _Survey(NamedTuple):
    """How many windows of a band are notable and how many are not, with a bit for each that says which."""

    band: Band
    windows: int
    ordinary: int
    notable: NDArray[np.uint8] | None


def _band(keys: Keys) -> Band:
    return len(keys), keys[:1].tobytes(), keys[-1:].tobytes()


@dataclass(frozen=True)
class WindowSampler:
    """Draws windows in two passes over the counts: one counts them, and one takes as many as fit.

    Attributes:
        select: Gives the flat indices of the windows from one step to another.
        is_notable: If given, it picks the windows to keep among those. Only a few of the others are kept.
        measure: Gives the `Sample.arrays` of some windows.
        margin, ahead, authors: What those functions need of the counts, as in `Counts.visit`.
        onsets: Flat indices, in order. The windows within `around` buckets of one are all taken.
    """

    select: Callable[[Cells, int, int], Keys]
    measure: Callable[[Cells, Keys], Mapping[str, NDArray[Any]]]
    margin: int
    onsets: Keys
    around: int
    seed: int
    ahead: int = 0
    authors: bool = False
    is_notable: Callable[[Cells, Keys], NDArray[np.bool_]] | None = None

    def take(self, counts: Counts, most: int) -> Sample:
        """About `most` windows at random, or all there are, and those near onsets."""
        visit = partial(counts.visit, margin=self.margin, ahead=self.ahead, authors=self.authors)
        surveys = list(visit(self._survey, "Surveying"))
        windows, ordinary = sum(one.windows for one in surveys), sum(one.ordinary for one in surveys)
        share = most / max(windows, most)
        if share < 1:
            log.debug("Using the windows near onsets, and a random %.2g%% of the others", 100 * share)
        ordinary_share = _ORDINARY_WINDOWS / max(ordinary * share, _ORDINARY_WINDOWS)
        take = partial(self._take, share, ordinary_share, {one.band: one.notable for one in surveys})
        if not (parts := [part for part in visit(take, "Sampling") if len(part)]):
            raise InputError(f"{counts.name} holds no posts in this period: there is nothing to learn from")
        return _joined(parts)

    def _survey(self, tile: Tile, cells: Cells) -> _Survey:
        keys = self.select(cells, tile.start, tile.stop)
        notable = self.is_notable(cells, keys) if self.is_notable else np.ones(len(keys), bool)
        count = int(np.count_nonzero(notable))
        return _Survey(
            _band(keys), count, len(keys) - count, np.packbits(notable) if self.is_notable else None
        )

    def _take(
        self, share: float, ordinary_share: float, surveyed: Mapping[Band, Any], tile: Tile, cells: Cells
    ) -> Sample:
        if share < 1 and not self.is_notable:  # topics with nothing to take are dropped before selecting
            topics = np.unique(cells.topic)
            steps = np.append(np.arange(tile.start, tile.stop, _STRETCH), tile.stop - 1)
            drawn = self._is_drawn(topics[:, None] * TOPIC_STRIDE + steps, share).any(axis=1)
            cells = cells.of_topics(topics[drawn | np.isin(topics, self.onsets // TOPIC_STRIDE)])
        keys = self.select(cells, tile.start, tile.stop)
        if self.is_notable:
            bits = surveyed.get(_band(keys))  # an update of the counts may have come between the passes
            notable = (
                self.is_notable(cells, keys) if bits is None else np.unpackbits(bits, count=len(keys)) > 0
            )
            keys = keys[notable | (self._lots(keys) < ordinary_share)]
        drawn = self._is_drawn(keys, share)
        first, last = self.onsets.searchsorted([keys - self.around + 1, keys + self.around + 1])
        kept = drawn | (first < last)
        return Sample(keys[kept], drawn[kept], share, self.measure(cells, keys[kept]) if kept.any() else {})

    def _is_drawn(self, keys: Keys, share: float) -> NDArray[np.bool_]:
        return self._lots(-1 - keys // _STRETCH) < share

    def _lots(self, keys: Keys) -> NDArray[np.float64]:
        """A random number for each key, which does not depend on how the store is cut into tiles."""
        return np.asarray(hash_array((keys * 1009 + self.seed % 1009).ravel()).reshape(keys.shape) / 2.0**64)


def _joined(parts: list[Sample]) -> Sample:
    """The parts as one. Each is dropped from the list once it is copied, to spare memory."""
    flat_index = np.sort(np.concatenate([part.flat_index for part in parts]))
    arrays = {
        name: np.empty((*a.shape[:-1], len(flat_index)), a.dtype) for name, a in parts[0].arrays.items()
    }
    whole = replace(parts[0], flat_index=flat_index, drawn=np.empty(len(flat_index), bool), arrays=arrays)

    def copy_one(_: int) -> None:
        at = flat_index.searchsorted((part := parts.pop()).flat_index)
        whole.drawn[at] = part.drawn
        for name, array in arrays.items():
            array[..., at] = part[name]

    side_by_side(copy_one, range(len(parts)))
    return whole


def read_lead_ups(
    counts: Counts,
    ends: Keys,
    length: int,
    measure: Callable[[Cells, Keys], NDArray[Any]],
    margin: int = 0,
    authors: bool = False,
) -> tuple[NDArray[np.float64], Keys]:
    """A measure at each of the `lead_ups` of some rising flat indices, and where each of those runs ends.

    The measure reads `margin` steps back, and is 0 for a topic with no posts there.
    """
    keys, last = lead_ups(ends, length)
    values, read = np.zeros(len(keys)), partial(_measure_lead_ups, ends, length, measure)
    topics = np.unique(ends // TOPIC_STRIDE)
    tiles = counts.visit(
        read, "Reading", margin + length, 0, authors, lambda tile: np.isin(tile.topics, topics).any()
    )
    for found, measured in tiles:
        values[keys.searchsorted(found)] = measured
    return values, last


def count_at(cells: Cells, keys: Keys) -> NDArray[np.float64]:
    """The plainest measure: the count in each bucket."""
    return cells.sums(keys, 1)


def _measure_lead_ups(
    ends: Keys, length: int, measure: Callable[[Cells, Keys], NDArray[Any]], tile: Tile, cells: Cells
) -> tuple[Keys, NDArray[Any]]:
    topic, step = np.divmod(ends, TOPIC_STRIDE)
    keys = lead_ups(ends[(step >= tile.start) & (step < tile.stop) & np.isin(topic, cells.topic)], length)[0]
    return keys, measure(cells, keys)
