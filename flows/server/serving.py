"""Serving the deployments from this process, with a Prefect server of its own if none is configured."""

import asyncio
import inspect
import logging
import pkgutil
from contextlib import suppress
from typing import Any, get_type_hints
from uuid import UUID

import prefect
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule, RRuleSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import TerminationSignal
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType
from pydantic import TypeAdapter, ValidationError

from firstsight.flows.deployments import ANCHOR, DEPLOYMENTS, ONE_AT_A_TIME
from firstsight.flows.server.launcher import prefect_server
from firstsight.flows.server.recovery import catch_up, free_dead_slots
from firstsight.pipelines.production.deployment_file import read_deployments
from firstsight.pipelines.runtime.faults import InputError

log = logging.getLogger(__name__)

_TIMINGS = {"interval": IntervalSchedule, "cron": CronSchedule, "rrule": RRuleSchedule}


def serve(file: str | None = None, port: int = 4200) -> None:
    """Run deployments as they are triggered or fall due, until interrupted."""
    deployments = [prepare(entry) for entry in (read_deployments(file) if file else DEPLOYMENTS)]
    with prefect_server(port) as url:
        with prefect.get_client(sync_client=True) as client:
            if client.api_healthcheck() is not None:
                raise InputError(
                    "no Prefect server answers at PREFECT_API_URL: start it, or unset that setting"
                )
            # Stopping pauses the schedules, so that no backlog builds up.
            runner = Runner(pause_on_shutdown=True, limit=None)
            for deployment in deployments:
                resume(client, UUID(str(runner.add_deployment(deployment))))
        names = "".join(f"\n  prefect deployment run {entry.full_name}" for entry in deployments)
        log.info("Serving. With PREFECT_API_URL=%s, trigger one from the UI or by:%s", url, names)
        with suppress(KeyboardInterrupt, TerminationSignal):
            asyncio.run(runner.start())


def prepare(entry: dict[str, Any]) -> RunnerDeployment:
    """A deployment that this process can run, from its entry in ``prefect.yaml``."""
    options = {key: value for key, value in entry.items() if key not in ("entrypoint", "work_pool")}
    options.setdefault("concurrency_limit", ONE_AT_A_TIME)
    try:
        if isinstance(limit := options.get("concurrency_limit"), dict):
            options["concurrency_limit"] = ConcurrencyLimitConfig(**limit)
        options["schedules"] = [_schedule(schedule) for schedule in options.get("schedules") or []]
        flow, parameters = pkgutil.resolve_name(entry["entrypoint"]), options.get("parameters") or {}
        _check_parameters(flow.fn, parameters, is_complete=False)
        for schedule in options["schedules"]:
            _check_parameters(flow.fn, parameters | schedule.parameters, is_complete=schedule.active)
        return RunnerDeployment.from_flow(
            flow, **options, paused=False, entrypoint_type=EntrypointType.MODULE_PATH
        )
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        reason = _explain(error) if isinstance(error, ValidationError) else error
        raise InputError(
            f"deployment {entry['name']}: {reason}. Compare it with deploy/prefect.yaml"
        ) from None


def resume(client: SyncPrefectClient, deployment_id: UUID) -> None:
    """Have the server refuse a run with an unknown parameter, and recover from the last stop."""
    deployment = client.read_deployment(deployment_id)
    schema = {**(deployment.parameter_openapi_schema or {}), "additionalProperties": False}
    client.update_deployment(deployment_id, DeploymentUpdate(parameter_openapi_schema=schema))
    free_dead_slots(client, deployment)
    catch_up(client, deployment)


def _schedule(entry: dict[str, Any]) -> DeploymentScheduleCreate:
    given = {key: value for key, value in entry.items() if value is not None}
    timing = {key: given.pop(key) for key in given.keys() - DeploymentScheduleCreate.model_fields.keys()}
    if len(kinds := timing.keys() & _TIMINGS.keys()) != 1:
        raise ValueError("a schedule needs exactly one of interval, cron and rrule")
    if "interval" in timing:
        timing.setdefault("anchor_date", ANCHOR)
    # `active` is always sent, or the server would keep the pause of the last stop.
    return DeploymentScheduleCreate(schedule=_TIMINGS[kinds.pop()](**timing), **{"active": True} | given)


def _check_parameters(function: Any, given: dict[str, Any], is_complete: bool) -> None:
    """Refuse parameters with which every run would fail. Unless `is_complete`, a trigger may add more."""
    accepted, types = inspect.signature(function).parameters, get_type_hints(function, include_extras=True)
    for name, value in given.items():
        if name not in accepted:
            raise ValueError(
                f'"{name}" is not a parameter. It takes {", ".join(accepted)}, with options under settings'
            )
        try:
            TypeAdapter(types.get(name, Any)).validate_python(value)
        except ValidationError as error:
            raise ValueError(_explain(error, name)) from None
    missing = [name for name, p in accepted.items() if p.default is p.empty and name not in given]
    if missing and is_complete:
        raise ValueError(f"its schedule is active, so it needs {' and '.join(missing)} in its parameters")


def _explain(error: ValidationError, *within: str) -> str:
    """Where each mistake is, and what. The values are left out, since one may be a secret."""
    return "; ".join(
        f"{'.'.join(map(str, (*within, *found['loc'])))}: {found['msg'].removeprefix('Value error, ')}"
        for found in error.errors()
    )
