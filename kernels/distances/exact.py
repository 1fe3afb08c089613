"""Shifted distances in float64, term by term: for tiny jobs, and for pairs that float32 cannot settle."""

import numpy as np

from firstsight.kernels.checks import Floats, Indices
from firstsight.kernels.jit import inlined_sums, kernel

# Early abandoning: a shift is checked against the best so far after this many terms, and then at doubling
# intervals. A judgement: small, because most pairs that come here are near copies.
_FIRST_CHECK = 16


@inlined_sums
def best_window(
    queries: Floats, query: int, start: int, window: int, references: Floats, reference: int
) -> tuple[float, int]:
    """The least squared distance from `window` steps of a query to a reference, and the shift that gives it.

    A window that holds NaN never wins; if all do, the result is infinity and -1.
    """
    best, winner, shifts = np.inf, -1, references.shape[2] - window + 1
    # A trial of the middle shift, where aligned series meet, lets most others be given up early.
    for turn in range(-1 if shifts > 4 else 0, shifts):
        shift, distance = shifts // 2 if turn < 0 else turn, 0.0
        for channel in range(references.shape[1]):
            done = 0
            while done < window and distance < best:
                # Unsigned, or numba's handling of negative indices stops the loop from being vectorised.
                a, b = np.uint64(start + done), np.uint64(shift + done)
                for k in range(np.uint64(min(done + _FIRST_CHECK, window - done))):
                    gap = np.float64(queries[query, channel, a + k]) - references[reference, channel, b + k]
                    distance += gap * gap
                done += done + _FIRST_CHECK
        if distance < best and turn < 0:
            best = distance * (1 + 1e-9) + 1e-300  # so that the first of equal shifts still wins
        elif distance < best:
            best, winner = distance, shift
            if best == 0:
                break
    return best, winner


@kernel
def fill_flagged(queries: Floats, references: Floats, out: Floats, row: int, column: int) -> bool:
    """Compute the entries of `out` that are flagged as negative. It starts at this `row` and `column`.

    Returns False, and stops, at a distance that the type of `out` cannot hold.
    """
    for i in range(len(out)):
        for j in range(out.shape[1]):
            if out[i, j] < 0:
                distance = best_window(
                    queries, row + i, np.intp(0), queries.shape[2], references, column + j
                )[0]
                out[i, j] = distance
                if abs(out[i, j] - distance) > 1e-6 * distance:
                    out[i, j] = -1
                    return False
    return True


@kernel
def paired_distances(queries: Floats, references: Floats, distances: Floats, shifts: Indices) -> None:
    """Fill in the distance and the best shift of each query against the reference in the same row."""
    for i in range(len(queries)):
        distances[i], shifts[i] = best_window(queries, i, np.intp(0), queries.shape[2], references, i)
