"""The search for each query's k nearest references, among candidates that stream past.

Bounding boxes, and then float32 bounds from the dot products of `simd.products`, rule out nearly every
reference. The rest wait in a shortlist, and those that are still on it at the end are measured in float64.
So the result is exact.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from firstsight.kernels.checks import Floats, Indices
from firstsight.kernels.jit import inlined, kernel
from firstsight.kernels.neighbors.boxes import CELL_TILES, box_distances
from firstsight.kernels.neighbors.heaps import push
from firstsight.kernels.simd.lanes import WIDTH, below, broadcast, load, lowest, minimum, splat
from firstsight.kernels.simd.packing import UNDERFLOW
from firstsight.kernels.simd.products import ROWS, SPAN, Row, load_row, multiply_add, row_sum, store_row

BLOCK = 64
"""Queries that pass by one tile of references while it is in cache: one for each bit of a mask."""

_BISECTIONS = 12  # in search of a shortlist's k-th bound. Any number is safe; a judgement
_SPARE = 8  # places on a shortlist beyond twice k, so that a small k does not prune it at every step


class PackedPoints(NamedTuple):
    """Queries or references, in the order of the search."""

    rows: Floats  # (row, dim), as given
    order: Indices  # the row in each lane
    packed: Floats  # (group, 1, dim, lane); references are multiplied by -2
    norms: Floats  # (stage, lane): squared, shrunk by the rounding bound; cumulative for queries


class Shortlists(NamedTuple):
    """For each query of a block, the references that may be among its nearest."""

    bounds: Floats  # (query, place): lower bounds on their squared distances, less the query's squared norm
    lanes: Indices  # (query, place)
    sizes: Indices
    radii: Floats  # an upper bound on the squared distance to the k-th nearest


@inlined
def _margin(row: Row, limits: Floats, at: int) -> Any:
    return minimum(minimum(row[0], row[1]), row[2]) - broadcast(limits, at)


@inlined
def _next_survivor(
    queries: PackedPoints,
    block: int,
    wanted: int,
    references: PackedPoints,
    first: int,
    stages: Indices,
    limits: Floats,
    bounds: Floats,
) -> int:
    """The first of the next `ROWS` queries that may have a neighbour in a tile, with their bounds; else -1.

    `wanted` has a bit for each query of the block that is still to be tried.
    """
    dims, lanes = queries.packed.shape[2], references.norms.shape[1]
    a = first * dims
    b, c = a + dims * WIDTH, a + 2 * dims * WIDTH
    while wanted:
        row: int = trailing_zeros(wanted) & -ROWS
        wanted &= -(1 << ROWS) << row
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
    return -1


@inlined
def _within_reach(
    queries: PackedPoints, block: int, wanted: int, boxes: Floats, box: int, reaches: Floats
) -> int:
    """Of the queries with a bit in `wanted`, those that may have a neighbour in a box."""
    found, dims = 0, queries.packed.shape[2]
    for row in range(0, BLOCK, WIDTH):
        if wanted >> row & (1 << WIDTH) - 1:
            gaps = box_distances(queries.packed, (block + row) * dims, boxes, box)
            found |= below(gaps, load(reaches, row)) << row
    return found & wanted


@kernel
def _prune(lists: Shortlists, row: int, k: int, own: float, slack: float) -> None:
    """Lower a query's radius to about its shortlist's k-th bound, and drop the references beyond it.

    `own` is the query's squared norm. A bound is short by at most `slack` times the two squared norms, and a
    reference's is at most twice the query's plus twice their squared distance.
    """
    size, kept = lists.sizes[row], 0
    if size >= k:
        bounds = lists.bounds[row, :size]
        low, high = bounds.min(), bounds.max()
        for _ in range(_BISECTIONS):
            middle, count = np.float32(0.5) * low + np.float32(0.5) * high, np.int32(0)
            for at in range(size):
                count = np.int32(count + (bounds[at] <= middle))
            low, high = (middle, high) if count < k else (low, middle)
            if k <= count <= k + k // 16:
                break
        upper = (max(high + own, 0.0) + 3 * slack * abs(own)) / max(1 - 2 * slack, 0.0)
        lists.radii[row] = min(lists.radii[row], upper * (1 + 1e-6) + UNDERFLOW)
    for at in range(size):
        bound = lists.bounds[row, kept] = lists.bounds[row, at]
        lists.lanes[row, kept] = lists.lanes[row, at]
        kept += bound + own <= lists.radii[row]
    lists.sizes[row] = kept


@inlined
def _measure(
    lists: Shortlists,
    row: int,
    queries: PackedPoints,
    query: int,
    references: PackedPoints,
    distances: Floats,
    indices: Indices,
) -> None:
    """Empty a shortlist into its query's heap."""
    for at in range(lists.sizes[row]):
        push(queries.rows, query, references.rows, references.order[lists.lanes[row, at]], distances, indices)
    lists.sizes[row] = 0


