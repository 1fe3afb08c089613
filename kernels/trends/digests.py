"""Digests of the rows and steps of a table of counts, which say where two versions of it differ."""

from typing import Any

import numpy as np

from firstsight.kernels.jit import inlined, kernel


@inlined
def _scramble(bits: Any) -> Any:
    """One to one on 64 bits, and each bit that goes in sways all that come out."""
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return bits ^ (bits >> np.uint64(32))


@kernel
def add_digests(
    counts: Any,
    shift: int,
    first: int,
    salt: int,
    old_rows: int,
    old_steps: int,
    by_row: Any,
    by_step: Any,
) -> None:
    """Add a hash of each count that is not 0, and of its place, to its row's digest and to its step's.

    Column c of `counts` is step c + `shift`; steps before `first` or past `by_step` are left out. Sums wrap
    round, so pieces may come in any order and with any type. `by_row` is (2, row): the first `old_steps`
    steps, and the others. `by_step` is (2, step): the first `old_rows` rows, and the others.
    """
    start, stop = max(first - shift, 0), min(by_step.shape[1] - shift, counts.shape[1])
    for row in range(len(counts)):
        line, seed = counts[row, start : max(stop, start)], _scramble(np.uint64((salt << 32) + row + 1))
        for at in range(len(line)):
            if line[at]:
                step = start + at + shift
                digest = _scramble(_scramble(seed + np.uint64(step)) + np.float64(line[at]).view(np.uint64))
                by_row[int(step >= old_steps), row] += digest
                by_step[int(row >= old_rows), step] += digest
