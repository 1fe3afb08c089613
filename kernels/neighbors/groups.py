"""The nearest reference within each of many groups."""

from typing import Any

import numpy as np

from firstsight.kernels.jit import kernel


@kernel
def nearest_in_groups(queries: Any, columns: Any, starts: Any) -> Any:
    """The least squared distance to each group, and the reference that has it, each as (query, group).

    `columns` holds the references as (dim, reference), so that the inner loop runs along memory. Group g is
    the references from ``starts[g]`` to ``starts[g + 1]``, and is not empty. Ties go to the lower index.
    """
    shape = (len(queries), len(starts) - 1)
    least, nearest = np.empty(shape, np.float32), np.empty(shape, np.int64)
    distances = np.empty(columns.shape[1], np.float32)
    for query in range(len(queries)):
        distances[:] = 0
        for dim in range(len(columns)):
            column, value = columns[dim], queries[query, dim]
            for at in range(len(distances)):
                distances[at] += (column[at] - value) * (column[at] - value)
        for group in range(len(starts) - 1):
            best = starts[group]
            for at in range(best + 1, starts[group + 1]):
                best = at if distances[at] < distances[best] else best
            least[query, group], nearest[query, group] = distances[best], best
    return least, nearest
