"""The Gaussian novelty gate of Socher, Ganjoo, Manning and Ng (2013)."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.jit import kernel


def gaussian_novelty(
    points: NDArray[Any], centers: NDArray[Any], widths: NDArray[Any]
) -> NDArray[np.float32]:
    """min over classes c of |point - centers[c]| / widths[c].

    It exceeds a threshold exactly when the point's density under every class's isotropic Gaussian is
    below that class's own cutoff. Shapes: points (point, dim), centers (class, dim), widths (class,).
    """
    arrays = (points, centers.T, 1 / np.square(widths))
    novelty: NDArray[np.float32] = _least_radius(*(np.require(a, np.float32, ["C", "W"]) for a in arrays))
    return novelty


@kernel
def _least_radius(points: NDArray[Any], centers: NDArray[Any], precisions: NDArray[Any]) -> NDArray[Any]:
    """Centers come as (dim, class): the inner loop then has a sum per class, and vectorises as it is."""
    dims, classes = centers.shape
    radii, sums = np.empty(len(points), np.float32), np.empty(classes, np.float32)
    for row in range(len(points)):
        sums[:] = 0
        for dim in range(dims):
            value = points[row, dim]
            for c in range(classes):
                difference = value - centers[dim, c]
                sums[c] += difference * difference
        least = np.inf
        for c in range(classes):
            least = min(least, sums[c] * precisions[c])
        radii[row] = math.sqrt(least)
    return radii
