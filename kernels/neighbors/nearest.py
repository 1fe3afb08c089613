"""Exact nearest neighbours, on NumPy arrays and one core.

Where the data's variance lies in few directions, as it does for mapped images, queries and references are
rotated to their principal axes (PCA) and sorted into k-d trees. The boxes of the tree, and a partial distance
over the first few dimensions, then rule out most references.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from firstsight.kernels.checks import Floats, Indices, as_float_pair, as_floats, refuse_infinite
from firstsight.kernels.neighbors.boxes import bounding_boxes, tree_order
from firstsight.kernels.neighbors.heaps import brute_force, sort_heaps
from firstsight.kernels.neighbors.shortlists import PackedPoints, search
from firstsight.kernels.simd.lanes import WIDTH, aligned
from firstsight.kernels.simd.packing import ROUNDING, TOO_LARGE, Scaling, pack_references
from firstsight.kernels.simd.products import ROWS, SPAN

# These affect only speed, and are judgements.
_PCA_ROWS = 2048  # rows from which the principal axes are found
_VARIANCE_SHARES = (0.6, 0.85, 0.96)  # partial distances are tested once they cover these shares
_TREE_DIMS = 16  # the principal axes that the tree splits and bounds
_MIN_QUERIES, _MIN_TERMS = 6, 200_000  # a smaller job does not repay packing
_MIN_ROWS, _ROWS_PER_DIM = 1000, 16  # PCA is tried above this many rows, plus so many for each dimension


def check_neighbor_shapes(queries: tuple[int, ...], references: tuple[int, ...], k: int) -> None:
    if len(queries) != 2 or len(references) != 2 or queries[1] != references[1] or not queries[1]:
        raise ValueError(f"queries and references must both be (n, dim), not {queries} and {references}")
    if not isinstance(k, int | np.integer) or not 1 <= k <= references[0]:
        raise ValueError(f"k must be a whole number from 1 to the {references[0]} references, not {k!r}")


def nearest_neighbors(queries: ArrayLike, references: ArrayLike, k: int) -> tuple[Floats, Indices]:
    """(query, k) Euclidean distances in float64, and indices, nearest first. Ties go to the lower index."""
    queries, references = as_float_pair(queries, references)
    check_neighbor_shapes(queries.shape, references.shape, k)
    refuse_infinite(queries, "queries")
    refuse_infinite(references, "references")
    return NeighborIndex(references, len(queries)).search(queries, k)


class NeighborIndex:
    """References that are laid out once, for many searches. They must be finite, as must the queries.

    Args:
        queries: How many queries are expected in all. Few do not repay a careful layout.
    """

    def __init__(self, references: Floats, queries: float = math.inf) -> None:
        self._points: PackedPoints | None = None
        self._references = references = as_floats(references, "references")
        dims = references.shape[1]
        if queries < _MIN_QUERIES or queries * references.size < _MIN_TERMS:
            return
        self._rotation: tuple[Floats, Floats] | None = None
        self._stages = np.array([dims])
        if min(queries, len(references)) > _MIN_ROWS + _ROWS_PER_DIM * dims:
            centre, axes, self._stages = _principal_axes(references)
            if len(self._stages) > 1 or dims <= _TREE_DIMS:
                self._rotation = centre, axes

        rotated, order = self._sorted(references, SPAN)
        spare = -len(references) % SPAN
        packed, self._scaling = pack_references(rotated[:, None], dims, groups=(len(order) + spare) // WIDTH)
        norms = _stage_norms(packed, self._stages)
        norms[0, len(references) :] = np.inf
        self._boxes = bounding_boxes(packed, min(dims, _TREE_DIMS) if self._rotation else 0)
        packed *= -2
        self._points = PackedPoints(references, order, packed, norms)

    def search(self, queries: Floats, k: int) -> tuple[Floats, Indices]:
        """As `nearest_neighbors`, for queries of the references' type."""
        queries, count = as_floats(queries, "queries"), len(self._references)
        distances, indices = np.full((len(queries), k), np.inf), np.full((len(queries), k), count)
        if self._points is None or count < 2 * k or not len(queries):
            brute_force(queries, self._references, distances, indices)
        else:
            rotated, order = self._sorted(queries, ROWS)
            points = _pack_queries(queries, order, rotated, self._scaling, self._stages), self._points
            bounds = self._stages, self._scaling.scale, _rounding(queries.shape[1])
            search(*points, *bounds, *self._boxes, distances, indices)
        sort_heaps(distances, indices)
        return np.sqrt(distances, out=distances), indices

    def _sorted(self, rows: Floats, leaf: int) -> tuple[Floats, Indices]:
        """The rows, rotated and sorted into a tree with leaves of this size; and the row that each was."""
        if self._rotation is None:
            return rows, np.arange(len(rows))
        rotated = (rows - self._rotation[0]) @ self._rotation[1]
        order = tree_order(np.ascontiguousarray(rotated[:, :_TREE_DIMS]), leaf)
        return as_floats(rotated.take(order, 0), "rows"), order


def _principal_axes(references: Floats) -> tuple[Floats, Floats, Indices]:
    """A centre, the axes by falling variance, and the numbers of dimensions after which a test should pay."""
    sample, dims = references[:: -(-len(references) // _PCA_ROWS)].astype(np.float64), references.shape[1]
    centre = np.median(sample[::16], axis=0)
    sample -= centre
    sample /= np.abs(sample).max() or 1
    variances, axes = np.linalg.eigh(sample.T @ sample)
    explained = np.cumsum(np.maximum(variances[::-1], 0))
    needed = [
        (max(int(np.searchsorted(explained, share * explained[-1])) + 1, 6), share)
        for share in _VARIANCE_SHARES
    ]
    stages = [count for count, share in needed if count <= 0.6 * share * dims]
    return centre, np.ascontiguousarray(axes[:, ::-1]), np.unique([*stages, dims])


def _rounding(dims: int) -> float:
    """The share of two squared norms by which float32 could get their distance wrong."""
    return 3 * (dims + 16) * ROUNDING


def _stage_norms(packed: Floats, stages: Indices) -> Floats:
    """(stage, lane): squared norms over each stage's dimensions, less all that rounding could add."""
    parts = np.split(packed[:, 0], stages[:-1], axis=1)
    with np.errstate(over="ignore"):
        norms = np.stack([np.einsum("gdl,gdl->gl", part, part).ravel() for part in parts])
    shrunk: Floats = norms * np.float32(1 - _rounding(packed.shape[2]))
    return shrunk


def _pack_queries(
    queries: Floats, order: Indices, rotated: Floats, scaling: Scaling, stages: Indices
) -> PackedPoints:
    packed = aligned((-(-len(queries) // WIDTH), 1, queries.shape[1], WIDTH))
    scaling.pack(rotated[:, None], packed)
    with np.errstate(over="ignore"):
        norms = np.cumsum(_stage_norms(packed, stages), axis=0)
    # A query too large for float32 gets no bound at all.
    huge = np.flatnonzero(norms[-1] >= TOO_LARGE)
    packed[huge // WIDTH, :, :, huge % WIDTH], norms[:, huge] = 0, -np.inf
    return PackedPoints(queries, order, packed, norms)
