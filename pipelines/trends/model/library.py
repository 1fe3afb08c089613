"""The library: past windows, which vote on a new one and forecast what will follow it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from firstsight.kernels.neighbors.groups import nearest_in_groups
from firstsight.kernels.neighbors.nearest import NeighborIndex

NO_TREND = -1
"""The trend of a window that led to none."""

NEIGHBORS = 100
"""The windows that vote on each new one. On the headlines before May, 200 did no better."""

MAX_LIFT = 3.0
"""The most that a vote adds to the log odds. A window that is further under the threshold needs no vote."""

_PSEUDO_VOTES = 0.5  # for and against, so that a few neighbours leave the prior as it is (Jeffreys' prior)
_MIN_OUTCOMES = 10  # neighbours that a forecast's range is read from; a judgement
_NO_VOTE = -(1 << 60)  # lies before every topic and time
_QUERIES_AT_ONCE = 8192  # their neighbours take about 50 MB

MAX_DROP = 2 * math.log(1 + NEIGHBORS / _PSEUDO_VOTES)
"""The most that a vote takes off the log odds: the prior expected every neighbour to trend, and none did."""


class Windows(NamedTuple):
    """Windows that ask the library: their (window, channel) `points`, topics' names and times."""

    points: NDArray[np.float32]
    topics: NDArray[Any]
    times: NDArray[np.datetime64]

    def take(self, which: Any) -> "Windows":
        return Windows(*(column[which] for column in self))


class Neighbors(NamedTuple):
    """Each (window, neighbor), nearest first. A neighbour that may not vote has no weight."""

    rows: NDArray[np.intp]
    distances: NDArray[Any]
    weights: NDArray[np.float64]

    @property
    def nearest(self) -> NDArray[np.float64]:
        """The distance to the nearest one that may vote, or else to the farthest."""
        return np.asarray(np.where(self.weights > 0, self.distances, self.distances[:, -1:]).min(axis=1))


@dataclass(frozen=True)
class Library:
    """Past windows, with those that led to a trend first, in order of that trend.

    Attributes:
        windows: Their points are their channels, scaled by the channels' weights.
        odds: The log odds that the prior gives each.
        trend: The number of the trend that each led to, or NO_TREND.
        lead: The buckets from each to that trend's onset.
        residual: By how much the log of the posts in the next horizon beat their linear forecast; NaN where
            they are unknown.
        trend_line: The intercept and then the slopes of that forecast.
        gamma: A neighbour's weight falls by exp(-gamma) from no distance to that of the farthest.
        burst: A window gets no vote from its own topic within so long of it.
        shares_clock: Nor from any other topic then, as the words of one story rise together. This is false
            for examples that were all laid on one nominal clock.
    """

    COLUMNS: ClassVar = ("odds", "trend", "lead", "residual")  # with a value for each window

    windows: Windows
    odds: NDArray[np.float32]
    trend: NDArray[np.int32]
    lead: NDArray[np.float32]
    residual: NDArray[np.float32]
    trend_line: NDArray[np.float64]
    gamma: float
    burst: np.timedelta64
    shares_clock: bool

    def __len__(self) -> int:
        return len(self.odds)

    def __getstate__(self) -> dict[str, Any]:
        """A worker builds the index again, as its layout depends on the processor."""
        return {name: value for name, value in vars(self).items() if name != "_index"}

    @cached_property
    def _index(self) -> NeighborIndex:
        return NeighborIndex(self.windows.points)

    def neighbors(self, new: Windows) -> Neighbors:
        distances, rows = self._index.search(new.points, min(NEIGHBORS, len(self)))
        weights = np.exp(-self.gamma * (distances / np.maximum(distances[:, -1:], 1e-9)) ** 2)
        weights /= np.maximum(weights.mean(axis=1, keepdims=True), 1e-300)
        return Neighbors(rows, distances, weights * ~self._same_burst(new, rows))

    def vote(self, new: Windows) -> NDArray[np.float32]:
        """What the neighbours add to each window's log odds.

        It is the log of their votes for a trend over the votes that the prior expects of them, less the same
        for the votes against. So neighbours that turned out as the prior expected add nothing.
        """
        lifts = np.empty(len(new.points), np.float32)
        for start in range(0, len(lifts), _QUERIES_AT_ONCE):
            part = slice(start, start + _QUERIES_AT_ONCE)
            rows, _, weights = self.neighbors(new.take(part))
            shares = self.trend[rows] != NO_TREND, expit(self.odds[rows])
            found, expected = (
                np.log((weights * share).sum(axis=1) + _PSEUDO_VOTES)
                - np.log((weights * (1 - share)).sum(axis=1) + _PSEUDO_VOTES)
                for share in shares
            )
            lifts[part] = np.minimum(found - expected, MAX_LIFT)
        return lifts

    def forecast(self, new: Windows, neighbors: Neighbors, levels: list[float]) -> NDArray[np.float64]:
        """(level, window): quantiles of log(1 + posts in the next horizon), by the neighbours' outcomes.

        The windows of one burst turn out alike, so n bursts are a sample of n, whose whole range holds only
        (n - 1) / (n + 1) of new outcomes. The levels are spread out to make up for that.
        """
        residuals = np.sort(np.where(neighbors.weights > 0, self.residual[neighbors.rows], np.nan), axis=1)
        known, bursts = np.isfinite(residuals).sum(axis=1), np.maximum(self.bursts(neighbors), 2)
        spread = np.clip(0.5 + np.c_[np.subtract(levels, 0.5)] * (bursts + 1) / (bursts - 1), 0, 1)
        ranks = np.rint(spread * np.maximum(known - 1, 0)).astype(int)
        quantiles = residuals[np.arange(len(known)), ranks]
        if (few := known < _MIN_OUTCOMES).any():
            quantiles[:, few] = np.nanquantile(self.residual, levels)[:, None]
        # A matrix product would round differently from one size of batch to another.
        return np.asarray(quantiles + self.trend_line[0] + (new.points * self.trend_line[1:]).sum(axis=1))

    def bursts(self, neighbors: Neighbors) -> NDArray[np.int64]:
        """How many separate bursts the voting neighbours of each window come from."""
        rows = neighbors.rows
        topics = pd.factorize(self.windows.topics[rows].ravel())[0].reshape(rows.shape)
        seconds, reach = self.windows.times[rows].astype(np.int64), self.burst.astype(np.int64)
        keys = np.sort(np.where(neighbors.weights > 0, (topics << 36) + seconds, _NO_VOTE), axis=1)
        return np.asarray((np.diff(keys, axis=1, prepend=_NO_VOTE) > reach).sum(axis=1))

    def nearest_of_each_trend(self, new: Windows) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """(window, trend): the squared distance to the trend's nearest window, and that window's row.

        A trend of the window's own burst is infinitely far.
        """
        distances, rows = nearest_in_groups(new.points, *self._trend_windows)
        return np.where(self._same_burst(new, rows), np.inf, distances), rows

    @cached_property
    def _trend_windows(self) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
        count = np.count_nonzero(self.trend != NO_TREND)
        starts = np.flatnonzero(np.diff(self.trend[:count], prepend=NO_TREND, append=NO_TREND))
        return np.ascontiguousarray(self.windows.points[:count].T), starts

    def _same_burst(self, new: Windows, rows: NDArray[Any]) -> NDArray[np.bool_]:
        near: NDArray[np.bool_] = abs(self.windows.times[rows] - new.times[:, None]) <= self.burst
        if not self.shares_clock:
            which = np.nonzero(near)
            near[which] = self.windows.topics[rows[which]] == new.topics[which[0]]
        return near
