"""Split-radix Fourier transforms of real series, one series to a lane, unrolled for a few sizes.

The functions below run once, while a kernel compiles, on traced values. What is left is arithmetic with
no loop, index or table, whose intermediate results stay in registers. A spectrum is its bins 0 to size/2,
each a real vector and then an imaginary one.
"""

import cmath
from collections.abc import Callable, Iterator
from typing import Any

from firstsight.kernels.lanes import TracedMemory, unrolled

SIZES = (16, 32, 64, 128, 256)

Complex = tuple[Any, Any]


def _sum_and_difference(a: Complex, b: Complex) -> tuple[Complex, Complex]:
    return (a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])


def _conjugate(a: Complex) -> Complex:
    return a[0], -a[1]


def _turned(a: Complex, turns: float) -> Complex:
    """a * exp(2 pi i turns)."""
    root = cmath.exp(2j * cmath.pi * turns)
    c, s = round(root.real, 14), round(root.imag, 14)
    return a[0] * c - a[1] * s, a[0] * s + a[1] * c


def _forward(size: int, value: Callable[[int], Any], put: Callable[[int, Complex], None]) -> None:
    """Put each bin k of sum(value(n) * exp(-2 pi i k n / size))."""
    if size <= 2:
        first, second = value(0), value(1) if size == 2 else 0.0
        put(0, (first + second, 0.0))
        if size == 2:
            put(1, (first - second, 0.0))
        return
    even: dict[int, Complex] = {}
    one: dict[int, Complex] = {}
    three: dict[int, Complex] = {}
    quarter = size // 4
    _forward(size // 2, lambda n: value(2 * n), even.__setitem__)
    _forward(quarter, lambda n: value(4 * n + 1), one.__setitem__)
    _forward(quarter, lambda n: value(4 * n + 3), three.__setitem__)
    for k in range(size // 8 + 1):
        u, v = _sum_and_difference(_turned(one[k], -k / size), _turned(three[k], -3 * k / size))
        low, high = _sum_and_difference(even[k], u)
        above, below = _sum_and_difference(_conjugate(even[quarter - k]), (v[1], -v[0]))
        bins = {quarter + k: above, quarter - k: _conjugate(below), k: low, 2 * quarter - k: _conjugate(high)}
        for index, result in bins.items():
            put(index, result)


def _inverse(size: int, bin_: Callable[[int], Complex]) -> Iterator[tuple[int, Any]]:
    """Each n with sum(bin(k) * exp(2 pi i k n / size)) over the whole, mirrored spectrum."""
    if size <= 2:
        first, second = bin_(0)[0], bin_(1)[0] if size == 2 else 0.0
        yield from [(0, first + second), (1, first - second)][:size]
        return
    even, one, three, quarter = {}, {}, {}, size // 4
    for k in range(size // 8 + 1):
        even[k], u = _sum_and_difference(bin_(k), _conjugate(bin_(2 * quarter - k)))
        mirrored, v = _sum_and_difference(bin_(quarter + k), _conjugate(bin_(quarter - k)))
        even[quarter - k] = _conjugate(mirrored)
        plus, minus = _sum_and_difference(u, (-v[1], v[0]))
        one[k], three[k] = _turned(plus, k / size), _turned(minus, 3 * k / size)
    yield from ((4 * n + 3, value) for n, value in _inverse(quarter, three.__getitem__))
    yield from ((4 * n + 1, value) for n, value in _inverse(quarter, one.__getitem__))
    yield from ((2 * n, value) for n, value in _inverse(size // 2, even.__getitem__))


def _transform(size: int, series: TracedMemory, spectrum: TracedMemory, _: TracedMemory) -> None:
    def put(k: int, value: Complex) -> None:
        spectrum[2 * k], spectrum[2 * k + 1] = value

    _forward(size, series.__getitem__, put)


def _least(size: int, spectrum: TracedMemory, norms: TracedMemory, best: TracedMemory) -> None:
    chains = [best[0]] * 2  # two, so that each minimum need not wait for the last
    for n, value in _inverse(size, lambda k: (spectrum[2 * k], spectrum[2 * k + 1])):
        chains = [chains[1], (value + norms[n]).minimum(chains[0])]
    best[0] = chains[0].minimum(chains[1])


transform = unrolled(_transform, SIZES)
"""From (series, spectrum, unused): write the spectrum."""

lower_to_least = unrolled(_least, SIZES)
"""From (spectrum, norms, best): lower `best` to the least of norm plus unscaled inverse transform."""
