"""Starting a Prefect server for `serve` where none is configured. It lasts as long as this process."""

import atexit
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException

from prefect.logging.handlers import APILogHandler
from prefect.settings import get_current_settings, temporary_settings

from firstsight.flows.server.configured import server_url
from firstsight.pipelines.runtime.faults import InputError
from firstsight.pipelines.runtime.progress import progress

_HOST = "127.0.0.1"
_START_SECONDS = 300  # a judgement: a first start, which makes the database, is slow on a busy machine


@contextmanager
def prefect_server(port: int) -> Iterator[str]:
    """Run flows on the configured server, or else on a new one at `port`. Yields its API's URL."""
    if configured := server_url():
        yield configured
        return
    url = f"http://{_HOST}:{port}/api"
    _launch(port, url)
    with progress("Starting Prefect"):
        if not _answers(port):
            raise OSError(
                "the Prefect server did not start: run `prefect server start` to see why. Its database is "
                f"in {get_current_settings().home}; set PREFECT_HOME to use another folder"
            )
    with temporary_settings({"api.url": url, "client.server_version_check_enabled": False}):
        try:
            yield url
        finally:
            APILogHandler().flush()  # at exit, the server may be gone before the last messages are sent


def _answers(port: int) -> bool:
    """The port is open from the start, so this waits until the server is up or has failed."""
    try:
        with closing(HTTPConnection(_HOST, port, timeout=_START_SECONDS)) as connection:
            connection.request("GET", "/api/health")
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False


def _launch(port: int, url: str) -> None:
    try:
        listener = socket.create_server((_HOST, port))
    except OSError:
        raise InputError(f"port {port} is in use: choose another --port, or set PREFECT_API_URL") from None
    defaults = {
        "PREFECT_SERVER_UI_API_URL": url,
        # By default, any page that is open in the user's browser may read runs and start them.
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://{_HOST}:{port},http://localhost:{port}",
        # An update waits until its alerts are stored, which by default takes up to 5 seconds.
        "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1",
    }
    with listener:
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", "firstsight.flows.server.process", str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            env=defaults | os.environ,
            start_new_session=True,  # spared a terminal's Ctrl-C, it can record that the runs were stopped
        )
    atexit.register(server.communicate)  # closes its input, and waits
