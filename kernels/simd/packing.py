"""Series laid out for vector code: centred float32, a series to each lane.

A packed array has the shape (group, channel, time, lane), so one load gives the same step of `WIDTH`
series, and every lane does the same work with no shuffles.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from firstsight.kernels.checks import Floats, Indices
from firstsight.kernels.jit import kernel
from firstsight.kernels.simd.lanes import (
    WIDTH,
    aligned,
    below,
    load,
    lowest,
    maximum,
    narrow,
    splat,
    store,
    transpose,
    where_below,
    widen,
)

ROUNDING = 2.0**-24
"""The largest relative error of one float32 operation."""

TOLERANCE = 1e-3
"""The relative error that a distance may have."""

TOO_LARGE = 1e30
"""A squared norm past which float32 sums could overflow."""

UNDERFLOW = 1e-30
"""A squared distance under which float32 may have lost terms to underflow."""

_SAFE_RANGE = (2.0**-20, 2.0**35)  # magnitudes whose squares, and those of much smaller values, fit float32


@dataclass(frozen=True)
class Scaling:
    """``(value - centre) * scale`` brings data near zero, and into the range that float32 holds well."""

    centre: Floats  # (channel, time)
    scale: float = 1.0

    def pack(self, series: Floats, out: Floats) -> float:
        """Fill `out`, but not its padding. Returns the largest magnitude there, ignoring NaN."""
        return float(_pack(series, self.centre, self.scale, out))


def pack_references(
    references: Floats, window: int, spare: int = 0, groups: int = 0
) -> tuple[Floats, Scaling]:
    """Packed references and their scaling, padded with zeros by `spare` steps and up to `groups` groups."""
    count, channels, length = references.shape
    scaling = Scaling(np.empty((channels, length)))
    _find_centre(references, length > window, scaling.centre)
    packed = aligned((max(groups, -(-count // WIDTH)), channels, length + spare, WIDTH))
    if not _SAFE_RANGE[0] <= scaling.pack(references, packed) <= _SAFE_RANGE[1]:
        largest = float(np.fmax.reduce(np.abs(references - scaling.centre), axis=None, initial=0))
        if largest:
            scaling = Scaling(scaling.centre, 2.0 ** min(max(10 - math.frexp(largest)[1], -500), 500))
            scaling.pack(references, packed)
    return packed, scaling


@kernel
def _find_centre(references: Floats, shifted: bool, centre: Floats) -> None:
    """The median of a sample, which a spike cannot move: by channel, and by step if nothing shifts."""
    count, channels, length = references.shape
    ordered = np.empty(63 if shifted else 5)  # sample sizes, a judgement: the centre only affects speed
    for channel in range(channels):
        middle = 0.0
        for step in range(length):
            if step == 0 or not shifted:
                held = 0
                for draw in range(len(ordered)):
                    at = (draw * 29 % len(ordered)) * length // len(ordered) if shifted else step
                    value, place = references[draw * count // len(ordered), channel, at], held
                    if value == value:
                        while place and ordered[place - 1] > value:
                            ordered[place], place = ordered[place - 1], place - 1
                        ordered[place], held = value, held + 1
                middle = ordered[held // 2] if held else 0.0
            centre[channel, step] = middle


@kernel
def _pack(series: Floats, centre: Floats, scale: float, out: Floats) -> Any:
    count, channels, length = series.shape
    factor = load(np.full(WIDTH, scale), 0)
    largest = splat(0)
    for group in range((count + WIDTH - 1) // WIDTH):
        first, held = group * WIDTH, min(WIDTH, count - group * WIDTH)  # spare lanes repeat the last series
        for channel in range(channels):
            to = (group * channels + channel) * out.shape[2] * WIDTH
            if length < WIDTH:
                for step in range(length):
                    for lane in range(WIDTH):
                        value = series[first + min(lane, held - 1), channel, step]
                        out[group, channel, step, lane] = (value - centre[channel, step]) * scale
            else:
                for start in range(0, length, WIDTH):
                    step = min(start, length - WIDTH)  # the last square overlaps the one before
                    middle = load(centre, channel * centre.shape[1] + step)
                    for lane in range(WIDTH):
                        at = ((first + min(lane, held - 1)) * channels + channel) * length + step
                        store(
                            out,
                            to + (step + lane) * WIDTH,
                            narrow((widen(load(series, at)) - middle) * factor),
                        )
                    transpose(out, to + step * WIDTH)
            for step in range(length):
                values = load(out, to + step * WIDTH)
                largest = maximum(maximum(values, splat(0) - values), largest)
    return -lowest(splat(0) - largest)


@kernel
def window_norms(
    packed: Floats, window: int, gain: float, norms: Floats, peaks: Floats, spans: Indices
) -> None:
    """Find the norm of every window, then multiply the packed series by `gain` in place, with 0 for NaN.

    Args:
        norms: (group, shift, lane): squared norms, or infinity where the window holds NaN.
        peaks: (group, lane): the largest squared norm of any window, its NaN left out.
        spans: (group, 2): the range of shifts at which any lane has a whole window.
    """
    channels, shifts, zero, far = packed.shape[1], norms.shape[1], splat(0), splat(np.inf)
    sums = np.empty(shifts * WIDTH)  # of the squares before each shift
    for group in range(len(packed)):
        running, peak, wait, first, last = widen(zero), zero, zero, shifts, 0
        for step in range(shifts + window - 1):
            if step < shifts:
                store(sums, step * WIDTH, running)
            wait = maximum(wait - splat(1), zero)  # steps until the latest NaN has left the window
            for channel in range(channels):
                at = ((group * channels + channel) * packed.shape[2] + step) * WIDTH
                values = load(packed, at)
                wait = where_below(values, far, wait, splat(window))
                values = where_below(values, far, values, zero)
                running = running + widen(values) * widen(values)
                store(packed, at, values * splat(gain))
            shift = step - window + 1
            if shift >= 0:
                norm = narrow(running - load(sums, shift * WIDTH))
                peak = maximum(norm, peak)
                store(norms, (group * shifts + shift) * WIDTH, where_below(zero, wait, far, norm))
                if below(wait, splat(1)):
                    first, last = min(first, shift), shift + 1
        store(peaks, group * WIDTH, peak)
        spans[group, 0], spans[group, 1] = min(first, last), last


def expand(counts: Indices) -> tuple[Indices, Indices]:
    """Each index as many times as its count, and the numbers from 0 up to each count.

    >>> [part.tolist() for part in expand(np.array([2, 0, 3]))]
    [[0, 0, 2, 2, 2], [0, 1, 0, 1, 2]]
    """
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def allocate_norms(groups: int, shifts: int) -> tuple[Floats, Floats, Indices]:
    """The three arrays that `window_norms` fills."""
    return aligned((groups, shifts, WIDTH)), aligned((groups, WIDTH)), np.empty((groups, 2), np.intp)
