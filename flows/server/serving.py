"""Serving the deployments from this process, with a Prefect server of its own if none is configured."""

import logging
import pkgutil
from typing import Any

import prefect
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.deployments.runner import RunnerDeployment
from prefect.types.entrypoint import EntrypointType

from firstsight.flows.deployments import DEPLOYMENTS
from firstsight.flows.server.launcher import prefect_server
from firstsight.pipelines.production.deployment_file import read_deployments
from firstsight.pipelines.runtime.faults import InputError

log = logging.getLogger(__name__)


def serve(file: str | None = None, port: int = 4200) -> None:
    """Run deployments as they are triggered or fall due, until interrupted."""
    deployments = [_prepare(entry) for entry in (read_deployments(file) if file else DEPLOYMENTS)]
    with prefect_server(port) as url:
        with prefect.get_client(sync_client=True) as client:
            fault = client.api_healthcheck()
        if fault is not None:
            raise InputError("no Prefect server answers at PREFECT_API_URL: start it, or unset that setting")
        names = "".join(f"\n  prefect deployment run {entry.full_name}" for entry in deployments)
        log.info("Serving. With PREFECT_API_URL=%s, trigger one from the UI or by:%s", url, names)
        prefect.serve(*deployments, print_starting_message=False)


def _prepare(entry: dict[str, Any]) -> RunnerDeployment:
    """A deployment that this process can run, from its entry in ``prefect.yaml``."""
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
