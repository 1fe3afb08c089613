"""Causal signals of count series: each value reads only its own bucket and a bounded past.

Counts are sparse, so that cost follows the posts. `index` holds the rising flat index of each cell that has a
post, and `values` its count. `seen[i]` is the number of known buckets among the first i. A window is a topic
at one of those cells. `keys` holds each window's flat index, and `steps` its bucket, counted as in `seen`.
"""

from typing import Any

import numpy as np

from firstsight.kernels.jit import inlined, kernel

SPAN_SIGNALS = ("volume", "ratio", "z", "lift", "rise", "record", "daily", "sustained")
"""The rows that `describe` returns."""

# The expected range of a count, as a factor either way. These are judgements, checked on generated cycles.
_LEVEL_SLACK = 1.25  # round the topic's mean over its baseline
_CYCLE_SLACK = 1.5  # round the same time a day or a week before
_WEEKDAY_SLACK = 3.5  # round the day before, where a weekend may lie between
_CYCLE_GROWTH = 11.0  # log growth a period at the steepest point of a sine whose peak is 15 times its trough
_MAX_DRIFT = 8.0  # of a cycle over its recent mean, where buckets are too long to see it grow
_MIN_DRIFT_BUCKETS, _MIN_DRIFT_POSTS = 24, 5  # that a drift is measured from
_MIN_CYCLE_EVIDENCE = 15.0  # a cycle explains nothing unless its last period stood out by this much
_BUSY_POSTS = 60  # in a bucket: so busy a weekday is believed, though it did not stand out
_RISE_WEIGHT = 3.0  # a rise counts so many times a fall; less cost trends of the headlines before May
_STRAY_POSTS = 0.25  # are expected in any span, so that one post on a silent topic is no surprise
_LIFT_POSTS = 5  # are added to both sides of a ratio, so that it ignores a few strays


@kernel
def running_sums(values: Any) -> Any:
    """Cumulative sums with their rounding errors beside them (two-sum), so that a spike leaves no trace."""
    sums = np.zeros((len(values) + 1, 2))
    total = error = 0.0
    for at in range(len(values)):
        grown = total + values[at]
        added = grown - total
        error += (total - (grown - added)) + (values[at] - added)
        total = grown
        sums[at + 1, 0], sums[at + 1, 1] = total, error
    return sums


@inlined
def _between(sums: Any, start: int, stop: int) -> Any:
    return max((sums[stop, 0] - sums[start, 0]) + (sums[stop, 1] - sums[start, 1]), 0.0)


@inlined
def _seek(index: Any, cursors: Any, slot: int, key: int) -> Any:
    """The number of cells up to `key`, by a galloping search from where this cursor last stopped."""
    at, jump = cursors[slot], 1
    while at + jump <= len(index) and index[at + jump - 1] <= key:
        at, jump = at + jump, 2 * jump
    while jump > 1:
        jump //= 2
        if at + jump <= len(index) and index[at + jump - 1] <= key:
            at += jump
    cursors[slot] = at
    return at


@inlined
def _posts(index: Any, sums: Any, cursors: Any, slot: int, key: int, width: int) -> Any:
    """The sum of the `width` buckets that end at `key`. It moves two cursors, from `slot` on."""
    return _between(sums, _seek(index, cursors, slot, key - width), _seek(index, cursors, slot + 1, key))


@inlined
def _known(seen: Any, step: int, width: int) -> Any:
    """How many of the `width` buckets that end at `step` are known."""
    return seen[max(step + 1, 0)] - seen[max(step + 1 - width, 0)]


@kernel
def trailing_sums(index: Any, sums: Any, keys: Any, width: int) -> Any:
    """The sum of the `width` buckets that end at each of some rising flat indices, from `running_sums`."""
    cursors, found = np.zeros(2, np.int64), np.empty(len(keys))
    for at in range(len(keys)):
        found[at] = _posts(index, sums, cursors, 0, keys[at], width)
    return found


