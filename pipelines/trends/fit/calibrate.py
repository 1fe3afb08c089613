"""Calibrating scores on the alerts of the validation folds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.pipelines.trends.fit.judge import FALSE, AlertCurve
from firstsight.pipelines.trends.fit.methods import Tuned
from firstsight.pipelines.trends.fit.prior import fit_odds
from firstsight.pipelines.trends.model.calibration import Calibration

_PEERS = 30  # the least validation alerts that a wait is read from
_KNOTS = 5
_MOST_PROBES = 500


def calibrate(tuned: Tuned, curve: AlertCurve, threshold: float) -> Calibration:
    truth, raised = curve.truth, curve.raised(threshold)
    excess, true = np.arcsinh(curve.high - threshold), curve.event != FALSE
    # One made-up alert of either kind at the threshold keeps a short record from promising certainty.
    fair = raised & curve.drawn
    gains = np.append(np.where(true[fair], 1.0, -1.0), [-0.5, 0.5])
    offset, slopes = fit_odds(np.append(excess[fair], [0, 0])[None], np.arange(len(gains)), gains, 0.05)
    excess, leads = excess[raised & true], np.maximum(truth.lead[curve.windows[raised & true]], 0)
    knots, waits = [0.0], [[0.0, truth.history.horizon / 2, float(truth.history.horizon)]]
    if len(leads) >= 3:
        knots = np.quantile(excess, np.linspace(0.1, 0.9, _KNOTS)).tolist()
        peers = np.argsort(abs(excess - np.array(knots)[:, None]), axis=1)[:, : max(_PEERS, len(leads) // 3)]
        waits = np.quantile(leads[peers], [0.1, 0.5, 0.9], axis=1, method="weibull").T.tolist()
    return Calibration(offset, float(slopes[0]), knots, waits, _far(tuned, curve.windows[raised]))


def _far(tuned: Tuned, alerts: NDArray[Any]) -> float:
    stream, nearest = tuned.training.truth.sample.stream, [np.empty(0)]
    for training, windows in tuned.validation.folds:
        probes = np.intersect1d(alerts, windows) if len(alerts) >= 5 else windows
        if len(probes):
            probes = probes[:: -(-len(probes) // _MOST_PROBES)]
            nearest.append(training.voter(tuned.design).distances(stream, probes)[1].min(axis=1))
    distances = np.concatenate(nearest)
    return max(float(np.quantile(distances, 0.95)), 1e-6) if len(distances) else 1.0
