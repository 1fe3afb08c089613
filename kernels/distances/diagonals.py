"""The diagonal scan: votes for every window of a stream, at a cost that does not grow with the window.

When the stream and the reference both move on a step, their distance gains one term and loses another:

    d(t, j) = d(t - 1, j - 1) + new^2 - old^2 = d(t - 1, j - 1) + (new - old) (new + old)

Both factors are a stream's value less a reference's, once the differences and sums of values a window
apart are tabulated. So a cell costs two subtractions, a multiply-add and a minimum. References lie across
the lanes, and three steps pass over them at once, handing distances down the diagonals in registers.

A running sum keeps the rounding errors of the largest values that it has held. The scan tracks those, and
starts the sums afresh whenever the errors could matter.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.checks import Floats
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

SPARE = 12
"""Steps past the end of a stream or reference that may be read, since direct sums come twelve at a time."""

_STRETCH = 64  # terms in a direct sum before it joins the total, which keeps its rounding small
_OUTVOTED = 25.0  # a reference whose log weight is this far under another's does not matter
_FAR = 1e38


class Library(NamedTuple):
    """References in groups of one class, ascending, each reference in a lane."""

    window: int
    centre: Floats  # (channel,): with `scale`, the frame that streams and references are brought to
    scale: float
    originals: Floats  # (group * lane, channel, time), as given
    values: Floats  # packed, with their gaps filled in
    slides: Floats  # (group, channel, shift, 2, lane): the entering value minus and plus the leaving one
    gates: Floats  # (group, shift, lane): infinity where a window does not count, else 0
    absent: Floats  # (group, lane): infinity in the spare lanes, else 0
    groups: NDArray[np.intp]  # (group, 4): class, first shift, number of shifts, whether any is gated


class Room(NamedTuple):
    """Working memory for one run of windows."""

    stream: Floats  # (channel, time), in the library's frame
    moves: Floats  # (channel, step, 2): like `Library.slides`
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
def _direct(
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
    for first in range(0, count, SPARE):
        for i in range(SPARE):
            store(out, (first + i) * WIDTH, splat(0))
        for channel in range(len(stream)):
            here = at + first * step + channel * stream.shape[1]
            there = to + first * hop + channel * references.shape[2] * WIDTH
            for done in range(0, window, _STRETCH):
                a = b = c = d = zero
                for k in range(done, min(done + _STRETCH, window)):
                    keep_rolled()
                    s, r = here + k, there + k * WIDTH
                    a = _plus_squares(a, stream, s, step, references, r, hop)
                    b = _plus_squares(b, stream, s + 3 * step, step, references, r + 3 * hop, hop)
                    c = _plus_squares(c, stream, s + 6 * step, step, references, r + 6 * hop, hop)
                    d = _plus_squares(d, stream, s + 9 * step, step, references, r + 9 * hop, hop)
                add_tile(out, first * WIDTH, (a, b, c, d))


@inlined
def _three(moves: Floats, at: int) -> Row:
    return broadcast(moves, at), broadcast(moves, at + 2), broadcast(moves, at + 4)


@inlined
def _advanced(before: Row, gaps: Row, sums: Row, slides: Floats, at: int) -> Row:
    gap, both = load(slides, at), load(slides, at + WIDTH)
    return (
        fma(gaps[0] - gap, sums[0] - both, before[0]),
        fma(gaps[1] - gap, sums[1] - both, before[1]),
        fma(gaps[2] - gap, sums[2] - both, before[2]),
    )


@inlined
def _other_channels(library: Library, room: Room, group: int, t: int) -> None:
    """Sum what all channels but the first add to each cell of three steps."""
    moves, changes, slides = room.moves, room.changes, library.slides
    for channel in range(1, len(moves)):
        at = (channel * moves.shape[1] + t) * 2
        to = ((group * len(moves) + channel) * slides.shape[2] + library.groups[group, 1]) * 2 * WIDTH
        gaps, sums = _three(moves, at), _three(moves, at + 1)
        for shift in range(1, library.groups[group, 2]):
            cell = 3 * shift * WIDTH
            before = splat(0), splat(0), splat(0)
            if channel > 1:
                before = load(changes, cell), load(changes, cell + WIDTH), load(changes, cell + 2 * WIDTH)
            a, b, c = _advanced(before, gaps, sums, slides, to + 2 * shift * WIDTH)
            store(changes, cell, a)
            store(changes, cell + WIDTH, b)
            store(changes, cell + 2 * WIDTH, c)


@inlined
def _three_steps(
    library: Library, room: Room, group: int, t: int, channels: bool, gated: bool
) -> tuple[Any, Any]:
    """Move the row on from step t - 1 to t + 2. Returns the least distance found, and the largest sum kept.

    `channels` and `gated` are constants where this is called, so each use compiles to a loop of its own.
    """
    row, heads, changes, slides, gates = room.row, room.heads, room.changes, library.slides, library.gates
    first, shifts = library.groups[group, 1], library.groups[group, 2]
    to = (group * slides.shape[1] * slides.shape[2] + first) * 2 * WIDTH
    gate = (group * gates.shape[1] + first) * WIDTH
    gaps, sums = _three(room.moves, 2 * t), _three(room.moves, 2 * t + 1)
    a, b, c = load(heads, t * WIDTH), load(heads, (t + 1) * WIDTH), load(heads, (t + 2) * WIDTH)
    shut = load(gates, gate)
    x, y, z, peak = a + shut, b + shut, c + shut, maximum(maximum(a, b), c)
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
        a, b, c = _advanced(before, gaps, sums, slides, to + 2 * shift * WIDTH)
        before = load(row, shift * WIDTH), a, b
        store(row, shift * WIDTH, c)
        peak = quick_maximum(peak, c)
        if gated:
            shut = load(gates, gate + shift * WIDTH)
            a, b, c = a + shut, b + shut, c + shut
        x, y, z = quick_minimum(x, a), quick_minimum(y, b), quick_minimum(z, c)
    store(room.least, t * WIDTH, x)
    store(room.least, (t + 1) * WIDTH, y)
    store(room.least, (t + 2) * WIDTH, z)
    return minimum(minimum(x, y), z), peak


@inlined
def _advance(library: Library, room: Room, group: int, t: int) -> Any:
    _other_channels(library, room, group, t)
    if library.groups[group, 3]:
        return _three_steps(library, room, group, t, True, True)
    if len(room.moves) > 1:
        return _three_steps(library, room, group, t, True, False)
    return _three_steps(library, room, group, t, False, False)


@inlined
def _tabulate(library: Library, room: Room, streams: Floats, index: int, start: int, steps: int) -> None:
    """Bring a run of windows into the room."""
    stream, energy, length = room.stream, room.energy, steps + library.window - 1
    for k in range(length + SPARE):
        energy[k + 1] = energy[k]
        for channel in range(len(stream)):
            value = (
                streams[index, channel, start + min(k, length - 1)] - library.centre[channel]
            ) * library.scale
            stream[channel, k] = value
            energy[k + 1] += value * value
    for channel in range(len(stream)):
        for t in range(1, steps + 2):
            new, old = stream[channel, t + library.window - 1], stream[channel, t - 1]
            room.moves[channel, t, 0], room.moves[channel, t, 1] = new - old, new + old


@inlined
def _energy(energy: Floats, start: int, stop: int) -> Any:
    """No less than the energy of these steps, even if a spike before them has swamped the running sum."""
    return energy[stop] - energy[start] + 1e-16 * (stop - start) * energy[stop]


@inlined
def _start_afresh(library: Library, room: Room, group: int, t: int) -> Any:
    """Sum the row of step t directly. Returns its largest distance."""
    values, first, shifts = library.values, library.groups[group, 1], library.groups[group, 2]
    to = (group * values.shape[1] * values.shape[2] + first) * WIDTH
    _direct(room.stream, t, 0, values, to, WIDTH, library.window, shifts, room.row)
    best, peak = splat(np.inf), splat(0)
    for shift in range(shifts):
        distance = load(room.row, shift * WIDTH)
        shut = load(library.gates, (group * library.gates.shape[1] + first + shift) * WIDTH)
        best, peak = minimum(distance + shut, best), maximum(distance, peak)
    store(room.least, t * WIDTH, best)
    return peak


@inlined
def _run_on(library: Library, room: Room, group: int, fresh: int, steps: int, peak: Any, gammas: Any) -> int:
    """Advance from a fresh row until the end, or until rounding could matter. Returns the next step.

    `gammas` are the least and the largest.
    """
    window, shifts, nearest = library.window, library.groups[group, 2], room.nearest
    direct_terms = min(window, _STRETCH) + len(room.moves) * (window // _STRETCH + 1)
    allowed, epoch, earlier = splat(VOTE_ERROR / gammas[1]), fresh, splat(0)
    per_window = 1 / window
    for t in range(fresh + 1, steps, 3):
        best, top = _advance(library, room, group, t)
        if t - epoch > shifts:  # no diagonal lives longer, so older peaks are forgotten
            epoch, earlier, peak = t, peak, splat(0)
        peak = maximum(top, peak)
        age, held = min(t + 2 - fresh, shifts - 1), maximum(earlier, peak)
        # One rounding of the sum for each addition, and one of the values behind each term.
        size = _energy(room.energy, max(t - age, fresh), t + window + 2) * (1 + age * per_window)
        error = held * splat(ROUNDING * (6 + (age + direct_terms) / 4))
        error = error + sqrt(held * splat(16 * ROUNDING**2 * size))
        doubtful = below(fma(best, splat(TOLERANCE), allowed), error)
        if doubtful:
            rival = maximum(load(nearest, t * WIDTH), load(nearest, (t + 1) * WIDTH))
            rival = splat(lowest(maximum(rival, load(nearest, (t + 2) * WIDTH))) + _OUTVOTED / gammas[0])
            if doubtful & below(best - error, rival):
                return t
    return steps


@inlined
def _add_weights(room: Room, absent: Any, steps: int, rate: Any, origin: int) -> None:
    for at in range(0, steps * WIDTH, WIDTH):
        distance = maximum(load(room.least, at), splat(0)) + absent
        old, weight = load(room.nearest, origin + at), load(room.weights, origin + at)
        new = minimum(distance, old)
        ratio = exp2((new - maximum(distance, old)) * rate)
        store(room.nearest, origin + at, new)
        store(
            room.weights,
            origin + at,
            where_below(distance, old, fma(weight, ratio, splat(1)), weight + ratio),
        )


@kernel
def scan_runs(
    streams: Floats, runs: NDArray[np.intp], library: Library, gammas: Floats, room: Room, votes: Floats
) -> None:
    """Fill ``votes[γ, stream, step, class]`` for each run of windows, given as (stream, start, stop).

    `gammas` apply to distances in the library's frame.
    """
    groups, values, window = library.groups, library.values, library.window
    extremes, plane = (gammas.min(), gammas.max()), room.nearest.shape[1] * WIDTH
    for run in range(len(runs)):
        index, start, steps = runs[run, 0], runs[run, 1], runs[run, 2] - runs[run, 1]
        _tabulate(library, room, streams, index, start, steps)
        for group in range(len(groups)):
            label = groups[group, 0]
            if group == 0 or label != groups[group - 1, 0]:
                for which in range(len(gammas)):
                    for step in range(steps + 2):
                        store(room.nearest, which * plane + step * WIDTH, splat(_FAR))
                        store(room.weights, which * plane + step * WIDTH, splat(0))
            to = (group * values.shape[1] * values.shape[2] + groups[group, 1]) * WIDTH
            _direct(room.stream, 0, 1, values, to, 0, window, steps, room.heads)

            t = np.intp(0)
            while t < steps:
                peak = _start_afresh(library, room, group, t)
                # Rounding the values themselves to float32 blurs distances that are tiny beside them.
                blur = 32 * (ROUNDING / TOLERANCE) ** 2 * _energy(room.energy, t, t + window)
                for lane in range(WIDTH):
                    if room.least[t, lane] < blur - 2 * VOTE_ERROR / TOLERANCE / extremes[1]:
                        exact = best_window(
                            streams, index, start + t, window, library.originals, group * WIDTH + lane
                        )
                        room.least[t, lane] = exact[0] * library.scale * library.scale
                t = _run_on(library, room, group, t, steps, peak, extremes)

            for which in range(len(gammas)):
                gamma, origin = gammas[which], which * plane
                rate = splat(gamma / math.log(2))
                _add_weights(room, load(library.absent, group * WIDTH), steps, rate, origin)
                if group + 1 == len(groups) or label != groups[group + 1, 0]:
                    for step in range(steps):
                        each, weights = (
                            load(room.nearest, origin + step * WIDTH),
                            load(room.weights, origin + step * WIDTH),
                        )
                        low = lowest(each)
                        weight = total(weights * exp2((splat(low) - each) * rate))
                        votes[which, index, start + step, label] = math.log(np.float64(weight)) - gamma * low
