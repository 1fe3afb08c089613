"""Split-radix Fourier transforms of real series, one series to a lane, unrolled for a few sizes.

Most functions here run once, while a kernel compiles, on traced values. What is left is arithmetic with
no loop, index or table, whose intermediate results stay in registers. A spectrum is its bins 0 to size/2,
each a real vector and then an imaginary one.
"""

import cmath
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from firstsight.kernels.checks import Floats, Indices
from firstsight.kernels.jit import inlined
from firstsight.kernels.simd.lanes import WIDTH, TracedMemory, unrolled

SIZES = (16, 32, 64, 128, 256)

LEAF = 64
"""The longest inverse that is unrolled whole. Longer code outruns the processor's cache of decoded
instructions, so a loop first splits a longer spectrum into those of interleaved parts of the output."""

_LEAF_VECTORS = LEAF + 2
_PARTS = ((3, 4), (1, 4), (0, 2))  # outputs step * n + part, as (part, step)
_IN_REGISTERS = 16  # the longest inverse that is traced without spills: AVX2 has sixteen registers

Complex = tuple[Any, Any]


def _sum_and_difference(a: Complex, b: Complex) -> tuple[Complex, Complex]:
    return (a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])


def _conjugate(a: Complex) -> Complex:
    return a[0], -a[1]


def _twiddle(a: Complex, turns: float) -> Complex:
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
        u, v = _sum_and_difference(_twiddle(one[k], -k / size), _twiddle(three[k], -3 * k / size))
        low, high = _sum_and_difference(even[k], u)
        above, below = _sum_and_difference(_conjugate(even[quarter - k]), (v[1], -v[0]))
        bins = {quarter + k: above, quarter - k: _conjugate(below), k: low, 2 * quarter - k: _conjugate(high)}
        for index, result in bins.items():
            put(index, result)


