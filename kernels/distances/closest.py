"""The nearest references of each query, settled in float64 from distances that are good to 0.1%."""

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.checks import Floats
from firstsight.kernels.distances.exact import best_window
from firstsight.kernels.jit import kernel
from firstsight.kernels.simd.packing import TOLERANCE

_NEAR_TIE = 1 + 3 * TOLERANCE


@kernel
def closest(
    queries: Floats, references: Floats, distances: Floats, columns: NDArray[np.intp], k: int
) -> tuple[NDArray[np.intp], Floats, NDArray[np.intp]]:
    """Each query's `k` nearest, as (query, k) each: the place in `columns`, the distance and the window.

    `distances` is (query, reference). `columns` lists the references in the order that settles exact ties.
    """
    shape = (len(queries), k)
    places, least, windows = np.zeros(shape, np.intp), np.full(shape, np.inf), np.zeros(shape, np.intp)
    rough = np.empty(k)
    for row in range(len(queries)):
        rough[:] = np.inf
        for distance in distances[row]:
            if distance < rough[k - 1]:
                rank = k - 1
                while rank and distance < rough[rank - 1]:
                    rough[rank] = rough[rank - 1]
                    rank -= 1
                rough[rank] = distance
        for place in range(len(columns)):
            if distances[row, columns[place]] > rough[k - 1] * _NEAR_TIE:
                continue
            exact, window = best_window(
                queries, row, np.intp(0), queries.shape[2], references, columns[place]
            )
            for rank in range(k - 1, -1, -1):
                if exact >= least[row, rank]:
                    break
                if rank + 1 < k:
                    places[row, rank + 1], windows[row, rank + 1] = places[row, rank], windows[row, rank]
                    least[row, rank + 1] = least[row, rank]
                places[row, rank], least[row, rank], windows[row, rank] = place, exact, window
    return places, least, windows
