"""Training the prior, an additive model, and the logistic regressions that go with it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.trends.earliness import alert_loss
from firstsight.pipelines.runtime.optimiser import minimize_lbfgs
from firstsight.pipelines.trends.model.prior import AdditiveModel

Line = tuple[float, NDArray[np.float64]]
"""An intercept, and a slope for each feature."""

# Quantiles of each signal on the way to a trend, at which its term may bend. The first were chosen on the
# Twitter and news sets, and the second, with their penalty, on the headlines before May.
_BENDS, _FREE_BENDS, _FREE_PENALTY = (0.275, 0.5, 0.725), (0.1, 0.3, 0.5, 0.7, 0.9), 10.0
_BEYOND = 20.0  # how far a rising term goes on past the data; signals are logarithms, so this is any count
_MIN_SPREAD = 0.1  # is added to a signal's deviation, so that one that hardly varies is not blown up


def fit_monotone(
    signals: NDArray[Any], runs: NDArray[Any], gains: NDArray[Any], ridge: float
) -> AdditiveModel:
    """The rising terms with the least `alert_loss` on (signal, window) examples; `runs` labels their runs."""
    knots = _knots(signals, gains > 0, _BENDS)
    knots[:, -1] += _BEYOND
    model = _fit_terms(signals, knots, partial(fit_odds, gains=gains, ridge=ridge, runs=runs))
    used = np.union1d(np.flatnonzero(np.ptp(model.values, axis=1)), [0])
    return AdditiveModel(used, model.knots[used], model.values[used])


def fit_free(
    signals: NDArray[Any], is_trend: NDArray[Any], weights: NDArray[Any], base: NDArray[Any]
) -> AdditiveModel:
    """Terms that may rise or fall, added to some `base` log odds by a ridge logistic regression."""
    fit = partial(fit_logistic, is_trend=is_trend, weights=weights, penalty=_FREE_PENALTY, base=base)
    return _fit_terms(signals, _knots(signals, is_trend, _FREE_BENDS), fit)


def _knots(signals: NDArray[Any], is_trend: NDArray[Any], bends: tuple[float, ...]) -> NDArray[Any]:
    inner = np.quantile(signals[:, is_trend], bends, axis=1).astype(np.float32)
    return np.column_stack([signals.min(axis=1), *inner, signals.max(axis=1)])


def _fit_terms(
    signals: NDArray[Any], knots: NDArray[Any], fit: Callable[[NDArray[Any]], Line]
) -> AdditiveModel:
    """Each term is a linear spline, whose segments are the features of one regression."""
    spread = signals.std(axis=1)[:, None] + _MIN_SPREAD
    ramps = np.clip(signals[:, None], knots[:, :-1, None], knots[:, 1:, None])
    ramps -= knots[:, :-1, None]
    ramps /= spread[..., None]
    offset, slopes = fit(ramps.reshape(-1, signals.shape[1]))
    rises = slopes.reshape(len(knots), -1) / spread * np.diff(knots)
    values = np.cumsum(np.column_stack([np.zeros(len(knots)), rises]), axis=1)
    values[0] += offset
    return AdditiveModel(np.arange(len(knots)), knots.astype(float), values)


def fit_logistic(
    features: NDArray[Any],
    is_trend: NDArray[Any],
    weights: NDArray[Any],
    penalty: float = 1.0,
    base: Any = 0.0,
) -> Line:
    """A weighted ridge logistic regression on (feature, window) examples, added to `base` log odds."""
    scale = max(min(weights[is_trend].sum(), weights[~is_trend].sum()), 1.0)
    gains = np.where(is_trend, weights, -weights) / scale
    return fit_odds(features, gains, penalty / 2 / scale, lowest=None, base=base)


def fit_odds(
    features: NDArray[Any],
    gains: NDArray[Any],
    ridge: float,
    runs: NDArray[Any] | None = None,
    lowest: float | None = 0.0,
    base: Any = 0.0,
) -> Line:
    """The line in (feature, window) values with the least `alert_loss`. No slope is under `lowest`.

    With no `runs`, each window is a run of its own, which makes it a logistic regression.
    """
    centre = features.mean(axis=1)
    features, pulls = features - centre[:, None], np.empty(len(gains))
    first = None if runs is None else np.append(True, runs[1:] != runs[:-1])

    def loss(fitted: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        slopes = fitted[1:]
        odds = (slopes.astype(features.dtype) @ features).astype(float) + (fitted[0] + base)
        value = _logistic_loss(odds, gains, pulls) if first is None else alert_loss(odds, first, gains, pulls)
        value += ridge * slopes @ slopes
        return value, np.append(pulls.sum(), features @ pulls.astype(features.dtype) + 2 * ridge * slopes)

    bounds = [(None, None)] + [(lowest, None)] * len(features)
    fitted = minimize_lbfgs(loss, np.zeros(len(bounds)), bounds, ftol=1e-5, gtol=1e-5)
    return float(fitted[0] - fitted[1:] @ centre), fitted[1:]


def _logistic_loss(odds: NDArray[Any], gains: NDArray[Any], pulls: NDArray[Any]) -> float:
    """`alert_loss` for runs of one window. It is quicker, since NumPy has vector code for exp and log."""
    wrong = -np.sign(gains) * odds
    softplus = np.maximum(wrong, 0) + np.log1p(np.exp(-abs(wrong)))
    np.multiply(-gains, np.exp(wrong - softplus), out=pulls)
    return float(abs(gains) @ softplus)