@inlined
def _log_likelihood_ratio(found: float, buckets: int, other: float, other_buckets: int, slack: float) -> Any:
    """The evidence that two Poisson rates differ by more than a factor of `slack`: a binomial test."""
    if not (buckets and other_buckets):
        return 0.0
    other += _STRAY_POSTS * other_buckets / buckets
    share = found / (found + other)
    low, high = buckets / (buckets + slack * other_buckets), buckets / (buckets + other_buckets / slack)
    if low <= share <= high:
        return 0.0
    null = min(max(share, low), high)
    rest = other * np.log(other / (found + other) / (1 - null))
    return rest + found * np.log(share / null) if found else rest


@kernel
def surprise(
    index: Any, values: Any, seen: Any, keys: Any, steps: Any, spans: Any, baseline: int, periods: Any
) -> Any:
    """The evidence, as a log likelihood ratio, that each window is not doing what was expected of it.

    A topic is expected to keep to its mean over the `baseline`, or to repeat what it did one of the `periods`
    earlier. The evidence against each of these is the largest over the `spans`, and the least of them counts.
    Where yesterday had an outage, the day before stands in for it.

    Returns:
        (2, window). The second row also allows for cycles that have not been seen yet: while a period
        before is unknown, a topic may drift as fast as a smooth cycle does, or differ from the day before as
        a Monday does from a Sunday.
    """
    sums, evidence = running_sums(values), np.zeros((2, len(keys)), np.float32)
    cursors = np.zeros((len(spans), 8 + 2 * len(periods)), np.int64)
    found, usual = np.empty(len(spans)), np.empty(len(spans))
    for at in range(len(keys)):
        key, step, level = keys[at], steps[at], 0.0
        for row, span in enumerate(spans):
            found[row] = _posts(index, sums, cursors[row], 0, key, span)
            usual[row] = _posts(index, sums, cursors[row], 2, key - span, baseline)
            buckets, before = _known(seen, step, span), _known(seen, step - span, baseline)
            weight = _RISE_WEIGHT if found[row] * before > usual[row] * buckets else 1.0
            level = max(
                level, weight * _log_likelihood_ratio(found[row], buckets, usual[row], before, _LEVEL_SLACK)
            )
        if not level:
            continue

        unseen = 0  # the shortest period that is not wholly known
        for period in periods[::-1]:
            unseen = period if _known(seen, step - period, spans[-1]) < spans[-1] else unseen
        is_first_week = len(periods) == 2 and _known(seen, step - periods[1], spans[-1]) < spans[-1]
        plain = cautious = level
        for season, period in enumerate(periods):
            is_day = season + 1 < len(periods)
            if is_day and _known(seen, step - 2 * period, spans[-1]) > _known(seen, step - period, spans[-1]):
                period, season = 2 * period, len(periods)  # with cursors of its own, as they only go forward
            differs = differs_more = stood_out = latest = 0.0
            for row, span in enumerate(spans):
                then = _posts(index, sums, cursors[row], 6 + 2 * season, key - period, span)
                buckets, earlier = _known(seen, step, span), _known(seen, step - period, span)
                before, latest = _known(seen, step - span, baseline), latest if row else then / span
                stood_out = max(stood_out, _log_likelihood_ratio(then, earlier, usual[row], before, 1.0))
                differs = max(
                    differs, _log_likelihood_ratio(found[row], buckets, then, earlier, _CYCLE_SLACK)
                )
                if is_first_week:
                    differs_more = max(
                        differs_more,
                        _log_likelihood_ratio(found[row], buckets, then, earlier, _WEEKDAY_SLACK),
                    )
            if _known(seen, step - period, spans[-1]):
                doubt = max(_MIN_CYCLE_EVIDENCE - stood_out, 0.0)
                plain = min(plain, differs + doubt)
                if is_first_week:
                    differs, doubt = differs_more, doubt * max(1 - latest / _BUSY_POSTS, 0.0)
                cautious = min(cautious, differs + doubt)

        if unseen:
            drift = 0.0
            for row, span in enumerate(spans):
                width = max(span, _MIN_DRIFT_BUCKETS)
                then = _posts(index, sums, cursors[row], 4, key - span, width)
                buckets, before = _known(seen, step, span), _known(seen, step - span, width)
                growth = (
                    np.exp(_CYCLE_GROWTH / unseen * (span + before) / 2) if then >= _MIN_DRIFT_POSTS else 1
                )
                slack = min(_LEVEL_SLACK * growth, _MAX_DRIFT)
                drift = max(drift, _log_likelihood_ratio(found[row], buckets, then, before, slack))
            cautious = min(cautious, drift)
        evidence[0, at], evidence[1, at] = plain, cautious
    return evidence


