"""A k-d tree of two levels: points in an order that keeps near ones together, and their bounding boxes.

A leaf is one tile of the dot products, and a cell is `CELL_TILES` leaves. A box that is further from a query
than its k nearest references so far holds none of its neighbours.
"""

from typing import Any

import numpy as np

from firstsight.kernels.checks import Floats, Indices
from firstsight.kernels.jit import inlined, kernel
from firstsight.kernels.simd.lanes import WIDTH, broadcast, fma, load, maximum, minimum, splat
from firstsight.kernels.simd.products import COLUMNS

CELL_TILES = 16  # a judgement
_SPREAD_ROWS = 48  # from which the widest dimension of a node is judged


@kernel
def tree_order(points: Floats, leaf: int) -> Indices:
    """Split at the middle of the widest dimension, again and again, into leaves of `leaf` points."""
    order, nodes = np.arange(len(points)), [(0, len(points))]
    sums, squares = np.empty(points.shape[1]), np.empty(points.shape[1])
    while nodes:
        start, stop = nodes.pop()
        if stop - start <= leaf:
            continue
        sums[:], squares[:], drawn = 0, 0, min(stop - start, _SPREAD_ROWS)
        for draw in range(drawn):
            row = order[start + draw * (stop - start) // drawn]
            for dim in range(points.shape[1]):
                sums[dim] += points[row, dim]
                squares[dim] += points[row, dim] ** 2
        widest = np.argmax(squares - sums * sums / drawn)
        unit = leaf * CELL_TILES if stop - start > leaf * CELL_TILES else leaf
        middle = start + (stop - start + unit - 1) // unit // 2 * unit
        _select(points[:, widest], order, start, stop, middle)
        nodes += [(start, middle), (middle, stop)]
    return order


@kernel
def _select(values: Floats, order: Indices, start: int, stop: int, middle: int) -> None:
    """Move the rows with the lowest values before `middle`: quickselect, with no branch in its loop."""
    keys = values[order[start:stop]]
    rows, low, high, middle = order[start:stop], 0, stop - start, middle - start
    while low < middle < high:
        a, b, c = keys[low], keys[(low + high) // 2], keys[high - 1]
        pivot, split = max(min(a, b), min(max(a, b), c)), low
        for takes_equals in (False, True):
            for at in range(low, high):
                key, row = keys[at], rows[at]
                keys[at], rows[at], keys[split], rows[split] = keys[split], rows[split], key, row
                split += (key < pivot) | (takes_equals & (key == pivot))
            if split > low:
                break
        if not low < split < high:  # the rest are equal, or no numbers
            return
        low, high = (split, high) if split <= middle else (low, split)


def bounding_boxes(packed: Floats, dims: int) -> tuple[Floats, Floats]:
    """Of each leaf and each cell of packed points, as (box, lowest or highest, dim), in the first `dims`."""
    leaves = packed[:, 0, :dims].reshape(len(packed) // COLUMNS, COLUMNS, dims, WIDTH)
    low, high = leaves.min(axis=1).min(axis=2), leaves.max(axis=1).max(axis=2)
    cells = np.arange(0, len(low), CELL_TILES)
    return np.stack([low, high], 1), np.stack(
        [np.minimum.reduceat(low, cells), np.maximum.reduceat(high, cells)], 1
    )


@inlined
def box_distances(queries: Floats, at: int, boxes: Floats, box: int) -> Any:
    """The squared distances to a box from the vector of packed queries that starts at `at`."""
    dims, sums = boxes.shape[2], splat(0)
    for dim in range(dims):
        values, low = load(queries, at + dim * WIDTH), 2 * box * dims + dim
        gaps = values - minimum(maximum(values, broadcast(boxes, low)), broadcast(boxes, low + dims))
        sums = fma(gaps, gaps, sums)
    return sums
