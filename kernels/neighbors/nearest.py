"""Exact nearest neighbours, on NumPy arrays and one core.

Where the data's variance lies in few directions, as it does for mapped images, queries and references are
rotated to their principal axes (PCA) and sorted into Voronoi cells. A partial distance over the first few
dimensions then rules out most references.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from firstsight.kernels.checks import Floats, Indices, as_float_pair, as_floats, refuse_infinite
from firstsight.kernels.neighbors.shortlists import PackedPoints, brute_force, search, sort_heaps
from firstsight.kernels.simd.lanes import WIDTH, aligned
from firstsight.kernels.simd.packing import ROUNDING, TOO_LARGE, Scaling, pack_references
from firstsight.kernels.simd.products import SPAN

# These affect only speed, and are judgements.
_PCA_ROWS = 2048  # rows from which the principal axes are found
_VARIANCE_SHARES = (0.6, 0.85, 0.96)  # partial distances are tested once they cover these shares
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
    distances, indices = np.full((len(queries), k), np.inf), np.full((len(queries), k), len(references))
    if len(queries) < _MIN_QUERIES or len(references) < 2 * k or len(queries) * references.size < _MIN_TERMS:
        brute_force(queries, references, distances, indices)
    else:
        _search(queries, references, distances, indices)
    sort_heaps(distances, indices)
    return np.sqrt(distances, out=distances), indices


def _search(queries: Floats, references: Floats, distances: Floats, indices: Indices) -> None:
    """Rotate and sort both sets where that pays, pack them, and fill the heaps."""
    dims = queries.shape[1]
    rotated, stages = [queries, references], np.array([dims])
    cell_of = [np.zeros(len(rows), np.intp) for rows in rotated]
    cell_order = np.zeros((1, 1), np.intp)
    if min(len(queries), len(references)) > _MIN_ROWS + _ROWS_PER_DIM * dims:
        centre, axes, stages = _principal_axes(references)
        if len(stages) > 1 or dims <= 16:
            rotated = [(rows - centre) @ axes for rows in rotated]
            leading = [rows[:, : stages[-2:][0]] for rows in rotated]
            landmarks = leading[1][:: math.ceil(math.sqrt(len(references)))]
            cell_of = [nearest_neighbors(rows, landmarks, 1)[1][:, 0] for rows in leading]
            cell_order = nearest_neighbors(landmarks, landmarks, len(landmarks))[1]
    orders = [np.argsort(cells, kind="stable") for cells in cell_of]
    if len(cell_order) > 1:
        rotated = [as_floats(rows[order], "rows") for rows, order in zip(rotated, orders, strict=True)]

    spare = -len(references) % SPAN
    packed, scaling = pack_references(rotated[1][:, None], dims, groups=(len(references) + spare) // WIDTH)
    norms = _stage_norms(packed, stages)
    norms[0, len(references) :] = np.inf
    packed *= -2
    ends = np.cumsum(np.bincount(cell_of[1], minlength=len(cell_order)))
    cells = np.concatenate([[0], -(-ends // SPAN)])
    query_points = _pack_queries(queries, orders[0], rotated[0], scaling, stages)
    points = query_points, PackedPoints(references, orders[1], packed, norms)
    query_cells = cell_of[0][orders[0]]
    search(
        *points, stages, scaling.scale, _rounding(dims), cells, cell_order, query_cells, distances, indices
    )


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
