"""Where bursts of high scores start, and where a stream's total collapses."""

from typing import Any

import numpy as np

from firstsight.kernels.jit import kernel

_MEMORY = 256  # healthy buckets that a total is compared with
_FEWEST = 8
_BUSY = 20  # posts a bucket: chance alone does not take two thirds off this many
_COLLAPSE = 3
_LEAST_PATIENCE = 16  # buckets


@kernel
def burst_levels(steps: Any, scores: Any, persistence: int, cooldown: int) -> Any:
    """For each score, the thresholds θ at which it starts an alert: low <= θ < high, as (2, score).

    An alert starts where the last `persistence` steps all score above θ, unless that also held at one
    of the `cooldown` steps before. `steps` rise; a step that is left out is below every threshold.
    """
    levels = np.empty((2, len(steps)), np.float32)
    low, high = levels[0], levels[1]
    falling = np.empty(len(steps), np.int64)  # the earlier steps that no later one outscores
    head = tail = 0
    for at in range(len(steps)):
        start = at - persistence + 1
        high[at] = low[at] = -np.inf
        if start >= 0 and steps[at] - steps[start] == at - start:
            high[at] = scores[at]
            for before in range(start, at):
                high[at] = min(high[at], scores[before])
        while head < tail and steps[at] - steps[falling[head]] > cooldown:
            head += 1
        if head < tail:
            low[at] = high[falling[head]]
        while head < tail and high[falling[tail - 1]] <= high[at]:
            tail -= 1
        falling[tail] = at
        tail += 1
    return levels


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
