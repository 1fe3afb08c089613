"""Shifted distances between all pairs, tile by tile, each within `TOLERANCE`.

Both fast routes expand a distance into two norms and a product, in float32. That cancels when the distance
is small beside the norms, so each result is held against a bound on its error, and the few that fail are
worked out again in float64.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from firstsight.kernels.checks import Floats, as_floats, refuse_infinite
from firstsight.kernels.distances.direct import STRETCH, least_by_products, list_windows
from firstsight.kernels.distances.exact import mend
from firstsight.kernels.distances.fourier import roots_for
from firstsight.kernels.distances.routes import Route, Shape, choose, folds
from firstsight.kernels.distances.spectral import Cut, least_by_spectra
from firstsight.kernels.jit import kernel
from firstsight.kernels.simd.lanes import (
    WIDTH,
    aligned,
    below,
    fit_for,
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
    measure,
    pack_references,
    window_norms,
)
from firstsight.kernels.simd.products import ROWS, SPAN

_REFERENCE_BYTES = 16 << 20  # of packed references at a time
_MOST_REFERENCES = 1536
_QUERY_VALUES = 1 << 15  # packed at a time
_TILE_ROWS = 64
_UNDERFLOW = 1e-30

Tiles = Iterator[tuple[slice, slice, Floats]]


def distance_tiles(
    queries: Floats,
    references: Floats,
    allowed: float = 0.0,
    route: Route | None = None,
    into: Floats | None = None,
) -> Tiles:
    """The rows, columns and values of each tile of the distance matrix. A tile is valid until the next.

    A tile is float64 where float32 could not hold its values.

    Args:
        allowed: An absolute error that each distance may have on top of the relative one.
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
            mend(queries, references, tile, start, 0)
            yield slice(start, start + rows), slice(0, len(references)), tile
        return
    if (pieces := folds(len(references), length - window + 1)) > 1:
        yield from _folded_tiles(queries, references, pieces, allowed, route)
        return
    values = channels * (route.spectra * route.size if isinstance(route, Cut) else length)
    parts = math.ceil(len(references) / max(min(_REFERENCE_BYTES // (4 * values), _MOST_REFERENCES), WIDTH))
    columns = math.ceil(len(references) / parts / WIDTH) * WIDTH
    for first in range(0, len(references), columns):
        part = slice(first, min(first + columns, len(references)))
        yield from _Packed(references, part, window, route, count).tiles(queries, allowed, into)


def _folded_tiles(queries: Floats, references: Floats, pieces: int, allowed: float, route: Route) -> Tiles:
    """Too few references to fill a vector lend each of their pieces, a share of the shifts, a lane."""
    count, window = len(references), queries.shape[2]
    shifts = references.shape[2] - window + 1
    share = math.ceil(shifts / pieces)
    starts = [min(piece * share, shifts - share) for piece in range(pieces)]
    folded = np.concatenate([references[:, :, start : start + window + share - 1] for start in starts])
    for rows, _, tile in distance_tiles(queries, as_floats(folded, "references"), allowed, route):
        yield rows, slice(0, count), functools.reduce(np.minimum, np.split(tile, pieces, axis=1))


class _Packed:
    """Some references, prepared for one route, with room to compare them with a block of queries."""

    def __init__(self, references: Floats, columns: slice, window: int, route: Route, queries: int) -> None:
        self._references, self._columns = references, columns
        cut = self._cut = route if isinstance(route, Cut) else None
        channels, shifts = references.shape[1], references.shape[2] - window + 1
        packed, self._frame = pack_references(references[columns], window)
        norms, self._peaks, self._spans = measure(packed, window, shifts, -2 / (cut.size if cut else 1))

        # With few references, a tile has more rows, so that Python's share stays small.
        block = max(_QUERY_VALUES // (channels * window) // _TILE_ROWS, 1) * _TILE_ROWS
        groups = math.ceil(min(block, queries) / WIDTH)
        self._rows = min(_TILE_ROWS * max(32 // len(packed), 1), groups * WIDTH)
        self._queries = aligned((groups, channels, window, WIDTH))
        self._measures = aligned((groups, 1, WIDTH)), aligned((groups, WIDTH)), np.empty((groups, 2), np.intp)
        # An odd number of cache lines to a row, or the rows would compete for one set of the cache.
        self._least = aligned((self._rows, (math.ceil(len(packed) * WIDTH / 16) | 1) * 16))
        self._least[:] = np.inf

        # The bounds on the error, as multiples of the query's squared norm and the largest window's.
        self._tables: tuple[Any, ...]
        if cut:
            self._spectra = cut.room(groups, cut.pieces * channels)
            values, steps = cut.reference_spectra(packed), (cut.hop, cut.stride * channels)
            room = roots_for(cut.size), cut.room(ROWS + 4, 1)
            self._tables = values, cut.segment_norms(norms), self._spans, *steps, *room
            overlap = min(cut.pieces, cut.size / cut.piece) * (1 + cut.size / window)
            self._errors = ((3 + cut.pieces * channels / 3) * math.sqrt(overlap) + 2,) * 2
        else:
            work = aligned((max(self._rows, STRETCH + 1), SPAN))
            self._tables = packed, norms, list_windows(self._spans, packed.shape, shifts), work
            # A window that can win has about the query's norm, so a spike elsewhere costs nothing here.
            terms = min(channels * window, STRETCH) + channels * math.ceil(window / STRETCH)
            self._errors = terms / 2 + 8, 1e-8 * shifts

    def tiles(self, queries: Floats, allowed: float, into: Floats | None) -> Tiles:
        scale, columns, block = self._frame.scale, self._columns, len(self._queries) * WIDTH
        own, other = (error * ROUNDING / TOLERANCE for error in self._errors)
        bound = own, self._peaks, other, _UNDERFLOW - min(allowed * scale * scale / TOLERANCE, TOO_LARGE)
        width, lower = columns.stop - columns.start, least_by_spectra if self._cut else least_by_products
        apart = into is None or (scale != 1 and into.dtype == np.float32)
        target: Any = (
            np.empty((self._rows, width), np.float32 if scale == 1 else np.float64) if apart else into
        )
        for first in range(0, len(queries), block):
            packed, norms = self._prepare(queries, slice(first, first + block))
            for at in range(0, len(norms), self._rows):
                start, count = first + at, min(self._rows, len(norms) - at)
                lower(packed[at // WIDTH :], count, *self._tables, self._least)
                top, left = (0, 0) if apart else (start, columns.start)
                doubtful = _finish(
                    self._least, norms[at : at + count], *bound, scale**-2, target, top, left, width
                )
                tile = target[top : top + count, left : left + width]
                if doubtful and not mend(queries, self._references, tile, start, columns.start):
                    tile = tile.astype(np.float64)
                    mend(queries, self._references, tile, start, columns.start)
                yield slice(start, start + count), columns, tile

    def _prepare(self, queries: Floats, rows: slice) -> tuple[Floats, Floats]:
        """Some queries as the route takes them, and their squared norms: infinite where too large."""
        count = len(queries[rows])
        packed = self._queries[: math.ceil(count / WIDTH)]
        self._frame.pack(queries[rows], packed)
        window_norms(packed, queries.shape[2], 1.0, *self._measures)
        norms = self._measures[0].reshape(-1)[:count]
        if not norms.max() < TOO_LARGE:
            if not np.isfinite(queries[rows]).all():
                refuse_infinite(queries, "queries")
            norms[norms >= TOO_LARGE] = np.inf
        if not self._cut:
            return packed, norms
        self._cut.query_spectra(packed, len(packed), self._spectra)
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

    Those under ``own * norm + other * peak + offset`` become negative. Returns whether any did.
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
                store(last, 0, fit_for(out, distance * units))
                for lane in range(width - column):
                    out[top + row, left + column + lane] = last[lane]
            else:
                store(out, to + column, fit_for(out, distance if unit == 1 else distance * units))
    return trusted != (1 << WIDTH) - 1
