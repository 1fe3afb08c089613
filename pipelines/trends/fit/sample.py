"""The windows that a model is learned from: all of a small store, and a stated sample of a large one."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array

from firstsight.kernels.trends.signals import MILD, SILENT, USUAL
from firstsight.pipelines.trends.counts import TOPIC_STRIDE, Counts, Tile
from firstsight.pipelines.trends.model.signals import SignalConfig, Stream, lead_ups

log = logging.getLogger(__name__)

_SPAN = 1024  # steps of a topic that are drawn or left together
_ORDINARY = 2_000  # usual windows to keep: examples of no trend, where nothing else is unusual


@dataclass(frozen=True)
class Sample:
    """Windows in order of topic and time.

    Attributes:
        flat_index: ``topic * TOPIC_STRIDE + step`` of each window's last bucket.
        age: The known buckets in its look-back.
        drawn: Whether it was drawn at random, and not only for being near an onset.
        share: The chance of being drawn.
    """

    recipe: SignalConfig
    stream: Stream
    flat_index: NDArray[np.int64]
    states: NDArray[np.uint8]
    age: NDArray[np.intp]
    drawn: NDArray[np.bool_]
    share: float

    @cached_property
    def topic(self) -> NDArray[np.int64]:
        return self.flat_index // TOPIC_STRIDE

    @cached_property
    def step(self) -> NDArray[np.int64]:
        return self.flat_index % TOPIC_STRIDE

    @cached_property
    def unusual(self) -> NDArray[np.bool_]:
        """Whether a model may vote on each window."""
        return self.states >= MILD

    def latest(self, windows: Any = slice(None)) -> NDArray[np.float32]:
        """The (signal, window) values at the last step of some windows."""
        return self.stream.signals[:, self.stream.ends[windows]]


@dataclass(frozen=True)
class WindowSampler:
    """Which windows to take. Each comes with the `length` steps that end in it.

    Attributes:
        reach: A window is silent if its last so many buckets are.
        onsets: Places, in order; the windows from `around` before each to as many after are all taken.
        every: Whether to take usual windows too.
        share: The chance of a window that is not near an onset.
        usual_share: What that chance is multiplied by for a usual window, without `every`.
    """

    recipe: SignalConfig
    reach: int
    length: int
    onsets: NDArray[np.int64]
    around: int
    seed: int
    every: bool = False
    share: float = 0.0
    usual_share: float = 0.0

    def fitting(self, counts: Counts, most_cells: int) -> Self:
        """This draw with as large a share as fits, and with a few usual windows."""
        cells, usual = sum(counts.visit(self._survey, "Surveying", *self._reading), np.zeros(2, int)).tolist()
        share = most_cells / max(cells, most_cells)
        if share < 1:
            log.info("Using the windows near onsets, and a random %.2g%% of the others", 100 * share)
        return replace(self, share=share, usual_share=_ORDINARY / max(usual * share, _ORDINARY))

    def take(self, counts: Counts) -> Sample | None:
        """The sample, read tile by tile; None if it is empty."""
        tiles = counts.visit(self._take, "Sampling", *self._reading, self._wants)
        parts = [part for part in tiles if len(part.flat_index)]
        return _joined(parts) if parts else None

    @property
    def _reading(self) -> tuple[int, int, tuple[int, ...]]:
        """A tile's margin, reach and cycles."""
        return self.recipe.look_back + max(self.length, self.reach), self.reach, self.recipe.cycles

    def _wants(self, topics: slice, steps: slice) -> bool:
        first, last = self._onsets_near(np.arange(topics.start, topics.stop), steps.start, steps.stop)
        return bool(self.share or (first < last).any())

    def _onsets_near(self, topics: NDArray[Any], start: int, stop: int) -> Any:
        """For each topic, the first and the stop of the onsets that are near some steps."""
        bounds = np.array([[start - self.around], [stop + self.around]])
        return self.onsets.searchsorted(topics * TOPIC_STRIDE + bounds)

    def _states(self, tile: Tile, counts: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        states = self.recipe.triage(counts, tile.known, tile.margin, self.reach)
        return states, states != SILENT if self.every else states >= MILD

    def _survey(self, tile: Tile, topics: NDArray[Any], counts: NDArray[Any]) -> NDArray[Any]:
        states, wanted = self._states(tile, counts)
        return np.array([len(lead_ups(np.flatnonzero(wanted), self.length)[0]), (states == USUAL).sum()])

    def _lots(self, keys: NDArray[Any]) -> NDArray[np.float64]:
        """A random number for each key, which does not depend on how the store is cut into tiles."""
        return np.asarray(hash_array((keys * 1009 + self.seed % 1009).ravel()).reshape(keys.shape) / 2.0**64)

    def _take(self, tile: Tile, topics: NDArray[Any], counts: NDArray[Any]) -> Sample:
        spans, span = np.unique(np.arange(tile.start - tile.margin, tile.stop) // _SPAN, return_inverse=True)
        drawn = self._lots(topics[:, None] * TOPIC_STRIDE - spans - 2) < self.share
        origins = topics * TOPIC_STRIDE + tile.start - tile.margin
        first, last = self._onsets_near(topics, tile.start, tile.stop)
        rows = np.flatnonzero(drawn[:, span[tile.margin] :].any(axis=1) | (first < last))
        counts, origins, drawn = counts.take(rows, axis=1), origins[rows], drawn[rows][:, span]
        states, wanted = self._states(tile, counts)
        usual = np.nonzero(states == USUAL)
        wanted[usual] |= self._lots(origins[usual[0]] + usual[1]) < self.usual_share
        wanted &= drawn
        for at, row in enumerate(rows):
            for step in self.onsets[first[row] : last[row]] - origins[at]:
                near = slice(max(step - self.around, 0), max(step + self.around, 0))
                wanted[at, near] = states[at, near] != SILENT
        row_of, step_of = np.nonzero(wanted)
        return Sample(
            self.recipe,
            self.recipe.stream(counts[0], tile.known[0], wanted, self.length),
            origins[row_of] + step_of,
            states[wanted],
            self.recipe.ages(tile.known[0])[step_of],
            drawn[wanted],
            self.share,
        )


def _joined(parts: list[Sample]) -> Sample:
    streams = [part.stream for part in parts]
    starts = np.cumsum([0, *(len(stream.counts) for stream in streams[:-1])])
    order = np.argsort(np.concatenate([part.flat_index for part in parts]))
    stream = Stream(
        np.concatenate([stream.signals for stream in streams], axis=1),
        np.concatenate([stream.counts for stream in streams]),
        np.concatenate([stream.ends + start for stream, start in zip(streams, starts, strict=True)])[order],
    )
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])[order]
        for name in ("flat_index", "states", "age", "drawn")
    }
    return replace(parts[0], stream=stream, **columns)
