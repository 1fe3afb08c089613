"""The kernels over Dask arrays. Both sides are cut into tiles, so that neither has to fit in memory."""

import math
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import ArrayLike, NDArray

from firstsight.kernels.checks import as_classes, check_gamma, check_shapes, result_type, with_channels
from firstsight.kernels.distances import shifted
from firstsight.kernels.neighbors import nearest as neighbors

# Sizes that bound the memory of a task: judgements.
_CHUNK_VALUES = 1 << 23  # of queries, or of references
_TILE_SIDE = 4096  # rows and columns of a tile of distances: 64 MB in float32
_QUERY_ROWS = 16_384  # where the result is votes or neighbours, which are small


def shifted_distances(queries: Any, references: Any) -> da.Array:
    check_shapes(queries.shape, references.shape, "queries", None)
    dtype = result_type(queries.dtype, references.dtype)
    queries, references = (with_channels(_rows(array, _TILE_SIDE)) for array in (queries, references))
    result: da.Array = da.blockwise(
        distance_tile, "qr", queries, "qct", references, "rdu", meta=np.empty((0, 0), dtype), concatenate=True
    )
    return result


def shifted_votes(queries: Any, references: Any, labels: ArrayLike, gamma: float) -> da.Array:
    check_shapes(queries.shape, references.shape, "queries", None)
    queries = with_channels(_rows(queries, _QUERY_ROWS))
    return _votes(shifted.shifted_votes, queries, None, references, labels, gamma=gamma)


def scan_votes(streams: Any, references: Any, labels: ArrayLike, window: int, gamma: float) -> da.Array:
    window = check_shapes(streams.shape, references.shape, "streams", window)
    streams = with_channels(streams if isinstance(streams, da.Array) else da.from_array(streams))
    # Each chunk borrows a window from the next, and a short one would spend its time starting diagonals.
    steps = da.overlap.ensure_minimum_chunksize(min(8 * window, streams.shape[2]), streams.chunks[2])
    streams = streams.rechunk({1: -1, 2: steps})
    if len(steps) > 1:
        streams = da.overlap.overlap(streams, {0: 0, 1: 0, 2: (0, window - 1)}, "none", allow_rechunk=False)
    windows = (*steps[:-1], steps[-1] - window + 1)
    return _votes(shifted.scan_votes, streams, windows, references, labels, window=window, gamma=gamma)


def nearest_neighbors(queries: Any, references: Any, k: int) -> tuple[da.Array, da.Array]:
    neighbors.check_neighbor_shapes(queries.shape, references.shape, k)
    queries, references = _rows(queries, _QUERY_ROWS), _rows(references)
    starts = da.from_array(np.cumsum((0, *references.chunks[0][:-1])), chunks=1)
    meta = np.empty((0, 0), np.complex128)
    found = da.blockwise(
        _nearest, "qr", queries, "qd", references, "re", starts, "r", k, None,
        adjust_chunks={"r": k}, align_arrays=False, concatenate=True, meta=meta,
    )  # fmt: skip

    def keep_nearest(tile: NDArray[Any], axis: Any, keepdims: bool) -> NDArray[Any]:
        return np.sort(tile, axis=1)[:, :k]

    merged = da.reduction(found, keep_nearest, keep_nearest, 1, True, meta.dtype, output_size=k, meta=meta)
    return merged.real, merged.imag.astype(np.intp)


def _rows(array: Any, max_rows: int = _CHUNK_VALUES) -> da.Array:
    """Chunks of whole rows, no more than `max_rows` or `_CHUNK_VALUES` allow."""
    max_rows = max(min(max_rows, _CHUNK_VALUES // math.prod(array.shape[1:])), 1)
    chunks = (max_rows, *[-1] * (array.ndim - 1))
    if not isinstance(array, da.Array):
        return da.from_array(array, chunks)  # type: ignore[no-any-return]
    return array.rechunk(chunks if array.chunksize[0] > max_rows else (array.chunks[0], *chunks[1:]))  # type: ignore[no-any-return]


def distance_tile(queries: NDArray[Any], references: NDArray[Any]) -> NDArray[Any]:
    """`shifted_distances` on one tile, always in the type that the whole matrix was promised in."""
    tile = shifted.shifted_distances(queries, references)
    dtype = result_type(queries.dtype, references.dtype)
    # A Dask array's type is fixed in advance. Only distances that are tiny beside the others may round to 0.
    if tile.dtype != dtype and not 1e-30 < tile[np.isfinite(tile)].max() < 1e38:
        raise ValueError("these distances are beyond the range of float32: pass float64 arrays")
    return tile.astype(dtype, copy=False)


def _votes(
    kernel: Any,
    first: da.Array,
    windows: tuple[int, ...] | None,
    references: Any,
    labels: ArrayLike,
    **options: Any,
) -> da.Array:
    """Each tile of references votes on its own, and the votes are merged in log space."""
    check_gamma(options["gamma"])
    names, classes = as_classes(labels, len(references))
    references = with_channels(_rows(references))
    class_chunks = da.from_array(classes, references.chunks[:1])
    kept = "qt" if windows else "q"
    meta = np.empty((0,) * (len(kept) + 2))
    tiles = da.blockwise(
        _tile_votes, f"r{kept}k", first, "qct", references, "rdu", class_chunks, "r",
        kernel=partial(kernel, **options), count=len(names), new_axes={"k": len(names)},
        adjust_chunks={"r": 1} | ({"t": windows} if windows else {}), concatenate=True, meta=meta,
    )  # fmt: skip
    if tiles.shape[0] == 1:
        return tiles[0]  # type: ignore[no-any-return]
    return da.reduction(tiles, _merge_votes, _merge_votes, 0, dtype=meta.dtype, meta=meta)  # type: ignore[no-any-return]


def _tile_votes(
    first: NDArray[Any],
    references: NDArray[Any],
    classes: NDArray[np.intp],
    kernel: Any,
    count: int,
) -> NDArray[Any]:
    """The votes of one tile of references, for all `count` classes: -inf for those that it lacks."""
    if not len(references):  # Dask leaves such chunks behind after slicing
        references, classes = np.full((1, *references.shape[1:]), np.nan), np.zeros(1, np.intp)
    present = kernel(first, references, classes)
    votes = np.full((1, *present.shape[:-1], count), -np.inf)
    votes[0][..., np.unique(classes)] = present
    votes[0][np.isnan(present[..., 0])] = np.nan
    return votes


def _merge_votes(votes: NDArray[Any], axis: tuple[int, ...], keepdims: bool) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):  # a window that is not scored stays NaN
        merged: NDArray[Any] = np.logaddexp.reduce(votes)
    return merged[None] if keepdims else merged


def _nearest(queries: NDArray[Any], references: NDArray[Any], start: NDArray[Any], k: int) -> NDArray[Any]:
    """A tile's neighbours as distance + index * 1j, so that one sort orders by distance and then index."""
    found = np.full((len(queries), k), np.inf, np.complex128)
    if k := min(k, len(references)):
        distances, indices = neighbors.nearest_neighbors(queries, references, k)
        found.real[:, :k], found.imag[:, :k] = distances, indices + start
    return found
