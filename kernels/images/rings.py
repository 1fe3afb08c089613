"""Weighted counts of points by their distance from many centres."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.jit import kernel


def ring_sums(rings: NDArray[Any], points: NDArray[Any], values: NDArray[Any], count: int) -> NDArray[Any]:
    """sums[c, r] = Σ values[p] over the listed points p with rings[c, p] = r, for r below `count`.

    Shapes: rings (centre, point) of bytes, values (point, value), sums (centre, ring, value). A centre's
    sums are few enough to stay in the first-level cache while its row of rings streams past.
    """
    sums = np.zeros((len(rings), count, values.shape[1]))
    arrays = (rings, np.uint8), (points, np.intp), (values, np.float64)
    _add(*(np.require(array, dtype, ["C", "W"]) for array, dtype in arrays), sums)
    return sums


@kernel
def _add(rings: NDArray[Any], points: NDArray[Any], values: NDArray[Any], sums: NDArray[Any]) -> None:
    for centre in range(len(rings)):
        for point in points:
            ring = rings[centre, point]
            if ring < sums.shape[1]:
                for column in range(values.shape[1]):
                    sums[centre, ring, column] += values[point, column]
