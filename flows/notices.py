"""What a deployment's run tells the Prefect server: logs, artifacts and events."""

import json
import logging
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import pandas as pd
from prefect.artifacts import create_markdown_artifact
from prefect.logging.handlers import APILogHandler

from firstsight.flows.events import emit, emit_durably, make_event
from firstsight.pipelines.production.freshness import Freshness
from firstsight.pipelines.production.left_out import left_out
from firstsight.pipelines.reports.exports import as_json
from firstsight.pipelines.runtime.cluster_class import Cluster, start_cluster
from firstsight.pipelines.runtime.settings import Settings

log = logging.getLogger(__name__)

_MAX_PROBLEMS = 20  # in a run's artifact; a judgement of what fits on a screen


@contextmanager
def deployed_run(cluster: Cluster | None, settings: Settings) -> Iterator[None]:
    """Run steps on the `cluster`, if one is given, and show their messages in Prefect's UI."""
    ours, handler = logging.getLogger("firstsight"), APILogHandler()
    level = ours.level
    ours.setLevel(logging.INFO)
    ours.addHandler(handler)
    try:
        with start_cluster(cluster, settings):
            yield
    finally:
        ours.removeHandler(handler)
        ours.setLevel(level)


def publish(key: str, sections: Mapping[str, str]) -> None:
    """Attach a summary to the run. Sections are code blocks, so Markdown leaves topics and paths as text."""
    blocks = (f"### {title}\n\n{textwrap.indent(text, '    ')}\n" for title, text in sections.items())
    create_markdown_artifact("\n".join(blocks), key=key)


def announce(name: str, folder: str, payload: dict[str, Any]) -> None:
    """Send the event ``firstsight.<name>``, about a run's folder."""
    emit([make_event(name, folder, payload)])


def report_freshness(folder: str, freshness: Freshness) -> str:
    """Log the input's age, raise an event if it is stale, and give the line for the run's artifact."""
    log.log(logging.WARNING if freshness.stale else logging.INFO, "%s", freshness)
    if freshness.stale:
        announce("input.stale", folder, asdict(freshness))
    return str(freshness)


def report_left_out(folder: str, store: str) -> dict[str, str]:
    """Raise an event, once, for each problem of the store's latest ingest. Gives the artifact's section."""
    problems = left_out(store)
    emit_durably([make_event(found.event, folder, found.payload, found.key) for found in problems])
    lines = [found.payload["message"] for found in problems[:_MAX_PROBLEMS]]
    return {f"Left out: {len(problems):,}": "\n".join(lines)} if problems else {}


def announce_alerts(folder: str, alerts: pd.DataFrame) -> None:
    """Send an event for each alert. Its id never changes, so one that the server has is not sent again."""
    emit_durably([make_event("alert", folder, row, row["id"]) for row in json.loads(as_json(alerts))])
