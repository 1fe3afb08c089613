"""The loss that a detector is trained on: it counts alerts, where a classifier's counts windows."""

from typing import Any

import numpy as np

from firstsight.kernels.jit import kernel

SOFTNESS = 0.5
"""The peak of some log odds is SOFTNESS * log(sum(exp(odds / SOFTNESS)))."""


@kernel
def alert_loss(odds: Any, first: Any, gains: Any, pulls: Any) -> float:
    """The sum over windows of |gain| * softplus(-sign(gain) * peak), with its gradient in `pulls`.

    Windows come in runs, in order of time, and `first` marks where each run starts. A window's peak is
    over its run so far, because an alert stands once any window has raised it. So a positive gain is won
    by an alert at that window or sooner, and a negative one is paid once for the whole run up to it.
    """
    loss = top = total = 0.0
    own, kept = np.empty(len(odds)), np.empty(len(odds))  # the parts of each peak: this window, and the past
    for at in range(len(odds)):
        if first[at]:
            top, total = odds[at], 0.0
        fade = np.exp(-abs(odds[at] - top) / SOFTNESS)
        past, new = (total * fade, 1.0) if odds[at] > top else (total, fade)
        top, total = max(top, odds[at]), past + new
        own[at], kept[at], pulls[at] = new / total, past / total, 0.0
        if gains[at]:
            wrong = -np.sign(gains[at]) * (top + SOFTNESS * np.log(total))
            softplus = np.logaddexp(0.0, wrong)
            loss += abs(gains[at]) * softplus
            pulls[at] = -gains[at] * np.exp(wrong - softplus)
    later = 0.0
    for at in range(len(odds) - 1, -1, -1):
        later += pulls[at]
        pulls[at] = later * own[at]
        later *= kept[at]
    return loss
