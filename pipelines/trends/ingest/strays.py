"""Finding stray times: a few rows, far from all others, that would stretch the time axis or its coverage.

The search starts from the middle of the rows and walks outwards. It crosses any gap that the stream has had
before, and any gap behind which more than a few rows lie. What it does not reach is stray. That depends on
all the dumps together and not on their order, so a stray row counts as soon as the stream gets near it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.storage.trends.stored.steps import DAY
from firstsight.storage.trends.stored.stretches import PAUSE, Stretch

MAX_GAP_YEARS = 10  # a judgement: a longer gap points to wrong times, such as zeros read as 1970
MAX_GAP = MAX_GAP_YEARS * 365 * DAY
MIN_GAP = 4 * PAUSE

# All of these are judgements, tried on the real streams in the tests.
# A gap is unusual if the stream would have brought this many rows in it, ...
_MISSED_ROWS = 25
# ... and had fewer than 3 gaps of a quarter of its length, in the time of 30 such gaps next to it.
_PRECEDENTS, _PRECEDENT_LENGTH, _PRECEDENT_REACH = 3, 0.25, 30
# The rows behind it are few if they are at most 10, or up to 100 if that is a thousandth of those missed, ...
_FEW, _FEW_AT_MOST, _FEW_OF_MISSED = 10, 100, 0.001
# ... and a small share of all. A gap as short as a long weekend may be an outage, and takes a smaller one.
_SHARE, _SHARE_IF_NEAR, _NEAR = 0.05, 0.005, 3 * DAY
# However small it is, a whole file this near is no stray: before the others a backfill, after them a restart.
_BACKFILL, _RESTART = 30 * DAY, DAY


def main_range(
    stretches: Sequence[Stretch],
    min_gap: int = MIN_GAP,
    now: float = np.inf,
    files: Collection[tuple[int, int]] = (),
) -> tuple[int, int]:
    """The first and last time that are not stray.

    Args:
        stretches: The rows, of one dump or of many.
        min_gap: No shorter gap, in seconds, sets rows apart.
        now: The time by the clock. A minority that lies days after it is stray, however many it is.
        files: The first and last time of each file.

    >>> main_range([(0, 3600, 500), (7 * DAY, 7 * DAY, 1)])
    (0, 3600)
    """
    if len(stretches) == 1:
        return stretches[0][0], stretches[0][1]
    first, last, weight = _possible(stretches, now)
    low, high = middle(weight, _SHARE)
    rate = weight[low : high + 1].sum() / max(last[high] - first[low], 1)
    restarts = [start for start, _ in files if start <= now]
    stop = _Walk(first, last, weight, rate, min_gap).reach(high, restarts, _RESTART)
    backwards = _Walk(-last[::-1], -first[::-1], weight[::-1], rate, min_gap)
    start = len(first) - 1 - backwards.reach(len(first) - 1 - low, [-end for _, end in files], _BACKFILL)
    return int(first[start]), int(last[stop])


def firm_end(stretches: Sequence[Stretch], min_gap: int) -> int | None:
    """The time before a gap that only a small share of the rows has passed, if there is such a gap.

    Those rows may be too many to be stray, and yet have wrong times.

    >>> firm_end([(0, 3600, 5000), (7 * DAY, 7 * DAY, 200)], DAY)
    3600
    """
    first, last, weight = _merged(stretches)
    high = middle(weight, _SHARE)[1]
    gaps = np.flatnonzero(first[high + 1 :] - last[high:-1] > min_gap)
    return int(last[high + gaps[0]]) if len(gaps) else None


def middle(weight: NDArray[Any], share: float) -> tuple[int, int]:
    """The first and last index that are left when at most this share of the weight is taken off each end."""
    low, high = (int(np.searchsorted(w.cumsum(), share * w.sum(), "right")) for w in (weight, weight[::-1]))
    return low, len(weight) - 1 - high


def _merged(stretches: Sequence[Stretch]) -> tuple[NDArray[np.int64], ...]:
    """The first times, last times and weights of the stretches, in order, with those that touch joined."""
    first, last, weight = np.array(sorted(stretches), np.int64).T
    last = np.maximum.accumulate(last)
    starts = np.flatnonzero([True, *(first[1:] - last[:-1] > PAUSE)])
    return first[starts], np.maximum.reduceat(last, starts), np.add.reduceat(weight, starts)


def _possible(stretches: Sequence[Stretch], now: float) -> tuple[NDArray[np.int64], ...]:
    """As `_merged`, without what lies in the future or decades away, which is stray even in a tiny input."""
    first, last, weight = _merged(stretches)
    gaps, keep = np.append(0, first[1:] - last[:-1]), np.ones(len(first), bool)
    if first[0] <= now and (ahead := np.flatnonzero((gaps > DAY) & (first > now + DAY))).size:
        keep[ahead[0] :] = 2 * weight[ahead[0] :].sum() > weight.sum()
    era = np.cumsum(gaps > MAX_GAP)
    weights = np.bincount(era, weight * keep)
    is_large = weights > max(_FEW, _SHARE * weights.sum())
    is_large[len(weights) - 1 - weights[::-1].argmax()] = True
    keep &= is_large[era]
    return first[keep], last[keep], weight[keep]


@dataclass(frozen=True)
class _Walk:
    """A walk towards the later stretches. `rate` is the stream's rows per second."""

    first: NDArray[np.int64]
    last: NDArray[np.int64]
    weight: NDArray[np.int64]
    rate: float
    min_gap: int

    def reach(self, reached: int, file_starts: Collection[int], near: int) -> int:
        """The last stretch that belongs to the stream, given one that does. So do files that are `near`."""
        gaps, total, start = self.first[1:] - self.last[:-1], self.weight.sum(), reached + 1
        while start < len(self.first):
            gap, stop = int(self.first[start] - self.last[reached]), start + 1
            is_stray = self._is_unusual(gap, gaps, reached)
            if is_stray:
                while stop < len(self.first) and not self._is_unusual(gaps[stop - 1], gaps, reached):
                    stop += 1
                few = np.clip(_FEW_OF_MISSED * self.rate * gap, _FEW, _FEW_AT_MOST)
                share = _SHARE if gap > _NEAR else _SHARE_IF_NEAR
                is_stray = self.weight[start:stop].sum() <= min(few, share * total)
            if is_stray and gap < near:
                is_stray = not any(self.first[start] <= time <= self.last[stop - 1] for time in file_starts)
            reached, start = reached if is_stray else stop - 1, stop
        return reached

    def _is_unusual(self, gap: int, gaps: NDArray[np.int64], reached: int) -> bool:
        if gap <= self.min_gap or self.rate * gap < _MISSED_ROWS:
            return False
        since = np.searchsorted(self.first, self.last[reached] - _PRECEDENT_REACH * gap)
        return bool((gaps[max(since - 1, 0) : reached] >= _PRECEDENT_LENGTH * gap).sum() < _PRECEDENTS)
