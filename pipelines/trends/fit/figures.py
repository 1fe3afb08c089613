"""The figures that forecasts are judged by, each as (value, low, high) with a 95% interval."""

import math
from typing import Any

import numpy as np
from scipy.special import gammaincinv

from firstsight.pipelines.trends.fit.curves import AlertCurve
from firstsight.pipelines.trends.model.library import NO_TREND

Figure = tuple[float, float, float]

_Z = 1.96  # standard errors either side, for 95%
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
        "mean_lead": mean(np.maximum(leads, 0) * curve.labels.history.counts.clock.seconds),
        "fpr": share(curve.alerted_stretches(threshold), curve.stretches),
        "false_alarms": rate(false, curve.quiet_days),
        "false_alerts_per_day": rate(false, curve.days),
        "precision": share((raised & (curve.event != NO_TREND)).sum(), raised.sum()),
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
    """With the normal interval, cut off at 0."""
    if len(values) < 2:
        return (values[0], np.nan, np.nan) if len(values) else _UNKNOWN
    radius = _Z * values.std(ddof=1) / np.sqrt(len(values))
    return values.mean(), max(values.mean() - radius, 0), values.mean() + radius


def spell_rate(per_day: float) -> str:
    """A rate of false alerts over all topics, for people.

    >>> spell_rate(4.7), spell_rate(0.1), spell_rate(0)
    ('about 5 false alerts a day', 'about one false alert in 10 days', 'no false alerts')
    """
    if not per_day > 0:
        return "no false alerts"
    if round(per_day) > 1:
        return f"about {float(f'{round(per_day):.2g}'):,.0f} false alerts a day"
    days = round(1 / per_day)
    return f"about one false alert {f'in {days:,} days' if days > 1 else 'a day'}"
