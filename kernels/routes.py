"""Choosing the quickest route for a shape. Costs are in processor cycles, fitted to measurements."""

import functools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from firstsight.kernels.fourier import SIZES
from firstsight.kernels.lanes import WIDTH
from firstsight.kernels.products import ROWS
from firstsight.kernels.spectral import Cut

Route = Cut | Literal["direct", "exact"]

_SET_UP = 300_000  # packing and allocating, before any work is done
_PACK = 4  # a value


class Shape(NamedTuple):
    queries: int
    references: int
    channels: int
    window: int
    shifts: int


def _cuts(window: int, shifts: int) -> Iterator[Cut]:
    """The ways to cut a shape for the FFT route that are worth costing."""
    for size in SIZES:
        longest = {size - math.ceil(shifts / segments) + 1 for segments in (1, 2, 3)} | {size // 2, window}
        for piece in sorted(length for length in longest if 2 <= length < size):
            pieces = math.ceil(window / piece)
            if 2 * piece == size and shifts > piece + 1:
                yield Cut(size, piece, pieces, piece, math.ceil(shifts / piece))
            hop = size - math.ceil(window / pieces) + 1
            yield Cut(size, math.ceil(window / pieces), pieces, hop, math.ceil(shifts / hop))


def folds(references: int, shifts: int) -> int:
    """Into how many pieces the fast routes cut each reference, so that a few still fill a vector."""
    return max(min(WIDTH // references, shifts), 1)


def _folded(shape: Shape) -> Shape:
    pieces = folds(shape.references, shape.shifts)
    return shape._replace(references=shape.references * pieces, shifts=math.ceil(shape.shifts / pieces))


def every_route(shape: Shape) -> list[Route]:
    return ["exact", "direct", *dict.fromkeys(_cuts(shape.window, _folded(shape).shifts))]


def cost(shape: Shape, route: Route) -> float:
    queries, references, channels, window, shifts = shape
    if route == "exact":
        return queries * references * shifts * channels * (0.4 * window + 25)
    queries, references, channels, window, shifts = _folded(shape)
    groups, rows = math.ceil(references / WIDTH), queries + -queries % ROWS
    packed = groups * WIDTH * (window + shifts) + (queries + -queries % WIDTH) * window
    common = _SET_UP + _PACK * channels * packed
    if route == "direct":
        return common + rows * groups * shifts * (0.53 * channels * window + 2)
    assert isinstance(route, Cut)
    size, terms = route.size, route.pieces * channels
    transform = 0.55 * size * math.log2(size) + 20
    pair = route.segments * (rows * (size / 2 + 1) * (2.1 * terms + 1) + queries * transform)
    transforms = groups * route.spectra * channels + math.ceil(queries / WIDTH) * terms
    return common + _SET_UP / 3 + groups * pair + transforms * (transform + 12 * size)


@functools.lru_cache(maxsize=256)
def choose(shape: Shape) -> Route:
    return min(every_route(shape), key=lambda route: cost(shape, route))


def shortest_scan(shape: Shape) -> float:
    """How many consecutive windows make the diagonal scan quicker than comparing each on its own."""
    many = shape._replace(queries=max(shape.queries, 1))
    apart = cost(many, choose(many)) / many.queries / math.ceil(shape.references / WIDTH) + 25
    start = 0.55 * (shape.shifts + 12) * shape.channels * shape.window + 100
    step = shape.channels * (1.3 * shape.shifts + 0.55 * shape.window) + 25
    return start / (apart - step) if apart > step else math.inf
