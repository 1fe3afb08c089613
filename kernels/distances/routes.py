"""Choosing the quickest route for a shape. Costs are in processor cycles, fitted to measurements."""

import functools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from firstsight.kernels.distances.direct import BLOCK_TERMS
from firstsight.kernels.distances.fourier import SIZES
from firstsight.kernels.distances.spectral import FftPlan
from firstsight.kernels.simd.lanes import WIDTH
from firstsight.kernels.simd.products import ROWS

Route = FftPlan | Literal["direct", "exact"]

_SET_UP_CYCLES = 380_000  # the time spent in Python on a fast route
_INVERSE_CYCLES = {16: 100, 32: 146, 64: 343, 128: 960, 256: 2230}  # of one inverse FFT, by its size


class Shape(NamedTuple):
    """The sizes of a job, which alone decide its route."""

    queries: int
    references: int
    channels: int
    window: int
    shifts: int


def _fft_plans(window: int, shifts: int) -> Iterator[FftPlan]:
    """The ways to cut a shape for the FFT route that are worth costing."""
    for size in SIZES:
        longest = {size - math.ceil(shifts / segments) + 1 for segments in (1, 2, 3)} | {size // 2, window}
        for piece in sorted(length for length in longest if 2 <= length < size):
            pieces = math.ceil(window / piece)
            if 2 * piece == size and shifts > piece + 1:
                yield FftPlan(size, piece, pieces, piece, math.ceil(shifts / piece))
            hop = size - math.ceil(window / pieces) + 1
            yield FftPlan(size, math.ceil(window / pieces), pieces, hop, math.ceil(shifts / hop))


def folds(references: int, shifts: int) -> int:
    """Into how many pieces the fast routes cut each reference, so that a few still fill a vector."""
    return max(min(WIDTH // references, shifts), 1)


def _folded(shape: Shape) -> Shape:
    pieces = folds(shape.references, shape.shifts)
    return shape._replace(references=shape.references * pieces, shifts=math.ceil(shape.shifts / pieces))


def every_route(shape: Shape) -> list[Route]:
    return ["exact", "direct", *dict.fromkeys(_fft_plans(shape.window, _folded(shape).shifts))]


def cost(shape: Shape, route: Route) -> float:
    """Estimated cycles. The `grid` of benchmarks/shapes.py checks the choices that follow from them."""
    queries, references, channels, window, shifts = shape
    if route == "exact":
        return queries * references * (60 + shifts * channels * (0.65 * window + 25))
    queries, references, channels, window, shifts = folded = _folded(shape)
    groups, query_groups = math.ceil(references / WIDTH), math.ceil(queries / WIDTH)
    rows = queries + -queries % ROWS
    packed = WIDTH * channels * (groups * (window + shifts) + query_groups * window)
    common = _SET_UP_CYCLES * (1 if folded == shape else 1.4) + 3 * packed + 18 * rows * groups
    if route == "direct":
        copied = math.ceil(queries / 64) * min(channels * window, BLOCK_TERMS)
        return common + groups * shifts * (rows * (0.51 * channels * window + 0.2) + 0.6 * copied + 55)
    assert isinstance(route, FftPlan)
    size, terms = route.size, route.pieces * channels
    segment = rows * (size + 2) * terms + queries * _INVERSE_CYCLES[size] + 30 * size
    spectra = groups * route.spectra * channels + query_groups * terms
    return common + _SET_UP_CYCLES / 6 + groups * route.segments * segment + 14 * size * spectra


@functools.lru_cache(maxsize=256)
def choose(shape: Shape) -> Route:
    return min(every_route(shape), key=lambda route: cost(shape, route))


def shortest_scan(shape: Shape) -> float:
    """How many consecutive windows make the diagonal scan quicker than comparing each on its own."""
    many = shape._replace(queries=max(shape.queries, 1))
    pairwise = cost(many, choose(many)) / many.queries / math.ceil(shape.references / WIDTH) + 25
    start = 0.7 * (shape.shifts + 12) * shape.channels * shape.window + 100
    step = shape.channels * (2 * shape.shifts + 0.7 * shape.window) + 35
    return start / (pairwise - step) if pairwise > step else math.inf
