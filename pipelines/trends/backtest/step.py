"""`trends backtest`: forecasts on held-out data, beside the paper's method, boosting and simple rules."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from firstsight.pipelines.runtime.settings import spell_seconds
from firstsight.pipelines.trends.accuracy import backtest_answer
from firstsight.pipelines.trends.backtest.detectors import run_detectors
from firstsight.pipelines.trends.fit.curves import AlertCurve
from firstsight.pipelines.trends.fit.figures import figures
from firstsight.pipelines.trends.fit.past.history import History
from firstsight.pipelines.trends.fit.past.outcomes import OnsetsLike
from firstsight.pipelines.trends.fit.sharing import side_by_side
from firstsight.pipelines.trends.fit.study import study
from firstsight.pipelines.trends.settings import DETECTORS, BacktestSettings
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.schemas.trends import BACKTEST
from firstsight.storage.store.inputs import DatasetLike

_INTERVAL = "  95% interval"
_RATES = 2.0 ** np.arange(-4, 5.5, 0.5)  # times the rate asked for


def backtest(
    counts: DatasetLike, onsets: OnsetsLike = None, out: PathLike | None = None, **options: Any
) -> xr.Dataset:
    """Fit on part of the history and judge on the rest, fold by fold.

    Args:
        counts: A counts dataset, or its path.
        onsets: A table of ``topic, onset``, or its path. With none, trends are found in the counts.
        out: A folder to write ``backtest.zarr`` in.
        options: The fields of `BacktestSettings`.
    """
    store = None if out is None else (Location.of(out) / "backtest.zarr").url
    settings = BacktestSettings.parse(options)
    return study(
        partial(_compare, settings.detectors or DETECTORS), BACKTEST, counts, onsets, store, settings
    )


def _compare(detectors: Collection[str], history: History) -> xr.Dataset:
    split, results = run_detectors(history, detectors)
    counts, first = history.counts, next(iter(results.values())).chosen
    asked = first.budget / max(first.quiet_days, 1e-9)
    found = [figures(result.chosen, 0.0) for result in results.values()]
    points = partial(_points, asked * _RATES)
    curves = [np.array(side_by_side(points, [one.chosen, *one.sweep])) for one in results.values()]
    chosen, best = np.array([curve[0] for curve in curves]), np.array([curve.max(axis=0) for curve in curves])
    events = first.labels.events(split.judged)
    own = [result.chosen for result in results.values()]

    def leads(thresholds: list[float]) -> NDArray[np.float64]:
        buckets = np.array([curve.leads(at) for curve, at in zip(own, thresholds, strict=True)])
        return np.where(np.isinf(buckets), np.nan, buckets * counts.clock.seconds)

    values = {
        "detector": np.array(list(results), object),
        "bound": np.array(["value", "low", "high"], object),
        **{name: np.array([row[name] for row in found], float) for name in found[0]},
        "event_topic": counts.sorted_topics[history.onsets.topic[events]],
        "event_onset": counts.clock.times(history.onsets.step[events]).astype("M8[ns]"),
        "lead": leads([0.0] * len(own)),
        "matched_lead": leads([curve.hindsight(asked * curve.quiet_days) for curve in own]),
        "rate": asked * _RATES,
        "curve_fpr": chosen[..., 0],
        "curve_tpr": chosen[..., 1],
        "curve_lead": chosen[..., 2],
        "envelope_tpr": best[..., 1],
        "envelope_lead": best[..., 2],
    }
    return BACKTEST.dataset(
        values,
        bin_seconds=counts.clock.seconds,
        horizon=history.horizon,
        outcome=history.onsets.source,
        folds=split.kind,
        topic_days=first.quiet_days,
        false_alarms_asked=asked,
    )


def _points(rates: NDArray[Any], curve: AlertCurve) -> list[list[float]]:
    """FPR, TPR and mean lead at the lowest threshold that keeps within each rate."""
    points, top, seconds = [], curve, curve.labels.history.counts.clock.seconds
    for rate in rates[::-1]:  # the thresholds rise, so the curve can be cut shorter at each
        threshold = curve.hindsight(rate * curve.quiet_days)
        leads = (top := top.down_to(threshold)).leads(threshold)
        fpr = min(top.alerted_stretches(threshold) / max(curve.stretches, 1e-9), 1)
        points.append([fpr, float(np.mean(leads >= 0)), np.maximum(leads, 0).mean() * seconds])
    return points[::-1]


def backtest_table(dataset: xr.Dataset) -> str:
    """A backtest as text."""
    attrs, columns = dataset.attrs, {}
    spellings: dict[str, tuple[str, Any]] = {
        "tpr": ("alert by the onset (TPR)", _percent),
        "late": ("late alert", _percent),
        "share_early": ("share early", _percent),
        "mean_lead": ("mean lead, a miss as 0", spell_seconds),
        "fpr": ("FPR", _percent),
        "false_alerts_per_day": ("false alerts a day", "{:,.3g}".format),
        "false_alarms": ("false alerts per topic-day", "{:.2g}".format),
        "precision": ("precision", _percent),
    }
    for detector in dataset["detector"].values:
        one, cells = dataset.sel(detector=detector), {}
        for name in filter(one.__contains__, spellings):  # an earlier release's backtest lacks one
            title, spell = spellings[name]
            value, low, high = ("-" if np.isnan(number) else spell(number) for number in one[name].values)
            cells[title], cells[title + _INTERVAL] = value, f"{low} - {high}" if low != "-" else ""
        early = one["lead"].values[one["lead"].values >= 0]
        for share in (25, 50, 75):
            cells[f"early leads, {share}% under"] = (
                spell_seconds(np.percentile(early, share)) if len(early) else "-"
            )
        hindsight = one.sel(rate=attrs["false_alarms_asked"], method="nearest")
        cells["best TPR in hindsight*"] = _percent(hindsight["envelope_tpr"].item())
        cells["best mean lead in hindsight*"] = spell_seconds(hindsight["envelope_lead"].item())
        columns[detector] = cells
    table = pd.DataFrame(columns).rename(lambda title: _INTERVAL if title.endswith(_INTERVAL) else title)
    return (
        f"{backtest_answer(dataset)}\n\n"
        f"{dataset.sizes['event']:,} held-out trends by {attrs['outcome']}, in folds {attrs['folds']}. "
        f"An alert counts from {spell_seconds(attrs['horizon'] * attrs['bin_seconds'])} before an onset.\n\n"
        f"{table.to_string()}\n\n"
        f"* Of any setting, with the threshold at {attrs['false_alarms_asked']:.2g} false alerts "
        "per topic-day on the held-out data."
    )


def _percent(share: float) -> str:
    return f"{share:.1%}"
