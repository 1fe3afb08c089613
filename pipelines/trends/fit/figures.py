"""The figures that forecasts are judged by, each as (value, low, high) with a 95% interval."""

import numpy as np

from firstsight.pipelines.trends.accuracy import Figure, mean, rate, share
from firstsight.pipelines.trends.fit.curves import AlertCurve
from firstsight.pipelines.trends.model.library import NO_TREND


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
