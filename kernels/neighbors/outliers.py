"""Local outlier probabilities (LoOP; Kriegel, Kröger, Schubert and Zimek, 2009)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.neighbors.nearest import nearest_neighbors

_QUERIES = 16_384  # at a time, so that their neighbours take little memory; a judgement


@dataclass(frozen=True)
class Neighborhoods:
    """Reference points, and how far each lies from its neighbours.

    Attributes:
        references: Shape (reference, dim).
        spreads: Each one's RMS distance to its `k` nearest others: the paper's pdist, without λ.
    """

    references: NDArray[Any]
    spreads: NDArray[np.float64]
    k: int

    @classmethod
    def of(cls, references: NDArray[Any], k: int) -> tuple[Self, NDArray[np.float64]]:
        """The neighbourhoods of two or more references, and the outlier factor of each reference."""
        k = min(k, len(references) - 1)
        # The nearest is the point itself or a copy, which has the same spread: either may be dropped.
        distances, indices = (found[:, 1:] for found in nearest_neighbors(references, references, k + 1))
        spreads = _rms(distances)
        copies = spreads == 0
        if copies.all():
            spreads[:] = np.finfo(np.float32).eps * (float(np.abs(references).max()) or 1.0)
        else:
            # A clump of copies has no width, and would give every point beside it an infinite factor.
            spreads[copies] = np.median(spreads[~copies])
        return cls(references, spreads, k), _factors(distances, indices, spreads)

    def factors(self, queries: NDArray[Any], members: bool = False) -> NDArray[np.float64]:
        """The outlier factor (PLOF) of each point. Rank by this: the probability saturates.

        With `members`, a point that equals a reference is that reference, and not its own neighbour.
        """
        factors = np.empty(len(queries))
        for start in range(0, len(queries), _QUERIES):
            found = nearest_neighbors(queries[start : start + _QUERIES], self.references, self.k + members)
            ranks = np.arange(self.k) + (members & (found[0][:, :1] == 0))
            distances, indices = (np.take_along_axis(values, ranks, axis=1) for values in found)
            factors[start : start + _QUERIES] = _factors(distances, indices, self.spreads)
        return factors


def _rms(distances: NDArray[Any]) -> Any:
    return np.sqrt(np.square(distances).mean(axis=1))


def _factors(distances: NDArray[Any], indices: NDArray[Any], spreads: NDArray[Any]) -> NDArray[np.float64]:
    """RMS distance to the neighbours / mean of their spreads - 1; 0 in a clump. Shapes: (query, k)."""
    own = _rms(distances)
    return np.where(own > 0, own / spreads[indices].mean(axis=1, dtype=np.float64) - 1, 0.0)
