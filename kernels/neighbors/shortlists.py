"""The k nearest references of each query, kept in a heap while candidates stream past.

Float32 bounds, from the dot products of `simd.products`, rule out nearly every reference. The rest are
measured in float64, so the result is exact, and ties go to the lower index.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from firstsight.kernels.checks import Floats, Indices
from firstsight.kernels.jit import inlined, inlined_sums, kernel
from firstsight.kernels.simd.lanes import WIDTH, below, broadcast, minimum, splat
from firstsight.kernels.simd.packing import UNDERFLOW
from firstsight.kernels.simd.products import ROWS, SPAN, Row, load_row, multiply_add, row_sum, store_row

BLOCK = 128
"""Queries that pass by one tile of references while it is in cache; a judgement."""


class PackedPoints(NamedTuple):
    """Queries or references, in the order of the search."""

    rows: Floats  # (row, dim), as given
    order: Indices  # the row in each lane
    packed: Floats  # (group, 1, dim, lane); references are multiplied by -2
    norms: Floats  # (stage, lane): squared, shrunk by the rounding bound; cumulative for queries


class Shortlists(NamedTuple):
    """For each query of a block: references that wait to be measured, and their lower bounds."""

    lower: Floats
    rows: Indices
    sizes: Indices


@inlined
def _sift_down(
    distances: Floats, indices: Indices, query: int, size: int, distance: float, index: int
) -> None:
    """Replace the root of a query's max-heap, its farthest neighbour so far, and restore the order."""
    at = 0
    while 2 * at + 1 < size:
        child, other = 2 * at + 1, min(2 * at + 2, size - 1)
        if (distances[query, other], indices[query, other]) > (
            distances[query, child],
            indices[query, child],
        ):
            child = other
        if (distances[query, child], indices[query, child]) < (distance, index):
            break
        distances[query, at], indices[query, at] = distances[query, child], indices[query, child]
        at = child
    distances[query, at], indices[query, at] = distance, index


@inlined_sums
def _push(
    queries: Floats,
    query: int,
    references: Floats,
    reference: int,
    distances: Floats,
    indices: Indices,
) -> None:
    """Measure a pair in float64, and keep the reference if it is among the query's nearest so far."""
    distance = 0.0
    for dim in range(queries.shape[1]):
        gap = np.float64(queries[query, dim]) - references[reference, dim]
        distance += gap * gap
    if (distance, reference) < (distances[query, 0], indices[query, 0]):
        _sift_down(distances, indices, query, distances.shape[1], distance, reference)


@kernel
def brute_force(queries: Floats, references: Floats, distances: Floats, indices: Indices) -> None:
    """Measure every pair: for jobs too small to repay packing."""
    for reference in range(len(references)):
        for query in range(len(queries)):
            _push(queries, query, references, reference, distances, indices)


@kernel
def sort_heaps(distances: Floats, indices: Indices) -> None:
    for query in range(len(distances)):
        for last in range(distances.shape[1] - 1, 0, -1):
            distance, index = distances[query, last], indices[query, last]
            distances[query, last], indices[query, last] = distances[query, 0], indices[query, 0]
            _sift_down(distances, indices, query, last, distance, index)


@inlined
def _margin(row: Row, limits: Floats, at: int) -> Any:
    return minimum(minimum(row[0], row[1]), row[2]) - broadcast(limits, at)


@inlined
def _next_survivor(
    queries: PackedPoints,
    block: int,
    start: int,
    rows: int,
    references: PackedPoints,
    first: int,
    stages: Indices,
    limits: Floats,
    bounds: Floats,
) -> int:
    """The first row of the next tile that may hold a neighbour, with its bounds; else `rows`."""
    dims, lanes = queries.packed.shape[2], references.norms.shape[1]
    a = first * dims
    b, c = a + dims * WIDTH, a + 2 * dims * WIDTH
    for row in range(start, rows, ROWS):
        at = ((block + row) & -WIDTH) * dims + (row & WIDTH - 1)
        norm = load_row(references.norms, first, first + WIDTH, first + 2 * WIDTH)
        tile, stage, done = (norm, norm, norm, norm), 0, 0
        while True:
            skip = done * WIDTH
            tile = multiply_add(
                tile,
                queries.packed,
                at + skip,
                references.packed,
                a + skip,
                b + skip,
                c + skip,
                stages[stage] - done,
                WIDTH,
            )
            limit = stage * BLOCK + row
            margin = minimum(_margin(tile[0], limits, limit), _margin(tile[1], limits, limit + 1))
            margin = minimum(
                minimum(margin, _margin(tile[2], limits, limit + 2)), _margin(tile[3], limits, limit + 3)
            )
            if not below(margin, splat(0)):
                break
            stage, done = stage + 1, stages[stage]
            if stage == len(stages):
                store_row(bounds, 0, tile[0])
                store_row(bounds, SPAN, tile[1])
                store_row(bounds, 2 * SPAN, tile[2])
                store_row(bounds, 3 * SPAN, tile[3])
                return row
            to = stage * lanes + first
            norm = load_row(references.norms, to, to + WIDTH, to + 2 * WIDTH)
            tile = (
                row_sum(tile[0], norm),
                row_sum(tile[1], norm),
                row_sum(tile[2], norm),
                row_sum(tile[3], norm),
            )
    return rows


