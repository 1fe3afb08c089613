"""`LocalOutlierProbability`."""

import math
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import erf, erfinv
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.validation import validate_data

from firstsight.estimators.rows import FLOATS, learn_axes, map_rows
from firstsight.kernels.neighbors.outliers import Neighborhoods
from firstsight.storage.errors import InputError

_MIN_DEVIATION = 1e-3  # evenly spaced points all have a factor of 0, give or take rounding; a judgement


class LocalOutlierProbability(OutlierMixin, BaseEstimator):  # type: ignore[misc]
    """Local outlier probabilities (LoOP), for the training points and for new ones.

    A point is never its own neighbour, so a training point scores the same whenever it is asked about.

    Args:
        n_neighbors: How many neighbours a point is compared with (k); at most all the other points.
        extent: How many deviations from the usual density count as outlying (λ).
        threshold: `predict` says -1 for a probability above this, and 1 otherwise.

    Attributes:
        outlier_probabilities_: The probability of each training point.
        outlier_factors_: Each one's distance to its neighbours, divided by the same for them, minus 1.
        offset_: `decision_function` is `score_samples` minus this.
    """

    neighborhoods_: Neighborhoods
    outlier_factors_: NDArray[np.float64]
    normalizer_: float
    offset_: float

    def __init__(self, n_neighbors: int = 20, extent: float = 3, threshold: float = 0.5) -> None:
        self.n_neighbors, self.extent, self.threshold = n_neighbors, extent, threshold

    def fit(self, X: Any, y: Any = None) -> Self:
        if not (isinstance(self.n_neighbors, Integral) and self.n_neighbors >= 1):
            raise InputError(f"n_neighbors is {self.n_neighbors!r}: give a whole number, 1 or more")
        if not (0 < self.extent < math.inf and 0 < self.threshold < 1):
            raise InputError(
                f"extent is {self.extent} and threshold {self.threshold}: give a positive extent, "
                "and a threshold between 0 and 1"
            )
        points = validate_data(self, learn_axes(self, X)[0], dtype=FLOATS, ensure_min_samples=2, copy=True)
        self.neighborhoods_, self.outlier_factors_ = Neighborhoods.of(points, int(self.n_neighbors))
        deviation = math.sqrt(np.square(self.outlier_factors_).mean())
        self.normalizer_ = self.extent * max(deviation, _MIN_DEVIATION)  # the paper's nPLOF
        self.outlier_probabilities_ = self._probability(self.outlier_factors_)
        self.offset_ = -self.normalizer_ * math.sqrt(2) * float(erfinv(self.threshold))
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Any:
        return np.where(-self.fit(X).outlier_factors_ < self.offset_, -1, 1)

    def outlier_probability(self, X: Any) -> Any:
        """From 0 to 1 for each point."""
        return map_rows(self, lambda self, points: self._probability(_factors(self, points)), X)

    def score_samples(self, X: Any) -> Any:
        """Minus the outlier factor: lower is more outlying. Unlike the probability, it never saturates."""
        return -map_rows(self, _factors, X)

    def decision_function(self, X: Any) -> Any:
        """Negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Any:
        """-1 for outliers and 1 for the rest."""
        return 1 - 2 * (self.decision_function(X) < 0)

    def _probability(self, factors: NDArray[Any]) -> Any:
        return np.fmax(erf(factors / (self.normalizer_ * math.sqrt(2))), 0)


def _factors(detector: LocalOutlierProbability, points: NDArray[Any]) -> NDArray[Any]:
    return detector.neighborhoods_.factors(points, members=True)
