"""From validation alerts to what an alert's score says about the future."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Calibration:
    """What validation alerts showed. Scores enter as asinh(score - threshold), their excess.

    Attributes:
        offset, slope: The log odds that an alert comes true, as a line in the excess.
        excess, waits: At each of some excesses, the 10%, 50% and 90% points of the buckets until the onset.
        far: The distance to the nearest reference that 95% of alerts stayed within.
    """

    offset: float
    slope: float
    excess: list[float]
    waits: list[list[float]]
    far: float

    def probability(self, excess: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.exp(-np.logaddexp(0, -self.offset - self.slope * np.arcsinh(excess))))

    def wait(self, excess: NDArray[Any]) -> NDArray[Any]:
        """(low, median, high) buckets for each alert."""
        return np.array([np.interp(np.arcsinh(excess), self.excess, row) for row in np.transpose(self.waits)])

    def novelty(self, nearest: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(nearest / (nearest + self.far))
