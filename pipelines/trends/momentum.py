"""The learned channel: the log odds of a trend, as a sum of one broken line for each signal."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.signals import SIGNALS


@dataclass(frozen=True)
class Shape:
    """Which signals a momentum is made of.

    Attributes:
        rising: Signals whose lines never fall. Volumes are never `free`, so a model cannot learn that
            quiet topics trend from examples whose non-trends happen to be busy.
        free: Signals whose lines may.
        ridge: The penalty on steep lines.
        channels: The signals that are compared beside the momentum.
    """

    rising: tuple[str, ...]
    free: tuple[str, ...]
    ridge: float
    channels: tuple[str, ...]


_VOLUMES = tuple(name for name in SIGNALS if name.startswith("volume"))
_CHANGES = tuple(name for name in SIGNALS if name not in _VOLUMES)

SHAPES = {
    "burst": Shape(("ratio_1", "ratio_3", "ratio_8"), (), 3e-2, ("ratio_8", "ratio_3")),
    "spike": Shape(("ratio_1",), (), 1e-2, ("ratio_3", "ratio_1")),
    "rise": Shape(SIGNALS, (), 5e-3, ("ratio_24", "ratio_3")),
    "volume": Shape(_VOLUMES, _CHANGES, 3e-4, ("volume_24", "volume_3")),
}

_BENDS = (0.275, 0.5, 0.725)  # quantiles of each signal on the way to a trend
_BEYOND = 20.0  # how far a rising line goes on past the data


@dataclass(frozen=True)
class Momentum:
    """Each signal's line, as (signal, knot) positions and values."""

    names: tuple[str, ...]
    knots: NDArray[np.float64]
    values: NDArray[np.float64]

    def __call__(self, signals: NDArray[Any]) -> NDArray[np.float32]:
        total = np.zeros(signals.shape[1:])
        for name, knots, values in zip(self.names, self.knots, self.values, strict=True):
            total += np.interp(signals[SIGNALS.index(name)], knots, values)
        return total.astype(np.float32)

    @classmethod
    def learn(cls, trends: NDArray[Any], others: NDArray[Any], shape: Shape) -> Self:
        """A logistic regression on (signal, window) examples, in which both classes weigh the same."""
        names = shape.rising + shape.free
        rows, rising = [SIGNALS.index(name) for name in names], np.isin(names, shape.rising)
        trends, signals = trends[rows], np.hstack([trends, others])[rows]
        ends = signals.min(axis=1), signals.max(axis=1) + _BEYOND * rising
        knots = np.column_stack([ends[0], *np.quantile(trends, _BENDS, axis=1), ends[1]]).astype(float)
        spread = signals.std(axis=1)[:, None] + 0.1
        ramps = (
            np.clip(signals[:, None], knots[:, :-1, None], knots[:, 1:, None]) - knots[:, :-1, None]
        ) / spread[..., None]
        ramps = ramps.reshape(-1, signals.shape[1])
        sizes = [trends.shape[1], others.shape[1]]
        labels, weights = np.repeat([1.0, 0.0], sizes), np.repeat(0.5 / np.array(sizes), sizes)
        offset, slopes = logistic(ramps, labels, weights, shape.ridge, np.repeat(rising, len(_BENDS) + 1))
        rises = slopes.reshape(len(knots), -1) / spread * np.diff(knots)
        values = np.cumsum(np.column_stack([np.zeros(len(knots)), rises]), axis=1)
        values[0] += offset
        return cls(names, knots, values)


def logistic(
    features: NDArray[Any], labels: NDArray[Any], weights: Any, ridge: float, rising: Iterable[bool]
) -> tuple[float, NDArray[np.float64]]:
    """The offset and slopes of a ridge logistic regression on (feature, example); `rising` ones are >= 0."""
    from scipy.optimize import minimize  # here, so that a scan starts without it

    centre = features.mean(axis=1)
    features = features - centre[:, None]

    def loss(fitted: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        slopes = fitted[1:]
        odds = slopes @ features + fitted[0]
        softplus = np.logaddexp(0, odds)
        pull = weights * (np.exp(odds - softplus) - labels)
        value = np.sum(weights * (softplus - labels * odds)) + ridge * slopes @ slopes
        return value, np.concatenate([[pull.sum()], features @ pull + 2 * ridge * slopes])

    bounds = [(0 if up else None, None) for up in [False, *rising]]
    fitted = minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-6).x
    return float(fitted[0] - fitted[1:] @ centre), fitted[1:]
