"""A Dask cluster that is started for one run, from any cluster class."""

import pkgutil
import re
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dask.config import expand_environment_variables
from pydantic import BaseModel, ConfigDict, Field, field_validator

from firstsight.pipelines.runtime.settings import Settings
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import SECRET_URL, refuse_secret

# Kubernetes calls the name of a stored secret secretName, and refers to it by secretRef or secretKeyRef.
_SECRET_NAME = (
    "([Ss]ecret|SECRET)(?!Name|_name)|[Pp]assword|PASSWORD|[Tt]oken|TOKEN"
    "|([Aa]pi|[Aa]ccess|[Pp]rivate)[_-]?[Kk]ey|(API|ACCESS|PRIVATE)_KEY"
)
_VARIABLE = r"^\$\{?\w+\}?$"
_SCHEMA_DEPTH = 2  # nested levels that the server checks; a judgement, as each doubles the schema


def _without_secrets(depth: int) -> dict[str, Any]:
    """A JSON schema, with which the Prefect server refuses a run before it stores the options."""
    inner = _without_secrets(depth - 1) if depth else {}
    return {
        "not": {"type": "string", "pattern": SECRET_URL},
        "patternProperties": {_SECRET_NAME: {"pattern": _VARIABLE}, "": inner},
        "items": inner,
    }


def refuse_secrets(value: Any, name: str = "") -> None:
    """Refuse a secret that is written out, at any depth, since Prefect keeps a run's parameters."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            # Kubernetes lists variables as pairs of name and value.
            refuse_secrets(item, str(value.get("name") if key == "value" else key))
    elif isinstance(value, list | tuple):
        for item in value:
            refuse_secrets(item)
    elif isinstance(value, str):
        refuse_secret(value)
        for variable, assigned in re.findall(r"([\w-]+)=([^\s=]+)", value):  # as in "export NAME=value"
            refuse_secrets(assigned.strip("\"'"), variable)
        if re.search(_SECRET_NAME, name) and not re.search(_VARIABLE, value):
            raise InputError(
                f"{name} is written out in a parameter, which Prefect would keep: "
                "put it in an environment variable where the flow runs, and write $NAME in its place"
            )


class Cluster(BaseModel):
    """A Dask cluster to start for the run, and to close after it."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    name: str = Field(description="The class, such as dask_kubernetes.operator.KubeCluster.")
    options: dict[str, Any] = Field(
        {},
        description="Its keyword arguments. Write a secret as $NAME, which is read from the environment.",
        json_schema_extra=_without_secrets(_SCHEMA_DEPTH),
    )
    adapt: dict[str, int] | None = Field(
        None, description="Scale between a minimum and a maximum of workers."
    )

    @field_validator("options")
    @classmethod
    def _no_secrets(cls, options: dict[str, Any]) -> dict[str, Any]:
        refuse_secrets(options)
        return options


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
        with started.get_client() as client:
            client.register_worker_callbacks(_ignore_ctrl_c)
            yield


def _ignore_ctrl_c() -> None:
    """A terminal signals local workers too. The run closes them itself, without their tracebacks."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_IGN)


def _find_class(name: str) -> Any:
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import {name} ({error}): install its package where the flow runs") from None
    if not (isinstance(found, type) and hasattr(found, "get_client")):
        raise InputError(f"{name} is not a Dask cluster class: name one such as distributed.LocalCluster")
    return found
