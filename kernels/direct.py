"""The direct route, for few shifts or short windows: a dot product for every window."""

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.checks import Floats
from firstsight.kernels.jit import inlined, kernel
from firstsight.kernels.lanes import WIDTH, load, minimum, splat, store
from firstsight.kernels.packing import expand
from firstsight.kernels.products import COLUMNS, ROWS, Row, add_tile, load_row, multiply_add

STRETCH = 2048 // WIDTH
"""Terms summed at a time: their references fill most of the first cache, and rounding stays small."""


def list_windows(spans: NDArray[np.intp], shape: tuple[int, ...], shifts: int) -> NDArray[np.intp]:
    """Each window that counts, as offsets into the packed references, their norms and a row of results."""
    group, shift = expand(spans[:, 1] - spans[:, 0])
    shift += spans[group, 0]
    windows = np.stack([group * shape[1] * shape[2] + shift, group * shifts + shift, group], axis=1) * WIDTH
    return np.concatenate([windows, *[windows[-1:]] * (-len(windows) % COLUMNS)])


@inlined
def _keep_least(out: Floats, at: int, a: int, b: int, c: int, row: Row) -> None:
    if a == c:
        store(out, at + a, minimum(minimum(minimum(row[0], row[1]), row[2]), load(out, at + a)))
    else:
        store(out, at + a, minimum(row[0], load(out, at + a)))
        store(out, at + b, minimum(row[1], load(out, at + b)))
        store(out, at + c, minimum(row[2], load(out, at + c)))


@kernel
def least_by_products(
    queries: Floats,
    rows: int,
    references: Floats,
    norms: Floats,
    windows: NDArray[np.intp],
    sums: Floats,
    out: Floats,
) -> None:
    """Lower ``out[query, reference]`` to the least ``norm + query . window``, for `rows` queries.

    Three windows stay in cache while all the queries pass by. `sums` is room for three vectors a query,
    where long products are gathered stretch by stretch.
    """
    channels, window, length, stride = queries.shape[1], queries.shape[2], references.shape[2], out.shape[1]
    zero = splat(0), splat(0), splat(0)
    for first in range(0, len(windows), COLUMNS):
        a, b, c = windows[first, 0], windows[first + 1, 0], windows[first + 2, 0]
        x, y, z = windows[first, 2], windows[first + 1, 2], windows[first + 2, 2]
        if channels * window <= STRETCH:
            for row in range(0, rows, ROWS):
                at = row // WIDTH * channels * window * WIDTH + row % WIDTH
                norm = load_row(norms, windows[first, 1], windows[first + 1, 1], windows[first + 2, 1])
                tile = norm, norm, norm, norm
                for channel in range(channels):
                    here, there = at + channel * window * WIDTH, channel * length * WIDTH
                    tile = multiply_add(
                        tile, queries, here, references, a + there, b + there, c + there, window
                    )
                _keep_least(out, row * stride, x, y, z, tile[0])
                _keep_least(out, (row + 1) * stride, x, y, z, tile[1])
                _keep_least(out, (row + 2) * stride, x, y, z, tile[2])
                _keep_least(out, (row + 3) * stride, x, y, z, tile[3])
            continue
        for row in range(rows + -rows % ROWS):
            for column in range(COLUMNS):
                store(sums, (row * COLUMNS + column) * WIDTH, load(norms, windows[first + column, 1]))
        for channel in range(channels):
            for done in range(0, window, STRETCH):
                there, terms = (channel * length + done) * WIDTH, min(STRETCH, window - done)
                for row in range(0, rows, ROWS):
                    here = ((row // WIDTH * channels + channel) * window + done) * WIDTH + row % WIDTH
                    tile = zero, zero, zero, zero
                    tile = multiply_add(
                        tile, queries, here, references, a + there, b + there, c + there, terms
                    )
                    add_tile(sums, row * COLUMNS * WIDTH, tile)
        for row in range(rows):
            at = row * COLUMNS * WIDTH
            _keep_least(out, row * stride, x, y, z, load_row(sums, at, at + WIDTH, at + 2 * WIDTH))
