"""Counts as a task reads them: the cells with posts, of some topics over a stretch of time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.trends.signals import running_sums, trailing_sums
from firstsight.storage.errors import InputError
from firstsight.storage.trends.stored.cells import CellSlab

TOPIC_STRIDE = 1 << 32
"""``topic * TOPIC_STRIDE + step`` is a cell's flat index, which keeps topics too far apart to interact."""

Columns = Mapping[str, NDArray[Any]]

_BAND_CELLS = 250_000  # a judgement: the signals of so many windows take about 100 MB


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


@dataclass(frozen=True)
class Cells:
    """The known cells that have posts, in order of their flat `index`.

    Attributes:
        columns: Each cell's ``count``, and what the counts say of its authors.
        known: Whether each bucket is known, from step `origin` on. Other buckets count as unknown.
    """

    index: NDArray[np.int64]
    columns: Columns
    known: NDArray[np.bool_]
    origin: int

    @cached_property
    def topic(self) -> NDArray[np.int64]:
        return self.index // TOPIC_STRIDE

    @cached_property
    def step(self) -> NDArray[np.int64]:
        return self.index & (TOPIC_STRIDE - 1)

    @cached_property
    def seen(self) -> NDArray[np.int64]:
        """The running number of known buckets, which starts with 0."""
        return np.concatenate([[0], np.cumsum(self.known)])

    @cached_property
    def _running_sums(self) -> dict[str, NDArray[np.float64]]:
        return {}

    def take(self, which: Any) -> Self:
        columns = {name: column[which] for name, column in self.columns.items()}
        return replace(self, index=self.index[which], columns=columns)

    def of_topics(self, topics: NDArray[Any]) -> Self:
        wanted = np.zeros(self.topic.max(initial=-1) + 1, bool)
        wanted[topics[(topics >= 0) & (topics < len(wanted))]] = True
        kept = wanted[self.topic]
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def between(self, start: int, stop: int) -> NDArray[np.int64]:
        """The flat indices of the cells from one step to another."""
        return self.index[(self.step >= start) & (self.step < stop)]

    def sums(self, keys: NDArray[Any], width: int, name: str = "count") -> NDArray[np.float64]:
        """A column's sum over the `width` buckets that end at each of some rising flat indices."""
        if name not in self._running_sums:
            self._running_sums[name] = running_sums(self.columns[name])
        sums: NDArray[np.float64] = trailing_sums(self.index, self._running_sums[name], keys, width)
        return sums

    def buckets(self, keys: NDArray[Any], width: int) -> NDArray[np.int64]:
        """How many of those buckets are known. An index may lie before its topic's first step."""
        stop = keys.astype(np.int32) + np.int64(1 - self.origin)  # the low half, with its sign
        return np.asarray(self.seen.take(stop, mode="clip") - self.seen.take(stop - width, mode="clip"))

    def usual(self, keys: NDArray[Any], width: int, name: str = "count") -> NDArray[np.float64]:
        """A column's mean over those of the buckets that are known; 0 where none is."""
        return self.sums(keys, width, name) / np.maximum(self.buckets(keys, width), 1)

    def bands(self) -> Iterator[Self]:
        """A few topics at a time, so that a thread's memory does not depend on the size of a block."""
        cuts = np.unique(np.searchsorted(self.topic, self.topic[::_BAND_CELLS]))
        return (self.take(slice(start, stop)) for start, stop in pairwise([*cuts, len(self.index)]))


@dataclass(frozen=True)
class Tile:
    """Some topics over the steps from `start` to `stop`, and the steps around them that a task needs.

    Attributes:
        name: That of the counts, for messages.
        topics: The number that each row goes by in a flat index.
        known: Whether each bucket that is read is known, from step `origin` on.
        variables: Those of the counts that are read.
        offsets: The first step of each piece of the counts that is not known to be empty.
    """

    name: str
    clock: TimeGrid
    topics: NDArray[np.intp]
    start: int
    stop: int
    origin: int
    known: NDArray[np.bool_]
    variables: tuple[str, ...]
    offsets: list[int]

    def read(self, slabs: Sequence[Any]) -> Cells:
        """`slabs` has, for each piece, either a slab of each variable or one reader of its stored cells."""
        size = len(slabs) // max(len(self.offsets), 1)
        pieces = [self._piece(slabs[size * at :][:size], offset) for at, offset in enumerate(self.offsets)]
        found = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
        index = self.topics[found.pop("row")] * TOPIC_STRIDE + (step := found.pop("step"))
        order = np.flatnonzero(self.known[step - self.origin])
        order = order[np.argsort(index[order], kind="stable")]
        count = found["count"][order].astype(float)
        if len(bad := np.flatnonzero((count < 0) | np.isinf(count))):
            raise InputError(
                f"{self.name} has a count of {count[bad[0]]:g} at {self.clock.times(step[order[bad[0]]])}: "
                "counts must be finite and not negative"
            )
        columns = {"count": count}
        for name in self.variables[1:]:
            column = found[name][order]
            # Where authors or texts are unknown, each post is taken to have its own.
            columns[name] = np.where(np.isnan(column), count, column) if column.ndim == 1 else column
        return Cells(index[order], columns, self.known, self.origin)

    def _piece(self, slabs: Sequence[Any], offset: int) -> dict[str, NDArray[Any]]:
        if isinstance(slabs[0], CellSlab):
            stored = slabs[0].read()
            row = stored["topic"] - slabs[0].topic.start
            return {"row": row, "step": stored["step"], **{name: stored[name] for name in self.variables}}
        count = np.asarray(slabs[0])
        # NaN is what a pivot leaves where a topic had no row.
        row, step = np.divmod(np.flatnonzero((count != 0) & (count == count)), count.shape[1])
        dense = zip(self.variables, [count, *slabs[1:]], strict=True)
        return {"row": row, "step": step + offset, **{name: np.asarray(a)[row, step] for name, a in dense}}