@kernel
def _near_cells_first(queries: PackedPoints, block: int, rows: int, cells: Floats) -> Indices:
    """The cells, by their distance from the nearest query of a block. Near ones soon tighten the limits."""
    gaps, dims = np.empty(len(cells), np.float32), queries.packed.shape[2]
    for cell in range(len(cells)):
        least = splat(np.inf)
        for row in range(0, rows, WIDTH):
            least = minimum(box_distances(queries.packed, (block + row) * dims, cells, cell), least)
        gaps[cell] = lowest(least)
    return np.argsort(gaps, kind="mergesort")


@kernel
def search(
    queries: PackedPoints,
    references: PackedPoints,
    stages: Indices,
    scale: float,
    rounding: float,
    leaves: Floats,
    cells: Floats,
    distances: Floats,
    indices: Indices,
) -> None:
    """Fill each query's heap.

    Args:
        stages: The bound is tested after this many dimensions; the last is all of them.
        rounding: The share that the norms were shrunk by. Twice that turns a lower bound into an upper one.
        leaves, cells: The references' `bounding_boxes`.
    """
    limits, bounds = np.empty((len(stages), BLOCK), np.float32), np.empty((ROWS, SPAN), np.float32)
    k, final, slack = distances.shape[1], len(stages) - 1, 2.2 * rounding
    full, reaches = 2 * k + _SPARE, np.empty(BLOCK, np.float32)
    places = BLOCK, full + SPAN
    lists = Shortlists(
        np.empty(places, np.float32), np.empty(places, np.intp), np.zeros(BLOCK, np.intp), np.empty(BLOCK)
    )
    for block in range(0, len(queries.order), BLOCK):
        rows = min(BLOCK, len(queries.order) - block)
        limits[:, :rows], limits[:, rows:], reaches[:], lists.radii[:] = np.inf, -np.inf, np.inf, np.inf
        everyone = ~(-2 << rows - 1)
        for cell in _near_cells_first(queries, block, rows, cells):
            by_cell = _within_reach(queries, block, everyone, cells, cell, reaches)
            last = min((cell + 1) * CELL_TILES, len(leaves)) if by_cell else 0
            for leaf in range(cell * CELL_TILES, last):
                wanted, first = _within_reach(queries, block, by_cell, leaves, leaf, reaches), leaf * SPAN
                while wanted:
                    top = _next_survivor(queries, block, wanted, references, first, stages, limits, bounds)
                    if top < 0:
                        break
                    wanted &= -(1 << ROWS) << top
                    for row in range(top, min(top + ROWS, rows)):
                        at, limit = (row - top) * SPAN, splat(limits[final, row])
                        a, b, c = load_row(bounds, at, at + WIDTH, at + 2 * WIDTH)
                        near = below(a, limit) | below(b, limit) << WIDTH | below(c, limit) << 2 * WIDTH
                        size = lists.sizes[row]
                        while near:
                            lane = trailing_zeros(near)
                            lists.bounds[row, size] = bounds[row - top, lane]
                            lists.lanes[row, size] = first + lane
                            size, near = size + 1, near & near - 1
                        lists.sizes[row] = size
                        if size < full:
                            continue
                        query, own = queries.order[block + row], np.float64(queries.norms[final, block + row])
                        _prune(lists, row, k, own, slack)
                        if 4 * lists.sizes[row] > 3 * full:  # ties, or gaps that float32 cannot tell apart
                            _measure(lists, row, queries, query, references, distances, indices)
                            exact = distances[query, 0] * scale * scale * (1 + 1e-6) + UNDERFLOW
                            lists.radii[row] = min(lists.radii[row], exact)
                        reaches[row] = (lists.radii[row] + rounding * abs(own)) * (1 + 3 * rounding)
                        for stage in range(len(stages)):
                            limits[stage, row] = lists.radii[row] - queries.norms[stage, block + row]
        for row in range(rows):
            _prune(lists, row, k, np.float64(queries.norms[final, block + row]), slack)
            _measure(lists, row, queries, queries.order[block + row], references, distances, indices)
