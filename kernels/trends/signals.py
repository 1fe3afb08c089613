"""Causal signals of count series: each value reads only its own bucket and a bounded past.

Counts are sparse, so that cost follows the posts. `index` holds the rising flat index of each cell that has a
post, and `values` its count. `seen[i]` is the number of known buckets among the first i. A window is a topic
at one of those cells. `keys` holds each window's flat index, and `steps` its bucket, counted as in `seen`.
"""

from typing import Any

import numpy as np

from firstsight.kernels.jit import inlined, kernel
from firstsight.kernels.trends.ranks import load_topic, rank, rank_table

SPAN_SIGNALS = ("volume", "ratio", "z", "lift", "rise", "record", "daily", "sustained")
"""The rows that `describe` fills."""

_RECORD = SPAN_SIGNALS.index("record")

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
def _posts(table: Any, sums: Any, step: int, width: int) -> Any:
    """The sum of the `width` buckets that end at `step`, of the topic in a rank table."""
    return _between(sums, rank(table, step - width), rank(table, step))


@inlined
def _known(seen: Any, step: int, width: int) -> Any:
    """How many of the `width` buckets that end at `step` are known."""
    return seen[np.uintp(max(step + 1, 0))] - seen[np.uintp(max(step + 1 - width, 0))]


@inlined
def _seek(index: Any, at: int, key: int) -> Any:
    """The number of cells up to `key`, by a galloping search from cell `at`."""
    jump = 1
    while at + jump <= len(index) and index[at + jump - 1] <= key:
        at, jump = at + jump, 2 * jump
    while jump > 1:
        jump //= 2
        if at + jump <= len(index) and index[at + jump - 1] <= key:
            at += jump
    return at


@kernel
def trailing_sums(index: Any, sums: Any, keys: Any, width: int) -> Any:
    """The sum of the `width` buckets that end at each of some rising flat indices, from `running_sums`."""
    found, start, stop = np.empty(len(keys)), 0, 0
    for at, key in enumerate(keys):
        start, stop = _seek(index, start, key - width), _seek(index, stop, key)
        found[at] = _between(sums, start, stop)
    return found


@inlined
def _starts_topic(keys: Any, steps: Any, at: int) -> Any:
    return at == 0 or keys[at] - steps[at] != keys[at - 1] - steps[at - 1]


@inlined
def _evidence(
    least: float, found: float, buckets: int, other: float, other_buckets: int, slack: float
) -> Any:
    """The log likelihood ratio that two Poisson rates differ by more than a factor of `slack`, or `least`.

    It is a binomial test. Pearson's chi-squared is never under it, and mostly spares taking the logarithms.
    """
    if not (buckets and other_buckets):
        return least
    other += _STRAY_POSTS * other_buckets / buckets
    total = found + other
    share = found / total
    low, high = buckets / (buckets + slack * other_buckets), buckets / (buckets + other_buckets / slack)
    null = min(max(share, low), high)
    if total * (share - null) ** 2 <= least * null * (1 - null):
        return least
    rest = other * np.log(other / total / (1 - null))
    return max(least, rest + found * np.log(share / null) if found else rest)


