"""From counts to the signals that are voted on, at the windows that need them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.trends.signals import RECENT, SILENT, UNUSUAL, describe, paper_signal, triage


@dataclass(frozen=True)
class PaperSignalConfig:
    """The settings of the paper's signal."""

    smoothing: int
    alpha: float
    beta: float


@dataclass(frozen=True)
class Stream:
    """Windows laid end to end, each after the steps that lead up to it; neighbours share their steps.

    Attributes:
        signals: (signal, cell).
        counts: Each cell's raw count; NaN where the bucket is unknown.
        ends: Each window's last cell.
    """

    signals: NDArray[np.float32]
    counts: NDArray[np.float32]
    ends: NDArray[np.intp]


@dataclass(frozen=True)
class SignalConfig:
    """How counts become signals: by the paper's `chain`, or else as the kernels' SIGNALS.

    Attributes:
        baseline: Buckets that a topic's usual level is taken over.
        unit: What counts as one post: 1, unless the counts are fractions.
        cycles: Periods, in buckets, at which a topic may repeat itself.
    """

    baseline: int
    unit: float = 1.0
    cycles: tuple[int, ...] = ()
    chain: PaperSignalConfig | None = None

    @property
    def look_back(self) -> int:
        """How many buckets before a step its signals and its state read.

        `triage` compares the recent buckets with as many before them, however short the baseline is.
        """
        if self.chain:
            return self.baseline + max(RECENT, self.chain.smoothing)
        return max(self.baseline, RECENT) + RECENT

    def triage(self, counts: NDArray[Any], known: NDArray[Any], first: int, reach: int) -> NDArray[np.uint8]:
        """The state of each window of a tile. The paper votes on every one that is not silent."""
        states: NDArray[np.uint8] = triage(
            self._posts(counts), known, first, reach, self.baseline, np.array(self.cycles, np.intp)
        )
        return np.where(states == SILENT, states, np.uint8(UNUSUAL)) if self.chain else states

    def ages(self, known: NDArray[Any]) -> NDArray[np.intp]:
        """How many buckets of each step's look-back are known."""
        seen = np.cumsum(known)
        seen[self.look_back :] -= seen[: -self.look_back].copy()
        return seen

    def stream(self, counts: NDArray[Any], known: NDArray[Any], wanted: NDArray[Any], length: int) -> Stream:
        """The last `length` steps of each window in the (row, step) mask."""
        width = counts.shape[1]
        cells, ends = lead_ups(np.flatnonzero(wanted), length)
        rows, steps = np.divmod(cells, width)
        raw = np.where(known[steps], counts[rows, steps], np.nan).astype(np.float32)
        # An unknown step takes the signals of the next known one, which is never after its window's end.
        steps = np.minimum.accumulate(np.where(known, np.arange(width), width)[::-1])[::-1][steps]
        args = (self._posts(counts), known, rows, steps, self.baseline)
        if chain := self.chain:
            return Stream(paper_signal(*args, chain.beta, chain.alpha, chain.smoothing), raw, ends)
        return Stream(describe(*args), raw, ends)

    def _posts(self, counts: NDArray[Any]) -> NDArray[Any]:
        return counts if self.unit == 1 else counts / self.unit


def lead_ups(windows: NDArray[Any], length: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The last `length` positions up to each rising position, without repeats, and where each ends.

    >>> lead_ups(np.array([4, 5, 20]), 3)
    (array([ 2,  3,  4,  5, 18, 19, 20]), array([2, 3, 6]))
    """
    added = np.minimum(np.diff(windows, prepend=-length), length)
    ends = np.cumsum(added) - 1
    return np.repeat(windows - ends, added) + np.arange(added.sum()), ends


def post_unit(counts: NDArray[Any]) -> float:
    """What stands for one post: 1, or a small count if counts are fractions such as shares."""
    positive = counts[counts > 0]
    return min(float(np.quantile(positive, 0.02)), 1.0) if len(positive) else 1.0
