"""The diagonal scan: votes for every window of a stream, at a cost that does not grow with the window.

When the stream and the reference both move on a step, their distance gains one term and loses another:

    d(t, j) = d(t - 1, j - 1) + new^2 - old^2 = d(t - 1, j - 1) + (new - old) (new + old)

Both factors are a stream's value less a reference's, once the differences and sums of values a window
apart are tabulated. So a cell costs two subtractions, a multiply-add and a minimum. References lie across
the lanes, and three steps pass over them at once, handing distances down the diagonals in registers.

A running sum keeps the rounding errors of the largest values that it has held. The scan tracks those, and
recomputes the sums directly whenever the errors could matter.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from firstsight.kernels.checks import Floats, Indices
from firstsight.kernels.distances.exact import best_window
from firstsight.kernels.distances.votes import VOTE_ERROR, exp2
from firstsight.kernels.jit import inlined, kernel
from firstsight.kernels.simd.lanes import (
    WIDTH,
    below,
    broadcast,
    fma,
    keep_rolled,
    load,
    lowest,
    maximum,
    minimum,
    quick_maximum,
    quick_minimum,
    splat,
    sqrt,
    store,
    total,
    where_below,
)
from firstsight.kernels.simd.packing import ROUNDING, TOLERANCE
from firstsight.kernels.simd.products import Row, add_tile

PADDING = 12
"""Steps past the end of a stream or reference that may be read, since direct sums come twelve at a time."""

_BLOCK_TERMS = 64  # terms summed before they join the total, which keeps rounding small; a judgement
_NEGLIGIBLE = 25.0  # a weight under exp(-25) of its class's largest cannot move a float32 sum
_FAR = 1e38  # stands for infinity where two are subtracted, which would give NaN


class ScanReferences(NamedTuple):
    """References packed for the scan, one to a lane. Each group holds one class, in ascending order."""

    window: int
    centre: Floats  # (channel,): streams and references are compared as (value - centre) * scale
    scale: float
    originals: Floats  # (group * lane, channel, time), as given
    values: Floats  # (group, channel, time, lane): scaled, with their gaps filled in
    ref_deltas: Floats  # (group, channel, shift, 2, lane): the entering value minus and plus the leaving one
    masks: Floats  # (group, shift, lane): infinity where a window holds NaN, else 0
    unused: Floats  # (group, lane): infinity in the lanes that only pad a group, else 0
    groups: Indices  # (group, 4): class, first shift, number of shifts, whether any is masked


class ScanBuffers(NamedTuple):
    """Working memory for one run of consecutive windows of a stream."""

    stream: Floats  # (channel, time), scaled as the references are
    deltas: Floats  # (channel, step, 2): the stream's entering value minus and plus the leaving one
    energy: Floats  # (time,): the running sum of squares, in float64
    heads: Floats  # (step, lane): the distance at the first shift, where each diagonal starts
    least: Floats  # (step, lane): the group's shifted distances
    nearest: Floats  # (γ, step, lane): the least of those over the class so far
    weights: Floats  # (γ, step, lane): their weights so far, relative to the nearest
    row: Floats  # (shift, lane): the distances at the latest step
    changes: Floats  # (shift, 3, lane): what the other channels add over three steps


@inlined
def _plus_squares(row: Row, stream: Floats, at: int, step: int, references: Floats, to: int, hop: int) -> Row:
    a = broadcast(stream, at) - load(references, to)
    b = broadcast(stream, at + step) - load(references, to + hop)
    c = broadcast(stream, at + 2 * step) - load(references, to + 2 * hop)
    return fma(a, a, row[0]), fma(b, b, row[1]), fma(c, c, row[2])


@inlined
def _direct_sums(
    stream: Floats,
    at: int,
    step: int,
    references: Floats,
    to: int,
    hop: int,
    window: int,
    count: int,
    out: Floats,
) -> None:
    """`count` distances, term by term. From each to the next, the offsets move on by `step` and `hop`."""
    zero = splat(0), splat(0), splat(0)
    for first in range(0, count, PADDING):
        for i in range(PADDING):
            store(out, (first + i) * WIDTH, splat(0))
        for channel in range(len(stream)):
            here = at + first * step + channel * stream.shape[1]
            there = to + first * hop + channel * references.shape[2] * WIDTH
            for done in range(0, window, _BLOCK_TERMS):
                a = b = c = d = zero
                for k in range(done, min(done + _BLOCK_TERMS, window)):
                    keep_rolled()
                    s, r = here + k, there + k * WIDTH
                    a = _plus_squares(a, stream, s, step, references, r, hop)
                    b = _plus_squares(b, stream, s + 3 * step, step, references, r + 3 * hop, hop)
                    c = _plus_squares(c, stream, s + 6 * step, step, references, r + 6 * hop, hop)
                    d = _plus_squares(d, stream, s + 9 * step, step, references, r + 9 * hop, hop)
                add_tile(out, first * WIDTH, (a, b, c, d))


@inlined
def _broadcast_three(deltas: Floats, at: int) -> Row:
    return broadcast(deltas, at), broadcast(deltas, at + 2), broadcast(deltas, at + 4)


@inlined
def _slide(before: Row, gaps: Row, sums: Row, ref_deltas: Floats, at: int) -> Row:
    gap, both = load(ref_deltas, at), load(ref_deltas, at + WIDTH)
    return (
        fma(gaps[0] - gap, sums[0] - both, before[0]),
        fma(gaps[1] - gap, sums[1] - both, before[1]),
        fma(gaps[2] - gap, sums[2] - both, before[2]),
    )


@inlined
def _other_channels(refs: ScanReferences, work: ScanBuffers, group: int, t: int) -> None:
    """Sum what all channels but the first add to each cell of three steps."""
    deltas, changes, ref_deltas = work.deltas, work.changes, refs.ref_deltas
    for channel in range(1, len(deltas)):
        at = (channel * deltas.shape[1] + t) * 2
        to = ((group * len(deltas) + channel) * ref_deltas.shape[2] + refs.groups[group, 1]) * 2 * WIDTH
        gaps, sums = _broadcast_three(deltas, at), _broadcast_three(deltas, at + 1)
        for shift in range(1, refs.groups[group, 2]):
            cell = 3 * shift * WIDTH
            before = splat(0), splat(0), splat(0)
            if channel > 1:
                before = load(changes, cell), load(changes, cell + WIDTH), load(changes, cell + 2 * WIDTH)
            a, b, c = _slide(before, gaps, sums, ref_deltas, to + 2 * shift * WIDTH)
            store(changes, cell, a)
            store(changes, cell + WIDTH, b)
            store(changes, cell + 2 * WIDTH, c)


@inlined
def _three_steps(
    refs: ScanReferences, work: ScanBuffers, group: int, t: int, channels: bool, masked: bool
) -> tuple[Any, Any]:
    """Move the row on from step t - 1 to t + 2. Returns the least distance found, and the largest sum kept.

    `channels` and `masked` are constants where this is called, so each use compiles to a loop of its own.
    """
    row, heads, changes, ref_deltas, masks = work.row, work.heads, work.changes, refs.ref_deltas, refs.masks
    first, shifts = refs.groups[group, 1], refs.groups[group, 2]
    to = (group * ref_deltas.shape[1] * ref_deltas.shape[2] + first) * 2 * WIDTH
    mask_at = (group * masks.shape[1] + first) * WIDTH
    gaps, sums = _broadcast_three(work.deltas, 2 * t), _broadcast_three(work.deltas, 2 * t + 1)
    a, b, c = load(heads, t * WIDTH), load(heads, (t + 1) * WIDTH), load(heads, (t + 2) * WIDTH)
    mask = load(masks, mask_at)
    x, y, z, peak = a + mask, b + mask, c + mask, maximum(maximum(a, b), c)
    before = load(row, 0), a, b
    store(row, 0, c)
    for shift in range(1, shifts):
        keep_rolled()
        if channels:
            cell = 3 * shift * WIDTH
            before = (
                before[0] + load(changes, cell),
                before[1] + load(changes, cell + WIDTH),
                before[2] + load(changes, cell + 2 * WIDTH),
            )
        a, b, c = _slide(before, gaps, sums, ref_deltas, to + 2 * shift * WIDTH)
        before = load(row, shift * WIDTH), a, b
        store(row, shift * WIDTH, c)
        peak = quick_maximum(peak, c)
        if masked:
            mask = load(masks, mask_at + shift * WIDTH)
            a, b, c = a + mask, b + mask, c + mask
        x, y, z = quick_minimum(x, a), quick_minimum(y, b), quick_minimum(z, c)
    store(work.least, t * WIDTH, x)
    store(work.least, (t + 1) * WIDTH, y)
    store(work.least, (t + 2) * WIDTH, z)
    return minimum(minimum(x, y), z), peak


@inlined
def _advance(refs: ScanReferences, work: ScanBuffers, group: int, t: int) -> Any:
    _other_channels(refs, work, group, t)
    if refs.groups[group, 3]:
        return _three_steps(refs, work, group, t, True, True)
    if len(work.deltas) > 1:
        return _three_steps(refs, work, group, t, True, False)
    return _three_steps(refs, work, group, t, False, False)


@inlined
def _load_run(
    refs: ScanReferences, work: ScanBuffers, streams: Floats, index: int, start: int, steps: int
) -> None:
    """Scale a run of the stream into the buffers, and tabulate its energy and its deltas."""
    stream, energy, length = work.stream, work.energy, steps + refs.window - 1
    for k in range(length + PADDING):
        energy[k + 1] = energy[k]
        for channel in range(len(stream)):
            value = (streams[index, channel, start + min(k, length - 1)] - refs.centre[channel]) * refs.scale
            stream[channel, k] = value
            energy[k + 1] += value * value
    for channel in range(len(stream)):
        for t in range(1, steps + 2):
            new, old = stream[channel, t + refs.window - 1], stream[channel, t - 1]
            work.deltas[channel, t, 0], work.deltas[channel, t, 1] = new - old, new + old


@inlined
def _energy(energy: Floats, start: int, stop: int) -> Any:
    """An upper bound on these steps' sum of squares, even if an earlier spike swamped the running sum."""
    return energy[stop] - energy[start] + 1e-16 * (stop - start) * energy[stop]


