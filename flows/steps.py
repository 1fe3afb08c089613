"""A pipeline step as a Prefect task."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import deployment

from firstsight.pipelines.runtime.faults import ChangedSettingsError, is_transient
from firstsight.pipelines.runtime.run_folder import is_store

log = logging.getLogger(__name__)

_RETRY_SECONDS = [5.0, 30.0, 120.0]  # a judgement: together they outlast a restart or a dead run's lease

Result = TypeVar("Result")


def _is_transient(_task: Any, run: Any, state: Any) -> bool:
    error = state.result(raise_on_failure=False)
    # Deployments wait for a busy folder or an absent scheduler. A person at a terminal is told at once,
    # unless the step is already recovering from a fault.
    if transient := is_transient(error, wait_for_others=deployment.id is not None or run.run_count > 1):
        log.warning("Trying again after: %s", error)
    return transient


def run_step(name: str, step: Callable[..., Result], *paths: Any, **options: Any) -> Result:
    """Run a step as a task. Steps hand each other paths, and a retry resumes where the store left off."""

    @task(
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(_RETRY_SECONDS),
        retry_delay_seconds=_RETRY_SECONDS,
        retry_condition_fn=_is_transient,
    )
    def call() -> Result:
        return step(*paths, **options)

    return call()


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
