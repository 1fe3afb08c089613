"""A pipeline step as a Prefect task."""

import logging
from collections.abc import Callable
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

log = logging.getLogger(__name__)

_RETRY_SECONDS = [5.0, 30.0, 120.0]
_LASTING = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)


def _may_pass(_task: Any, _run: Any, state: Any) -> bool:
    """A lost connection or a full disk may be gone in a minute; bad input or a missing file will not."""
    error = state.result(raise_on_failure=False)
    if passing := isinstance(error, OSError) and not isinstance(error, _LASTING):
        log.warning("Trying again after: %s", error)
    return passing


def run_step(name: str, step: Callable[..., Any], *paths: Any, **options: Any) -> None:
    """Run a step as a task. Steps hand each other paths, and a retry resumes where the store left off."""

    @task(
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(_RETRY_SECONDS),
        retry_delay_seconds=_RETRY_SECONDS,
        retry_condition_fn=_may_pass,
    )
    def call() -> None:
        step(*paths, **options)

    call()
