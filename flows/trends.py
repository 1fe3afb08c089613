"""The trends job as a flow: ingest, fit, scan, backtest, report."""

import os
from functools import partial
from typing import Any

import xarray as xr
from prefect import flow

from firstsight.flows.server.temporary import some_server
from firstsight.flows.steps import run_ingest, run_step
from firstsight.pipelines.runtime.run_folder import RunFolder, Sources, existing, full_path
from firstsight.pipelines.trends.fit.step import fit
from firstsight.pipelines.trends.run_steps import (
    adopt_model,
    backtest_if_possible,
    ingest_without,
    report_run,
)
from firstsight.pipelines.trends.scan.step import scan
from firstsight.pipelines.trends.settings import (
    ReportSettings,
    ScanSettings,
    TrendIngestSettings,
    TrendRunSettings,
)

Path = str | os.PathLike[str]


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
    own, ingest = folder.store("model"), partial(ingest_without, [onsets, f"{out}/report.html"])
    counts = run_ingest(ingest, sources, folder.store("counts"), **settings.given(TrendIngestSettings))
    if model:
        run_step("copy model", adopt_model, model, own, settings.overwrite)
    else:
        run_step("fit", fit, counts, onsets, own, **settings.for_fitting())
    # What follows is derived from the model, which is replaced only for new data or on request.
    derived = {"overwrite": True}
    run_step("scan", scan, counts, own, folder.store("scores"), **settings.given(ScanSettings) | derived)
    if settings.backtest and not model:
        run_step("backtest", backtest_if_possible, counts, onsets, out, **settings.for_fitting() | derived)
    run_step("report", report_run, counts, out, **settings.given(ReportSettings))


def run(
    sources: Sources,
    onsets: Path | None = None,
    model: Path | None = None,
    out: Path | None = None,
    **options: Any,
) -> xr.Dataset:
    """Run the flow, writing its stores and ``report.html`` in the folder `out`, and open the scores.

    The options are the fields of `TrendRunSettings`.
    """
    settings, folder = TrendRunSettings.parse(options), full_path(out, "out")
    settings.check_sources(onsets, model)
    table = None if onsets is None else existing(full_path(onsets, "onsets"))[0]
    fitted = None if model is None else full_path(model, "model")
    dumps = existing(sources)
    with some_server():
        trends_flow(dumps, folder, table, fitted, settings)
    return RunFolder(folder).open("scores")
