"""The trends job in production: a refit now and then, and an update every few minutes."""

import logging
from dataclasses import asdict
from functools import partial

from prefect import flow

from firstsight.flows.notices import (
    announce,
    announce_alerts,
    deployed_run,
    publish,
    report_freshness,
    report_left_out,
)
from firstsight.flows.steps import run_step
from firstsight.flows.trends import post_to_chat, update_counts, update_scores, write_report
from firstsight.pipelines.production import models
from firstsight.pipelines.production.chat.notices import reporting_failure
from firstsight.pipelines.production.health import check_health
from firstsight.pipelines.production.sent import send_new_alerts
from firstsight.pipelines.production.settings import RECENT, RefitSettings, UpdateSettings
from firstsight.pipelines.reports.exports import as_table
from firstsight.pipelines.runtime.cluster_class import Cluster
from firstsight.pipelines.runtime.run_folder import RunFolder, full_path
from firstsight.pipelines.runtime.settings import Url
from firstsight.pipelines.show import show
from firstsight.pipelines.show_settings import ShortList

log = logging.getLogger(__name__)

_TOP = 20  # alerts in a run's summary; a judgement of what fits on a screen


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
    with reporting_failure(settings.webhook, out, "refit"), deployed_run(cluster, settings):
        counts = update_counts(sources, onsets, RunFolder(out), settings)
        problems = run_step("report bad input", report_left_out, out, counts)
        result = run_step("refit", models.refit, counts, onsets, out, settings)
        log.log(logging.WARNING if result.objection else logging.INFO, "%s", result)
    publish("trends-refit", {"Refit": str(result), **problems})
    announce("model.rejected" if result.objection else "model.accepted", out, asdict(result))


@flow(name="firstsight-trends-update", persist_result=False)
def update(
    sources: list[Url],
    out: Url,
    model: Url | None = None,
    settings: UpdateSettings | None = None,
    cluster: Cluster | None = None,
    onsets: Url | None = None,
) -> None:
    """Take in new dumps, score them, and send each new alert as an event and each new story to chat.

    Args:
        sources: Dumps of posts or counts, or one counts store.
        out: The folder that refits and updates share.
        model: A model to use, in place of the folder's latest.
        settings: The options of ingest, scan and the report.
        cluster: A Dask cluster to start for this run.
        onsets: A table of past trends to leave out of the dumps. By default, that of the folder's last fit.
    """
    settings, out = settings or UpdateSettings(), full_path(out, "out")
    folder = RunFolder(out)
    scores = folder.store("scores")
    with reporting_failure(settings.webhook, out, "update"), deployed_run(cluster, settings):
        outdated = run_step("copy model", models.use_model, out, model)
        counts = update_counts(sources, onsets, folder, settings)
        if outdated:
            renewed = run_step("refit", models.renew_model, counts, onsets, out, outdated, settings)
            announce("model.accepted", out, asdict(renewed))
            run_step("copy model", models.use_model, out, renewed.model)
        update_scores(counts, folder, settings, keep_past=not settings.overwrite)
        sent = run_step("send alerts", send_new_alerts, out, partial(announce_alerts, out), settings)
        if (posted := post_to_chat(folder, settings, is_live=True)) and posted.fault:
            announce("webhook.failed", out, asdict(posted))
        problems = run_step("report bad input", report_left_out, out, counts)
        health = run_step("check health", check_health, counts, out, settings.stale_after)
        log.info("%s", health)
        age = report_freshness(out, health.freshness)
        if settings.report:
            write_report(counts, folder, settings, **RECENT)
    top = show(scores, **{"top": _TOP} | settings.given(ShortList), since="1d")
    publish(
        "trends-update",
        {
            "Update": f"{len(sent):,} new alerts sent.\n{health}\n{age}",
            **problems,
            "Top alerts of the last day": as_table(top) if len(top) else "None",
            "Outputs": scores + (f"\n{folder.report}" if settings.report else ""),
        },
    )
