"""The nearest references of each query: shortlisted by approximate distances, then ranked in float64."""

import numpy as np

from firstsight.kernels.checks import Floats, Indices
from firstsight.kernels.distances.exact import best_window
from firstsight.kernels.jit import kernel
from firstsight.kernels.simd.packing import TOLERANCE

_NEAR_TIE = 1 + 3 * TOLERANCE  # either of two distances may be off by the tolerance; the third is a margin


@kernel
def closest(
    queries: Floats, references: Floats, distances: Floats, columns: Indices, k: int
) -> tuple[Indices, Floats, Indices]:
    """Each query's `k` nearest, as (query, k) each: the index into `columns`, the distance and the shift.

    `distances` is (query, reference). `columns` lists the references in the order that settles exact ties.
    """
    shape = (len(queries), k)
    indices, least, windows = np.zeros(shape, np.intp), np.full(shape, np.inf), np.zeros(shape, np.intp)
    approx = np.empty(k)
    for row in range(len(queries)):
        approx[:] = np.inf
        for distance in distances[row]:
            if distance < approx[k - 1]:
                rank = k - 1
                while rank and distance < approx[rank - 1]:
                    approx[rank] = approx[rank - 1]
                    rank -= 1
                approx[rank] = distance
        for index in range(len(columns)):
            if distances[row, columns[index]] > approx[k - 1] * _NEAR_TIE:
                continue
            exact, window = best_window(
                queries, row, np.intp(0), queries.shape[2], references, columns[index]
            )
            for rank in range(k - 1, -1, -1):
                if exact >= least[row, rank]:
                    break
                if rank + 1 < k:
                    indices[row, rank + 1], windows[row, rank + 1] = indices[row, rank], windows[row, rank]
                    least[row, rank + 1] = least[row, rank]
                indices[row, rank], least[row, rank], windows[row, rank] = index, exact, window
    return indices, least, windows
