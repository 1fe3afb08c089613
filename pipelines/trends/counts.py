"""Counts as fit and scan read them: a regular clock, the buckets to trust, and tiles for tasks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstsight.kernels.trends.bursts import healthy_buckets
from firstsight.pipelines.runtime.cluster import Shared, Task, check_visible, run_tasks
from firstsight.pipelines.runtime.settings import parse_moment
from firstsight.pipelines.trends.settings import ScanSettings
from firstsight.pipelines.trends.tiles import Cells, Tile, TimeGrid
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.schemas.trends import COUNTS
from firstsight.storage.store.inputs import DatasetLike, Input
from firstsight.storage.store.plans import Grid
from firstsight.storage.trends.stored.cells import AUTHOR_TYPES, StoredCells
from firstsight.storage.trends.stored.steps import DAY

_CHUNKS = {"topic": 512, "time": 2048}  # for a dataset that has no blocks of its own; a judgement
PASS_STEPS = 8192  # in a tile of a whole pass, so that its look-back is the smaller part of it
_MAX_CYCLE = 10_080  # buckets: a week of minutes. Every scan reads as far back as its longest cycle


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
        """A day and a week in buckets, where they span several, but not too many."""
        lags = (round(days * DAY / self.clock.seconds) for days in (1, 7))
        return tuple(lag for lag in lags if 1 < lag <= _MAX_CYCLE)

    @property
    def dropped_before(self) -> str | None:
        """The time, in ISO 8601, before which retention has dropped the counts; None if it has not."""
        return self.input.dataset.attrs.get("dropped_before")

    @property
    def has_authors(self) -> bool:
        return all(name in self.input.dataset for name in AUTHOR_TYPES)

    @cached_property
    def sorted_topics(self) -> NDArray[Any]:
        """The topics as text, in order of name. `visit` numbers them so, which makes row order irrelevant."""
        return self._names[self._order]

    @cached_property
    def _names(self) -> NDArray[Any]:
        return np.array([str(name) for name in self.topics], object)

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        return np.argsort(self._names)

    def visit(
        self,
        function: Callable[[Tile, Cells], Any],
        description: str,
        margin: int = 0,
        ahead: int = 0,
        authors: bool = False,
        wanted: Callable[[Tile], Any] = lambda tile: True,
    ) -> Iterator[Any]:
        """``function(tile, cells)`` for each band of the wanted tiles, computed on Dask.

        The cells reach from `margin` steps before the tile to `ahead` steps after it, short of `stop`.
        """
        size, numbers = self.chunks["time"], np.argsort(self._order)
        shape = self.chunks | {"time": -(-PASS_STEPS // size) * size}
        grid, shared = Grid({"topic": len(self.topics), "time": self.stop}, shape), Shared(function)
        tasks: list[Task] = []
        for region in map(grid.region, grid.keys(time=slice(self.start, None))):
            steps = slice(max(region["time"].start, self.start), region["time"].stop)
            if self.has_posts(region["topic"], steps, margin):
                tile, slabs = self.tile(region["topic"], steps, margin, ahead, authors)
                tile = replace(tile, topics=numbers[region["topic"]])
                tasks += [(_visit, (shared, tile, *slabs))] if wanted(tile) else []
        return (result for results in run_tasks(tasks, description) for result in results)

    def has_posts(self, topics: slice, steps: slice, reach: int) -> bool:
        """False if the topics are known to have no post in these steps, nor in the `reach` steps before."""
        return bool(self.input.fingerprint(topic=topics, time=slice(max(steps.start - reach, 0), steps.stop)))

    def fingerprint(self, topics: slice, steps: slice, margin: int) -> str:
        """Changes whenever the cells of this `tile` do."""
        span = slice(max(steps.start - margin, 0), steps.stop)
        start = str(self.clock.times(steps.start))
        return fingerprint(
            self.input.fingerprint(topic=topics, time=span), span.start, self.known[span], start
        )

    def tile(
        self, topics: slice, steps: slice, margin: int, ahead: int = 0, authors: bool = False
    ) -> tuple[Tile, list[Any]]:
        """A tile whose rows are numbered from 0, and the slabs for `Tile.read`."""
        origin, end = max(steps.start - margin, 0), min(steps.stop + ahead, self.stop)
        variables, size = ("count", *AUTHOR_TYPES) if authors else ("count",), self.chunks["time"]
        offsets, slabs = [], list[Any]()
        for first in range(origin - origin % size, end, size):
            piece = slice(max(first, origin), min(first + size, end))
            if self.has_posts(topics, piece, 0):
                offsets.append(piece.start)
                slabs += self._slabs(variables, {"topic": topics, "time": piece})
        rows, known = np.arange(topics.stop - topics.start), self.known[origin:end]
        tile = Tile(self.name, self.clock, rows, steps.start, steps.stop, origin, known, variables, offsets)
        return tile, slabs

    def _slabs(self, variables: Sequence[str], region: dict[str, slice]) -> list[Any]:
        if self.input.store:
            return [self._stored.slab(**region)]
        return [self.input.slab(name, **region) for name in variables]

    @cached_property
    def _stored(self) -> StoredCells:
        return StoredCells(self.input)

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


def _visit(function: Callable[[Tile, Cells], Any], tile: Tile, *slabs: Any) -> list[Any]:
    return [function(tile, band) for band in tile.read(slabs).bands()]
