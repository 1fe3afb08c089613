"""Shifted distances between all pairs, tile by tile, each within `TOLERANCE`.

Both fast routes expand a distance into two norms and a product, in float32. That cancels when the distance
is small beside the norms, so each result is checked against a bound on its error, and the few that fail are
computed again in float64.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from firstsight.kernels.checks import Floats, as_floats, refuse_infinite
from firstsight.kernels.distances.direct import BLOCK_TERMS, list_windows, min_by_products
from firstsight.kernels.distances.exact import fill_flagged
from firstsight.kernels.distances.fourier import twiddle_factors
from firstsight.kernels.distances.routes import Route, Shape, choose, folds
from firstsight.kernels.distances.spectral import FftPlan, min_by_fft
from firstsight.kernels.jit import kernel
from firstsight.kernels.simd.lanes import (
    WIDTH,
    aligned,
    below,
    cast_for,
    load,
    maximum,
    splat,
    store,
    where_below,
    widen,
)
from firstsight.kernels.simd.packing import (
    ROUNDING,
    TOLERANCE,
    TOO_LARGE,
    UNDERFLOW,
    allocate_norms,
    pack_references,
    window_norms,
)
from firstsight.kernels.simd.products import ROWS, SPAN

# Block sizes, which keep the work in cache and Python's share of the time small. They are judgements.
_REFERENCE_BYTES = 16 << 20  # of packed references at a time
_MAX_REFERENCES = 1536  # at a time
_QUERY_VALUES = 1 << 15  # packed at a time
_TILE_ROWS = 64  # queries in a tile

Tiles = Iterator[tuple[slice, slice, Floats]]


def distance_tiles(
    queries: Floats,
    references: Floats,
    abs_error: float = 0.0,
    route: Route | None = None,
    into: Floats | None = None,
) -> Tiles:
    """The rows, columns and values of each tile of the distance matrix. A tile is valid until the next.

    A tile is float64 where float32 could not hold its values.

    Args:
        abs_error: An absolute error that each distance may have on top of the relative one.
        route: By default, the quickest.
        into: The whole matrix. Where it can be, a tile is written there, and is a view of it.
    """
    (count, channels, window), length = queries.shape, references.shape[2]
    if not count or not len(references):
        return
    route = route or choose(Shape(count, len(references), channels, window, length - window + 1))
    if route == "exact":
        refuse_infinite(queries, "queries")
        rows = max(2**16 // len(references), 1)
        for start in range(0, count, rows):
            tile = np.full((min(rows, count - start), len(references)), -1.0)
            fill_flagged(queries, references, tile, start, 0)
            yield slice(start, start + rows), slice(0, len(references)), tile
        return
    if (pieces := folds(len(references), length - window + 1)) > 1:
        yield from _folded_tiles(queries, references, pieces, abs_error, route)
        return
    values = channels * (route.spectra * route.size if isinstance(route, FftPlan) else length)
    parts = math.ceil(len(references) / max(min(_REFERENCE_BYTES // (4 * values), _MAX_REFERENCES), WIDTH))
    columns = math.ceil(len(references) / parts / WIDTH) * WIDTH
    for first in range(0, len(references), columns):
        part = slice(first, min(first + columns, len(references)))
        yield from _ReferenceBlock(references, part, window, route, count).tiles(queries, abs_error, into)


def _folded_tiles(queries: Floats, references: Floats, pieces: int, abs_error: float, route: Route) -> Tiles:
    """The tiles of too few references to fill a vector. Each is cut into pieces that share its shifts."""
    count, window = len(references), queries.shape[2]
    shifts = references.shape[2] - window + 1
    share = math.ceil(shifts / pieces)
    starts = [min(piece * share, shifts - share) for piece in range(pieces)]
    folded = np.concatenate([references[:, :, start : start + window + share - 1] for start in starts])
    for rows, _, tile in distance_tiles(queries, as_floats(folded, "references"), abs_error, route):
        yield rows, slice(0, count), functools.reduce(np.minimum, np.split(tile, pieces, axis=1))


class _ReferenceBlock:
    """Some references, packed for one route, and the buffers to compare them with a block of queries."""

    def __init__(self, references: Floats, columns: slice, window: int, route: Route, queries: int) -> None:
        self._references, self._columns = references, columns
        fft = self._fft = route if isinstance(route, FftPlan) else None
        channels, shifts = references.shape[1], references.shape[2] - window + 1
        packed, self._scaling = pack_references(references[columns], window)
        norms, self._peaks, spans = allocate_norms(len(packed), shifts)
        window_norms(packed, window, -2 / (fft.size if fft else 1), norms, self._peaks, spans)

        # With few references, a tile has more rows, so that Python's share stays small.
        block = max(_QUERY_VALUES // (channels * window) // _TILE_ROWS, 1) * _TILE_ROWS
        groups = math.ceil(min(block, queries) / WIDTH)
        self._rows = min(_TILE_ROWS * max(32 // len(packed), 1), groups * WIDTH)
        self._queries = aligned((groups, channels, window, WIDTH))
        self._query_norms = allocate_norms(groups, 1)
        # An odd number of cache lines to a row, or the rows would compete for one set of the cache.
        self._least = aligned((self._rows, (math.ceil(len(packed) * WIDTH / 16) | 1) * 16))
        self._least[:] = np.inf

        # `_tables` are the kernel's arguments. `_errors` bound its error, in roundings of the query's squared
        # norm and of the largest window's. They are estimates with a margin, which the tests try to break.
        self._tables: tuple[Any, ...]
        if fft:
            self._spectra = fft.allocate(groups, fft.pieces * channels)
            values, steps = fft.reference_spectra(packed), (fft.hop, fft.stride * channels)
            buffers = twiddle_factors(fft.size), fft.allocate(ROWS + 4, 1)
            self._tables = values, fft.segment_norms(norms), spans, *steps, *buffers
            overlap = min(fft.pieces, fft.size / fft.piece) * (1 + fft.size / window)
            self._errors = ((3 + fft.pieces * channels / 3) * math.sqrt(overlap) + 2,) * 2
        else:
            work = aligned((max(self._rows, BLOCK_TERMS + 1), SPAN))
            self._tables = packed, norms, list_windows(spans, packed.shape, shifts), work
            # A window that can win has about the query's norm, so a spike elsewhere costs nothing here.
            terms = min(channels * window, BLOCK_TERMS) + channels * math.ceil(window / BLOCK_TERMS)
            self._errors = terms / 2 + 8, 1e-8 * shifts

    def tiles(self, queries: Floats, abs_error: float, into: Floats | None) -> Tiles:
        scale, columns, block = self._scaling.scale, self._columns, len(self._queries) * WIDTH
        own, other = (error * ROUNDING / TOLERANCE for error in self._errors)
        bound = own, self._peaks, other, UNDERFLOW - min(abs_error * scale * scale / TOLERANCE, TOO_LARGE)
        width, find_min = columns.stop - columns.start, min_by_fft if self._fft else min_by_products
        separate = into is None or (scale != 1 and into.dtype == np.float32)
        dtype = np.float32 if scale == 1 else np.float64
        target: Any = np.empty((self._rows, width), dtype) if separate else into
        for first in range(0, len(queries), block):
            packed, norms = self._prepare(queries, slice(first, first + block))
            for at in range(0, len(norms), self._rows):
                start, count = first + at, min(self._rows, len(norms) - at)
                find_min(packed[at // WIDTH :], count, *self._tables, self._least)
                top, left = (0, 0) if separate else (start, columns.start)
                uncertain = _finish(
                    self._least, norms[at : at + count], *bound, scale**-2, target, top, left, width
                )
                tile = target[top : top + count, left : left + width]
                if uncertain and not fill_flagged(queries, self._references, tile, start, columns.start):
                    tile = tile.astype(np.float64)
                    fill_flagged(queries, self._references, tile, start, columns.start)
                yield slice(start, start + count), columns, tile

    def _prepare(self, queries: Floats, rows: slice) -> tuple[Floats, Floats]:
        """Some queries as the route takes them, and their squared norms: infinite where too large."""
        count = len(queries[rows])
        packed = self._queries[: math.ceil(count / WIDTH)]
        self._scaling.pack(queries[rows], packed)
        window_norms(packed, queries.shape[2], 1.0, *self._query_norms)
        norms = self._query_norms[0].reshape(-1)[:count]
        if not norms.max() < TOO_LARGE:
            if not np.isfinite(queries[rows]).all():
                refuse_infinite(queries, "queries")
            norms[norms >= TOO_LARGE] = np.inf
        if not self._fft:
            return packed, norms
        self._fft.query_spectra(packed, len(packed), self._spectra)
        return self._spectra, norms


@kernel
def _finish(
    least: Floats,
    norms: Floats,
    own: float,
    peaks: Floats,
    other: float,
    offset: float,
    unit: float,
    out: Floats,
    top: int,
    left: int,
    width: int,
) -> bool:
    """Add the queries' norms, move the distances to their place in `out`, and reset `least`.

    Those under ``own * norm + other * peak + offset`` may be inexact, and become -1. Returns whether any did.
    """
    trusted, units, last = (1 << WIDTH) - 1, load(np.full(WIDTH, unit), 0), np.empty(WIDTH, out.dtype)
    for row in range(len(norms)):
        norm, floor = splat(norms[row]), splat(own * norms[row] + offset)
        at, to = row * least.shape[1], (top + row) * out.shape[1] + left
        for column in range(0, width, WIDTH):
            distance, limit = load(least, at + column) + norm, load(peaks, column) * splat(other) + floor
            store(least, at + column, splat(np.inf))
            trusted &= below(limit, distance)
            distance = widen(where_below(limit, distance, maximum(distance, splat(0)), splat(-1)))
            if column + WIDTH > width:
                store(last, 0, cast_for(out, distance * units))
                for lane in range(width - column):
                    out[top + row, left + column + lane] = last[lane]
            else:
                store(out, to + column, cast_for(out, distance if unit == 1 else distance * units))
    return trusted != (1 << WIDTH) - 1