@kernel
def surprise(
    index: Any,
    values: Any,
    seen: Any,
    keys: Any,
    steps: Any,
    spans: Any,
    baseline: int,
    periods: Any,
    limits: Any,
) -> Any:
    """The evidence, as a log likelihood ratio, that each window is not doing what was expected of it.

    A topic is expected to keep to its mean over the `baseline`, or to repeat what it did one of the `periods`
    earlier. The evidence against each of these is the largest over the `spans`, and the least of them counts.
    Where yesterday had an outage, the day before stands in for it. No window gets more than its limit.

    Returns:
        (2, window). The second row also allows for cycles that have not been seen yet: while a period
        before is unknown, a topic may drift as fast as a smooth cycle does, or differ from the day before as
        a Monday does from a Sunday.
    """
    sums, evidence = running_sums(values), np.zeros((2, len(keys)), np.float32)
    table, cell, longest = rank_table(len(seen) - 1), 0, spans[-1]
    found, usual = np.empty(len(spans)), np.empty(len(spans))
    buckets, before = np.empty(len(spans), np.int64), np.empty(len(spans), np.int64)
    for at in range(len(keys)):
        step, limit, level = steps[at], np.float64(limits[at]), 0.0
        if _starts_topic(keys, steps, at):
            cell = load_topic(table, index, len(seen) - 1, keys[at] - step, cell)
        for row, span in enumerate(spans):
            found[row], buckets[row] = _posts(table, sums, step, span), _known(seen, step, span)
            usual[row], before[row] = (
                _posts(table, sums, step - span, baseline),
                _known(seen, step - span, baseline),
            )
            if level < limit:
                weight = _RISE_WEIGHT if found[row] * before[row] > usual[row] * buckets[row] else 1.0
                least = level / weight
                own = _evidence(least, found[row], buckets[row], usual[row], before[row], _LEVEL_SLACK)
                level = weight * own if own > least else level
        plain = cautious = min(level, limit)
        if not plain:
            continue

        unseen = 0  # the shortest period that is not wholly known
        for season in range(len(periods) - 1, -1, -1):
            unseen = periods[season] if _known(seen, step - periods[season], longest) < longest else unseen
        is_first_week = len(periods) == 2 and _known(seen, step - periods[1], longest) < longest
        for season, period in enumerate(periods):
            is_day = season + 1 < len(periods)
            if is_day and _known(seen, step - 2 * period, longest) > _known(seen, step - period, longest):
                period *= 2
            if not _known(seen, step - period, longest):
                continue
            # A period that stood out by less than this leaves more doubt than there is evidence.
            stood_out = too_little = 0.0 if is_first_week else max(_MIN_CYCLE_EVIDENCE - plain, 0.0)
            for row, span in enumerate(spans):
                then, earlier = _posts(table, sums, step - period, span), _known(seen, step - period, span)
                stood_out = _evidence(stood_out, then, earlier, usual[row], before[row], 1.0)
            if stood_out == too_little > 0:
                continue
            differs = differs_more = 0.0
            for row, span in enumerate(spans):
                then, earlier = _posts(table, sums, step - period, span), _known(seen, step - period, span)
                differs = _evidence(differs, found[row], buckets[row], then, earlier, _CYCLE_SLACK)
                if is_first_week:
                    differs_more = _evidence(
                        differs_more, found[row], buckets[row], then, earlier, _WEEKDAY_SLACK
                    )
            doubt = max(_MIN_CYCLE_EVIDENCE - stood_out, 0.0)
            plain = min(plain, differs + doubt)
            if is_first_week:
                latest = _posts(table, sums, step - period, spans[0]) / spans[0]
                differs, doubt = differs_more, doubt * max(1 - latest / _BUSY_POSTS, 0.0)
            cautious = min(cautious, differs + doubt)

        if unseen:
            drift = 0.0
            for row, span in enumerate(spans):
                width = max(span, _MIN_DRIFT_BUCKETS)
                then, earlier = _posts(table, sums, step - span, width), _known(seen, step - span, width)
                growth = (
                    np.exp(_CYCLE_GROWTH / unseen * (span + earlier) / 2) if then >= _MIN_DRIFT_POSTS else 1
                )
                slack = min(_LEVEL_SLACK * growth, _MAX_DRIFT)
                drift = _evidence(drift, found[row], buckets[row], then, earlier, slack)
            cautious = min(cautious, drift)
        evidence[0, at], evidence[1, at] = plain, cautious
    return evidence


