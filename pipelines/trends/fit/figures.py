"""The figures that forecasts are judged by, each as (value, low, high) with a 95% interval."""

import math
from typing import Any

import numpy as np
from scipy.special import gammaincinv

from firstsight.pipelines.trends.fit.judge import FALSE, AlertCurve

Figure = tuple[float, float, float]

_Z = 1.96
_UNKNOWN = (np.nan, np.nan, np.nan)


def figures(curve: AlertCurve, threshold: float) -> dict[str, Figure]:
    """The variables of a backtest that have these names say what each means."""
    leads, false = curve.leads(threshold), len(curve.false_alerts(threshold))
    early, caught = int((leads >= 0).sum()), int((leads > -np.inf).sum())
    raised = curve.raised(threshold) & curve.drawn
    return {
        "tpr": share(early, len(leads)),
        "late": share(caught - early, len(leads)),
        "share_early": share(early, caught),
        "mean_lead": mean(np.maximum(leads, 0) * curve.truth.history.counts.clock.seconds),
        "fpr": share(curve.alerted_stretches(threshold), curve.stretches),
        "false_alarms": rate(false, curve.quiet_days),
        "precision": share((raised & (curve.event != FALSE)).sum(), raised.sum()),
    }


def share(count: float, total: float) -> Figure:
    """With Wilson's interval."""
    if not total:
        return _UNKNOWN
    from scipy.stats import binomtest  # here, since the import takes half a second

    low, high = binomtest(min(round(count), trials := math.ceil(total)), trials).proportion_ci(
        method="wilson"
    )
    return (value := min(count / total, 1.0)), min(low, value), max(high, value)


def rate(count: int, exposure: float) -> Figure:
    """With the exact Poisson interval."""
    if not exposure:
        return _UNKNOWN
    low, high = gammaincinv(count, 0.025) if count else 0.0, gammaincinv(count + 1, 0.975)
    return count / exposure, low / exposure, high / exposure


def mean(values: Any) -> Figure:
    """Of values that are never negative, with the normal interval."""
    if len(values) < 2:
        return (values[0], np.nan, np.nan) if len(values) else _UNKNOWN
    radius = _Z * values.std(ddof=1) / np.sqrt(len(values))
    return values.mean(), max(values.mean() - radius, 0), values.mean() + radius
