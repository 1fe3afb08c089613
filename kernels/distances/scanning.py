"""Setting up a scan: which windows to score, by which route, and the references laid out for it."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.checks import Floats, Indices, as_floats
from firstsight.kernels.distances.diagonals import PADDING, ScanBuffers, ScanReferences, scan_runs
from firstsight.kernels.jit import kernel
from firstsight.kernels.simd.lanes import WIDTH, aligned
from firstsight.kernels.simd.packing import TOO_LARGE, expand, pack_references


@kernel
def drop_nan_windows(streams: Floats, window: int, scored: NDArray[np.bool_]) -> float:
    """Clear `scored` at windows that hold NaN. Returns the largest magnitude in the streams to score."""
    largest = 0.0
    for index in range(len(streams)):
        wanted = False
        for t in range(scored.shape[1]):
            wanted |= scored[index, t]
        for channel in range(streams.shape[1] if wanted else 0):
            cleared = 0
            for t in range(streams.shape[2]):
                size = abs(streams[index, channel, t])
                if size > largest:
                    largest = size
                elif size != size:
                    for start in range(max(t - window + 1, cleared), min(t + 1, scored.shape[1])):
                        scored[index, start] = False
                    cleared = t + 1
    return largest


def find_runs(scored: NDArray[np.bool_], longest: int) -> Indices:
    """(stream, start, stop) for each run of set flags, cut at the multiples of `longest`."""
    rows = np.flatnonzero(scored.any(axis=1))
    runs = []
    for first in range(0, scored.shape[1], longest):
        part = scored[rows, first : first + longest]
        row, edge = np.nonzero(np.diff(part, axis=1, prepend=False, append=False))
        runs.append(np.stack([rows[row[::2]], edge[::2] + first, edge[1::2] + first], axis=1))
    return np.concatenate(runs)


def pack_for_scan(references: Floats, classes: Indices, window: int) -> ScanReferences | None:
    """Pack references so that a group shares a class and, mostly, shifts. None if every window holds NaN."""
    unknown = np.isnan(references)
    shifts = references.shape[2] - window + 1
    whole = np.ones((len(references), shifts), bool)
    if ragged := unknown.any():
        gaps = np.cumsum(np.pad(unknown.any(axis=1), ((0, 0), (1, 0))), axis=1, dtype=np.int32)
        whole = gaps[:, window:] == gaps[:, :-window]
    first, last = whole.argmax(axis=1), shifts - whole[:, ::-1].argmax(axis=1)
    order = np.lexsort((first, last, classes))
    order = order[whole[order].any(axis=1)]
    if not len(order):
        return None

    # Each class fills whole groups, its spare lanes repeating its last reference.
    labels, starts, counts = np.unique(classes[order], return_index=True, return_counts=True)
    owner, place = expand(-(-counts // WIDTH))
    wanted, left = place[:, None] * WIDTH + np.arange(WIDTH), counts[owner, None]
    lanes = order[starts[owner, None] + np.minimum(wanted, left - 1)]
    low, high = first[lanes].min(axis=1), last[lanes].max(axis=1)
    masked = whole.sum(axis=1)[lanes].min(axis=1) < high - low
    masks, unused = aligned((len(lanes), shifts, WIDTH)), aligned(lanes.shape)
    masks[~whole[lanes].transpose(0, 2, 1)] = unused[wanted >= left] = np.inf

    filled = originals = as_floats(references[lanes.ravel()], "references", np.float64)
    if ragged:  # with a value like its neighbours, or a gap would look like a spike to the error bound
        typical = np.nanmean(filled, axis=2, keepdims=True)
        filled = as_floats(np.where(np.isnan(filled), typical, filled), "references")
    values, scaling = pack_references(filled, 0, PADDING)
    new, old = values[:, :, window : window + shifts - 1], values[:, :, : shifts - 1]
    ref_deltas = aligned((len(lanes), references.shape[1], shifts, 2, WIDTH))
    np.subtract(new, old, out=ref_deltas[:, :, 1:, 0])
    np.add(new, old, out=ref_deltas[:, :, 1:, 1])
    groups = np.stack([labels[owner], low, high - low, masked], axis=1)
    centre = scaling.centre[:, 0].copy()
    return ScanReferences(window, centre, scaling.scale, originals, values, ref_deltas, masks, unused, groups)


def can_scan(refs: ScanReferences, largest: float, gammas: Sequence[float]) -> bool:
    """Whether float32 holds the sums and weights for streams of this magnitude."""
    scale, terms = refs.scale, refs.window * len(refs.centre)
    reach = (largest + float(np.abs(refs.centre).max())) * scale
    held = all(1 / TOO_LARGE < gamma / scale / scale < TOO_LARGE for gamma in gammas)
    return held and reach < math.sqrt(TOO_LARGE / terms)


def scan(
    streams: Floats, runs: Indices, refs: ScanReferences, gammas: Sequence[float], votes: Floats
) -> None:
    """Allocate the buffers, and fill `votes` for these runs by the diagonal scan."""
    steps, shifts = int((runs[:, 2] - runs[:, 1]).max()) + PADDING + 2, refs.masks.shape[1] + PADDING
    channels, length = streams.shape[1], steps + refs.window
    work = ScanBuffers(
        stream=aligned((channels, length)),
        deltas=aligned((channels, steps, 2)),
        energy=np.zeros(length + 1),
        heads=aligned((steps, WIDTH)),
        least=aligned((steps, WIDTH)),
        nearest=aligned((len(gammas), steps, WIDTH)),
        weights=aligned((len(gammas), steps, WIDTH)),
        row=aligned((shifts, WIDTH)),
        changes=aligned((3 * shifts, WIDTH)),
    )
    wide = as_floats(streams, "streams", np.float64)
    scan_runs(wide, runs, refs, np.array(gammas) / refs.scale / refs.scale, work, votes)
