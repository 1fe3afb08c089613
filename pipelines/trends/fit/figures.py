"""The figures that forecasts are judged by, each as (value, low, high) with a 95% interval."""

from typing import Any

import numpy as np
from scipy.special import gammaincinv

from firstsight.pipelines.trends.fit.judge import FALSE, Verdict

Figure = tuple[float, float, float]

_Z = 1.96
_UNKNOWN = (np.nan, np.nan, np.nan)


def figures(verdict: Verdict, threshold: float) -> dict[str, Figure]:
    """The variables of a backtest that have these names say what each means."""
    leads, false = verdict.leads(threshold), len(verdict.false_alerts(threshold))
    early, caught = int((leads >= 0).sum()), int((leads > -np.inf).sum())
    raised = verdict.raised(threshold) & verdict.drawn
    return {
        "tpr": share(early, len(leads)),
        "late": share(caught - early, len(leads)),
        "share_early": share(early, caught),
        "mean_lead": mean(np.maximum(leads, 0) * verdict.truth.history.counts.clock.seconds),
        "fpr": share(verdict.alerted_stretches(threshold), verdict.stretches),
        "false_alarms": rate(false, verdict.quiet_days),
        "precision": share((raised & (verdict.event != FALSE)).sum(), raised.sum()),
    }


def share(count: float, total: float) -> Figure:
    """With Wilson's interval."""
    if not total:
        return _UNKNOWN
    value, pull = min(count / total, 1.0), _Z**2 / total
    centre, radius = value + pull / 2, np.sqrt(pull * value * (1 - value) + pull**2 / 4)
    return (
        value,
        max(min((centre - radius) / (1 + pull), value), 0),
        min(max((centre + radius) / (1 + pull), value), 1),
    )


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
