"""The step of a count table: how long a time each of its rows stands for."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

DAY = 86_400
FIRM_GAPS = 10  # gaps between times that it takes to trust a step; a judgement

# The steps, in seconds, that schedulers and exports commonly use. Times may stray from one by a tenth of it.
_ROUND = np.array([1, 2, 5, 10, 15, 20, 30])
_USUAL = np.concatenate(
    [_ROUND, 60 * _ROUND, [180, 3600, 7200, 10_800, 14_400, 21_600, 43_200, DAY, 7 * DAY, 30 * DAY]]
)


@dataclass(frozen=True)
class Step:
    """The sampling interval of a table.

    Attributes:
        seconds: Its length, or 0 if the times show none. `seen` counts the gaps of about that length.
        firm: Whether nearly all gaps have it. Otherwise the table may be a sparse one with a finer step.
        nudge: Seconds to add to a time before rounding it down to the step; None if times need no rounding.
    """

    seconds: int = 0
    seen: int = 0
    firm: bool = False
    nudge: int | None = None

    def snap(self, bucket: int) -> tuple[int, int]:
        """Seconds to add to a time, and a unit to round it down to, for buckets of this many seconds.

        Times wander with a scheduler's delays and with summer time. Taken as they are, two rows would
        share a bucket and leave the next one empty.
        """
        unit = min(self.seconds, DAY)
        return (0, 1) if self.nudge is None or bucket % unit else (self.nudge, unit)

    def passes_for(self, other: "Step") -> bool:
        """Whether this step rests on few gaps and is near enough to `other` to be a noisy reading of it."""
        return self.seen < FIRM_GAPS and abs(self.seconds - other.seconds) <= other.seconds / 10


def find_step(stamps: NDArray[np.int64], one_topic: NDArray[np.int64]) -> Step:
    """Infer the step from the sorted, distinct times of all rows, and those of the busiest topic.

    Topics that are polled in turn each have a phase of their own, so one topic shows the step best.
    """
    gaps, own = np.diff(stamps), np.diff(one_topic)
    exact = int(np.gcd.reduce(gaps))
    rough = _rough_step(own) or _rough_step(gaps)
    if rough and (own.size >= FIRM_GAPS or exact not in gaps or exact < rough / 30):
        seen = int((abs(own - rough) <= rough / 10).sum())
        return Step(rough, seen, seen >= max(FIRM_GAPS, 0.9 * own.size), find_nudge(stamps, rough))
    return Step(exact, int((gaps == exact).sum()), nudge=find_nudge(stamps, exact)) if exact > 1 else Step()


def find_nudge(stamps: NDArray[np.int64], step: int) -> int | None:
    """`Step.nudge` for sorted times. If they fall on both sides of a step's edge, it moves all past it."""
    unit = min(step, DAY)
    if step % unit or (unit < DAY and not (np.diff(stamps) % unit).any()):
        return None
    nudge = DAY // 2 - 1 if unit == DAY else 0  # a local midnight stands for the UTC day that it is nearest
    phases = (stamps + nudge) % unit
    straddles = (phases >= unit * 0.9).mean() > 0.05 and (phases < unit * 0.1).any()
    return nudge + unit // 10 if straddles else nudge


def _rough_step(gaps: NDArray[np.int64]) -> int:
    """A step of which nearly all gaps are close to a multiple; 0 if there is none."""
    if not gaps.size:
        return 0
    step = int(np.quantile(gaps, 0.5, method="lower"))
    if not (gaps % step).any():
        return step
    if (divisor := int(np.gcd.reduce(gaps))) > step / 10 and divisor in gaps:
        return 0
    usual = int(_USUAL[abs(_USUAL / step - 1).argmin()])
    off = abs(gaps - usual * np.maximum(np.rint(gaps / usual), 1))
    # The first and last rows may be partial.
    fits = (off <= usual / 10).sum() >= max(min(0.9 * gaps.size, gaps.size - 1), 2)
    return usual if fits and abs(usual / step - 1) <= 0.1 else 0
