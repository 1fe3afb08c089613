"""Exact nearest neighbours, on NumPy arrays and one core.

Where the data's variance lies in few directions, as it does for mapped images, both sides are turned to
their principal axes and sorted into cells. The first few dimensions then rule out most references.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from firstsight.kernels.checks import Floats, alike, as_floats, refuse_infinite
from firstsight.kernels.neighbors.shortlists import Side, offer_all, search, sort_heaps
from firstsight.kernels.simd.lanes import WIDTH, aligned
from firstsight.kernels.simd.packing import ROUNDING, TOO_LARGE, Frame, pack_references
from firstsight.kernels.simd.products import SPAN

_SAMPLE = 2048  # rows from which the principal axes are found
_SHARES = (0.6, 0.85, 0.96)  # of the variance, after which the bound is tested


def check_neighbor_shapes(queries: tuple[int, ...], references: tuple[int, ...], k: int) -> None:
    if len(queries) != 2 or len(references) != 2 or queries[1] != references[1] or not queries[1]:
        raise ValueError(f"queries and references must both be (n, dim), not {queries} and {references}")
    if not isinstance(k, int | np.integer) or not 1 <= k <= references[0]:
        raise ValueError(f"k must be a whole number from 1 to the {references[0]} references, not {k!r}")


def nearest_neighbors(queries: ArrayLike, references: ArrayLike, k: int) -> tuple[Floats, NDArray[np.intp]]:
    """(query, k) Euclidean distances in float64, and indices, nearest first. Ties go to the lower index."""
    queries, references = alike(as_floats(queries, "queries"), as_floats(references, "references"))
    check_neighbor_shapes(queries.shape, references.shape, k)
    refuse_infinite(queries, "queries")
    refuse_infinite(references, "references")
    distances, indices = np.full((len(queries), k), np.inf), np.full((len(queries), k), len(references))
    if len(queries) < 6 or len(references) < 2 * k or len(queries) * references.size < 200_000:
        offer_all(queries, references, distances, indices)
    else:
        _search(queries, references, distances, indices)
    sort_heaps(distances, indices)
    return np.sqrt(distances, out=distances), indices


def _search(queries: Floats, references: Floats, distances: Floats, indices: NDArray[np.intp]) -> None:
    dims = queries.shape[1]
    turned, stages = [queries, references], np.array([dims])
    places = [np.zeros(len(rows), np.intp) for rows in turned]
    tours = np.zeros((1, 1), np.intp)
    if min(len(queries), len(references)) > 1000 + 16 * dims:
        centre, axes, stages = _principal_axes(references)
        if len(stages) > 1 or dims <= 16:
            turned = [(rows - centre) @ axes for rows in turned]
            leading = [rows[:, : stages[-2:][0]] for rows in turned]
            landmarks = leading[1][:: math.ceil(math.sqrt(len(references)))]
            places = [nearest_neighbors(rows, landmarks, 1)[1][:, 0] for rows in leading]
            tours = nearest_neighbors(landmarks, landmarks, len(landmarks))[1]
    orders = [np.argsort(cells, kind="stable") for cells in places]
    if len(tours) > 1:
        turned = [as_floats(rows[order], "rows") for rows, order in zip(turned, orders, strict=True)]

    spare = -len(references) % SPAN
    packed, frame = pack_references(turned[1][:, None], dims, groups=(len(references) + spare) // WIDTH)
    norms = _stage_norms(packed, stages)
    norms[0, len(references) :] = np.inf
    packed *= -2
    ends = np.cumsum(np.bincount(places[1], minlength=len(tours)))
    cells = np.concatenate([[0], -(-ends // SPAN)])
    sides = (
        _query_side(queries, orders[0], turned[0], frame, stages),
        Side(references, orders[1], packed, norms),
    )
    search(
        *sides, stages, frame.scale, _rounding(dims), cells, tours, places[0][orders[0]], distances, indices
    )


def _principal_axes(references: Floats) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """A centre, the axes by falling variance, and the numbers of dimensions after which a test should pay."""
    sample, dims = references[:: -(-len(references) // _SAMPLE)].astype(np.float64), references.shape[1]
    centre = np.median(sample[::16], axis=0)
    sample -= centre
    sample /= np.abs(sample).max() or 1
    variances, axes = np.linalg.eigh(sample.T @ sample)
    held = np.cumsum(np.maximum(variances[::-1], 0))
    needed = [(max(int(np.searchsorted(held, share * held[-1])) + 1, 6), share) for share in _SHARES]
    stages = [count for count, share in needed if count <= 0.6 * share * dims]
    return centre, np.ascontiguousarray(axes[:, ::-1]), np.unique([*stages, dims])


def _rounding(dims: int) -> float:
    """The share of two squared norms by which float32 could get their distance wrong."""
    return 3 * (dims + 16) * ROUNDING


def _stage_norms(packed: Floats, stages: NDArray[np.intp]) -> Floats:
    """(stage, lane): squared norms over each stage's dimensions, less all that rounding could add."""
    parts = np.split(packed[:, 0], stages[:-1], axis=1)
    with np.errstate(over="ignore"):
        norms = np.stack([np.einsum("gdl,gdl->gl", part, part).ravel() for part in parts])
    shrunk: Floats = norms * np.float32(1 - _rounding(packed.shape[2]))
    return shrunk


def _query_side(
    queries: Floats, order: NDArray[np.intp], turned: Floats, frame: Frame, stages: NDArray[np.intp]
) -> Side:
    packed = aligned((-(-len(queries) // WIDTH), 1, queries.shape[1], WIDTH))
    frame.pack(turned[:, None], packed)
    with np.errstate(over="ignore"):
        norms = np.cumsum(_stage_norms(packed, stages), axis=0)
    # A query too large for float32 gets no bound at all.
    huge = np.flatnonzero(norms[-1] >= TOO_LARGE)
    packed[huge // WIDTH, :, :, huge % WIDTH], norms[:, huge] = 0, -np.inf
    return Side(queries, order, packed, norms)
