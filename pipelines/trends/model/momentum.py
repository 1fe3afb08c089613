"""The learned channel: the log odds of a trend, as a sum of one broken line for each signal."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.trends.signals import SIGNALS


@dataclass(frozen=True)
class Momentum:
    """Each signal's line, as (signal, knot) positions and values. Flat ones are left out.

    No line falls, so a model cannot learn that quiet topics trend from examples whose non-trends are busy.
    """

    names: tuple[str, ...]
    knots: NDArray[np.float64]
    values: NDArray[np.float64]

    def __call__(self, signals: NDArray[Any]) -> NDArray[np.float32]:
        total = np.zeros(signals.shape[1:])
        for name, knots, values in zip(self.names, self.knots, self.values, strict=True):
            total += np.interp(signals[SIGNALS.index(name)], knots, values)
        return total.astype(np.float32)

    @property
    def follows_volume(self) -> bool:
        """Whether trends are told more by how many posts they have than by how those have changed."""
        rises = self.values[:, -2] - self.values[:, 0]
        of_volume = [name.startswith(("volume", "sustained")) for name in self.names]
        return bool(rises[of_volume].sum() > rises.sum() / 2)
