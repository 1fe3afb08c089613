"""Shifted distances and their votes, on NumPy arrays and one core.

Series are (n, time) or (n, channel, time); distances add over channels. NaN in a reference means unknown:
windows that touch it do not count, and a reference with no whole window is infinitely far.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from firstsight.kernels.checks import (
    Floats,
    Indices,
    as_classes,
    as_floats,
    as_series,
    check_gamma,
    refuse_infinite,
)
from firstsight.kernels.distances.exact import paired_distances
from firstsight.kernels.distances.pairs import distance_tiles
from firstsight.kernels.distances.routes import Route, Shape, shortest_scan
from firstsight.kernels.distances.scanning import can_scan, drop_nan_windows, find_runs, pack_for_scan, scan
from firstsight.kernels.distances.votes import VOTE_ERROR, add_votes
from firstsight.kernels.simd.packing import expand

_BATCH_VALUES = 1 << 21  # of separate windows copied out of streams at a time; a judgement
_RUN_STEPS = 4096  # scanned at a time, or 16 windows if that is more, to bound the buffers; a judgement
_FLOAT32 = np.finfo(np.float32)


def shifted_distances(queries: ArrayLike, references: ArrayLike, route: Route | None = None) -> Floats:
    """(query, reference): the least squared distance from the query to any window of the reference.

    The result is float32 if both inputs are float32 or float16 and that can hold it, else float64.
    """
    queries, references = as_series(queries, references)
    out = np.empty((len(queries), len(references)), queries.dtype)
    for rows, columns, tile in distance_tiles(queries, references, route=route, into=out):
        if tile.base is out:
            continue
        if tile.itemsize > out.itemsize and not _fits_float32(tile):
            with np.errstate(invalid="ignore"):  # the part not yet written may hold any bits
                out = out.astype(np.float64)
        out[rows, columns] = tile
    return out


def _fits_float32(tile: Floats) -> bool:
    return not (((tile > 0) & (tile < _FLOAT32.tiny)) | ((tile > _FLOAT32.max) & (tile < np.inf))).any()


def best_shifts(queries: ArrayLike, references: ArrayLike) -> tuple[Floats, Indices]:
    """For each query and the reference in the same row: their distance in float64, and the winning shift."""
    queries, references = as_series(queries, references)
    if len(queries) != len(references):
        raise ValueError(f"there are {len(queries)} queries and {len(references)} references: pair them up")
    distances, shifts = np.empty(len(queries)), np.empty(len(queries), np.intp)
    paired_distances(queries, references, distances, shifts)
    return distances, shifts


def shifted_votes(queries: ArrayLike, references: ArrayLike, labels: ArrayLike, gamma: float) -> Floats:
    """(query, class): the log of each class's sum of ``exp(-gamma * distance)``. Classes are sorted."""
    return np.asarray(_pair_votes(queries, references, labels, [check_gamma(gamma)])[0])


def _pair_votes(
    queries: ArrayLike, references: ArrayLike, labels: ArrayLike, gammas: Sequence[float]
) -> Floats:
    queries, references = as_series(queries, references)
    names, classes = as_classes(labels, len(references))
    order = np.argsort(classes, kind="stable")
    if (np.diff(classes) < 0).any():
        references = as_floats(references[order], "references")
    classes, votes = classes[order], np.full((len(gammas), len(queries), len(names)), -np.inf)
    abs_error = VOTE_ERROR / max(gammas) if max(gammas) else math.inf
    for rows, columns, tile in distance_tiles(queries, references, abs_error):
        for gamma, sums in zip(gammas, votes, strict=True):
            add_votes(tile, classes[columns], gamma, sums[rows])
    return votes


def scan_votes(
    streams: ArrayLike, references: ArrayLike, labels: ArrayLike, window: int, gamma: float
) -> Floats:
    """(stream, steps - window + 1, class): `shifted_votes` for every window of each stream."""
    return np.asarray(sweep_votes(streams, references, labels, window, [gamma])[0])


def sweep_votes(
    streams: ArrayLike,
    references: ArrayLike,
    labels: ArrayLike,
    window: int,
    gammas: Sequence[float],
    active: ArrayLike | None = None,
    shortest: float | None = None,
) -> Floats:
    """`scan_votes` for each of several γ, along a new first axis, from one pass over the distances.

    Args:
        active: (stream, steps - window + 1): the windows to score. The others, and those that hold NaN,
            cost next to nothing and give NaN.
        shortest: The shortest run of windows that the diagonal scan takes; by default, where it pays.
    """
    streams, references = as_series(streams, references, "streams", window)
    (count, channels, length), window, gammas = streams.shape, int(window), [*map(check_gamma, gammas)]
    names, classes = as_classes(labels, len(references))
    shape = (count, length - window + 1)
    scored = np.ones(shape, bool) if active is None else np.array(active, bool, order="C")
    if scored.shape != shape:
        raise ValueError(f"active has the shape {scored.shape}, and the windows {shape}")
    largest = drop_nan_windows(streams, window, scored)
    if largest == math.inf:
        refuse_infinite(streams, "streams", nan_allowed=True)

    votes = np.full((len(gammas), *shape, len(names)), np.nan)
    runs = find_runs(scored, longest=max(_RUN_STEPS, 16 * window))
    lengths = runs[:, 2] - runs[:, 1]
    if shortest is None:
        shifts = references.shape[2] - window + 1
        shortest = shortest_scan(Shape(int(lengths.sum()), len(references), channels, window, shifts))
    long = (lengths >= shortest) & (window >= 3)  # a shorter window would hide a spike from the scan's bound
    refs = pack_for_scan(references, classes, window) if long.any() else None
    if refs and can_scan(refs, largest, gammas):
        if len(np.unique(refs.groups[:, 0])) < len(names):
            votes[:, scored] = -np.inf
        scan(streams, runs[long], refs, gammas, votes)
        runs, lengths = runs[~long], lengths[~long]

    # The remaining windows are copied out, and compared as separate queries.
    run, step = expand(lengths)
    stream, step = runs[run, 0], runs[run, 1] + step
    windows = sliding_window_view(streams, window, axis=2)
    batch = max(_BATCH_VALUES // (channels * window), 1024)
    for first in range(0, len(stream), batch):
        at, when = stream[first : first + batch], step[first : first + batch]
        votes[:, at, when] = _pair_votes(windows[at, :, when], references, classes, gammas)
    return votes
