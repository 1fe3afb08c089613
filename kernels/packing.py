"""Series laid out for vector code: centred float32, a series to each lane.

A packed array has the shape (group, channel, time, lane), so one load gives the same step of `WIDTH`
series, and every lane does the same work with no shuffles.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.checks import Floats
from firstsight.kernels.jit import kernel
from firstsight.kernels.lanes import WIDTH, aligned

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

    @classmethod
    def around(cls, references: Floats, shifted: bool) -> Self:
        """Centred on the median of a sample, which a spike cannot move; step by step if nothing shifts."""
        count, channels, length = references.shape
        sample = references[:: -(-count // 15)]
        if shifted:
            sample = sample[:, :, :: -(-length // 17)].transpose(0, 2, 1).reshape(-1, channels, 1)
        ordered = np.sort(sample, axis=0)  # NaN goes last
        middle = np.take_along_axis(ordered, (ordered == ordered).sum(0, keepdims=True) // 2, 0)[0]
        centre = np.empty((channels, length))
        centre[:] = np.where(np.isfinite(middle), middle, 0)
        return cls(centre)

    def pack(self, series: Floats, out: Floats) -> float:
        """Fill `out`, leaving its spare steps as they are. Returns the largest magnitude, NaN apart."""
        return float(_pack(series, self.centre, self.scale, out))


def pack_references(
    references: Floats, window: int, spare: int = 0, groups: int = 0
) -> tuple[Floats, Frame, float]:
    """Packed references, their frame and largest magnitude. Zeros fill `spare` steps, up to `groups`."""
    count, channels, length = references.shape
    frame = Frame.around(references, shifted=length > window)
    packed = aligned((max(groups, -(-count // WIDTH)), channels, length + spare, WIDTH))
    largest = frame.pack(references, packed)
    if 0 < largest < math.inf and not _SAFE[0] <= largest <= _SAFE[1]:
        frame = Frame(frame.centre, 2.0 ** min(max(10 - math.frexp(largest)[1], -500), 500))
        frame.pack(references, packed)
    return packed, frame, largest


@kernel
def _pack(series: Floats, centre: Floats, scale: float, out: Floats) -> float:
    count, channels, length = series.shape
    largest = np.zeros(WIDTH)
    for group in range((count + WIDTH - 1) // WIDTH):
        first = np.uint64(group * WIDTH)
        last = np.uint64(count - 1)  # spare lanes repeat the last series
        for channel in range(channels):
            for step in range(length):
                middle = centre[channel, step]
                for lane in range(WIDTH):
                    value = series[min(first + np.uint64(lane), last), channel, step] - middle
                    largest[lane] = abs(value) if abs(value) > largest[lane] else largest[lane]
                    out[group, channel, step, lane] = value * scale
    most = 0.0
    for lane in range(WIDTH):
        most = max(most, largest[lane])
    return most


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
    channels, shifts = packed.shape[1], norms.shape[1]
    length = shifts + window - 1
    sums, gaps = np.zeros((length + 1, WIDTH)), np.zeros((length + 1, WIDTH), np.int32)
    for group in range(len(packed)):
        for step in range(length):
            for lane in range(WIDTH):
                sums[step + 1, lane], gaps[step + 1, lane] = sums[step, lane], gaps[step, lane]
            for channel in range(channels):
                for lane in range(WIDTH):
                    value = packed[group, channel, step, lane]
                    known = value if value == value else np.float32(0)
                    gaps[step + 1, lane] += value != value
                    sums[step + 1, lane] += np.float64(known) * known
                    packed[group, channel, step, lane] = known * np.float32(gain)
        first, last = shifts, 0
        for lane in range(WIDTH):
            peaks[group, lane] = 0
        for shift in range(shifts):
            whole = False
            for lane in range(WIDTH):
                norm = np.float32(sums[shift + window, lane] - sums[shift, lane])
                counts = gaps[shift + window, lane] == gaps[shift, lane]
                peaks[group, lane] = max(peaks[group, lane], norm)
                norms[group, shift, lane] = norm if counts else np.inf
                whole |= counts
            if whole:
                first, last = min(first, shift), shift + 1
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
