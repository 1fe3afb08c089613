"""From validation alerts to what an alert's score says about the future."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from firstsight.pipelines.trends.fit.judge import FALSE, Verdict
from firstsight.pipelines.trends.fit.methods import Tuned
from firstsight.pipelines.trends.model.momentum import fit_odds

_PEERS = 30  # the least validation alerts that a wait is read from
_KNOTS = 5
_MOST_PROBES = 500


@dataclass(frozen=True)
class Calibration:
    """What validation alerts showed. Scores enter as asinh(score - threshold), their excess.

    Attributes:
        offset, slope: The log odds that an alert comes true, as a line in the excess.
        excess, waits: At each of some excesses, the 10%, 50% and 90% points of the buckets until the onset.
        far: The distance to the nearest reference that 95% of alerts stayed within.
    """

    offset: float
    slope: float
    excess: list[float]
    waits: list[list[float]]
    far: float

    def probability(self, excess: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.exp(-np.logaddexp(0, -self.offset - self.slope * np.arcsinh(excess))))

    def wait(self, excess: NDArray[Any]) -> NDArray[Any]:
        """(low, median, high) buckets for each alert."""
        return np.array([np.interp(np.arcsinh(excess), self.excess, row) for row in np.transpose(self.waits)])

    def novelty(self, nearest: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(nearest / (nearest + self.far))

    @classmethod
    def learn(cls, tuned: Tuned, verdict: Verdict, threshold: float) -> Self:
        truth, raised = verdict.truth, verdict.raised(threshold)
        excess, true = np.arcsinh(verdict.high - threshold), verdict.event != FALSE
        # One made-up alert of either kind at the threshold keeps a short record from promising certainty.
        fair = raised & verdict.drawn
        gains = np.append(np.where(true[fair], 1.0, -1.0), [-0.5, 0.5])
        offset, slopes = fit_odds(np.append(excess[fair], [0, 0])[None], np.arange(len(gains)), gains, 0.05)
        excess, leads = excess[raised & true], np.maximum(truth.lead[verdict.windows[raised & true]], 0)
        knots, waits = [0.0], [[0.0, truth.history.horizon / 2, float(truth.history.horizon)]]
        if len(leads) >= 3:
            knots = np.quantile(excess, np.linspace(0.1, 0.9, _KNOTS)).tolist()
            peers = np.argsort(abs(excess - np.array(knots)[:, None]), axis=1)[
                :, : max(_PEERS, len(leads) // 3)
            ]
            waits = np.quantile(leads[peers], [0.1, 0.5, 0.9], axis=1, method="weibull").T.tolist()
        return cls(offset, float(slopes[0]), knots, waits, _far(tuned, verdict.windows[raised]))


def _far(tuned: Tuned, alerts: NDArray[Any]) -> float:
    stream, nearest = tuned.lesson.truth.sample.stream, [np.empty(0)]
    for lesson, windows in tuned.validation.folds:
        probes = np.intersect1d(alerts, windows) if len(alerts) >= 5 else windows
        if len(probes):
            probes = probes[:: -(-len(probes) // _MOST_PROBES)]
            nearest.append(lesson.voter(tuned.design).distances(stream, probes)[1].min(axis=1))
    distances = np.concatenate(nearest)
    return max(float(np.quantile(distances, 0.95)), 1e-6) if len(distances) else 1.0
