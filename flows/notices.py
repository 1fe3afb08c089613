"""What a deployed run tells the Prefect server: logs, artifacts and events."""

import json
import logging
import textwrap
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import pandas as pd
from prefect.artifacts import create_markdown_artifact
from prefect.events import Event
from prefect.events.clients import get_events_client
from prefect.logging.handlers import APILogHandler
from prefect.utilities.asyncutils import run_coro_as_sync

from firstsight.pipelines.production.freshness import Freshness
from firstsight.pipelines.reports.exports import as_json

log = logging.getLogger(__name__)


@contextmanager
def logs_to_prefect() -> Iterator[None]:
    """Show the steps' messages with the run, since nobody watches its terminal."""
    ours, handler = logging.getLogger("firstsight"), APILogHandler()
    level = ours.level
    ours.setLevel(logging.INFO)
    ours.addHandler(handler)
    try:
        yield
    finally:
        ours.removeHandler(handler)
        ours.setLevel(level)


def publish(key: str, sections: Mapping[str, str]) -> None:
    """An artifact. Each section is a code block, in which Markdown leaves topics and paths as text."""
    blocks = (f"### {title}\n\n{textwrap.indent(text, '    ')}\n" for title, text in sections.items())
    create_markdown_artifact("\n".join(blocks), key=key)


def announce(name: str, folder: str, payload: dict[str, Any]) -> None:
    _send([_event(name, folder, payload, uuid.uuid4())])


def report_freshness(folder: str, freshness: Freshness) -> str:
    """Log the input's age, raise an event if it is stale, and give the line for the run's artifact."""
    log.log(logging.WARNING if freshness.stale else logging.INFO, "%s", freshness)
    if freshness.stale:
        announce("input.stale", folder, asdict(freshness))
    return str(freshness)


def announce_alerts(folder: str, alerts: pd.DataFrame) -> None:
    """An alert always gets the same event id, so the server keeps one event however often it is sent."""
    _send(
        [
            _event("alert", folder, row, uuid.uuid5(uuid.NAMESPACE_URL, f"{folder}#{row['id']}"))
            for row in json.loads(as_json(alerts))
        ]
    )


def _event(name: str, folder: str, payload: dict[str, Any], identity: uuid.UUID) -> Event:
    resource = {"prefect.resource.id": f"firstsight.folder.{folder}"}
    return Event(event=f"firstsight.{name}", resource=resource, payload=payload, id=identity)


def _send(events: list[Event]) -> None:
    # `emit_event` queues in the background and hides failures, so an alert could be logged but never sent.
    async def send() -> None:
        async with get_events_client(checkpoint_every=1) as client:
            for event in events:
                await client.emit(event)

    run_coro_as_sync(send())
