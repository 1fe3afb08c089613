"""`trends report`: what is rising, every story, and how good the forecasts are, on one page."""

import posixpath
import shlex
from datetime import timedelta
from typing import Any

import pandas as pd
import xarray as xr

from firstsight.pipelines.reports.page import write_page
from firstsight.pipelines.reports.short_list import short_list
from firstsight.pipelines.runtime.cluster import use_cluster
from firstsight.pipelines.runtime.settings import format_duration
from firstsight.pipelines.trends.mark import VERDICTS
from firstsight.pipelines.trends.model.model import OutdatedModelError, TrendModel
from firstsight.pipelines.trends.report import track_record
from firstsight.pipelines.trends.report.alert_charts import AlertCharts, spell_day, with_onsets
from firstsight.pipelines.trends.report.plots import backtest_panels, shapes_chart, stored_alerts
from firstsight.pipelines.trends.report.shapes import shapes
from firstsight.pipelines.trends.report.story_cards import Present, cards, choose, with_verdicts
from firstsight.pipelines.trends.scan.stories import stories
from firstsight.pipelines.trends.settings import ReportSettings
from firstsight.pipelines.trends.stories.listing import counted, spell_horizon
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.schemas.trends import BACKTEST, COUNTS, MODEL, SCORES
from firstsight.storage.store.inputs import DatasetLike, Input
from firstsight.storage.store.manifest import Dump, Manifest

_SCAN_RULES = ("format_version", "bin_seconds", "threshold", "window", "persistence", "cooldown")


def report(
    scores: DatasetLike,
    counts: DatasetLike,
    model: DatasetLike,
    backtest: DatasetLike | None = None,
    out: PathLike = "report.html",
    **options: Any,
) -> str:
    """Write a page of stories that works offline, and return its path. It holds 10,000 alerts by default.

    Args:
        scores: A store from `scan`.
        counts: The counts that were scanned.
        model: The model that scanned them.
        backtest: A dataset from `backtest`, whose figures and curves the page then shows.
        options: The fields of `ReportSettings`.
    """
    settings = ReportSettings.parse(options)
    source, counted_posts, fitted = Input(scores, SCORES), Input(counts, COUNTS), Input(model, MODEL).dataset
    results = None if backtest is None else Input(backtest, BACKTEST).dataset
    every = stories(scores, settings.recent)
    alerts = stored_alerts(scores, every["time"].min() if len(every) else settings.recent)
    if not _has_scanned(model, source.dataset):
        raise InputError(f"{source.name} was scanned with another model: name that one")
    bucket = timedelta(seconds=fitted.attrs["bin_seconds"])
    now = Present(pd.Timestamp(source.dataset["time"].values[-1]) + bucket, fitted.attrs["horizon"] * bucket)

    assert source.store
    alerts = short_list(alerts, settings.model_copy(update={"top": None}), None)
    listed, folder = choose(every, alerts, now, settings.top), Location(posixpath.dirname(source.store.url))
    alerts = alerts[alerts["story"].isin(listed["id"])].reset_index(drop=True)
    alerts = with_verdicts(with_onsets(alerts, fitted, results), folder / VERDICTS)
    with use_cluster(settings):
        drawn = AlertCharts.of(alerts, source, counted_posts, fitted)
    charts = {"shapes": shapes_chart(shapes(model, clusters=settings.clusters))}
    if results is not None:
        charts["caught"], charts["lead"] = backtest_panels(results)
    run = folder if source.store.name == "scores.zarr" else source.store
    return write_page(
        "trends/report/report.html",
        out,
        name=_data_name(counted_posts),
        about=_about(source.dataset, counted_posts, now),
        end=_spell_time(now.end),
        horizon=spell_horizon(now.horizon),
        tally=_tally(every, len(listed), settings.recent),
        news={
            "stories": cards(listed, alerts, drawn, now),
            "mark": f"firstsight trends mark {shlex.quote(run.url)}",
            **{name: getattr(drawn, name) for name in ("template", "looks", "values", "shared")},
        },
        charts=charts,
        answer=track_record.answer(fitted, results),
        detectors=[] if results is None else track_record.table(results),
        outcome=fitted.attrs["outcome"],
        fitted_on=" to ".join(map(_spell_time, fitted.attrs["period"])),
    )


def _has_scanned(model: DatasetLike, scores: xr.Dataset) -> bool:
    try:
        return bool(scores.attrs["settings"]["model"] == TrendModel.read(model).fingerprint())
    except OutdatedModelError:  # only the release that wrote it can compute its fingerprint
        attrs = Input(model, MODEL).dataset.attrs
        return all(scores.attrs[name] == attrs[name] for name in _SCAN_RULES)


def _data_name(counts: Input) -> str:
    """The dump's name, or the folder that holds them all. Whole paths are not for every reader of a page."""
    paths = [dump.path for dump in Manifest.read(counts.store, Dump).files] if counts.store else []
    if not paths:
        return counts.store.name if counts.store else "counts from Python"
    common = posixpath.commonpath([path.rpartition("://")[2].lstrip("/") for path in paths])
    name = "/".join(common.split("/")[-2:])
    if len(paths) > 1:
        name = f"{name or 'several folders'} ({len(paths):,} files)"
    return name.encode(errors="replace").decode()


def _about(scores: xr.Dataset, counts: Input, now: Present) -> str:
    topics, first = counted(scores.sizes["topic"], "topic"), scores["time"].values[0]
    if "total" in counts.dataset:
        posts = counts.dataset["total"].sel(time=slice(first, scores["time"].values[-1])).sum().item()
        topics = f"{counted(posts, 'post')} on {topics}"
    return f"{topics}, from {_spell_time(first)} to {_spell_time(now.end)}. All times are in UTC."


def _tally(stories: pd.DataFrame, listed: int, recent: timedelta | None) -> str:
    span = f" in the last {format_duration(recent)}" if recent else ""
    tally = f"{counted(len(stories), 'story')} from {counted(stories['alerts'].sum(), 'alert')}{span}."
    cut = f" The page lists {listed:,}, and leaves out those that are muted or have the smallest forecasts."
    return tally + cut * (listed < len(stories))


def _spell_time(time: Any) -> str:
    return f"{spell_day(time)}, {pd.Timestamp(time):%H:%M}"
