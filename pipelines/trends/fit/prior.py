"""Training the additive model that gives a window its momentum."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.trends.earliness import alert_loss
from firstsight.kernels.trends.signals import SIGNALS
from firstsight.pipelines.runtime.optimiser import minimize_lbfgs
from firstsight.pipelines.trends.model.momentum import Momentum

_BENDS = (0.275, 0.5, 0.725)  # quantiles of each signal on the way to a trend
_BEYOND = 20.0  # how far a line goes on past the data


def fit_momentum(signals: NDArray[Any], runs: NDArray[Any], gains: NDArray[Any], ridge: float) -> Momentum:
    """The lines with the least `alert_loss` on (signal, window) examples; `runs` labels their runs."""
    bends = np.quantile(signals[:, gains > 0], _BENDS, axis=1).astype(np.float32)
    knots = np.column_stack([signals.min(axis=1), *bends, signals.max(axis=1) + _BEYOND])
    spread = signals.std(axis=1)[:, None] + 0.1
    ramps = np.clip(signals[:, None], knots[:, :-1, None], knots[:, 1:, None]) - knots[:, :-1, None]
    offset, slopes = fit_odds((ramps / spread[..., None]).reshape(-1, len(gains)), runs, gains, ridge)
    rises = slopes.reshape(len(knots), -1) / spread * np.diff(knots)
    values = np.cumsum(np.column_stack([np.zeros(len(knots)), rises]), axis=1)
    used = np.flatnonzero(values[:, -1]) if values.any() else np.zeros(1, int)
    values[used[0]] += offset
    return Momentum(tuple(SIGNALS[row] for row in used), knots[used].astype(float), values[used])


def fit_odds(
    features: NDArray[Any], runs: NDArray[Any], gains: NDArray[Any], ridge: float
) -> tuple[float, NDArray[np.float64]]:
    """The offset and slopes that give log odds from (feature, window). No slope is negative.

    Where each window is a run of its own, this is a weighted ridge logistic regression.
    """
    centre = features.mean(axis=1)
    features, pulls = features - centre[:, None], np.empty(len(gains))
    first = np.append(True, runs[1:] != runs[:-1])

    def loss(fitted: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        slopes = fitted[1:]
        odds = (slopes.astype(features.dtype) @ features).astype(float) + fitted[0]
        value = alert_loss(odds, first, gains, pulls) + ridge * slopes @ slopes
        return value, np.append(pulls.sum(), features @ pulls.astype(features.dtype) + 2 * ridge * slopes)

    bounds = [(None, None)] + [(0, None)] * len(features)
    fitted = minimize_lbfgs(loss, np.zeros(len(bounds)), bounds, ftol=1e-5, gtol=1e-5)
    return float(fitted[0] - fitted[1:] @ centre), fitted[1:]
