"""Starting a Prefect server where none is configured. It lasts as long as this process.

Prefect can start one itself, but only when the flow is called and after importing the whole server in the
caller too. That one also prints a traceback on Ctrl-C, and outlives a caller that is killed.
"""

import atexit
import functools
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
from prefect.logging.handlers import APILogHandler
from prefect.settings import get_current_settings, temporary_settings

from firstsight.flows.server.proxies import bypass_proxy_for_loopback
from firstsight.pipelines.runtime.faults import InputError
from firstsight.pipelines.runtime.progress import progress

_HOST = "127.0.0.1"
_START_SECONDS = 300  # a judgement: a first start, which makes the database, is slow on a busy machine
# An update waits until its alerts are stored, which by default takes up to 5 seconds.
_SERVER_DEFAULTS = {"PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1"}


def start_early() -> None:
    """Let the server start on another core while this process does its imports."""
    if not get_current_settings().api.url:
        _launch(None)


@contextmanager
def prefect_server(port: int | None = None) -> Iterator[str]:
    """Run flows on the configured server, or else on one that is started here. Yields its API's URL.

    With a `port`, the new server has Prefect's UI and scheduler. Without, it only records runs.
    """
    bypass_proxy_for_loopback()  # again, since a notebook may set its proxy after its imports
    if configured := get_current_settings().api.url:
        yield configured
        return
    url = _launch(port)
    try:
        with progress("Starting Prefect"):  # the port is open from the start, so this waits for the answer
            httpx.get(f"{url}/health", timeout=_START_SECONDS, trust_env=False).raise_for_status()
    except httpx.HTTPError:
        _launch.cache_clear()
        raise OSError(
            "the Prefect server did not start: run `prefect server start` to see why. Its database is in "
            f"{get_current_settings().home}; set PREFECT_HOME to use another folder"
        ) from None
    with temporary_settings({"api.url": url}):
        try:
            yield url
        finally:
            APILogHandler().flush()  # at exit, the server may be gone before the last messages are sent


@functools.cache
def _launch(port: int | None) -> str:
    try:
        listener = socket.create_server((_HOST, port or 0))
    except OSError:
        raise InputError(f"port {port} is in use: choose another --port, or set PREFECT_API_URL") from None
    with listener:
        url = f"http://{_HOST}:{listener.getsockname()[1]}/api"
        arguments = [str(listener.fileno()), "full" if port else "ephemeral"]
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", "firstsight.flows.server.process", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            env={"PREFECT_SERVER_UI_API_URL": url, **_SERVER_DEFAULTS, **os.environ},
            start_new_session=True,  # spared a terminal's Ctrl-C, it can record that the run was stopped
        )
    atexit.register(server.communicate)  # closes its input, and waits
    return url
