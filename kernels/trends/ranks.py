"""How many cells lie up to a topic's bucket, in constant time: rank queries on a bit vector.

A table holds one topic at a time. It has a row for every 64 buckets: a bit for each of them that has a cell,
and the number of cells before them.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from firstsight.kernels.jit import inlined, kernel


@intrinsic
def _ones(_: Any, word: Any) -> Any:
    """The number of bits that are set."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@kernel
def rank_table(buckets: int) -> Any:
    return np.empty((buckets // 64 + 1, 2), np.int64)


@inlined
def load_topic(table: Any, index: Any, buckets: int, start: int, cell: int) -> Any:
    """Fill the table with the topic whose first bucket has the flat index `start`.

    Its cells are looked for from number `cell` on. Returns the number of the first cell after them.
    """
    while cell < len(index) and index[cell] < start:
        cell += 1
    before = cell
    for row in range(len(table)):
        table[row, 0] = 0
    while cell < len(index) and index[cell] < start + buckets:
        step = index[cell] - start
        table[np.uintp(step >> 6), 0] |= 1 << (step & 63)
        cell += 1
    for row in range(len(table)):
        table[row, 1] = before
        before += _ones(table[row, 0])
    return cell


@inlined
def rank(table: Any, step: int) -> Any:
    """The number of cells up to this bucket of the table's topic, with all those of earlier topics."""
    stop = max(step + 1, 0)
    row = np.uintp(stop >> 6)
    return np.uintp(table[row, 1] + _ones(table[row, 0] & ~(-1 << (stop & 63))))
