"""The trends job in production: a refit now and then, and an update every few minutes."""

import logging
from dataclasses import asdict
from functools import partial

from prefect import flow

from firstsight.flows.notices import announce, announce_alerts, logs_to_prefect, publish, report_freshness
from firstsight.flows.steps import run_ingest, run_step
from firstsight.pipelines.production import models
from firstsight.pipelines.production.health import check_health
from firstsight.pipelines.production.sent import send_new_alerts
from firstsight.pipelines.production.settings import RECENT, RefitSettings, UpdateSettings
from firstsight.pipelines.reports.exports import as_table
from firstsight.pipelines.runtime.cluster_class import Cluster, start_cluster
from firstsight.pipelines.runtime.run_folder import RunFolder, full_path
from firstsight.pipelines.runtime.settings import Url
from firstsight.pipelines.show import show
from firstsight.pipelines.show_settings import ShortList
from firstsight.pipelines.trends.ingest.step import ingest
from firstsight.pipelines.trends.run_steps import report_run
from firstsight.pipelines.trends.settings import ReportSettings, TrendIngestSettings

log = logging.getLogger(__name__)

_TOP = 20


@flow(name="firstsight-trends-refit", persist_result=False)
def refit(
    sources: list[Url],
    out: Url,
    onsets: Url | None = None,
    settings: RefitSettings | None = None,
    cluster: Cluster | None = None,
) -> None:
    """Fit a trend model. If it validates, updates use it from then on.

    Args:
        sources: Dumps of posts or counts, or one counts store.
        out: The folder that refits and updates share.
        onsets: A table of past trends. With none, trends are found in the counts.
        settings: The options of ingest and fit, and what a model must reach.
        cluster: A Dask cluster to start for this run.
    """
    settings, out = settings or RefitSettings(), full_path(out, "out")
    with logs_to_prefect(), start_cluster(cluster, settings):
        counts = run_ingest(
            ingest, sources, RunFolder(out).store("counts"), **settings.given(TrendIngestSettings)
        )
        result = run_step("refit", models.refit, counts, onsets, out, settings)
        log.log(logging.WARNING if result.objection else logging.INFO, "%s", result)
    publish("trends-refit", {"Refit": str(result)})
    announce("model.rejected" if result.objection else "model.accepted", out, asdict(result))


@flow(name="firstsight-trends-update", persist_result=False)
def update(
    sources: list[Url],
    out: Url,
    model: Url | None = None,
    settings: UpdateSettings | None = None,
    cluster: Cluster | None = None,
) -> None:
    """Take in new dumps, score them, and send each new alert as an event.

    Args:
        sources: Dumps of posts or counts, or one counts store.
        out: The folder that refits and updates share.
        model: A model to use, in place of the folder's latest.
        settings: The options of ingest, scan and the report.
        cluster: A Dask cluster to start for this run.
    """
    settings, out = settings or UpdateSettings(), full_path(out, "out")
    folder = RunFolder(out)
    scores = folder.store("scores")
    with logs_to_prefect(), start_cluster(cluster, settings):
        own = run_step("take up model", models.take_up_model, out, model)
        counts = run_ingest(ingest, sources, folder.store("counts"), **settings.given(TrendIngestSettings))
        run_step("scan", models.scan_onwards, counts, own, scores, settings)
        sent = run_step("send alerts", send_new_alerts, out, partial(announce_alerts, out), settings)
        health = run_step("check health", check_health, counts, out, settings.stale_after)
        log.info("%s", health)
        age = report_freshness(out, health.freshness)
        if settings.report:
            run_step("report", report_run, counts, out, **RECENT | settings.given(ReportSettings))
    top = show(scores, **{"top": _TOP} | settings.given(ShortList), since="1d")
    publish(
        "trends-update",
        {
            "Update": f"{len(sent):,} new alerts sent.\n{health}\n{age}",
            "Top alerts of the last day": as_table(top) if len(top) else "None",
            "Outputs": scores + f"\n{out}/report.html" * settings.report,
        },
    )
