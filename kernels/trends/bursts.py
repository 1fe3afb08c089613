"""Where bursts of high scores start, and where a stream's total collapses."""

from typing import Any

import numpy as np

from firstsight.kernels.jit import kernel

_MEMORY = 256  # healthy buckets that a total is compared with
_FEWEST = 8
_BUSY = 20  # posts a bucket: chance alone does not take two thirds off this many
_COLLAPSE = 3
_LEAST_PATIENCE = 16  # buckets
_NEVER = 1 << 62  # lies after every step


@kernel
def burst_starts(steps: Any, scores: Any, persistence: int, cooldown: int) -> Any:
    """The scores that start an alert at some threshold θ: their positions, and the low <= θ < high of each.

    An alert starts where the last `persistence` steps all score above θ, unless that also held at one
    of the `cooldown` steps before. `steps` rise. A step that is left out, or whose score is NaN, is below
    every threshold.
    """
    levels = scores if persistence == 1 else _least_of_last(steps, scores, persistence)
    starts, low, count = np.empty(len(steps), np.intp), np.empty(len(steps), np.float32), 0
    # The highest level within the cooldown is searched for only when it expires, which is seldom.
    top, expires = np.float32(-np.inf), _NEVER
    for at in range(len(steps)):
        if not levels[at] > -np.inf:
            continue
        if steps[at] > expires:
            top, expires, before = np.float32(-np.inf), _NEVER, at - 1
            while before >= 0 and steps[at] - steps[before] <= cooldown:
                if levels[before] > top:
                    top, expires = levels[before], steps[before] + cooldown
                before -= 1
        if levels[at] > top:
            starts[count], low[count] = at, top
            count += 1
        if levels[at] >= top:
            top, expires = levels[at], steps[at] + cooldown
    return starts[:count].copy(), low[:count].copy(), levels[starts[:count]]


@kernel
def _least_of_last(steps: Any, scores: Any, count: int) -> Any:
    """The least score of the `count` steps that end at each step, or -inf if one of them is left out."""
    least = np.full(len(steps), -np.inf, np.float32)
    for at in range(count - 1, len(steps)):
        if scores[at] > -np.inf and steps[at] - steps[at - count + 1] == count - 1:
            least[at] = scores[at]
            for before in range(at - count + 1, at):
                least[at] = np.minimum(least[at], scores[before])
    return least


@kernel
def alerts_under(low: Any, high: Any) -> Any:
    """How many alerts there are just under each `high` level, from the two levels, each sorted."""
    alerts, begun, ended = np.empty(len(high), np.int32), 0, 0
    for at in range(len(high)):
        while begun < len(low) and low[begun] < high[at]:
            begun += 1
        ended = at if high[ended] < high[at] else ended
        alerts[at] = begun - ended
    return alerts


@kernel
def healthy_buckets(total: Any, covered: Any, day: int) -> Any:
    """Which buckets are covered and not part of a collapse.

    A total has collapsed if most of the last healthy totals were busy and several times as large. A
    trickle that lasts for more than a `day` is the stream's new level, and one that came a day before too
    is its night.
    """
    healthy = np.zeros(len(total), np.bool_)
    recent = np.empty(_MEMORY)
    held = trickle = 0
    for step in range(len(total)):
        if not covered[step]:
            continue
        bar, larger = max(_COLLAPSE * total[step], _BUSY), 0
        for at in range(min(held, _MEMORY)):
            larger += recent[at] > bar
        night = step >= day > 1 and covered[step - day] and min(total[step], total[step - day]) > 0
        night = night and total[step - day] <= bar
        if not night and held >= _FEWEST and larger > 0.9 * min(held, _MEMORY):
            trickle += total[step] > 0
            if trickle <= max(day, _LEAST_PATIENCE):
                continue
            held = 0
        healthy[step], recent[held % _MEMORY] = True, total[step]
        held, trickle = held + 1, 0
    return healthy