def _quarters(size: int, bin_: Callable[[int], Complex]) -> Iterator[list[tuple[int, int, Complex]]]:
    """(part, k, bin) of the spectra of outputs 2n, 4n + 1 and 4n + 3, four at a time."""
    quarter = size // 4
    for k in range(size // 8 + 1):
        even, u = _sum_and_difference(bin_(k), _conjugate(bin_(2 * quarter - k)))
        mirrored, v = _sum_and_difference(bin_(quarter + k), _conjugate(bin_(quarter - k)))
        plus, minus = _sum_and_difference(u, (-v[1], v[0]))
        odd = [(1, k, _twiddle(plus, k / size)), (3, k, _twiddle(minus, 3 * k / size))]
        yield [(0, k, even), *odd, (0, quarter - k, _conjugate(mirrored))][: 3 if 8 * k == size else 4]


def _inverse(size: int, bin_: Callable[[int], Complex]) -> Iterator[tuple[int, Any]]:
    """Each n with sum(bin(k) * exp(2 pi i k n / size)) over the whole, mirrored spectrum."""
    if size <= 2:
        first, second = bin_(0)[0], bin_(1)[0] if size == 2 else 0.0
        yield from [(0, first + second), (1, first - second)][:size]
        return
    parts: dict[int, dict[int, Complex]] = {0: {}, 1: {}, 3: {}}
    for part, k, value in itertools.chain.from_iterable(_quarters(size, bin_)):
        parts[part][k] = value
    for part, step in _PARTS:
        yield from ((step * n + part, value) for n, value in _inverse(size // step, parts[part].__getitem__))


def _trace_min(
    size: int,
    bin_: Callable[[int], Complex],
    norm: Callable[[int], Any],
    best: TracedMemory,
    scratch: TracedMemory,
    free: int,
) -> None:
    """``best = min(best, inverse + norm)`` over all outputs, with spills to `scratch` from `free` on."""
    if size <= _IN_REGISTERS:
        totals = [value + norm(n) for n, value in _inverse(size, bin_)]
        while len(totals) > 1:
            totals = [a.minimum(b) for a, b in zip(totals[::2], totals[1::2], strict=True)]
        best[0] = totals[0].minimum(best[0])
        best.barrier()
        return
    slots, spilled = itertools.count(free), {}
    for results in _quarters(size, bin_):
        for part, k, (real, imaginary) in results:
            is_real = k in (0, size // (8 if part else 4))
            spilled[part, k] = (
                scratch.spill(next(slots), real),
                float if is_real else scratch.spill(next(slots), imaginary),
            )
        scratch.barrier()

    def trace_part(part: int, step: int) -> None:
        def spilled_bin(k: int) -> Complex:
            return spilled[part, k][0](), spilled[part, k][1]()

        _trace_min(size // step, spilled_bin, lambda n: norm(step * n + part), best, scratch, free + size)

    for part, step in _PARTS:
        trace_part(part, step)


def _complex_inverse(values: list[Complex]) -> list[Complex]:
    if len(values) == 1:
        return values
    even, odd = _complex_inverse(values[::2]), _complex_inverse(values[1::2])
    pairs = [_sum_and_difference(even[k], _twiddle(odd[k], k / len(values))) for k in range(len(even))]
    return [pair[half] for half in (0, 1) for pair in pairs]


def _transform(size: int, series: TracedMemory, spectrum: TracedMemory) -> None:
    def put(k: int, value: Complex) -> None:
        spectrum[2 * k], spectrum[2 * k + 1] = value

    _forward(size, series.__getitem__, put)


def _split(
    parts: int, rising: TracedMemory, falling: TracedMemory, roots: TracedMemory, out: TracedMemory
) -> None:
    """Split a long inverse transform into shorter ones.

    Bin k of each part comes from the bins k + LEAF b. Those past the middle are mirrored: LEAF - k + LEAF b.
    """
    low = [(rising[2 * LEAF * b], rising[2 * LEAF * b + 1]) for b in range(parts // 2)]
    high = [(falling[2 * LEAF * b], -falling[2 * LEAF * b + 1]) for b in range(parts // 2)]
    for part, (real, imaginary) in enumerate(_complex_inverse(low + high[::-1])):
        if part:
            c, s = roots.broadcast(2 * part), roots.broadcast(2 * part + 1)
            real, imaginary = real * c - imaginary * s, real * s + imaginary * c
        out[part * _LEAF_VECTORS], out[part * _LEAF_VECTORS + 1] = real, imaginary


def _trace_leaf(
    size: int, spectrum: TracedMemory, norms: TracedMemory, best: TracedMemory, scratch: TracedMemory
) -> None:
    _trace_min(size, lambda k: (spectrum[2 * k], spectrum[2 * k + 1]), norms.__getitem__, best, scratch, 0)


transform = unrolled(_transform, SIZES)
"""The forward transform, which kernels call as ``transform(size, (series, spectrum), offsets)``."""

_split_bin = unrolled(_split, [size // LEAF for size in SIZES if size > LEAF], inline=True)
_min_of_leaf = unrolled(_trace_leaf, [size for size in SIZES if size <= LEAF])


@functools.cache
def twiddle_factors(size: int) -> Floats:
    """(bin, part, cosine or sine): the roots of unity that `min_of_inverse` needs."""
    turns = np.outer(np.arange(LEAF // 2 + 1), np.arange(max(size // LEAF, 1))) / size
    roots: Floats = np.exp(2j * np.pi * turns)[..., None].astype(np.complex64).view(np.float32)
    return roots


def output_position(outputs: Indices, size: int) -> Indices:
    """Where `min_of_inverse` expects the norm of each output."""
    parts = max(size // LEAF, 1)
    return outputs % parts * LEAF + outputs // parts


@inlined
def min_of_inverse(
    size: int,
    work: Floats,
    at: int,
    spare: int,
    roots: Floats,
    norms: Floats,
    to: int,
    out: Floats,
    best: int,
) -> None:
    """``out[best] = min(out[best], norms[to + n] + inverse[n])`` over all n, in each lane.

    The inverse is unscaled. `work` holds the spectrum from `at`, and space for four more from `spare`.
    """
    parts = 1
    if size > LEAF:
        parts = size // LEAF
        for k in range(LEAF // 2 + 1):
            rising, falling = at + 2 * k * WIDTH, at + 2 * (LEAF - k) * WIDTH
            _split_bin(
                parts, (work, work, roots, work), (rising, falling, 2 * k * parts, spare + 2 * k * WIDTH)
            )
    for part in range(parts):
        leaf = spare + part * _LEAF_VECTORS * WIDTH if size > LEAF else at
        _min_of_leaf(
            min(size, LEAF),
            (work, norms, out, work),
            (leaf, to + part * LEAF * WIDTH, best, spare + 2 * (size + 2) * WIDTH),
        )
