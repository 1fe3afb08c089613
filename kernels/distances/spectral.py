"""The FFT route: a query's products with all the windows of a reference, as one cross-correlation.

The query is cut into pieces and the shifts into segments, so that a short transform serves any shape
(partitioned overlap-save). The spectra of the pieces and channels are multiplied and summed before a single
inverse transform.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from firstsight.kernels.checks import Floats, Indices
from firstsight.kernels.distances.fourier import min_of_inverse, output_position, transform
from firstsight.kernels.jit import inlined, kernel
from firstsight.kernels.simd.lanes import WIDTH, aligned, broadcast, fma, load, splat, store
from firstsight.kernels.simd.products import ROWS


@dataclass(frozen=True)
class FftPlan:
    """How a query and a reference's shifts are cut up to fit a short transform."""

    size: int  # steps in a transform
    piece: int  # steps in a piece of the query
    pieces: int
    hop: int  # shifts in a segment
    segments: int

    @property
    def stride(self) -> int:
        """Reference spectra from one segment to the next. Segments share them if a hop is a piece."""
        return 1 if self.hop == self.piece else self.pieces

    @property
    def spectra(self) -> int:
        """How many spectra each channel of a reference has."""
        return (self.segments - 1) * self.stride + self.pieces

    def query_spectra(self, packed: Floats, groups: int, out: Floats) -> None:
        _spectra(packed, groups, np.arange(self.pieces) * self.piece, self.piece, self.size, out)

    def reference_spectra(self, packed: Floats) -> Floats:
        segment, piece = np.divmod(np.arange(self.spectra), self.stride)
        out = self.allocate(len(packed), self.spectra * packed.shape[1])
        _spectra(packed, len(packed), segment * self.hop + piece * self.piece, self.size, self.size, out)
        return out

    def allocate(self, groups: int, spectra: int) -> Floats:
        """Zeros as (group, bin, spectrum, real or imaginary, lane), so that a bin's terms are adjacent."""
        return aligned((groups, self.size // 2 + 1, spectra, 2, WIDTH))

    def segment_norms(self, norms: Floats) -> Floats:
        """As (group, segment, size, lane), with infinity at the outputs that wrap round."""
        out = aligned((len(norms), self.segments, self.size, WIDTH))
        out[:] = np.inf
        segment, shift = np.divmod(np.arange(norms.shape[1]), self.hop)
        out[:, segment, output_position(shift, self.size)] = norms
        return out


@kernel
def _spectra(packed: Floats, groups: int, starts: Indices, count: int, size: int, out: Floats) -> None:
    """Transform `count` steps from each start, padded with zeros."""
    channels, length, bins, spectra = packed.shape[1], packed.shape[2], out.shape[1], out.shape[2]
    series, spectrum = np.empty(size * WIDTH, np.float32), np.empty(2 * bins * WIDTH, np.float32)
    for group in range(groups):
        for index in range(spectra):
            start = starts[index // channels]
            at = ((group * channels + index % channels) * length + start) * WIDTH
            held = max(min(count, length - start), 0)
            for step in range(held):
                store(series, step * WIDTH, load(packed, at + step * WIDTH))
            for step in range(held, size):
                store(series, step * WIDTH, splat(0))
            transform(size, (series, spectrum), (0, 0))
            for k in range(bins):
                to = ((group * bins + k) * spectra + index) * 2 * WIDTH
                store(out, to, load(spectrum, 2 * k * WIDTH))
                store(out, to + WIDTH, load(spectrum, (2 * k + 1) * WIDTH))


@inlined
def _product(queries: Floats, at: int, real: Any, imaginary: Any) -> tuple[Any, Any]:
    """conjugate(query) * reference."""
    a, b = broadcast(queries, at), broadcast(queries, at + WIDTH)
    return fma(b, imaginary, a * real), a * imaginary - b * real


@inlined
def _plus_product(
    total: tuple[Any, Any], queries: Floats, at: int, real: Any, imaginary: Any
) -> tuple[Any, Any]:
    a, b = broadcast(queries, at), broadcast(queries, at + WIDTH)
    return fma(b, imaginary, fma(a, real, total[0])), fma(a, imaginary, total[1]) - b * real


@inlined
def _put(work: Floats, at: int, value: tuple[Any, Any]) -> None:
    store(work, at, value[0])
    store(work, at + WIDTH, value[1])


@kernel
def min_by_fft(
    queries: Floats,
    rows: int,
    references: Floats,
    norms: Floats,
    spans: Indices,
    hop: int,
    stride: int,
    roots: Floats,
    work: Floats,
    out: Floats,
) -> None:
    """Lower ``out[query, reference]`` to the least ``norm + query . window``, for `rows` queries.

    Four queries share each load of a reference's spectrum. `work` has space for eight spectra;
    `stride` counts reference spectra from one segment to the next; `spans` are the shifts that count.
    """
    bins, terms, spectra = queries.shape[1], queries.shape[2], references.shape[2]
    segments, size, apart, pair = norms.shape[1], norms.shape[2], 2 * bins * WIDTH, 2 * WIDTH
    for group in range(len(references)):
        for segment in range(spans[group, 0] // hop, (spans[group, 1] + hop - 1) // hop):
            for row in range(0, rows, ROWS):
                here = row // WIDTH * bins * terms * pair + row % WIDTH
                there = (group * bins * spectra + segment * stride) * pair
                for k in range(bins):
                    real, imaginary = load(references, there), load(references, there + WIDTH)
                    a, b = (
                        _product(queries, here, real, imaginary),
                        _product(queries, here + 1, real, imaginary),
                    )
                    c, d = (
                        _product(queries, here + 2, real, imaginary),
                        _product(queries, here + 3, real, imaginary),
                    )
                    for term in range(1, terms):
                        at = here + term * pair
                        real = load(references, there + term * pair)
                        imaginary = load(references, there + term * pair + WIDTH)
                        a = _plus_product(a, queries, at, real, imaginary)
                        b = _plus_product(b, queries, at + 1, real, imaginary)
                        c = _plus_product(c, queries, at + 2, real, imaginary)
                        d = _plus_product(d, queries, at + 3, real, imaginary)
                    _put(work, k * pair, a)
                    _put(work, k * pair + apart, b)
                    _put(work, k * pair + 2 * apart, c)
                    _put(work, k * pair + 3 * apart, d)
                    here += terms * pair
                    there += spectra * pair
                at = (group * segments + segment) * size * WIDTH
                for i in range(min(ROWS, rows - row)):
                    best = (row + i) * out.shape[1] + group * WIDTH
                    min_of_inverse(size, work, i * apart, ROWS * apart, roots, norms, at, out, best)
