"""Serving the deployments from this process, with a Prefect server of its own if none is configured."""

import logging
import pkgutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import prefect
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.deployments.runner import RunnerDeployment
from prefect.settings import get_current_settings, temporary_settings
from prefect.types.entrypoint import EntrypointType

from firstsight.flows.deployments import DEPLOYMENTS
from firstsight.pipelines.production.deployment_file import read_deployments
from firstsight.pipelines.runtime.faults import InputError

log = logging.getLogger(__name__)

_HOST = "127.0.0.1"


def serve(file: str | None = None, port: int = 4200) -> None:
    """Run deployments as they are triggered or fall due, until interrupted."""
    deployments = [_prepare(entry) for entry in (read_deployments(file) if file else DEPLOYMENTS)]
    with _server(port) as url:
        names = "".join(f"\n  prefect deployment run {entry.full_name}" for entry in deployments)
        log.info("Serving. With PREFECT_API_URL=%s, trigger one from the UI or by:%s", url, names)
        prefect.serve(*deployments, print_starting_message=False)


def _prepare(entry: dict[str, Any]) -> RunnerDeployment:
    options = {key: value for key, value in entry.items() if key not in ("entrypoint", "work_pool")}
    try:
        if isinstance(limit := options.get("concurrency_limit"), dict):
            options["concurrency_limit"] = ConcurrencyLimitConfig(**limit)
        options["schedules"] = [_schedule(**schedule) for schedule in options.get("schedules") or []]
        flow = pkgutil.resolve_name(entry["entrypoint"])
        # Stopping pauses the schedules, so that no backlog builds up; starting must undo that.
        return RunnerDeployment.from_flow(
            flow, **options, paused=False, entrypoint_type=EntrypointType.MODULE_PATH
        )
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"deployment {entry['name']}: {error}. Compare it with deploy/prefect.yaml"
        ) from None


def _schedule(active: bool = True, **timing: Any) -> dict[str, Any]:
    return {"schedule": timing, "active": active}


@contextmanager
def _server(port: int) -> Iterator[str]:
    if configured := get_current_settings().api.url:
        if not _answers():
            raise InputError("no Prefect server answers at PREFECT_API_URL: start it, or unset that setting")
        yield configured
        return
    try:
        socket.create_server((_HOST, port)).close()
    except OSError:
        raise InputError(f"port {port} is in use: choose another --port, or set PREFECT_API_URL") from None
    url = f"http://{_HOST}:{port}/api"
    command = [sys.executable, "-m", "prefect", "server", "start", "--host", _HOST, "--port", str(port)]
    log.info("Starting a Prefect server at http://%s:%s", _HOST, port)
    with _deaf_to_ctrl_c(command) as server, temporary_settings({"api.url": url}):
        try:
            while not _answers():
                if server.poll() is not None:
                    raise InputError("the Prefect server stopped: run `prefect server start` to see why")
                time.sleep(0.5)
            yield url
        finally:
            server.terminate()
            server.wait()


def _deaf_to_ctrl_c(command: list[str]) -> subprocess.Popen[bytes]:
    """The server must outlast the runner, which tells it of stopped runs and paused schedules."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _answers() -> bool:
    with prefect.get_client(sync_client=True) as client:
        return client.api_healthcheck() is None
