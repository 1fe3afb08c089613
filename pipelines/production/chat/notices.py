"""Telling the channel that runs fail or that input is stale: once, and again only after all was well."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from firstsight.pipelines.production.chat.messages import inert
from firstsight.pipelines.production.chat.webhook import DeliveryError, Webhook
from firstsight.pipelines.production.freshness import Freshness
from firstsight.pipelines.runtime.faults import NOT_BUGS
from firstsight.pipelines.runtime.run_folder import RunFolder
from firstsight.pipelines.trends.run_steps import CHAT_FOLDER
from firstsight.storage.files.locations import Location

log = logging.getLogger(__name__)

_MAX_REASON = 600  # characters; a judgement
_WELL, _TOLD = b"well", b"told"


@contextmanager
def reporting_failure(name: str | None, out: str, job: str) -> Iterator[None]:
    """Tell the webhook in the variable `name`, if one is named, when the `job` fails."""
    if name is None:
        yield
        return
    webhook, state = Webhook(name), RunFolder(out).file(CHAT_FOLDER) / f"{job}.state"
    try:
        yield
    except Exception as error:
        reason = str(error) if isinstance(error, NOT_BUGS) else f"{type(error).__name__}: {error}"
        text = f"The firstsight {job} of {inert(out)} failed: {inert(reason, _MAX_REASON)}"
        _tell_once(webhook, state, f"{text}\nThis is not repeated until one has succeeded.")
        raise
    state.write_if_changed(_WELL)


def report_staleness(webhook: Webhook, out: str, freshness: Freshness, is_live: bool) -> None:
    """Unless the folder `is_live`, it may be a study of old data: it must have been fresh to go stale."""
    state = RunFolder(out).file(CHAT_FOLDER) / "input.state"
    if not freshness.stale:
        state.write_if_changed(_WELL)
    elif is_live or state.exists():
        _tell_once(webhook, state, f"No new posts are reaching firstsight in {inert(out)}. {freshness}")


def _tell_once(webhook: Webhook, state: Location, text: str) -> None:
    # The folder may be the very thing that is out of reach.
    with suppress(*NOT_BUGS):
        if state.read() == _TOLD:
            return
    try:
        webhook.post(text)
    except DeliveryError as error:
        log.warning("A notice waits for the next run: %s", error)
        return
    with suppress(*NOT_BUGS):
        state.write(_TOLD)
