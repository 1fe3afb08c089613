"""Running a job and its steps: as a Prefect flow and its tasks if there is a server, and else as calls.

A server that lasted only for one run would show its records to nobody, and take longer than a small job.
"""

import logging
import time
from collections.abc import Callable
from typing import Any, TypeVar

from firstsight.flows.server.configured import in_flow_run, reports_to_prefect
from firstsight.pipelines.runtime.faults import ChangedSettingsError, is_transient
from firstsight.pipelines.runtime.run_folder import is_store

log = logging.getLogger(__name__)

_RETRY_SECONDS = [5.0, 30.0, 120.0]  # a judgement: together they outlast a restart or a dead run's lease

Result = TypeVar("Result")


def run_flow(name: str, job: Callable[..., None], *parameters: Any) -> None:
    if reports_to_prefect():
        from prefect import flow

        job = flow(name=name, persist_result=False)(job)
    job(*parameters)


def run_step(name: str, step: Callable[..., Result], *paths: Any, **options: Any) -> Result:
    """Run a step, and again after a transient fault. A retry resumes where the step's store left off."""

    def call() -> Result:
        return step(*paths, **options)

    if in_flow_run():
        return _as_task(name, call)
    for retries, seconds in enumerate(_RETRY_SECONDS):
        try:
            return call()
        except Exception as error:
            if not _should_retry(error, retries, is_deployed=False):
                raise
        time.sleep(seconds)
    return call()


def _as_task(name: str, call: Callable[[], Result]) -> Result:
    """Prefect does the retries here, so that its UI shows them."""
    from prefect import task
    from prefect.cache_policies import NO_CACHE
    from prefect.runtime import deployment

    def should_retry(_task: Any, run: Any, state: Any) -> bool:
        return _should_retry(state.result(raise_on_failure=False), run.run_count - 1, bool(deployment.id))

    return task(
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(_RETRY_SECONDS),
        retry_delay_seconds=_RETRY_SECONDS,
        retry_condition_fn=should_retry,
    )(call)()


def _should_retry(error: BaseException, retries: int, is_deployed: bool) -> bool:
    # Deployments wait for a busy folder or an absent scheduler. A person at a terminal is told at once,
    # unless the step is already recovering from a fault.
    if transient := is_transient(error, wait_for_others=is_deployed or retries > 0):
        log.warning("Trying again after: %s", error)
    return transient


def rebuilding(step: Callable[..., Result]) -> Callable[..., Result]:
    """The step, for an output that can be derived again: one made with other settings is replaced."""

    def call(*paths: Any, **options: Any) -> Result:
        try:
            return step(*paths, **options)
        except ChangedSettingsError:
            log.info("The settings have changed: building again")
            return step(*paths, **options | {"overwrite": True})

    return call


def run_ingest(ingest: Callable[..., Any], sources: list[str], store: str, **options: Any) -> str:
    """Ingest the sources into `store`, and return its path. A source that is a store is used as it is."""

    def step() -> str:
        if is_store(sources):
            return sources[0]
        ingest(sources, store, **options)
        return store

    return run_step("ingest", step)
