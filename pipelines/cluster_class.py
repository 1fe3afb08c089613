"""A Dask cluster that is started for one run, from any cluster class."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dask.config import expand_environment_variables
from pydantic import BaseModel, ConfigDict, Field

from firstsight.pipelines.settings import Settings
from firstsight.storage.errors import InputError
from firstsight.storage.locations import SECRET_URL

_SECRET_NAME = "[Ss]ecret|SECRET|[Pp]assword|PASSWORD|[Tt]oken|TOKEN|(api|access)_key|(API|ACCESS)_KEY"
_VARIABLE = r"^\$\{?\w+\}?$"


def _without_secrets(depth: int) -> dict[str, Any]:
    """A JSON schema, with which the Prefect server refuses a run before it stores the options."""
    inner = _without_secrets(depth - 1) if depth else {}
    return {
        "not": {"type": "string", "pattern": SECRET_URL},
        "patternProperties": {_SECRET_NAME: {"pattern": _VARIABLE}, "": inner},
        "items": inner,
    }


class Cluster(BaseModel):
    """A Dask cluster to start for the run, and to close after it."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    name: str = Field(description="The class, such as dask_kubernetes.operator.KubeCluster.")
    options: dict[str, Any] = Field(
        {},
        description="Its keyword arguments. Write a secret as $NAME, which is read from the environment.",
        json_schema_extra=_without_secrets(2),
    )
    adapt: dict[str, int] | None = Field(
        None, description="Scale between a minimum and a maximum of workers."
    )


@contextmanager
def start_cluster(cluster: Cluster | None, settings: Settings) -> Iterator[None]:
    """Make the cluster the one that steps run on."""
    if cluster is None:
        yield
        return
    if settings.scheduler or settings.workers:
        raise InputError(
            f"the cluster {cluster.name} takes the place of scheduler and workers: leave them out"
        )
    with _find_class(cluster.name)(**expand_environment_variables(cluster.options)) as started:
        if cluster.adapt:
            started.adapt(**cluster.adapt)
        with started.get_client():
            yield


def _find_class(name: str) -> Any:
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import {name} ({error}): install its package where the flow runs") from None
    if not (isinstance(found, type) and hasattr(found, "get_client")):
        raise InputError(f"{name} is not a Dask cluster class: name one such as distributed.LocalCluster")
    return found
