"""The value of an additive model (a GAM) whose terms are piecewise linear."""

from typing import Any

import numpy as np

from firstsight.kernels.jit import kernel

_BATCH = 512  # windows whose sums stay in the first-level cache while all terms pass


@kernel
def sum_terms(signals: Any, windows: Any, rows: Any, knots: Any, values: Any) -> Any:
    """For some windows of (signal, window) values: the sum over terms of ``interp(signal, knots, values)``.

    `rows` gives each term's signal. A term is a sum of ramps, one between each two knots, which vectorises.
    """
    found, batch, sums = np.empty(len(windows), np.float32), np.empty(_BATCH), np.empty(_BATCH)
    for start in range(0, len(windows), _BATCH):
        size = min(_BATCH, len(windows) - start)
        sums[:] = values[:, 0].sum()
        for term, row in enumerate(rows):
            for at in range(size):
                batch[at] = signals[row, np.uintp(windows[start + at])]  # unsigned needs no test for -1
            for knot in range(1, knots.shape[1]):
                low, high = knots[term, knot - 1], knots[term, knot]
                rise = values[term, knot] - values[term, knot - 1]
                if rise != 0 and high > low:
                    slope = rise / (high - low)
                    for at in range(size):
                        sums[at] += slope * (min(max(batch[at], low), high) - low)
        found[start : start + size] = sums[:size]
    return found
