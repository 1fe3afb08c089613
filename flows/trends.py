"""The trends job as a flow. Its stages are plain functions, which the deployments call too."""

from functools import partial
from typing import Any

import xarray as xr

from firstsight.flows.steps import rebuilding, run_flow, run_ingest, run_step
from firstsight.pipelines.production.chat.notices import report_staleness, reporting_failure
from firstsight.pipelines.production.chat.stories import (
    Posted,
    mark_history,
    pass_over_old_stories,
    post_new_stories,
)
from firstsight.pipelines.production.chat.webhook import Webhook
from firstsight.pipelines.production.health import input_freshness
from firstsight.pipelines.production.upgrade import inherited
from firstsight.pipelines.runtime.run_folder import (
    PathLike,
    RunFolder,
    Sources,
    existing,
    existing_path,
    full_path,
    recorded_settings,
)
from firstsight.pipelines.runtime.settings import Settings
from firstsight.pipelines.trends.delivery_settings import DeliverySettings
from firstsight.pipelines.trends.fit.past.outcomes import OnsetsLike
from firstsight.pipelines.trends.fit.step import fit
from firstsight.pipelines.trends.run_steps import (
    backtest_if_possible,
    copy_model,
    has_earlier_scores,
    ingest_dumps,
    is_outdated,
    report_run,
    with_verdicts,
)
from firstsight.pipelines.trends.scan.step import scan
from firstsight.pipelines.trends.settings import (
    ReportSettings,
    ScanOutputSettings,
    TrendIngestSettings,
    TrendRunSettings,
)


def trends_flow(
    sources: list[str],
    out: str,
    onsets: str | None = None,
    model: str | None = None,
    settings: TrendRunSettings | None = None,
) -> None:
    """Forecast trends, from dumps to alerts and a report.

    Args:
        sources: Dumps of posts or counts, or one counts store.
        out: The folder for the stores and the report.
        onsets: A table of past trends to fit on. With none, trends are found in the counts.
        model: A model to use, in place of fitting one.
        settings: The options of the steps.
    """
    settings, folder = settings or TrendRunSettings(), RunFolder(out)
    settings.check_sources(onsets, model)
    is_upgrade, made_with = is_outdated(folder.store("model")), _recorded(folder)
    counts = update_counts(sources, onsets, folder, settings, rebuild=True)
    table, options = _update_model(counts, onsets, model, folder, settings)
    # What earlier models scored stays, unless the user has asked for something else.
    keep_past = is_upgrade or (has_earlier_scores(folder.store("scores")) and made_with == _recorded(folder))
    update_scores(counts, folder, settings, keep_past and not settings.overwrite)
    post_to_chat(folder, settings, is_live=False)
    if settings.backtest and not model:
        options |= {"overwrite": True, "detectors": settings.detectors}
        run_step("backtest", backtest_if_possible, counts, table, out, **options)
    write_report(counts, folder, settings)


def _recorded(folder: RunFolder) -> list[dict[str, Any]]:
    return [recorded_settings(folder.store(name)) for name in ("counts", "model")]


def _update_model(
    counts: str, onsets: str | None, model: str | None, folder: RunFolder, settings: TrendRunSettings
) -> tuple[OnsetsLike, dict[str, Any]]:
    """Give the folder a copy of `model`, or else fit one. Returns the onsets and options for fitting."""
    own, options = folder.store("model"), with_verdicts(folder, settings.for_fitting())
    table: OnsetsLike = onsets
    if is_outdated(model or own):
        table, options = inherited(model or own, folder, onsets, options)
    elif model:
        run_step("copy model", copy_model, model, own, settings.overwrite)
        return table, options
    run_step("fit", rebuilding(fit), counts, table, own, **options)
    return table, options


def update_counts(
    sources: list[str], onsets: str | None, folder: RunFolder, settings: Settings, **defaults: Any
) -> str:
    """Ingest the dumps that are new to the folder. Returns the path of the counts."""
    tables = [path for name in ("verdicts", "mute_file") if (path := getattr(settings, name, None))]
    ingest = partial(ingest_dumps, folder, onsets, tables)
    return run_ingest(
        ingest, sources, folder.store("counts"), **defaults | settings.given(TrendIngestSettings)
    )


def update_scores(counts: str, folder: RunFolder, settings: DeliverySettings, keep_past: bool) -> None:
    """Scan with the folder's model. A new model scores all history again, unless told to `keep_past`."""
    if settings.webhook:  # before the scan, so that only what the folder held already is history
        run_step("mark history", mark_history, folder.path)
    options = settings.given(ScanOutputSettings) | {"overwrite": True, "keep_past": keep_past}
    run_step("scan", scan, counts, folder.store("model"), folder.store("scores"), **options)


def post_to_chat(folder: RunFolder, settings: DeliverySettings, is_live: bool) -> Posted | None:
    """Post new stories, and a notice if the input is stale, to the webhook if there is one."""
    if not settings.webhook:
        run_step("pass over old stories", pass_over_old_stories, folder.path)
        return None
    webhook, out = Webhook(settings.webhook), str(folder.path)
    posted = run_step("post stories", post_new_stories, out, webhook, settings)
    freshness = input_freshness(folder.open("scores"), settings.stale_after)
    run_step("report stale input", report_staleness, webhook, out, freshness, is_live)
    return posted


def write_report(counts: str, folder: RunFolder, settings: Settings, **defaults: Any) -> None:
    run_step("report", report_run, counts, folder.path, **defaults | settings.given(ReportSettings))


def run(
    sources: Sources,
    onsets: PathLike | None = None,
    model: PathLike | None = None,
    out: PathLike | None = None,
    **options: Any,
) -> xr.Dataset:
    """Run the flow, writing its stores and ``report.html`` in the folder `out`, and open the scores.

    The options are the fields of `TrendRunSettings`.
    """
    settings, folder = TrendRunSettings.parse(options), full_path(out, "out")
    settings.check_sources(onsets, model)
    with reporting_failure(settings.webhook, folder, "run"):
        table = None if onsets is None else existing_path(onsets, "onsets")
        fitted = None if model is None else full_path(model, "model")
        run_flow("firstsight-trends", trends_flow, existing(sources), folder, table, fitted, settings)
    return RunFolder(folder).open("scores")
