"""Votes as a log-sum-exp: weights exp(-gamma * distance) are summed relative to the largest."""

import math
from typing import Any

import numpy as np

from firstsight.kernels.checks import Floats, Indices
from firstsight.kernels.jit import inlined, kernel
from firstsight.kernels.simd.lanes import WIDTH, as_exponent, fma, load, maximum, splat, store, total

VOTE_ERROR = 2e-4
"""The absolute error that a log vote may have on top of its distances' relative one; a judgement."""

_TO_INTEGER = 1.5 * 2**23 + 127  # adding it rounds to an integer, and leaves that, biased, in the low bits
_C1, _C2, _C3, _C4, _C5, _C6 = (math.log(2) ** n / math.factorial(n) for n in range(1, 7))


@inlined
def exp2(x: Any) -> Any:
    """2 ** x for x <= 0, to 2e-7, by a Taylor series. A floor of 2 ** -60 keeps slow denormals away."""
    x = maximum(x, splat(-60))
    shifted = x + splat(_TO_INTEGER)
    f = x - (shifted - splat(_TO_INTEGER))
    series = fma(fma(fma(splat(_C6), f, splat(_C5)), f, splat(_C4)), f, splat(_C3))
    return fma(fma(fma(series, f, splat(_C2)), f, splat(_C1)), f, splat(1)) * as_exponent(shifted)


@kernel
def add_votes(distances: Floats, classes: Indices, gamma: float, votes: Floats) -> None:
    """Add a tile of distances to the log ``votes[query, class]``. `classes`, one for each column, ascend."""
    powers = np.empty(len(classes) + WIDTH, np.float32)
    rate = gamma / math.log(2)
    start = 0
    while start < len(classes):
        label, stop = classes[start], start + 1
        while stop < len(classes) and classes[stop] == label:
            stop += 1
        first, count = np.uint64(start), np.uint64(stop - start)
        for row in range(len(distances)):
            least = np.inf
            for i in range(count):
                least = distances[row, first + i] if distances[row, first + i] < least else least
            if least == np.inf:
                continue
            for i in range(count):
                powers[i] = (least - distances[row, first + i]) * rate  # NaN, from 0 * inf, weighs nothing
            store(powers, stop - start, splat(-np.inf))
            weight = splat(0)
            for at in range(0, stop - start, WIDTH):
                weight = weight + exp2(load(powers, at))
            votes[row, label] = np.logaddexp(
                votes[row, label], math.log(np.float64(total(weight))) - gamma * least
            )
        start = stop
