"""Starting a Prefect server where none is configured. It lasts as long as this process.

Prefect can start one itself, but only when the flow is called and after importing the whole server in the
caller too. That one also prints a traceback on Ctrl-C, and outlives a caller that is killed.

This module imports nothing heavy until the server has been launched, so that the two start side by side.
"""

import atexit
import functools
import importlib
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from multiprocessing.connection import wait

from firstsight.flows.server.proxies import bypass_proxy_for_loopback

_HOST = "127.0.0.1"
_START_SECONDS = 300  # a judgement: a first start, which makes the database, is slow on a busy machine
_SERVER_DEFAULTS = {
    # An update waits until its alerts are stored, which by default takes up to 5 seconds.
    "full": {"PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1"},
    # A run needs no automations and no blocks. A memo would tell the next server that it has the blocks.
    "ephemeral": {
        "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    },
}
# Slow imports that a flow would otherwise make on its way, the surest first.
_WHILE_WAITING = ("prefect.task_engine", "fastapi.encoders", "dask.array", "scipy.optimize", "scipy.stats")


def start_early() -> None:
    """Let the server start on another core while this process does its imports.

    If one of Prefect's files of settings turns out to name a server, the new one ends by itself.
    """
    if not os.environ.get("PREFECT_API_URL"):
        _launch(None)


@contextmanager
def prefect_server(port: int | None = None) -> Iterator[str]:
    """Run flows on the configured server, or else on one that is started here. Yields its API's URL.

    With a `port`, the new server has Prefect's UI and scheduler. Without, it only records runs.
    """
    from prefect.logging.handlers import APILogHandler
    from prefect.settings import get_current_settings, temporary_settings

    from firstsight.pipelines.runtime.progress import progress

    bypass_proxy_for_loopback()  # again, since a notebook may set its proxy after its imports
    if configured := get_current_settings().api.url:
        yield configured
        return
    own_port = _launch(port)
    with progress("Starting Prefect"):
        if not _answers(own_port):
            _launch.cache_clear()
            raise OSError(
                "the Prefect server did not start: run `prefect server start` to see why. Its database is "
                f"in {get_current_settings().home}; set PREFECT_HOME to use another folder"
            )
    with temporary_settings({"api.url": _url(own_port), "client.server_version_check_enabled": False}):
        try:
            yield _url(own_port)
        finally:
            APILogHandler().flush()  # at exit, the server may be gone before the last messages are sent


def _url(port: int) -> str:
    return f"http://{_HOST}:{port}/api"


def _answers(port: int) -> bool:
    """The port is open from the start, so this waits until the server is up or has failed."""
    try:
        with closing(HTTPConnection(_HOST, port, timeout=_START_SECONDS)) as connection:
            connection.request("GET", "/api/health")
            for module in _WHILE_WAITING:
                if not wait([connection.sock], timeout=0):
                    importlib.import_module(module)
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False


@functools.cache
def _launch(port: int | None) -> int:
    try:
        listener = socket.create_server((_HOST, port or 0))
    except OSError:
        from firstsight.pipelines.runtime.faults import InputError

        raise InputError(f"port {port} is in use: choose another --port, or set PREFECT_API_URL") from None
    with listener:
        own_port, kind = int(listener.getsockname()[1]), "full" if port else "ephemeral"
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", "firstsight.flows.server.process", str(listener.fileno()), kind],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            env={"PREFECT_SERVER_UI_API_URL": _url(own_port), **_SERVER_DEFAULTS[kind], **os.environ},
            start_new_session=True,  # spared a terminal's Ctrl-C, it can record that the run was stopped
        )
    atexit.register(server.communicate)  # closes its input, and waits
    return own_port
