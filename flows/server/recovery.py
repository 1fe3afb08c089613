"""Picking a deployment up where an earlier `serve`, or its server, stopped."""

import logging
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import IntervalSchedule
from prefect.exceptions import PrefectHTTPStatusError
from prefect.states import Crashed

log = logging.getLogger(__name__)

_LEASE_SECONDS = 300  # what Prefect's flow engine asks for at each renewal


def free_dead_slots(client: SyncPrefectClient, deployment: DeploymentResponse) -> None:
    """End the runs whose lease on a concurrency slot is gone, and free their slots.

    A Prefect server keeps used slots in its database but leases in memory. After it has restarted, nothing
    else would ever free the slot of a run that died with it.
    """
    if (limit := deployment.global_concurrency_limit) is None:
        return
    active = _runs(client, deployment, state={"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}})
    dead = [run for run in active if not _has_lease(client, run)]
    for run in dead:
        log.warning("Run %s of %s was cut short. The next run finishes its work", run.name, deployment.name)
        client.set_flow_run_state(
            run.id, Crashed(message="Its process or its server was killed."), force=True
        )
    if limit.active_slots != (alive := len(active) - len(dead)):
        client.update_global_concurrency_limit(limit.name, GlobalConcurrencyLimitUpdate(active_slots=alive))


def catch_up(client: SyncPrefectClient, deployment: DeploymentResponse) -> None:
    """Run once now for each interval schedule whose latest run was missed or cut short."""
    now = datetime.now(UTC)
    for entry in deployment.schedules:
        timing = entry.schedule
        if not (entry.active and isinstance(timing, IntervalSchedule) and deployment.created):
            continue
        due = now - timedelta(seconds=now.timestamp() - timing.anchor_date.timestamp()) % timing.interval
        since_due = {"after_": due, "before_": now}
        if deployment.created < due and not _runs(
            client, deployment, expected_start_time=since_due, state={"type": {"not_any_": ["CRASHED"]}}
        ):
            log.info("%s was due at %s UTC, and runs now", deployment.name, f"{due:%Y-%m-%d %H:%M}")
            client.create_flow_run_from_deployment(deployment.id, parameters=entry.parameters)


def _runs(client: SyncPrefectClient, deployment: DeploymentResponse, **criteria: object) -> list[FlowRun]:
    wanted = FlowRunFilter.model_validate({"deployment_id": {"any_": [deployment.id]}, **criteria})
    return client.read_flow_runs(flow_run_filter=wanted)


def _has_lease(client: SyncPrefectClient, run: FlowRun) -> bool:
    """Renewing a lease is the API's only way to ask whether it exists."""
    if not (lease := run.state and run.state.state_details.deployment_concurrency_lease_id):
        return False
    try:
        client.renew_concurrency_lease(lease, _LEASE_SECONDS)
    except PrefectHTTPStatusError as error:
        if error.response.status_code in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            return False
        raise
    return True
