"""Sending events to the Prefect server, and knowing that it has stored them."""

import logging
import time
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.events import Event
from prefect.events.clients import get_events_client
from prefect.utilities.asyncutils import run_coro_as_sync

log = logging.getLogger(__name__)

_STORE_SECONDS = 15.0  # three times as long as a Prefect server holds events in memory by default
_POLL_SECONDS = 0.1  # a judgement
_PAGE = 50  # the most events that the server lists at once


def make_event(name: str, folder: str, payload: dict[str, Any], key: str | None = None) -> Event:
    """The event ``firstsight.<name>``, about a run's folder. Events with the same `key` have the same id."""
    identity = uuid.uuid5(uuid.NAMESPACE_URL, f"{folder}#{key}") if key else uuid.uuid4()
    resource = {"prefect.resource.id": f"firstsight.folder.{folder}"}
    return Event(event=f"firstsight.{name}", resource=resource, payload=payload, id=identity)


def emit(events: Sequence[Event]) -> None:
    """Hand events to the server. Prefect's `emit_event` would queue them here, and hide a failure."""

    async def send() -> None:
        async with get_events_client(checkpoint_every=1) as client:
            for event in events:
                await client.emit(event)

    if events:
        run_coro_as_sync(send())


def emit_durably(events: Sequence[Event]) -> None:
    """Emit those events that the server's database lacks, and return only once it has them all.

    The server acknowledges an event while it is still in memory, where a crash would lose it.
    """
    with get_client(sync_client=True) as client:
        emit(waiting := _unstored(client, events))
        deadline = time.monotonic() + _STORE_SECONDS
        while waiting and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            waiting = _unstored(client, waiting)
        if not waiting:
            return
        if _stored(client):
            raise ConnectionError(f"the Prefect server has not stored {len(waiting):,} of the run's events")
        log.warning(
            "The Prefect server stores no events, not even its own, so nothing shows that these arrived. "
            "Start it with its services"
        )


def _unstored(client: SyncPrefectClient, events: Sequence[Event]) -> list[Event]:
    stored: set[str] = set()
    for start in range(0, len(events), _PAGE):
        stored |= _stored(client, id={"id": [str(event.id) for event in events[start : start + _PAGE]]})
    return [event for event in events if str(event.id) not in stored]


def _stored(client: SyncPrefectClient, **criteria: Any) -> set[str]:
    """The ids of a page of the events that meet the criteria."""
    # An event has the time of this machine's clock, which may be ahead of the server's.
    occurred = {"until": (datetime.now(UTC) + timedelta(days=1)).isoformat()}
    query = {"filter": {"occurred": occurred, **criteria}, "limit": _PAGE}
    return {event["id"] for event in client.request("POST", "/events/filter", json=query).json()["events"]}
