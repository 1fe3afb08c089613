"""Shifted distances between all pairs, tile by tile, each within `TOLERANCE`.

Both fast routes expand a distance into two norms and a product, in float32. That cancels when the distance
is small beside the norms, so each result is held against a bound on its error, and the few that fail are
worked out again in float64.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np

from firstsight.kernels.checks import Floats, as_floats, refuse_infinite
from firstsight.kernels.direct import STRETCH, least_by_products, list_windows
from firstsight.kernels.exact import mend
from firstsight.kernels.jit import kernel
from firstsight.kernels.lanes import WIDTH, aligned, below, load, maximum, splat, store, where_below
from firstsight.kernels.packing import ROUNDING, TOLERANCE, TOO_LARGE, measure, pack_references, window_norms
from firstsight.kernels.products import COLUMNS, ROWS
from firstsight.kernels.routes import Route, Shape, choose, folds
from firstsight.kernels.spectral import Cut, least_by_spectra

_REFERENCE_BYTES = 16 << 20  # of packed references at a time
_MOST_REFERENCES = 1536
_MOST_QUERIES = 64
_UNDERFLOW = 1e-30


def distance_tiles(
    queries: Floats, references: Floats, allowed: float = 0.0, route: Route | None = None
) -> Iterator[tuple[slice, slice, Floats]]:
    """The rows, columns and values of each tile of the distance matrix. A tile is valid until the next.

    A tile is float64 where float32 could not hold its values.

    Args:
        allowed: An absolute error that each distance may have on top of the relative one.
        route: By default, the quickest.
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
            mend(queries, references, tile, start, 0, *tile.shape)
            yield slice(start, start + rows), slice(0, len(references)), tile
        return
    if (pieces := folds(len(references), length - window + 1)) > 1:
        yield from _folded_tiles(queries, references, pieces, allowed, route)
        return
    values = channels * (route.spectra * route.size if isinstance(route, Cut) else length)
    parts = math.ceil(len(references) / max(min(_REFERENCE_BYTES // (4 * values), _MOST_REFERENCES), WIDTH))
    columns = math.ceil(len(references) / parts / WIDTH) * WIDTH
    for first in range(0, len(references), columns):
        packed = _Packed(references, slice(first, first + columns), window, route, count)
        for start in range(0, count, packed.rows):
            rows_ = slice(start, min(start + packed.rows, count))
            yield rows_, packed.columns, packed.compare(queries, rows_, allowed)


def _folded_tiles(
    queries: Floats, references: Floats, pieces: int, allowed: float, route: Route
) -> Iterator[tuple[slice, slice, Floats]]:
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
        self._references, self._cut = references, route if isinstance(route, Cut) else None
        own = references[columns]
        self.columns = slice(columns.start, columns.start + len(own))
        channels, shifts = own.shape[1], own.shape[2] - window + 1
        packed, self._frame = pack_references(own, window)
        norms, self._peaks, self._spans = measure(
            packed, window, shifts, -2 / (self._cut.size if self._cut else 1)
        )

        # A tile has about the same number of cells however few references there are.
        self.rows = _MOST_QUERIES * max(min(32 // len(packed), 512 // (channels * window)), 1)
        groups = math.ceil(min(self.rows, queries) / WIDTH)
        self._queries = aligned((groups, channels, window, WIDTH))
        self._measures = aligned((groups, 1, WIDTH)), aligned((groups, WIDTH)), np.empty((groups, 2), np.intp)
        # An odd number of cache lines to a row, or the rows would compete for one set of the cache.
        self._tile = aligned((groups * WIDTH, (math.ceil(len(packed) * WIDTH / 16) | 1) * 16))

        # The bounds on the error, as multiples of the query's squared norm and the largest window's.
        if cut := self._cut:
            self._values, self._norms = cut.reference_spectra(packed), cut.segment_norms(norms)
            self._spectra, self._work = cut.room(groups, cut.pieces * channels), cut.room(ROWS, 1)
            overlap = min(cut.pieces, cut.size / cut.piece) * (1 + cut.size / window)
            error = (3 + cut.pieces * channels / 3) * math.sqrt(overlap)
            self._errors = error + 2, error + 2
        else:
            self._values, self._norms = packed, norms
            self._windows = list_windows(self._spans, packed.shape, shifts)
            self._work = aligned((groups * WIDTH, COLUMNS, WIDTH))
            # A window that can win has about the query's norm, so a spike elsewhere costs nothing here.
            terms = min(channels * window, STRETCH) + channels * math.ceil(window / STRETCH)
            self._errors = terms / 2 + 8, 1e-8 * shifts

    def compare(self, queries: Floats, rows: slice, allowed: float) -> Floats:
        count, scale = rows.stop - rows.start, self._frame.scale
        self._frame.pack(queries[rows], self._queries)
        window_norms(self._queries, queries.shape[2], 1.0, *self._measures)
        norms = self._measures[0].reshape(-1)[:count]
        if not norms.max() < TOO_LARGE:
            if not np.isfinite(queries[rows]).all():
                refuse_infinite(queries, "queries")
            norms[norms >= TOO_LARGE] = np.inf

        tile = self._tile
        tile[: count + -count % ROWS] = np.inf
        if cut := self._cut:
            cut.query_spectra(self._queries, math.ceil(count / WIDTH), self._spectra)
            stride = cut.stride * queries.shape[1]
            least_by_spectra(
                self._spectra,
                count,
                self._values,
                self._norms,
                self._spans,
                cut.hop,
                stride,
                self._work,
                tile,
            )
        else:
            least_by_products(
                self._queries, count, self._values, self._norms, self._windows, self._work, tile
            )
        own, other = (error * ROUNDING / TOLERANCE for error in self._errors)
        slack = min(allowed * scale * scale / TOLERANCE, TOO_LARGE)
        doubtful = _add_norms(tile, norms, own, self._peaks, other, _UNDERFLOW - slack)

        columns = self.columns.stop - self.columns.start
        place = rows.start, self.columns.start, count, columns
        if scale != 1 or (doubtful and not mend(queries, self._references, tile, *place)):
            tile = np.where(tile[:count] < 0, -1, tile[:count].astype(np.float64) / scale / scale)
            mend(queries, self._references, tile, *place)
        return tile[:count, :columns]


@kernel
def _add_norms(tile: Floats, norms: Floats, own: float, peaks: Floats, other: float, offset: float) -> bool:
    """Finish the distances. Those under ``own * norm + other * peak + offset`` become -1; says if any did."""
    trusted = (1 << WIDTH) - 1
    for row in range(len(norms)):
        norm, floor = splat(norms[row]), splat(own * norms[row] + offset)
        for column in range(0, peaks.size, WIDTH):
            at = row * tile.shape[1] + column
            distance, least = load(tile, at) + norm, load(peaks, column) * splat(other) + floor
            trusted &= below(least, distance)
            store(tile, at, where_below(least, distance, maximum(distance, splat(0)), splat(-1)))
    return trusted != (1 << WIDTH) - 1
