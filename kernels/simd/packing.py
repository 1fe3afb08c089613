"""Series laid out for vector code: centred float32, a series to each lane.

A packed array has the shape (group, channel, time, lane), so one load gives the same step of `WIDTH`
series, and every lane does the same work with no shuffles.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.checks import Floats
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

_SAFE = (2.0**-20, 2.0**35)  # magnitudes whose squares, and those of much smaller values, fit float32


@dataclass(frozen=True)
class Frame:
    """``(value - centre) * scale`` brings data to where float32 serves it best."""

    centre: Floats  # (channel, time)
    scale: float = 1.0

    def pack(self, series: Floats, out: Floats) -> float:
        """Fill `out`, leaving its spare steps as they are. Returns the largest magnitude there, NaN apart."""
        return float(_pack(series, self.centre, self.scale, out))


def pack_references(references: Floats, window: int, spare: int = 0, groups: int = 0) -> tuple[Floats, Frame]:
    """Packed references, and their frame. Zeros fill `spare` more steps, and groups up to `groups`."""
    count, channels, length = references.shape
    frame = Frame(np.empty((channels, length)))
    _find_centre(references, length > window, frame.centre)
    packed = aligned((max(groups, -(-count // WIDTH)), channels, length + spare, WIDTH))
    if not _SAFE[0] <= frame.pack(references, packed) <= _SAFE[1]:
        largest = float(np.fmax.reduce(np.abs(references - frame.centre), axis=None, initial=0))
        if largest:
            frame = Frame(frame.centre, 2.0 ** min(max(10 - math.frexp(largest)[1], -500), 500))
            frame.pack(references, packed)
    return packed, frame


@kernel
def _find_centre(references: Floats, shifted: bool, centre: Floats) -> None:
    """The median of a sample, which a spike cannot move: by channel, and by step if nothing shifts."""
    count, channels, length = references.shape
    ordered = np.empty(63 if shifted else 5)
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
    packed: Floats, window: int, gain: float, norms: Floats, peaks: Floats, spans: NDArray[np.intp]
) -> None:
    """Measure every window of packed series, then multiply them by `gain`, with 0 for NaN.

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


def expand(counts: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Each index as many times as its count, and the numbers from 0 up to each count.

    >>> [part.tolist() for part in expand(np.array([2, 0, 3]))]
    [[0, 0, 2, 2, 2], [0, 1, 0, 1, 2]]
    """
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def measure(packed: Floats, window: int, shifts: int, gain: float) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """The results of `window_norms`."""
    groups = len(packed)
    results = aligned((groups, shifts, WIDTH)), aligned((groups, WIDTH)), np.empty((groups, 2), np.intp)
    window_norms(packed, window, gain, *results)
    return results
