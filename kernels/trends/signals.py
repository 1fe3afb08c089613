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
_SUSTAINED = (8, RECENT)
SIGNALS = (
    *(f"{kind}_{scale}" for scale in SCALES for kind in ("volume", "ratio", "z", "lift", "record")),
    "volume_all",
    *(f"sustained_{scale}" for scale in _SUSTAINED),
)
"""The rows that `describe` returns."""

FRESH = 4
"""A window can be unusual only if one of its last so many buckets has a post."""
COLD = 12
"""With fewer known buckets, a trickle that has just begun cannot be told from a steady one."""
SILENT, USUAL, MILD, MODEST, UNUSUAL = range(5)

_FEWEST_POSTS = 5  # in the recent buckets; fewer are strays
_NEAR = 24  # the least buckets that a drift is measured against
_GROWTH = 11.0  # log growth a period at the steepest point of a sine whose peak is 15 times its trough
_MOST_RISE = 8.0  # of a cycle over its recent mean, where buckets are too long to see it grow
_SWING, _WEEKLY_SWING = 1.5, 3.5  # how far like days differ, and how far days of the week do
_CLEAR = 2.4  # between the square roots of two counts: 3.4 deviations of Poisson noise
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
def _highest(sums: Any, width: int, reach: int, start: int, stop: int, ahead: Any, peaks: Any) -> None:
    """For each step from `start` to `stop`, the largest sum of `width` values that ends in the last `reach`.

    Steps fall into blocks of `reach`, so each answer joins the end of one block and the start of the next.
    """
    first, peak = max(start + 1 - reach, 0), 0.0
    for step in range(first, stop):
        ahead[step] = _last(sums, step, width)
    for block in range(first, stop, reach):
        end, peak = min(block + reach, stop), 0.0
        for step in range(block, end):
            peak = max(peak, ahead[step])
            peaks[step] = (
                max(peak, ahead[step + 1 - reach]) if first < block and step + 1 < block + reach else peak
            )
        for step in range(end - 2, block - 1, -1):
            ahead[step] = max(ahead[step], ahead[step + 1])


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
def _may_be_new(sums: Any, squares: Any, seen: Any, step: int) -> Any:
    """Whether the few buckets known hold an uneven trickle, as a topic's first do, and a steady one's too."""
    buckets, posts = _last(seen, step, RECENT), _last(sums, step, RECENT)
    uneven = _last(squares, step, RECENT) * buckets > 1.0001 * posts * posts
    return buckets < COLD and uneven and posts < _FEWEST_POSTS * buckets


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
def _repeats(
    sums: Any, seen: Any, earlier: Any, earlier_seen: Any, step: int, baseline: int, swing: float
) -> Any:
    """Whether a topic does what it did one period earlier, to within a factor of `swing`."""
    if not _last(earlier_seen, step, RECENT):
        return False
    mean = _last(sums, step, baseline) / _last(seen, step, baseline)
    now = then = 0.0
    raised = was_raised = False
    for scale in SCALES:
        now, buckets = _last(sums, step, scale), _last(seen, step, scale)
        width = scale if _last(earlier_seen, step, scale) else RECENT
        known = _last(earlier_seen, step, width)
        then = _last(earlier, step, width) / known * buckets
        if _exceeds(now, swing * then, _CLEAR * np.sqrt((1 + buckets / known) / 2)):
            return False
        raised |= _stands_out(now, mean * buckets, 0.0)
        was_raised |= _exceeds(swing * then, _SWING * 1.1 * mean * buckets, 1.0)
    # Neither a small burst on a flat day nor one after a large burst is a cycle.
    whole = _last(earlier_seen, step, RECENT) == RECENT
    return (was_raised or not raised) and not (whole and _exceeds(then, swing * now, _CLEAR))


@inlined
def _drifts(sums: Any, seen: Any, step: int, period: int) -> Any:
    """Whether a topic that was active already grows no faster than a smooth cycle of this period."""
    for scale in SCALES:
        width = max(scale, _NEAR)
        before = _last(seen, step - scale, width)
        if before:
            earlier = _last(sums, step - scale, width)
            if earlier < _FEWEST_POSTS:
                return False
            rise = min(1.15 * np.exp(_GROWTH / period * (scale + before) / 2), _MOST_RISE)
            margin = 1.75 * np.sqrt(1 + rise * _last(seen, step, scale) / before)
            if _exceeds(_last(sums, step, scale), rise * earlier / before * _last(seen, step, scale), margin):
                return False
    return True


