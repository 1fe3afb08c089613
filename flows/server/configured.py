"""Whether a run has a Prefect server to report to. Prefect takes a second to import, so it is asked last."""

import os
import re
import sys
from pathlib import Path

from firstsight.flows.server.proxies import bypass_proxy_for_loopback

# The variables that can name a server, a file of profiles, or a plugin that names one.
_VARIABLES = re.compile(r"PREFECT_(API|PROFILES_PATH|\w*PLUGINS)", re.IGNORECASE)


def server_url() -> str | None:
    """The URL of the API that Prefect's settings name, if any."""
    if "prefect" not in sys.modules and not _has_prefect_settings():
        return None
    from prefect.settings import get_current_settings

    bypass_proxy_for_loopback()  # again, since a notebook may set its proxy after its imports
    return get_current_settings().api.url or None


def in_flow_run() -> bool:
    context = sys.modules.get("prefect.context")
    return bool(context and context.FlowRunContext.get())


def reports_to_prefect() -> bool:
    """A run that a user's own flow starts is part of that flow, even on Prefect's temporary server."""
    return bool(server_url()) or in_flow_run()


def _has_prefect_settings() -> bool:
    """Whether any of the places from which Prefect reads its settings could name a server."""
    home = os.path.expanduser(os.environ.get("PREFECT_HOME") or "~/.prefect")
    return (
        any(value and _VARIABLES.match(name) for name, value in os.environ.items())
        or any(map(os.path.exists, [f"{home}/profiles.toml", "prefect.toml"]))
        or any(map(_mentions_prefect, [".env", "pyproject.toml"]))
    )


def _mentions_prefect(file: str) -> bool:
    return os.path.isfile(file) and os.access(file, os.R_OK) and b"prefect" in Path(file).read_bytes().lower()
