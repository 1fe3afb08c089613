"""Each query's k nearest references so far, measured in float64 and kept in a max-heap."""

import numpy as np

from firstsight.kernels.checks import Floats, Indices
from firstsight.kernels.jit import inlined, inlined_sums, kernel


@inlined
def _is_nearer(distance: float, index: int, other: float, other_index: int) -> bool:
    """Ties go to the lower index. It has no branch, since a processor could not predict one."""
    return (distance < other) | ((distance == other) & (index < other_index))


@inlined
def _sift_down(
    distances: Floats, indices: Indices, query: int, size: int, distance: float, index: int
) -> None:
    """Replace the root of a query's heap, its farthest neighbour so far, and restore the order."""
    at = 0
    while 2 * at + 1 < size:
        left, right = 2 * at + 1, min(2 * at + 2, size - 1)
        child = left + _is_nearer(
            distances[query, left], indices[query, left], distances[query, right], indices[query, right]
        )
        if _is_nearer(distances[query, child], indices[query, child], distance, index):
            break
        distances[query, at], indices[query, at] = distances[query, child], indices[query, child]
        at = child
    distances[query, at], indices[query, at] = distance, index


@inlined_sums
def push(
    queries: Floats, query: int, references: Floats, reference: int, distances: Floats, indices: Indices
) -> None:
    """Measure a pair, and keep the reference if it is among the query's nearest so far."""
    distance = 0.0
    for dim in range(queries.shape[1]):
        gap = np.float64(queries[query, dim]) - references[reference, dim]
        distance += gap * gap
    if _is_nearer(distance, reference, distances[query, 0], indices[query, 0]):
        _sift_down(distances, indices, query, distances.shape[1], distance, reference)


@kernel
def brute_force(queries: Floats, references: Floats, distances: Floats, indices: Indices) -> None:
    """Measure every pair: for jobs too small to repay packing."""
    for reference in range(len(references)):
        for query in range(len(queries)):
            push(queries, query, references, reference, distances, indices)


@kernel
def sort_heaps(distances: Floats, indices: Indices) -> None:
    for query in range(len(distances)):
        for last in range(distances.shape[1] - 1, 0, -1):
            distance, index = distances[query, last], indices[query, last]
            distances[query, last], indices[query, last] = distances[query, 0], indices[query, 0]
            _sift_down(distances, indices, query, last, distance, index)
