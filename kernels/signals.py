"""Causal signals of count series: each value reads only its own bucket and a bounded past.

Counts are (row, step) float64, zero wherever `known` (step) is false. Signals are computed at a list of
cells, given as rows and steps in row order, so that silent stretches cost nothing.
"""

from typing import Any

import numpy as np

from firstsight.kernels.jit import inlined, kernel

SCALES = (1, 3, 8, 24, 64)
"""Buckets that a signal sums over."""
RECENT = SCALES[-1]
SIGNALS = (
    *(f"{kind}_{scale}" for scale in SCALES for kind in ("volume", "ratio", "z", "lift")),
    "volume_all",
)
"""The rows that `describe` returns."""

FRESH = 4
"""A window can be unusual only if one of its last so many buckets has a post."""
SILENT, USUAL, MILD, UNUSUAL = range(4)

_FEWEST_POSTS = 5  # in the recent buckets; fewer are strays
_COLD = 12  # known buckets; with fewer, a topic that began busy cannot be told from a steady one
_NEAR = 24  # the least buckets that a drift is measured against
_LONG_DAY = 288  # buckets; with fewer, a daily cycle is as steep as a trend
_DAILY_GROWTH = 11.0  # log growth a day at the steepest point of a sine whose peak is 15 times its trough
_LOG_FLOOR = 0.1  # keeps the paper's logarithm finite on a flat stretch


@inlined
def _accumulate(values: Any, power: int, sums: Any) -> None:
    """Running sums with their rounding errors beside them, so that a huge spike leaves no trace."""
    total = error = sums[0, 0] = sums[0, 1] = 0.0
    for step in range(len(values)):
        value = values[step] * values[step] if power == 2 else values[step] * 1.0
        grown = total + value
        added = grown - total
        error += (total - (grown - added)) + (value - added)
        total = grown
        sums[step + 1, 0], sums[step + 1, 1] = total, error


@inlined
def _last(sums: Any, step: int, width: int) -> Any:
    """The sum of the `width` values that end at `step`."""
    stop, start = max(step + 1, 0), max(step + 1 - width, 0)
    return max((sums[stop, 0] - sums[start, 0]) + (sums[stop, 1] - sums[start, 1]), 0.0)


@inlined
def _exceeds(found: float, expected: float, margin: float) -> Any:
    """Whether a count is above another by more than Poisson noise, whose square root has deviation 1/2."""
    return found > expected and np.sqrt(found + 0.375) - np.sqrt(expected + 0.375) > margin


@inlined
def _stands_out(found: float, expected: float, doubt: float) -> Any:
    """`doubt` is the expected count's variance over the found one's: a short baseline is noisy too."""
    return _exceeds(found, 1.25 * expected, 1.75 * np.sqrt(1 + doubt))


@inlined
def _is_even(sums: Any, squares: Any, seen: Any, step: int, width: int, slack: float) -> Any:
    """Whether the last counts scatter no more than a constant rate's would, with some `slack`."""
    buckets = _last(seen, step, width)
    mean = _last(sums, step, width) / buckets
    variance = _last(squares, step, width) / buckets - mean * mean
    chance = 4 * np.sqrt(2 / buckets) * mean + 8 / buckets
    return variance <= mean + chance + slack * mean + (slack * mean / 4) ** 2


@inlined
def _is_level(sums: Any, seen: Any, step: int, baseline: int) -> Any:
    for scale in SCALES:
        before = _last(seen, step - scale, baseline)
        if before:
            part = _last(seen, step, scale) / before
            if _stands_out(_last(sums, step, scale), _last(sums, step - scale, baseline) * part, part):
                return False
    return True


@inlined
def _repeats(sums: Any, seen: Any, earlier: Any, earlier_seen: Any, step: int, baseline: int) -> Any:
    if not _last(earlier_seen, step, 1):
        return False
    mean = _last(sums, step, baseline) / _last(seen, step, baseline)
    now = then = 0.0
    raised = was_raised = False
    for scale in SCALES:
        now, buckets = _last(sums, step, scale), _last(seen, step, scale)
        then = _last(earlier, step, scale) / _last(earlier_seen, step, scale) * buckets
        if _exceeds(now, 1.5 * then, 2.1):
            return False
        raised |= _stands_out(now, mean * buckets, 0.0)
        was_raised |= _exceeds(then, 1.1 * mean * buckets, 1.0)
    # Neither a small burst on a flat day nor one after a large burst is a cycle.
    return (was_raised or not raised) and not _exceeds(then, 1.5 * now, 2.1)


@inlined
def _drifts(sums: Any, seen: Any, step: int, growth: float) -> Any:
    """Whether a topic that was active already has grown by no more than `growth` a bucket."""
    for scale in SCALES:
        width = max(scale, _NEAR)
        before = _last(seen, step - scale, width)
        if before:
            earlier = _last(sums, step - scale, width)
            if earlier < _FEWEST_POSTS:
                return False
            allowed = 1.15 * np.exp(growth * (scale + before) / 2) * earlier / before
            if _exceeds(_last(sums, step, scale), allowed * _last(seen, step, scale), 1.75):
                return False
    return True


