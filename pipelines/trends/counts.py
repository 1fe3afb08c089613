"""Counts as fit and scan read them: a regular clock, the buckets to trust, and tiles for tasks."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstsight.kernels.trends.bursts import healthy_buckets
from firstsight.kernels.trends.signals import RECENT
from firstsight.pipelines.runtime.cluster import Shared, check_visible, run_tasks
from firstsight.pipelines.runtime.settings import parse_moment
from firstsight.pipelines.trends.settings import ScanSettings
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.schemas.trends import COUNTS
from firstsight.storage.store.inputs import DatasetLike, Input
from firstsight.storage.store.plans import Grid
from firstsight.storage.trends.steps import DAY

TOPIC_STRIDE = 1 << 32
"""``topic * TOPIC_STRIDE + step`` is a cell's flat index, which keeps topics too far apart to interact."""

_CHUNKS = {"topic": 512, "time": 2048}  # for a dataset that has no blocks of its own
_BAND_CELLS = 2_000_000  # 16 MB, which the allocator reuses; larger arrays come as fresh pages each time
_SPAN = 2048  # the least steps in a tile of a whole pass, so that its margin is a small part of it


@dataclass(frozen=True)
class TimeGrid:
    """Buckets of `seconds`, numbered from the one that starts at `origin`."""

    origin: np.datetime64
    seconds: int

    def times(self, steps: Any) -> Any:
        return self.origin + np.round(np.multiply(steps, self.seconds)).astype("m8[s]")

    def steps(self, times: Any) -> Any:
        """The inverse of `times`, with a fraction for a time inside a bucket."""
        return (np.asarray(times, "M8[us]") - self.origin) / np.timedelta64(self.seconds, "s")

    def buckets(self, seconds: float, least: int, most: int) -> int:
        """A duration as a number of buckets, within bounds."""
        return min(max(round(seconds / self.seconds), least), most)

    def duration(self, steps: int) -> timedelta:
        return timedelta(seconds=steps * self.seconds)


