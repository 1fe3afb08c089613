"""`trends report`: the alerts, the trend shapes and the backtest on one page."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import pandas as pd
import xarray as xr

from firstsight.pipelines.reports.page import write_page
from firstsight.pipelines.reports.short_list import short_list
from firstsight.pipelines.runtime.cluster import use_cluster
from firstsight.pipelines.runtime.settings import format_duration, spell_seconds
from firstsight.pipelines.trends.model.model import TrendModel
from firstsight.pipelines.trends.report.plots import AlertCharts, backtest_chart, shapes_chart, stored_alerts
from firstsight.pipelines.trends.report.shapes import shapes
from firstsight.pipelines.trends.settings import ReportSettings
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import PathLike
from firstsight.storage.schemas.trends import BACKTEST, COUNTS, MODEL, SCORES
from firstsight.storage.store.inputs import DatasetLike, Input

MAX_ALERTS = 10_000  # listed by default; each carries its chart, so this bounds the page's size

_PERCENT = "{:.0%}".format
_FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "tpr": ("Flagged by onset", _PERCENT),
    "late": ("Flagged late", _PERCENT),
    "mean_lead": ("Mean lead", spell_seconds),
    "false_alarms": ("False alerts a topic-day", "{:.2g}".format),
    "precision": ("Precision", _PERCENT),
}


def report(
    scores: DatasetLike,
    counts: DatasetLike,
    model: DatasetLike,
    backtest: DatasetLike | None = None,
    out: PathLike = "report.html",
    **options: Any,
) -> str:
    """Write a page that works offline, and return its path. It lists the 10,000 highest alerts by default.

    Args:
        scores: A store from `scan`.
        counts: The counts that were scanned.
        model: The model that scanned them.
        backtest: A dataset from `backtest`, whose figures and curves the page then shows.
        options: The fields of `ReportSettings`.
    """
    settings = ReportSettings.parse(options)
    source, fitted = Input(scores, SCORES), Input(model, MODEL).dataset
    every, span = stored_alerts(scores, settings.recent), ""
    if settings.recent:
        span = f" in the last {format_duration(settings.recent)}"
    if source.dataset.attrs["settings"]["model"] != TrendModel.read(model).fingerprint():
        raise InputError(f"{source.name} was scanned with another model: name that one")
    alerts = short_list(every, settings.model_copy(update={"top": settings.top or MAX_ALERTS}), "score")
    with use_cluster(settings):
        details = AlertCharts.of(alerts, source, Input(counts, COUNTS), fitted)
    charts = {"shapes": shapes_chart(shapes(model, clusters=settings.clusters))}
    results = None if backtest is None else Input(backtest, BACKTEST).dataset
    if results is not None:
        charts["backtest"] = backtest_chart(results)
    return write_page(
        "trends/report/report.html",
        out,
        tiles=_tiles(source.dataset, fitted, len(every), span),
        period=_period(source.dataset, fitted),
        listed=f"The highest {len(alerts):,} of {len(every):,}, less muted topics."
        * (len(alerts) < len(every)),
        alerts=vars(details) | {"rows": list(map(_row, alerts.itertuples()))},
        charts=charts,
        headings=[heading for heading, _ in _FIGURES.values()],
        detectors=[] if results is None else _detectors(results),
    )


def _tiles(scores: xr.Dataset, model: xr.Dataset, alerts: int, span: str) -> list[tuple[str, str]]:
    held_out = model.attrs["validation"]
    flagged = f"of {held_out['trends']:,} validation trends flagged by their onset"
    return [
        (f"{alerts:,}", f"alerts{span}"),
        (f"{scores.sizes['topic']:,}", "topics"),
        (_format("tpr", held_out["tpr"]), flagged),
        (_format("mean_lead", held_out["mean_lead_seconds"]), "mean lead, a miss counting as none"),
        (_format("false_alarms", held_out["false_alarms"]), "false alerts a topic-day"),
    ]


def _period(scores: xr.Dataset, model: xr.Dataset) -> str:
    first, last = (f"{pd.Timestamp(time):%Y-%m-%d %H:%M}" for time in scores["time"].values[[0, -1]])
    start, stop = (f"{pd.Timestamp(time):%Y-%m-%d %H:%M}" for time in model.attrs["period"])
    bucket = format_duration(timedelta(seconds=model.attrs["bin_seconds"]))
    return (
        f"Buckets of {bucket} from {first} to {last} UTC. The model was fitted on {start} to {stop}; "
        "alerts on the data that it was fitted on say nothing of its accuracy."
    )


def _row(alert: Any) -> dict[str, Any]:
    waits = alert.time_to_onset, alert.time_to_onset_low, alert.time_to_onset_high
    wait, soonest, latest = (spell_seconds(wait.total_seconds()) for wait in waits)
    when = f"{soonest} to {latest} from the alert" if alert.time_to_onset_high else "under way already"
    meaning = f"{alert.probability:.0%} chance of a trend, likely {when}."
    if alert.novelty > 0.5:
        meaning += " It looks like nothing in the library, so treat those figures with care."
    time, onset = f"{alert.time:%Y-%m-%d %H:%M}", wait if waits[0] else "now"
    cells = [alert.topic, time, f"{alert.score:.1f}", _PERCENT(alert.probability), onset]
    return {"cells": cells, "meaning": meaning, "time": alert.time.value // 10**9}


def _detectors(backtest: xr.Dataset) -> list[tuple[str, list[list[str]]]]:
    return [
        (str(detector), [[_format(name, bound) for bound in backtest[name].values[at]] for name in _FIGURES])
        for at, detector in enumerate(backtest["detector"].values)
    ]


def _format(figure: str, value: float | None) -> str:
    return "n/a" if value is None or value != value else _FIGURES[figure][1](value)
