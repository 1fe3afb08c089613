"""A Prefect server for flows to run on, where none is configured.

Prefect can start one itself, but only when the flow is called and after importing the whole server in the
caller too. That one also prints a traceback on Ctrl-C, and outlives a caller that is killed.
"""

import atexit
import functools
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
from prefect.settings import get_current_settings, temporary_settings

from firstsight.pipelines.runtime.progress import progress

_START_SECONDS = 300


def start_early() -> None:
    """Let the server start on another core while this process gets ready."""
    if not get_current_settings().api.url:
        _address()


@contextmanager
def some_server() -> Iterator[None]:
    """Run flows on the configured server, or else on one that lasts as long as this process."""
    if get_current_settings().api.url:
        yield
        return
    try:
        with progress("Starting Prefect"):  # the port is open from the start, so this waits for the answer
            httpx.get(f"{_address()}/health", timeout=_START_SECONDS, trust_env=False).raise_for_status()
    except httpx.HTTPError:
        _address.cache_clear()
        raise OSError(
            "the Prefect server did not start: run `prefect server start` to see why. Its database is in "
            f"{get_current_settings().home}; set PREFECT_HOME to use another folder"
        ) from None
    with temporary_settings({"api.url": _address()}):
        yield


@functools.cache
def _address() -> str:
    # In a session of its own, it is spared a terminal's Ctrl-C, and can record that the run was stopped.
    server = subprocess.Popen(
        [sys.executable, "-P", "-m", "firstsight.flows.server.process"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    atexit.register(server.communicate)  # closes its input, and waits
    assert server.stdout
    return server.stdout.readline().decode().strip()