class Tile:
    """Some topics over the steps from `start` to `stop`, with `margin` steps of their past.

    `known` is (season, step), margin included: the present, then the same steps one cycle earlier.
    """

    def __init__(
        self, counts: "Counts", topics: slice, steps: slice, margin: int, cycles: Sequence[int]
    ) -> None:
        self.name, self.clock, self.first_topic = counts.name, counts.clock, topics.start
        self.start, self.stop, self.margin = steps.start, steps.stop, margin
        self.lags = (0, *cycles)
        self.known = np.zeros((len(self.lags), margin + self.stop - self.start), bool)
        for known, lag in zip(self.known, self.lags, strict=True):
            _paste(known, self.start - margin - lag, counts.known, 0)
        self.offsets: list[int] = []

    def since(self, start: int) -> Self:
        """The tile's end, which is read from the same slabs."""
        tile = copy.copy(self)
        tile.start, tile.known = start, self.known[:, start - self.start :].copy()
        return tile

    def bands(
        self, slabs: Sequence[Any], reach: int, among: Any = True
    ) -> Iterator[tuple[NDArray[np.intp], NDArray[np.float64]]]:
        """The rows with a post from `reach` steps before the start on, and their (season, row, step) counts.

        They come a few at a time, so that a thread's memory does not depend on the size of a block.
        `among` is a mask of the rows to consider.
        """
        pieces = [(offset, np.asarray(slab)) for offset, slab in zip(self.offsets, slabs, strict=True)]
        own = [piece[:, max(self.start - reach - offset, 0) :] for offset, piece in pieces]
        active = np.flatnonzero(np.logical_or.reduce([part.any(axis=1) for part in own]) & among)
        height = max(_BAND_CELLS // self.known.size, 1)
        for top in range(0, len(active), height):
            rows = active[top : top + height]
            values = np.zeros((len(self.lags), len(rows), self.known.shape[1]))
            for offset, piece in pieces:
                piece = self._checked(piece[rows], offset)
                for season, lag in zip(values, self.lags, strict=True):
                    _paste(season, self.start - self.margin - lag, piece, offset)
            values *= self.known[:, None]
            yield rows, values

    def _checked(self, piece: NDArray[Any], offset: int) -> NDArray[Any]:
        if piece.dtype.kind == "f":
            piece[np.isnan(piece)] = 0  # what a pivot leaves where a topic had no row
        if piece.size and (piece.min() < 0 or np.isinf(piece.max())):
            row, step = np.argwhere((piece < 0) | np.isinf(piece))[0]
            raise InputError(
                f"{self.name} has a count of {piece[row, step]} at {self.clock.times(offset + step)}: "
                "counts must be finite and not negative"
            )
        return piece


class Counts:
    """A counts dataset. Steps from `start` to `stop` are those that --since and --until leave."""

    def __init__(self, given: DatasetLike, settings: ScanSettings, seconds: int = 0) -> None:
        self.input = Input(given, COUNTS)
        check_visible(self.input.store)
        self.name, dataset = self.input.name, self.input.dataset
        self.topics = dataset["topic"].values.astype(object)
        self.chunks = _CHUNKS | self.input.chunks
        names = pd.Index(self.topics)
        if not names.is_unique:
            raise InputError(
                f"{self.name} repeats the topic {format_list(names[names.duplicated()])}: add the rows up"
            )
        if dataset["count"].dtype.kind not in "biuf":
            raise InputError(f'{self.name}: "count" holds {dataset["count"].dtype}, and needs numbers')
        self.clock = self._clock(seconds)
        self.start, self.stop = (
            self._step(settings.since, 0),
            self._step(settings.until, dataset.sizes["time"]),
        )
        if self.start >= self.stop:
            first, last = self.clock.times([0, dataset.sizes["time"]])
            raise InputError(f"--since and --until leave no bucket: {self.name} runs from {first} to {last}")
        self.known = np.ones(self.stop, bool)
        if "covered" in dataset:
            self.known = dataset["covered"].values[: self.stop].astype(bool)
        if "total" in dataset:
            total = np.nan_to_num(dataset["total"].values[: self.stop].astype(float))
            self.known = healthy_buckets(total, self.known, DAY // self.clock.seconds)

    @property
    def cycles(self) -> tuple[int, ...]:
        """A day and a week in buckets, where they span several."""
        lags = (round(days * DAY / self.clock.seconds) for days in (1, 7))
        return tuple(lag for lag in lags if lag > 1)

    def names(self, topics: NDArray[Any]) -> NDArray[Any]:
        """The names of some topics, as text."""
        return np.array([str(name) for name in self.topics[topics]], object)

    def _regions(self) -> list[tuple[slice, slice]]:
        """The topics and steps of tiles that follow the store's blocks, joined where those are short."""
        size = self.chunks["time"]
        grid = Grid(
            {"topic": len(self.topics), "time": self.stop}, self.chunks | {"time": -(-_SPAN // size) * size}
        )
        regions = map(grid.region, grid.keys(time=slice(self.start, None)))
        return [(at["topic"], slice(max(at["time"].start, self.start), at["time"].stop)) for at in regions]

    def visit(
        self,
        function: Callable[..., Any],
        description: str,
        margin: int = 0,
        reach: int = 0,
        cycles: Sequence[int] = (),
        wanted: Callable[[slice, slice], bool] = lambda topics, steps: True,
    ) -> Iterator[Any]:
        """``function(tile, topics, counts)`` of each band of the wanted tiles, computed on Dask."""
        regions = (region for region in self._regions() if wanted(*region))
        tiles = filter(None, (self.tile(*region, margin, reach, cycles) for region in regions))
        shared = Shared(function)
        tasks = [(_visit, (shared, tile, reach, *slabs)) for tile, slabs, _ in tiles]
        return (result for results in run_tasks(tasks, description) for result in results)

    def tile(
        self, topics: slice, steps: slice, margin: int, reach: int = 0, cycles: Sequence[int] = ()
    ) -> tuple[Tile, list[Any], str] | None:
        """A tile, the slabs for `Tile.bands`, and their fingerprint.

        None if the tile is known to have no post from `reach` steps before its start on. Cycles are
        read only as far back as `triage` needs for those steps.
        """
        if not self.input.fingerprint(topic=topics, time=slice(max(steps.start - reach, 0), steps.stop)):
            return None
        tile = Tile(self, topics, steps, margin, cycles)
        spans = [(steps.start - margin, steps.stop)]
        spans += [(steps.start - reach - RECENT - lag, steps.stop - lag) for lag in cycles]
        size, wanted = self.chunks["time"], dict[int, tuple[int, int]]()
        for start, stop in spans:
            for chunk in range(max(start, 0) // size, -(-stop // size)):
                low, high = max(start, chunk * size), min(stop, (chunk + 1) * size)
                old = wanted.get(chunk, (low, high))
                wanted[chunk] = min(low, old[0]), max(high, old[1])
        slabs, marks = [], []
        for low, high in wanted.values():
            if mark := self.input.fingerprint(topic=topics, time=slice(low, high)):
                tile.offsets.append(low)
                slabs.append(self.input.slab("count", topic=topics, time=slice(low, high)))
                marks.append(mark)
        return tile, slabs, fingerprint(marks, tile.offsets, tile.known, str(self.clock.times(steps.start)))

    def _clock(self, seconds: int) -> TimeGrid:
        dataset = self.input.dataset
        times = dataset["time"].values
        if times.dtype.kind != "M" or not len(times):
            raise InputError(f'{self.name} needs at least one bucket, and dates in "time"')
        gaps = np.diff(times) / np.timedelta64(1, "s")
        seconds = int(dataset.attrs.get("bin_seconds", seconds) if not len(gaps) else gaps[0])
        if len(gaps) and (seconds < 1 or (gaps != seconds).any()):
            at = int(np.argmax(gaps != seconds)) + 1
            raise InputError(
                f'{self.name}: "time" must rise in equal steps of whole seconds, and {times[at]} does not. '
                "Resample it, or make the counts with `firstsight trends ingest`"
            )
        if not seconds:
            raise InputError(f"{self.name} has one bucket, which is too little history: add earlier data")
        return TimeGrid(times[0].astype("M8[s]"), seconds)

    def _step(self, moment: str | None, default: int) -> int:
        if moment is None:
            return default
        parsed, steps = parse_moment(moment), self.input.dataset.sizes["time"]
        step = (
            steps - parsed / self.clock.duration(1)
            if isinstance(parsed, timedelta)
            else self.clock.steps(parsed)
        )
        return int(np.clip(np.ceil(step), 0, steps))


def _visit(function: Callable[..., Any], tile: Tile, reach: int, *slabs: Any) -> Any:
    return [function(tile, rows + tile.first_topic, counts) for rows, counts in tile.bands(slabs, reach)]


def _paste(target: NDArray[Any], target_start: int, source: NDArray[Any], source_start: int) -> None:
    """Copy the steps that two arrays have in common, along their last axis."""
    start = max(target_start, source_start)
    stop = min(target_start + target.shape[-1], source_start + source.shape[-1])
    if start < stop:
        target[..., start - target_start : stop - target_start] = source[
            ..., start - source_start : stop - source_start
        ]
