"""The default method's score: the prior's log odds, plus the library's vote, under the evidence's ceiling."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.pipelines.trends.model.library import MAX_LIFT, Library, Windows
from firstsight.pipelines.trends.model.prior import AdditiveModel
from firstsight.pipelines.trends.model.signals import FLOOR

THRESHOLD_MARGIN = 1.0
"""Windows that could come within this of the threshold are voted on too, so that near misses rank rightly."""


@dataclass(frozen=True)
class Metric:
    """The space that neighbours are found in: some rows of the signals, each times its weight."""

    rows: NDArray[np.intp]
    weights: NDArray[np.float32]

    def points(self, signals: NDArray[Any], windows: Any = slice(None)) -> NDArray[np.float32]:
        """(window, channel), for some windows of (signal, window) values."""
        return np.asarray(np.stack([signals[row, windows] for row in self.rows], axis=1) * self.weights)


@dataclass(frozen=True)
class Scorer:
    """All that is learned from a stretch of history."""

    prior: AdditiveModel
    metric: Metric
    library: Library

    def votes(
        self, signals: NDArray[Any], windows: Any, topics: NDArray[Any], times: NDArray[Any]
    ) -> NDArray[np.float32]:
        """What the library adds to the log odds of some windows, which have these topics and times."""
        return self.library.vote(Windows(self.metric.points(signals, windows), topics, times))


def could_alert(
    odds: NDArray[Any], ceilings: NDArray[Any], vote_weight: float, threshold: float
) -> NDArray[np.bool_]:
    """The windows that a vote could lift over the threshold. No other needs one."""
    return np.asarray(np.minimum(odds + vote_weight * MAX_LIFT, ceilings) > threshold)


def combine(odds: NDArray[Any], lifts: NDArray[Any], ceilings: NDArray[Any]) -> NDArray[np.float32]:
    return np.asarray(np.clip(odds + lifts, FLOOR, ceilings), np.float32)
