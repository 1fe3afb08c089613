"""Reading a user's copy of ``prefect.yaml``."""

from typing import Any

import yaml

from firstsight.pipelines.runtime.cluster_class import refuse_secrets
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location

_KEYS = {
    "name",
    "entrypoint",
    "parameters",
    "schedules",
    "concurrency_limit",
    "work_pool",
    "description",
    "tags",
}


def read_deployments(path: str) -> list[dict[str, Any]]:
    file, cure = Location.of(path), "start from a copy of deploy/prefect.yaml"
    if (content := file.read()) is None:
        raise InputError(f"{file}: no such file: {cure}")
    try:
        entries = [dict(entry) for entry in yaml.safe_load(content)["deployments"]]
    except (yaml.YAMLError, KeyError, TypeError, ValueError):
        raise InputError(f"{file} is not YAML with a list of deployments: {cure}") from None
    seen = set()
    for number, entry in enumerate(entries, 1):
        if missing := {"name", "entrypoint"} - entry.keys():
            raise InputError(f"{file}: deployment {number} lacks {format_list(sorted(missing))}: {cure}")
        if stray := entry.keys() - _KEYS:
            raise InputError(
                f"{file}: `serve` does not take {format_list(stray)}: remove it, or use `prefect deploy`"
            )
        if (key := f"{entry['entrypoint']}/{entry['name']}") in seen:
            raise InputError(f'{file}: two deployments are called "{entry["name"]}": give each its own name')
        seen.add(key)
        refuse_secrets([entry.get("parameters"), entry.get("schedules")])
    return entries
