"""The direct route, for few shifts or short windows: a dot product for every window."""

import numpy as np

from firstsight.kernels.checks import Floats, Indices
from firstsight.kernels.jit import inlined, kernel
from firstsight.kernels.simd.lanes import WIDTH, load, minimum, splat, store
from firstsight.kernels.simd.packing import expand
from firstsight.kernels.simd.products import (
    COLUMNS,
    ROWS,
    SPAN,
    Row,
    add_tile,
    load_row,
    multiply_add,
    store_row,
)

Offsets = tuple[int, int, int]

BLOCK_TERMS = 2048 // WIDTH
"""Terms summed at a time: their references take 24 kB, most of the L1 cache, and rounding stays small."""


def list_windows(spans: Indices, shape: tuple[int, ...], shifts: int) -> Indices:
    """Three offsets for each group and shift in `spans`: into the packed references, norms and results."""
    group, shift = expand(spans[:, 1] - spans[:, 0])
    shift += spans[group, 0]
    windows = np.stack([group * shape[1] * shape[2] + shift, group * shifts + shift, group], axis=1) * WIDTH
    return np.concatenate([windows, *[windows[-1:]] * (-len(windows) % COLUMNS)])


@inlined
def _update_min(out: Floats, at: int, columns: Offsets, one_group: bool, row: Row) -> None:
    a, b, c = at + columns[0], at + columns[1], at + columns[2]
    if one_group:
        store(out, a, minimum(minimum(minimum(row[0], row[1]), row[2]), load(out, a)))
    else:
        store(out, a, minimum(row[0], load(out, a)))
        store(out, b, minimum(row[1], load(out, b)))
        store(out, c, minimum(row[2], load(out, c)))


@inlined
def _one_block(
    queries: Floats, tiles: int, panel: Floats, terms: int, columns: Offsets, one_group: bool, out: Floats
) -> None:
    """Lower the minima in `out`, for products that fit one block of terms.

    `one_group` is a constant, so each use compiles to its own loop.
    """
    stride, here, at = out.shape[1], 0, 0
    for _ in range(tiles):
        norm = load_row(panel, terms * SPAN, terms * SPAN + WIDTH, terms * SPAN + 2 * WIDTH)
        tile = multiply_add((norm, norm, norm, norm), queries, here, panel, 0, WIDTH, 2 * WIDTH, terms, SPAN)
        _update_min(out, at, columns, one_group, tile[0])
        _update_min(out, at + stride, columns, one_group, tile[1])
        _update_min(out, at + 2 * stride, columns, one_group, tile[2])
        _update_min(out, at + 3 * stride, columns, one_group, tile[3])
        at, here = at + ROWS * stride, here + ROWS
        if not here & WIDTH - 1:
            here += (terms - 1) * WIDTH


@kernel
def min_by_products(
    queries: Floats,
    rows: int,
    references: Floats,
    norms: Floats,
    windows: Indices,
    work: Floats,
    out: Floats,
) -> None:
    """Lower ``out[query, reference]`` to the least ``norm + query . window``, for `rows` queries.

    Three windows stay in cache while all the queries pass by. `work` holds a copy of them and their norms
    or, where there are more than `BLOCK_TERMS` terms, the partial sums of each query.
    """
    channels, window, length = queries.shape[1], queries.shape[2], references.shape[2]
    terms, zero = channels * window, (splat(0), splat(0), splat(0))
    for first in range(0, len(windows), COLUMNS):
        a, b, c = windows[first, 0], windows[first + 1, 0], windows[first + 2, 0]
        columns = windows[first, 2], windows[first + 1, 2], windows[first + 2, 2]
        norm = load_row(norms, windows[first, 1], windows[first + 1, 1], windows[first + 2, 1])
        if terms <= BLOCK_TERMS:
            for channel in range(channels):
                for step in range(window):
                    there = (channel * length + step) * WIDTH
                    values = load_row(references, a + there, b + there, c + there)
                    store_row(work, (channel * window + step) * SPAN, values)
            store_row(work, terms * SPAN, norm)
            if columns[0] == columns[2]:
                _one_block(queries, (rows + ROWS - 1) // ROWS, work, terms, columns, True, out)
            else:
                _one_block(queries, (rows + ROWS - 1) // ROWS, work, terms, columns, False, out)
            continue
        for row in range(rows + -rows % ROWS):
            store_row(work, row * SPAN, norm)
        for channel in range(channels):
            for done in range(0, window, BLOCK_TERMS):
                there, count = (channel * length + done) * WIDTH, min(BLOCK_TERMS, window - done)
                for row in range(0, rows, ROWS):
                    here = (row & -WIDTH) * terms + (channel * window + done) * WIDTH + (row & WIDTH - 1)
                    tile = zero, zero, zero, zero
                    tile = multiply_add(
                        tile, queries, here, references, a + there, b + there, c + there, count, WIDTH
                    )
                    add_tile(work, row * SPAN, tile)
        for row in range(rows):
            at = row * SPAN
            _update_min(
                out, row * out.shape[1], columns, False, load_row(work, at, at + WIDTH, at + 2 * WIDTH)
            )