@inlined
def _restart(refs: ScanReferences, work: ScanBuffers, group: int, t: int) -> Any:
    """Sum the row of step t directly. Returns its largest distance."""
    values, first, shifts = refs.values, refs.groups[group, 1], refs.groups[group, 2]
    to = (group * values.shape[1] * values.shape[2] + first) * WIDTH
    _direct_sums(work.stream, t, 0, values, to, WIDTH, refs.window, shifts, work.row)
    best, peak = splat(np.inf), splat(0)
    for shift in range(shifts):
        distance = load(work.row, shift * WIDTH)
        mask = load(refs.masks, (group * refs.masks.shape[1] + first + shift) * WIDTH)
        best, peak = minimum(distance + mask, best), maximum(distance, peak)
    store(work.least, t * WIDTH, best)
    return peak


@inlined
def _advance_while_accurate(
    refs: ScanReferences, work: ScanBuffers, group: int, fresh: int, steps: int, peak: Any, gammas: Any
) -> int:
    """Advance from step `fresh` until the end, or until rounding could matter. Returns the next step.

    `peak` is the largest distance at `fresh`, and `gammas` are the least γ and the largest.
    """
    window, shifts, nearest = refs.window, refs.groups[group, 2], work.nearest
    direct_terms = min(window, _BLOCK_TERMS) + len(work.deltas) * (window // _BLOCK_TERMS + 1)
    abs_error, epoch, earlier = splat(VOTE_ERROR / gammas[1]), fresh, splat(0)
    per_window = 1 / window
    for t in range(fresh + 1, steps, 3):
        best, top = _advance(refs, work, group, t)
        if t - epoch > shifts:  # no diagonal lives longer, so older peaks are forgotten
            epoch, earlier, peak = t, peak, splat(0)
        peak = maximum(top, peak)
        age, held = min(t + 2 - fresh, shifts - 1), maximum(earlier, peak)
        # One rounding of the sum for each addition, and one of the values behind each term.
        size = _energy(work.energy, max(t - age, fresh), t + window + 2) * (1 + age * per_window)
        error = held * splat(ROUNDING * (6 + (age + direct_terms) / 4))
        error = error + sqrt(held * splat(16 * ROUNDING**2 * size))
        uncertain = below(fma(best, splat(TOLERANCE), abs_error), error)
        if uncertain:
            cutoff = maximum(load(nearest, t * WIDTH), load(nearest, (t + 1) * WIDTH))
            cutoff = splat(lowest(maximum(cutoff, load(nearest, (t + 2) * WIDTH))) + _NEGLIGIBLE / gammas[0])
            if uncertain & below(best - error, cutoff):
                return t
    return steps


@inlined
def _add_weights(work: ScanBuffers, unused: Any, steps: int, rate: Any, origin: int) -> None:
    """Add a group's weights to its class's sums: an online log-sum-exp in each lane."""
    for at in range(0, steps * WIDTH, WIDTH):
        distance = maximum(load(work.least, at), splat(0)) + unused
        old, weight = load(work.nearest, origin + at), load(work.weights, origin + at)
        new = minimum(distance, old)
        ratio = exp2((new - maximum(distance, old)) * rate)
        store(work.nearest, origin + at, new)
        store(
            work.weights,
            origin + at,
            where_below(distance, old, fma(weight, ratio, splat(1)), weight + ratio),
        )


@kernel
def scan_runs(
    streams: Floats, runs: Indices, refs: ScanReferences, gammas: Floats, work: ScanBuffers, votes: Floats
) -> None:
    """Fill ``votes[γ, stream, step, class]`` for each run of windows, given as (stream, start, stop).

    `gammas` apply to the distances between scaled values.
    """
    groups, values, window = refs.groups, refs.values, refs.window
    extremes, plane = (gammas.min(), gammas.max()), work.nearest.shape[1] * WIDTH
    for run in range(len(runs)):
        index, start, steps = runs[run, 0], runs[run, 1], runs[run, 2] - runs[run, 1]
        _load_run(refs, work, streams, index, start, steps)
        for group in range(len(groups)):
            label = groups[group, 0]
            if group == 0 or label != groups[group - 1, 0]:
                for which in range(len(gammas)):
                    for step in range(steps + 2):
                        store(work.nearest, which * plane + step * WIDTH, splat(_FAR))
                        store(work.weights, which * plane + step * WIDTH, splat(0))
            to = (group * values.shape[1] * values.shape[2] + groups[group, 1]) * WIDTH
            _direct_sums(work.stream, 0, 1, values, to, 0, window, steps, work.heads)

            t = np.intp(0)
            while t < steps:
                peak = _restart(refs, work, group, t)
                # Rounding the values themselves to float32 blurs distances that are tiny beside them.
                input_error = 32 * (ROUNDING / TOLERANCE) ** 2 * _energy(work.energy, t, t + window)
                for lane in range(WIDTH):
                    if work.least[t, lane] < input_error - 2 * VOTE_ERROR / TOLERANCE / extremes[1]:
                        exact = best_window(
                            streams, index, start + t, window, refs.originals, group * WIDTH + lane
                        )
                        work.least[t, lane] = exact[0] * refs.scale * refs.scale
                t = _advance_while_accurate(refs, work, group, t, steps, peak, extremes)

            for which in range(len(gammas)):
                gamma, origin = gammas[which], which * plane
                rate = splat(gamma / math.log(2))
                _add_weights(work, load(refs.unused, group * WIDTH), steps, rate, origin)
                if group + 1 == len(groups) or label != groups[group + 1, 0]:
                    for step in range(steps):
                        each, weights = (
                            load(work.nearest, origin + step * WIDTH),
                            load(work.weights, origin + step * WIDTH),
                        )
                        low = lowest(each)
                        weight = total(weights * exp2((splat(low) - each) * rate))
                        votes[which, index, start + step, label] = math.log(np.float64(weight)) - gamma * low