@kernel
def _refine(
    lists: Shortlists,
    row: int,
    cutoff: float,
    queries: PackedPoints,
    query: int,
    references: PackedPoints,
    distances: Floats,
    indices: Indices,
) -> None:
    """Empty a shortlist, measuring each reference whose lower bound is within the `cutoff`."""
    for at in range(lists.sizes[row]):
        if lists.lower[row, at] <= cutoff + UNDERFLOW:
            _push(queries.rows, query, references.rows, lists.rows[row, at], distances, indices)
    lists.sizes[row] = 0


@kernel
def search(
    queries: PackedPoints,
    references: PackedPoints,
    stages: Indices,
    scale: float,
    rounding: float,
    cells: Indices,
    cell_order: Indices,
    query_cells: Indices,
    distances: Floats,
    indices: Indices,
) -> None:
    """Fill each query's heap. A reference is measured only if its lower bound is under k upper bounds.

    Args:
        stages: The bound is tested after this many dimensions; the last is all of them.
        rounding: The share that the norms were shrunk by. Twice that turns a lower bound into an upper one.
        cells: The first tile of each cell of references, and the end of the last.
        cell_order: (cell, cell): all cells, by distance from each. Near ones go first, to tighten the limits.
        query_cells: The cell of each query.
    """
    limits, bounds = np.empty((len(stages), BLOCK), np.float32), np.empty((ROWS, SPAN), np.float32)
    k, final, slack = distances.shape[1], len(stages) - 1, 2.2 * rounding
    upper, unused = np.empty((BLOCK, k)), np.zeros((BLOCK, k), np.intp)
    lists = Shortlists(
        np.empty((BLOCK, 8 * k + SPAN)), np.empty((BLOCK, 8 * k + SPAN), np.intp), np.zeros(BLOCK, np.intp)
    )
    for block in range(0, len(queries.order), BLOCK):
        rows = min(BLOCK, len(queries.order) - block)
        upper.fill(np.inf)
        for stage in range(len(stages)):
            for row in range(BLOCK):
                limits[stage, row] = np.inf if row < rows else -np.inf
        for cell in cell_order[query_cells[block + rows // 2]]:
            for first in range(cells[cell] * SPAN, cells[cell + 1] * SPAN, SPAN):
                start = np.intp(0)
                while start < rows:
                    top = _next_survivor(
                        queries, block, start, rows, references, first, stages, limits, bounds
                    )
                    start = top + ROWS
                    for row in range(top, min(start, rows)):
                        at, limit = (row - top) * SPAN, splat(limits[final, row])
                        a, b, c = load_row(bounds, at, at + WIDTH, at + 2 * WIDTH)
                        near = below(a, limit) | below(b, limit) << WIDTH | below(c, limit) << 2 * WIDTH
                        if not near:
                            continue
                        query, own = queries.order[block + row], np.float64(queries.norms[final, block + row])
                        while near:
                            lane, size = trailing_zeros(near), abs(own)
                            for stage in range(len(stages)):
                                size += references.norms[stage, first + lane]
                            low, held = bounds[row - top, lane] + own, lists.sizes[row]
                            lists.lower[row, held], lists.rows[row, held] = (
                                low,
                                references.order[first + lane],
                            )
                            if low + slack * size < upper[row, 0]:
                                _sift_down(upper, unused, row, k, low + slack * size, 0)
                            lists.sizes[row], near = held + 1, near & near - 1
                        if lists.sizes[row] > 8 * k:
                            _refine(lists, row, upper[row, 0], queries, query, references, distances, indices)
                        radius = (
                            min(upper[row, 0], distances[query, 0] * scale * scale) * (1 + 1e-6) + UNDERFLOW
                        )
                        for stage in range(len(stages)):
                            limits[stage, row] = radius - queries.norms[stage, block + row]
        for row in range(rows):
            _refine(
                lists,
                row,
                upper[row, 0],
                queries,
                queries.order[block + row],
                references,
                distances,
                indices,
            )