def describe(
    index: Any,
    values: Any,
    seen: Any,
    keys: Any,
    steps: Any,
    spans: Any,
    baseline: int,
    *,
    day: int,
    wanted: Any,
    signals: Any,
) -> None:
    """Put the SPAN_SIGNALS of each window over each span in `signals`, which is (signal, span, window).

    Those that are not `wanted`, by a (signal, span) mask, are left with any value.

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
    sums, logs = running_sums(values), running_sums(np.log1p(values))
    _before_logarithms(
        index, sums, running_sums(values * values), logs, seen, keys, steps, spans, baseline, day, signals
    )
    for column in np.flatnonzero(wanted[_RECORD]):
        _over_record(index, sums, seen, keys, steps, spans[column], baseline, signals[_RECORD, column])
    # NumPy takes the logarithms, since it has vector code for them.
    for row, column in zip(*np.nonzero(wanted[:-1]), strict=True):
        (np.arcsinh if SPAN_SIGNALS[row] == "z" else np.log)(signals[row, column], out=signals[row, column])


@kernel
def _before_logarithms(
    index: Any,
    sums: Any,
    squares: Any,
    logs: Any,
    seen: Any,
    keys: Any,
    steps: Any,
    spans: Any,
    baseline: int,
    day: int,
    signals: Any,
) -> None:
    table = rank_table(len(seen) - 1)
    for row, span in enumerate(spans):
        cell = 0
        for at, step in enumerate(steps):
            if _starts_topic(keys, steps, at):
                cell = load_topic(table, index, len(seen) - 1, keys[at] - step, cell)
            first, start, stop = (
                rank(table, step - span - baseline),
                rank(table, step - span),
                rank(table, step),
            )
            posts, buckets = _between(sums, start, stop), _known(seen, step, span)
            ratio, z, lift, rise, daily = 1.0, 0.0, 1.0, 1.0, 1.0
            before = _known(seen, step - span, baseline)
            if before:
                mean, usual = posts / buckets, _between(sums, first, start) / before
                variance = _between(squares, first, start) / before - usual * usual
                z, expected = (mean - usual) / (np.sqrt(max(variance, 0.0)) + 1), usual * buckets
                yesterday = _posts(table, sums, step - day, span) if day >= span else 0.0
                ratio, rise = (mean + 1) / (usual + 1), (posts + 0.5) / (expected + 0.5)
                lift = (posts + _LIFT_POSTS) / (expected + _LIFT_POSTS)
                daily = (posts + 1) / (max(yesterday, expected) + 1)
            signals[0, row, at], signals[1, row, at], signals[2, row, at] = posts + 0.5, ratio, z
            signals[3, row, at], signals[4, row, at], signals[6, row, at] = lift, rise, daily
            signals[7, row, at] = _between(logs, start, stop) / buckets


@kernel
def _over_record(
    index: Any, sums: Any, seen: Any, keys: Any, steps: Any, span: int, baseline: int, ratios: Any
) -> None:
    table, peaks = rank_table(len(seen) - 1), np.empty(len(index))
    falling = np.empty(len(index), np.int64)  # the earlier cells whose span no later one outdoes
    loaded = head = tail = queued = 0
    for at, step in enumerate(steps):
        if _starts_topic(keys, steps, at):
            loaded = load_topic(table, index, len(seen) - 1, keys[at] - step, loaded)
        start: Any = np.intp(rank(table, step - span))
        oldest: Any = np.intp(rank(table, step - baseline))
        for cell in range(max(queued, oldest), start):
            peaks[cell] = _posts(table, sums, index[cell] - keys[at] + step, span)
            while head < tail and peaks[falling[tail - 1]] <= peaks[cell]:
                tail -= 1
            falling[tail], tail = cell, tail + 1
        queued = start
        while head < tail and falling[head] < oldest:
            head += 1
        peak = peaks[falling[head]] if head < tail else 0.0
        ratio = (_posts(table, sums, step, span) + _LIFT_POSTS) / (peak + _LIFT_POSTS)
        ratios[at] = ratio if _known(seen, step - span, baseline) else 1