@kernel
def triage(counts: Any, known: Any, first: int, reach: int, baseline: int, day: int) -> Any:
    """The state of each window that ends at `first` or later, as (row, step).

    `counts` is (season, row, step) and `known` (season, step): the present, then the same steps one
    period earlier for each cycle. A window is SILENT if its last `reach` buckets hold no post. It is
    USUAL if it holds only stray posts, is steady, or repeats what the topic did one period earlier. It is
    MILD if it is nearly steady, or steady in the few buckets known, or if the `day` before is unknown and
    it rises as slowly as a daily cycle would. Any other is UNUSUAL.
    """
    seasons, rows, steps = counts.shape
    states = np.zeros((rows, steps), np.uint8)
    sums, seen = np.empty((seasons, steps + 1, 2)), np.empty((seasons, steps + 1, 2))
    squares, present, present_seen = np.empty((steps + 1, 2)), sums[0], seen[0]
    for season in range(seasons):
        _accumulate(known[season], 1, seen[season])
    for row in range(rows):
        for season in range(seasons):
            _accumulate(counts[season, row], 1, sums[season])
        _accumulate(counts[0, row], 2, squares)
        silence = steps + reach
        for step in range(steps):
            silence = 0 if counts[0, row, step] else silence + 1
            if step < first or silence >= reach or not known[0, step]:
                continue
            states[row, step] = USUAL
            if silence >= FRESH or _last(present, step, RECENT) < _FEWEST_POSTS:
                continue
            level = _is_level(present, present_seen, step, baseline)
            warm = _last(present_seen, step, RECENT) >= _COLD
            usual = level and warm and _is_even(present, squares, present_seen, step, baseline, 0.3)
            for season in range(1, seasons):
                usual = usual or _repeats(present, present_seen, sums[season], seen[season], step, baseline)
            if usual:
                continue
            mild = level and _is_even(present, squares, present_seen, step, RECENT, 1.0)
            if not mild and day >= _LONG_DAY and not known[1, step]:
                mild = _drifts(present, present_seen, step, _DAILY_GROWTH / day)
            states[row, step] = MILD if mild else UNUSUAL
    return states


@kernel
def describe(counts: Any, known: Any, rows: Any, steps: Any, baseline: int) -> Any:
    """The SIGNALS of each cell, as (signal, cell) float32.

    With m the mean of the last s buckets, and b and d the mean and deviation of the `baseline` buckets
    before those: volume is log(1 + their sum), ratio is log((m + 1) / (b + 1)), z is
    asinh((m - b) / (d + 1)), and lift is log((s m + 5) / (s b + 5)), which sees a few posts on a quiet
    topic. Unknown buckets are skipped; with no baseline yet, all but volume are 0.
    """
    signals = np.zeros((len(SIGNALS), len(rows)), np.float32)
    shape = (counts.shape[1] + 1, 2)
    sums, squares, seen = np.empty(shape), np.empty(shape), np.empty(shape)
    _accumulate(known, 1, seen)
    for cell in range(len(rows)):
        row, step = rows[cell], steps[cell]
        if cell == 0 or row != rows[cell - 1]:
            _accumulate(counts[row], 1, sums)
            _accumulate(counts[row], 2, squares)
        at = 0
        for scale in SCALES:
            recent = _last(sums, step, scale)
            signals[at, cell] = np.log(1 + recent)
            before = _last(seen, step - scale, baseline)
            if before:
                mean, usual = recent / _last(seen, step, scale), _last(sums, step - scale, baseline) / before
                variance = _last(squares, step - scale, baseline) / before - usual * usual
                z = (mean - usual) / (np.sqrt(max(variance, 0.0)) + 1)
                signals[at + 1, cell] = np.log((mean + 1) / (usual + 1))
                signals[at + 2, cell] = np.copysign(np.log(abs(z) + np.sqrt(z * z + 1)), z)
                expected = usual * _last(seen, step, scale)
                signals[at + 3, cell] = np.log((recent + _FEWEST_POSTS) / (expected + _FEWEST_POSTS))
            at += 4
        signals[at, cell] = np.log(1 + _last(sums, step, baseline))
    return signals


@kernel
def paper_signal(
    counts: Any, known: Any, rows: Any, steps: Any, baseline: int, beta: float, alpha: float, smoothing: int
) -> Any:
    """The paper's chain at each cell, as (1, cell) float32.

    rate = (count / its mean over the last `baseline` buckets) ** beta; the signal is the logarithm of
    the sum of |change in rate| ** alpha over the last `smoothing` buckets.
    """
    signal = np.empty((1, len(rows)), np.float32)
    length = counts.shape[1]
    sums, seen, spikes = np.empty((length + 1, 2)), np.empty((length + 1, 2)), np.empty(length)
    _accumulate(known, 1, seen)
    for cell in range(len(rows)):
        row = rows[cell]
        if cell == 0 or row != rows[cell - 1]:
            _accumulate(counts[row], 1, sums)
            previous = -1.0
            for step in range(length):
                rate = 0.0 if known[step] else -1.0
                count = counts[row, step]
                if count:
                    rate = count * _last(seen, step, baseline) / max(_last(sums, step, baseline), count)
                    rate = rate if beta == 1 else rate**beta
                changed = rate != previous and min(rate, previous) >= 0
                spikes[step] = abs(rate - previous) ** alpha if changed else 0.0
                previous = rate
            _accumulate(spikes, 1, sums)
        signal[0, cell] = np.log(_last(sums, steps[cell], smoothing) + _LOG_FLOOR)
    return signal
