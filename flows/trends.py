"""The trends job as a flow. Its stages are plain functions, which the deployments call too."""

from functools import partial
from typing import Any

import xarray as xr
from prefect import flow

from firstsight.flows.server.launcher import prefect_server
from firstsight.flows.steps import rebuilding, run_ingest, run_step
from firstsight.pipelines.runtime.run_folder import (
    PathLike,
    RunFolder,
    Sources,
    existing,
    existing_path,
    full_path,
)
from firstsight.pipelines.runtime.settings import Settings
from firstsight.pipelines.trends.fit.step import fit
from firstsight.pipelines.trends.run_steps import (
    backtest_if_possible,
    copy_model,
    ingest_dumps,
    report_run,
)
from firstsight.pipelines.trends.scan.step import scan
from firstsight.pipelines.trends.settings import (
    ReportSettings,
    ScanSettings,
    TrendIngestSettings,
    TrendRunSettings,
)


@flow(name="firstsight-trends", persist_result=False)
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
    counts, own_model = update_counts(sources, onsets, folder, settings, rebuild=True), folder.store("model")
    if model:
        run_step("copy model", copy_model, model, own_model, settings.overwrite)
    else:
        run_step("fit", rebuilding(fit), counts, onsets, own_model, **settings.for_fitting())
    update_scores(counts, folder, settings)
    if settings.backtest and not model:
        options = settings.for_fitting() | {"overwrite": True}
        run_step("backtest", backtest_if_possible, counts, onsets, out, **options)
    write_report(counts, folder, settings)


def update_counts(
    sources: list[str], onsets: str | None, folder: RunFolder, settings: Settings, **defaults: Any
) -> str:
    """Ingest the dumps that are new to the folder. Returns the path of the counts."""
    ingest = partial(ingest_dumps, folder, onsets)
    return run_ingest(
        ingest, sources, folder.store("counts"), **defaults | settings.given(TrendIngestSettings)
    )


def update_scores(counts: str, folder: RunFolder, settings: Settings, keep_past: bool = False) -> None:
    """Scan with the folder's model. A new model scores all history again, unless told to `keep_past`."""
    options = settings.given(ScanSettings) | {"overwrite": True, "keep_past": keep_past}
    run_step("scan", scan, counts, folder.store("model"), folder.store("scores"), **options)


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
    table = None if onsets is None else existing_path(onsets, "onsets")
    fitted = None if model is None else full_path(model, "model")
    dumps = existing(sources)
    with prefect_server():
        trends_flow(dumps, folder, table, fitted, settings)
    return RunFolder(folder).open("scores")