def describe(
    index: Any, values: Any, seen: Any, keys: Any, steps: Any, spans: Any, baseline: int, day: int
) -> Any:
    """The SPAN_SIGNALS of each window over each span, as (signal, span, window) float32.

    Let n be the posts in the span's known buckets, and m their mean. Let b and d be the mean and deviation
    of the `baseline` buckets before them, and e the posts that b leads one to expect in the span.

    - volume is log(n + 1/2), ratio is log((m + 1) / (b + 1)), and z is asinh((m - b) / (d + 1)).
    - lift is log((n + 5) / (e + 5)), and rise is log((n + 1/2) / (e + 1/2)). They suit quiet topics.
    - record is log((n + 5) / (p + 5)), with p the largest sum of such a span that ends in the last `baseline`
      buckets but before this one. It discounts a topic that often spikes.
    - daily is log((n + 1) / (y + 1)), with y the larger of e and the posts in the same span a `day` before.
    - sustained is the mean of log(1 + count), which one large bucket hardly moves.

    With no known bucket in the baseline, all but volume and sustained are 0.
    """
    signals = _before_logarithms(index, values, np.log1p(values), seen, keys, steps, spans, baseline, day)
    # NumPy takes the logarithms, since it has vector code for them.
    for row, name in enumerate(SPAN_SIGNALS[:-1]):
        (np.arcsinh if name == "z" else np.log)(signals[row], out=signals[row])
    return signals


@kernel
def _before_logarithms(
    index: Any, values: Any, logs: Any, seen: Any, keys: Any, steps: Any, spans: Any, baseline: int, day: int
) -> Any:
    signals = np.ones((len(SPAN_SIGNALS), len(spans), len(keys)), np.float32)
    sums, squares = running_sums(values), running_sums(values * values)
    log_sums, peaks = running_sums(logs), np.empty(len(index))
    falling = np.empty(len(index), np.int64)  # the earlier cells whose span no later one outdoes
    for row, span in enumerate(spans):
        cursors, head, tail, queued = np.zeros(7, np.int64), 0, 0, 0
        for at in range(len(keys)):
            key, step = keys[at], steps[at]
            stop, start = _seek(index, cursors, 0, key), _seek(index, cursors, 1, key - span)
            first, oldest = (
                _seek(index, cursors, 2, key - span - baseline),
                _seek(index, cursors, 3, key - baseline),
            )
            for cell in range(max(queued, oldest), start):
                peaks[cell] = _between(sums, _seek(index, cursors, 4, index[cell] - span), cell + 1)
                while head < tail and peaks[falling[tail - 1]] <= peaks[cell]:
                    tail -= 1
                falling[tail], tail = cell, tail + 1
            queued = start
            while head < tail and falling[head] < oldest:
                head += 1

            posts, buckets = _between(sums, start, stop), _known(seen, step, span)
            signals[0, row, at] = posts + 0.5
            signals[2, row, at] = 0
            signals[7, row, at] = _between(log_sums, start, stop) / buckets
            before = _known(seen, step - span, baseline)
            if before:
                mean, usual = posts / buckets, _between(sums, first, start) / before
                variance = _between(squares, first, start) / before - usual * usual
                z, expected = (mean - usual) / (np.sqrt(max(variance, 0.0)) + 1), usual * buckets
                peak = peaks[falling[head]] if head < tail else 0.0
                yesterday = _posts(index, sums, cursors, 5, key - day, span) if day >= span else 0.0
                signals[1, row, at] = (mean + 1) / (usual + 1)
                signals[2, row, at] = z
                signals[3, row, at] = (posts + _LIFT_POSTS) / (expected + _LIFT_POSTS)
                signals[4, row, at] = (posts + 0.5) / (expected + 0.5)
                signals[5, row, at] = (posts + _LIFT_POSTS) / (peak + _LIFT_POSTS)
                signals[6, row, at] = (posts + 1) / (max(yesterday, expected) + 1)
    return signals