@kernel
def triage(counts: Any, known: Any, first: int, reach: int, baseline: int, periods: Any) -> Any:
    """The state of each window that ends at `first` or later, as (row, step).

    `counts` is (season, row, step) and `known` (season, step): the present, then the same steps each of
    the `periods` earlier: a day and a week, or a week alone.

    - SILENT: its last `reach` buckets hold no post.
    - USUAL: it holds only stray posts, is steady, or repeats what the topic did one period earlier.
    - MILD: it is nearly steady, or a trickle in the few buckets known, or it rises as slowly as a cycle
      whose last period is unknown.
    - MODEST: the week before is unknown, and it differs from the day before as a Monday might from a Sunday.
    - UNUSUAL: any other.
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
            usual = (
                level
                and not _may_be_new(present, squares, present_seen, step)
                and _is_even(present, squares, present_seen, step, baseline, 0.3)
            )
            for season in range(1, seasons):
                earlier, earlier_seen = sums[season], seen[season]
                usual = usual or _repeats(
                    present, present_seen, earlier, earlier_seen, step, baseline, _SWING
                )
            if usual:
                continue
            mild = level and _is_even(present, squares, present_seen, step, RECENT, 1.0)
            for season in range(1, seasons):
                if not mild and _last(seen[season], step, RECENT) < RECENT:
                    mild = _drifts(present, present_seen, step, periods[season - 1])
            states[row, step] = MILD if mild else UNUSUAL
            if not mild and seasons > 2 and _last(seen[2], step, RECENT) < RECENT:
                weekly = _repeats(present, present_seen, sums[1], seen[1], step, baseline, _WEEKLY_SWING)
                states[row, step] = MODEST if weekly else UNUSUAL
    return states


@kernel
def describe(counts: Any, known: Any, rows: Any, steps: Any, baseline: int) -> Any:
    """The SIGNALS of each cell, as (signal, cell) float32.

    With m the mean of the last s buckets, and b and d the mean and deviation of the `baseline` buckets
    before those: volume is log(1 + their sum), ratio is log((m + 1) / (b + 1)), z is
    asinh((m - b) / (d + 1)), and lift is log((s m + 5) / (s b + 5)), which sees a few posts on a quiet
    topic. Record is log((their sum + 5) / (p + 5)), with p the largest such sum inside the baseline,
    and so discounts a topic that often spikes. Sustained is the mean of log(1 + count), which one large
    bucket hardly moves. Unknown buckets are skipped; with no baseline yet, ratio, z, lift and record are 0.
    """
    signals = np.zeros((len(SIGNALS), len(rows)), np.float32)
    shape = (counts.shape[1] + 1, 2)
    sums, squares, logs, seen = np.empty(shape), np.empty(shape), np.empty(shape), np.empty(shape)
    peaks, ahead = np.empty((len(SCALES), shape[0])), np.empty(shape[0])
    _accumulate(known, 1, seen)
    origin = 0
    for cell in range(len(rows)):
        row, step = rows[cell], steps[cell]
        if cell == 0 or row != rows[cell - 1]:
            _accumulate(counts[row], 1, sums)
            _accumulate(counts[row], 2, squares)
            final = steps[np.searchsorted(rows, row, side="right") - 1]
            origin = max(step + 1 - RECENT, 0)
            for at in range(origin, final + 1):
                ahead[at] = np.log1p(counts[row, at]) if counts[row, at] else 0.0
            _accumulate(ahead[origin : final + 1], 1, logs)
            for index, scale in enumerate(SCALES):
                width = min(scale, baseline)
                _highest(
                    sums, width, baseline - width + 1, step - scale, final - scale + 1, ahead, peaks[index]
                )
        at = 0
        for index, scale in enumerate(SCALES):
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
                peak = peaks[index, step - scale]
                signals[at + 4, cell] = np.log((recent + _FEWEST_POSTS) / (peak + _FEWEST_POSTS))
            at += 5
        signals[at, cell] = np.log(1 + _last(sums, step, baseline))
        for scale in _SUSTAINED:
            at += 1
            signals[at, cell] = _last(logs, step - origin, scale) / _last(seen, step, scale)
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
