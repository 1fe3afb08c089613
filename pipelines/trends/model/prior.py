"""The prior: a window's log odds of leading to a trend, by an additive model (a GAM)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.trends.additive import sum_terms


@dataclass(frozen=True)
class AdditiveModel:
    """A piecewise linear term for each of some signals, as (term, knot) positions and values.

    A term is flat beyond its first and last knots.

    Attributes:
        rows: The signal that each term reads.
    """

    rows: NDArray[np.intp]
    knots: NDArray[np.float64]
    values: NDArray[np.float64]

    def __call__(self, signals: NDArray[Any], windows: NDArray[np.intp] | None = None) -> NDArray[np.float32]:
        """The log odds of some windows of (signal, window) values, or of all."""
        windows = np.arange(signals.shape[1]) if windows is None else np.ascontiguousarray(windows)
        terms = (np.array(part, order="C") for part in (self.rows, self.knots, self.values))
        return np.asarray(sum_terms(signals, windows, *terms))

    def scaled(self, slope: float, offset: float = 0.0) -> "AdditiveModel":
        values = self.values * slope
        values[0] += offset
        return AdditiveModel(self.rows, self.knots, values)

    def __add__(self, other: "AdditiveModel") -> "AdditiveModel":
        width = max(self.knots.shape[1], other.knots.shape[1])
        knots, values = (
            np.vstack([np.pad(table, ((0, 0), (0, width - table.shape[1])), "edge") for table in tables])
            for tables in ((self.knots, other.knots), (self.values, other.values))
        )
        return AdditiveModel(np.append(self.rows, other.rows), knots, values)
