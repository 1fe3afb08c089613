"""The deployments, declared once. Running this module prints them as ``deploy/prefect.yaml``."""

from typing import Any

import yaml

_HEADER = """\
# Made by `python -m firstsight.flows.deployments`. In a copy, give a scheduled deployment its parameters
# and set `active: true`; then use it with `prefect deploy` or `firstsight serve --deployments`.
"""

ANCHOR = "2020-01-01T00:00:00Z"
"""Where intervals are counted from. Prefect's default is now, so each start would put off a daily run."""

ONE_AT_A_TIME = {"limit": 1, "collision_strategy": "ENQUEUE"}


def _deployment(job: str, name: str, minutes: int | None = None) -> dict[str, Any]:
    return {
        "name": f"{job}-{name}",
        "entrypoint": f"firstsight.flows.deployed_{job}.{name}",
        "parameters": {},
        # A schedule starts off, because a run needs paths that only the user knows.
        "schedules": [{"interval": 60 * minutes, "anchor_date": ANCHOR, "active": False}] if minutes else [],
        "concurrency_limit": dict(ONE_AT_A_TIME),
        "work_pool": {"name": "firstsight"},
    }


DEPLOYMENTS = [
    _deployment("trends", "refit", minutes=24 * 60),
    _deployment("trends", "update", minutes=5),
    _deployment("images", "fit"),
    _deployment("images", "predict", minutes=15),
    _deployment("series", "classify"),
    _deployment("series", "distances"),
]


def as_yaml() -> str:
    content = {"name": "firstsight", "pull": [], "deployments": DEPLOYMENTS}
    return f"{_HEADER}{yaml.safe_dump(content, sort_keys=False)}"


if __name__ == "__main__":
    print(as_yaml(), end="")
