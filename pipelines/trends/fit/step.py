"""`trends fit`: from counts and past trends to a model."""

import logging
from typing import Any

import numpy as np
import xarray as xr

from firstsight.pipelines.runtime.settings import spell_seconds
from firstsight.pipelines.trends.fit.calibrate import calibrate
from firstsight.pipelines.trends.fit.figures import figures
from firstsight.pipelines.trends.fit.history import History
from firstsight.pipelines.trends.fit.judge import AlertCurve
from firstsight.pipelines.trends.fit.methods import METHODS, Tuned
from firstsight.pipelines.trends.fit.outcomes import OnsetsLike
from firstsight.pipelines.trends.fit.study import study
from firstsight.pipelines.trends.model.model import TrendModel
from firstsight.pipelines.trends.settings import TrendFitSettings
from firstsight.storage.files.locations import PathLike
from firstsight.storage.schemas.trends import MODEL
from firstsight.storage.store.inputs import DatasetLike

log = logging.getLogger(__name__)

_SUPPORT = 3  # alerts that the history must have room for, to say anything about their rate


def fit(
    counts: DatasetLike, onsets: OnsetsLike = None, out: PathLike | None = None, **options: Any
) -> xr.Dataset:
    """Learn what the run-up to a trend looks like, and at what score to raise an alert.

    Args:
        counts: A counts dataset, or its path.
        onsets: A table of ``topic, onset``, or its path. With none, trends are found in the counts.
        out: Where to write the model.
        options: The fields of `TrendFitSettings`.
    """
    return study(_learn, MODEL, counts, onsets, out, TrendFitSettings.parse(options))


def _learn(history: History) -> xr.Dataset:
    counts, method = history.counts, METHODS[history.settings.method](history, history.settings)
    tuned = method.tune(history.whole)
    curve = tuned.validation.curve(tuned.design)
    threshold = tuned.validation.threshold(tuned.design)
    calibration, voter = calibrate(tuned, curve, threshold), tuned.training.voter(tuned.design)
    truth, sample, windows = method.truth, method.truth.sample, np.concatenate(tuned.training.windows)
    onset_times = counts.clock.times(history.onsets.step)
    model = TrendModel(
        sample.recipe,
        voter,
        calibration,
        counts.names(sample.topic[windows]),
        np.where(voter.labels, onset_times[truth.event[windows]], np.datetime64("NaT", "s")),
        counts.clock.seconds,
        threshold,
        history.cooldown,
    )
    dataset = model.dataset(
        reference_count=sample.stream.counts[tuned.training.cells(tuned.design.history)],
        reference_start=counts.clock.times(sample.step[windows] + 1 - tuned.design.history).astype("M8[ns]"),
    )
    return dataset.assign_attrs(
        horizon=history.horizon,
        outcome=history.onsets.source,
        period=[str(time) for time in counts.clock.times([counts.start, counts.stop])],
        sample={
            "share": sample.share,
            "windows": len(sample.flat_index),
            "trends": int(history.studied.sum()),
        },
        validation=_validation(tuned, curve, threshold),
    )


def _validation(tuned: Tuned, curve: AlertCurve, threshold: float) -> dict[str, Any]:
    """The figures of the folds, for the model's attributes and for the user."""
    history, budget = curve.truth.history, curve.budget
    settings, found = (
        history.settings,
        {name: figure[0] for name, figure in figures(curve, threshold).items()},
    )
    asked = None if settings.alerts_per_day or settings.theta else budget / max(curve.quiet_days, 1e-9)
    trends = int(curve.truth.events(curve.part).sum())
    log.info(
        "On %s held-out trends (folds %s): %.0f%% had an alert by their onset and %.0f%% after it; "
        "mean lead %s; %.2g false alerts per topic and day",
        f"{trends:,}",
        tuned.validation.split.kind,
        100 * found["tpr"],
        100 * found["late"],
        spell_seconds(found["mean_lead"]),
        found["false_alarms"],
    )
    if budget < _SUPPORT and not settings.theta:
        log.warning(
            "There is too little history to support this rate of alerts: it allows %.2g in the %.3g "
            "topic-days held out, so the threshold is an estimate. Fit on more data to check it",
            budget,
            curve.quiet_days,
        )
    found["mean_lead_seconds"] = found.pop("mean_lead")
    return {
        "folds": tuned.validation.split.kind,
        "trends": trends,
        "topic_days": curve.quiet_days,
        "false_alarms_asked": asked,
        "rate_supported": bool(budget >= _SUPPORT),
        **{name: None if np.isnan(value) else float(value) for name, value in found.items()},
    }
