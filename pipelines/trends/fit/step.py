"""`trends fit`: from counts and past trends to a model."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from firstsight.pipelines.runtime.settings import spell_seconds
from firstsight.pipelines.trends.accuracy import spell_rate
from firstsight.pipelines.trends.fit.auto import Auto
from firstsight.pipelines.trends.fit.figures import figures
from firstsight.pipelines.trends.fit.older import read_earlier, with_older_windows
from firstsight.pipelines.trends.fit.paper import Paper
from firstsight.pipelines.trends.fit.past.history import History
from firstsight.pipelines.trends.fit.past.outcomes import OnsetsLike
from firstsight.pipelines.trends.fit.past.sample import count_at, read_lead_ups
from firstsight.pipelines.trends.fit.prior import fit_odds
from firstsight.pipelines.trends.fit.study import study
from firstsight.pipelines.trends.fit.validation import Tuned
from firstsight.pipelines.trends.model.library import NO_TREND, Library
from firstsight.pipelines.trends.model.model import Calibration, References, TrendModel
from firstsight.pipelines.trends.settings import TrendFitSettings
from firstsight.pipelines.trends.tiles import TOPIC_STRIDE
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.schemas.trends import MODEL
from firstsight.storage.store.drafts import read_attrs
from firstsight.storage.store.inputs import DatasetLike

log = logging.getLogger(__name__)

# All of these are judgements.
_MIN_BUDGET = 3  # alerts that the history must have room for, to say anything about their rate
_PROBES = 500  # trends' windows from which the usual distance to the library is measured
_CALIBRATION_RIDGE = 0.05


def fit(
    counts: DatasetLike,
    onsets: OnsetsLike = None,
    out: PathLike | None = None,
    *,
    earlier: DatasetLike | None = None,
    **options: Any,
) -> xr.Dataset:
    """Learn what the run-up to a trend looks like, and at what score to raise an alert.

    Args:
        counts: A counts dataset, or its path.
        onsets: A table of ``topic, onset``, or its path. With none, trends are found in the counts.
        out: Where to write the model.
        earlier: The model that this one succeeds; by default, the one at `out`. If the counts have dropped
            their past, and it was fitted on them, its windows from that time stay in the library.
        options: The fields of `TrendFitSettings`.
    """
    if earlier is None and out is not None and (read_attrs(Location.of(out)) or {}).get("kind") == MODEL.name:
        earlier = out
    return study(partial(_learn, earlier), MODEL, counts, onsets, out, TrendFitSettings.parse(options))


def _learn(predecessor: DatasetLike | None, history: History) -> xr.Dataset:
    if earlier := None if predecessor is None else read_earlier(predecessor, history):
        history = replace(history, horizon=earlier.model.horizon)
    counts, onsets = history.counts, history.onsets
    if not onsets.given:
        log.info("No onsets given: found %s by %s", f"{len(onsets):,}", onsets.source)
    auto = Auto(history)
    if history.settings.method == "paper":
        tuned = Paper(history).tune(history.whole)
        parts = {"scorer": auto.training(history.whole).scorer(False), **tuned.parts()}
        labels, windows, length = tuned.curve.labels, parts.pop("ends"), parts["paper"].settings.history
        trend, ends = labels.event[windows], labels.sample.flat_index[windows]
    else:
        tuned = auto.tune(history.whole)
        parts, length = dict(tuned.parts()), history.curve_length
        trend = np.setdiff1d(parts["scorer"].library.trend, [NO_TREND])
        last = np.minimum(np.ceil(onsets.step[trend]).astype(int) + history.grace, counts.stop) - 1
        ends = onsets.topic[trend] * TOPIC_STRIDE + last

    references = References(
        trend.astype(np.int32),
        counts.sorted_topics[ends // TOPIC_STRIDE],
        np.where(trend == NO_TREND, np.datetime64("NaT", "s"), counts.clock.times(onsets.step[trend])),
        counts.clock.times(ends % TOPIC_STRIDE),
    )
    model = TrendModel(
        config=history.config,
        references=references,
        calibration=_calibrate(tuned, parts["scorer"].library),
        penalties=history.penalties,
        history=length,
        bin_seconds=counts.clock.seconds,
        horizon=history.horizon,
        threshold=tuned.threshold,
        cooldown=history.cooldown,
        **vars(tuned.rule),
        **parts,
    )
    sample, curves = tuned.curve.labels.sample, _curves(history, ends, length)
    if earlier:
        model, curves = with_older_windows(model, curves, earlier, history)
    return model.dataset(reference_count=curves).assign_attrs(
        outcome=onsets.source,
        period=[str(time) for time in counts.clock.times([counts.start, counts.stop])],
        sample={"share": sample.share, "windows": len(sample), "trends": int(history.studied.sum())},
        validation=_validation(tuned),
    )


def _curves(history: History, ends: NDArray[Any], length: int) -> NDArray[np.float32]:
    """(reference, step): the counts that lead up to each flat index; NaN where they are unknown."""
    order, offsets = np.argsort(ends), np.arange(1 - length, 1)
    counts, last = read_lead_ups(history.counts, ends[order], length, count_at)
    steps = ends[:, None] % TOPIC_STRIDE + offsets
    known = history.counts.known[np.maximum(steps, 0)] & (steps >= 0)
    return np.where(known, counts[last[np.argsort(order), None] + offsets], np.nan).astype(np.float32)


def _calibrate(tuned: Tuned, library: Library) -> Calibration:
    curve = tuned.curve
    raised = curve.raised(tuned.threshold) & curve.drawn
    # One made-up alert of either kind at the threshold keeps a short record from promising certainty.
    gains = np.append(np.where(curve.event[raised] != NO_TREND, 1.0, -1.0), [-0.5, 0.5])
    excess = np.append(np.arcsinh(curve.high[raised] - tuned.threshold), [0, 0])
    offset, slopes = fit_odds(excess[None], gains, _CALIBRATION_RIDGE)

    probes = np.flatnonzero(library.trend != NO_TREND)
    nearest = library.neighbors(library.windows.take(probes[:: -(-len(probes) // _PROBES)])).nearest
    return Calibration(offset, float(slopes[0]), max(float(np.quantile(nearest, 0.95)), 1e-6))


def _validation(tuned: Tuned) -> dict[str, Any]:
    """The figures of the folds, for the model's attributes and for the user."""
    curve, settings = tuned.curve, tuned.curve.labels.history.settings
    found = {name: figure[0] for name, figure in figures(curve, tuned.threshold).items()}
    asked = None if settings.alerts_per_day or settings.theta else curve.budget / max(curve.quiet_days, 1e-9)
    trends = int(curve.labels.events(curve.subset).sum())
    log.info(
        "On %s held-out trends: %.0f%% had an alert by their onset and %.0f%% after it; mean lead %s; %s",
        f"{trends:,}",
        100 * found["tpr"],
        100 * found["late"],
        spell_seconds(found["mean_lead"]),
        spell_rate(found["false_alerts_per_day"]),
    )
    if curve.budget < _MIN_BUDGET and not settings.theta:
        log.warning(
            "There is too little history to support this rate of alerts: it allows %.2g in the %.3g "
            "topic-days held out, so the threshold is an estimate. Fit on more data to check it",
            curve.budget,
            curve.quiet_days,
        )
    found["mean_lead_seconds"] = found.pop("mean_lead")
    return {
        "folds": tuned.split.kind,
        "trends": trends,
        "topic_days": curve.quiet_days,
        "false_alarms_asked": asked,
        "rate_supported": bool(curve.budget >= _MIN_BUDGET),
        **{name: None if np.isnan(value) else float(value) for name, value in found.items()},
    }
