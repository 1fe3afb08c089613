import os
import shutil
import socket

import pytest

import firstsight.flows  # noqa: F401  (turns telemetry off)


@pytest.fixture
def out(fitted, tmp_path):
    """A copy of that folder."""
    return shutil.copytree(fitted.root / "out", tmp_path / "out")


@pytest.fixture
def site_env(tmp_path):
    """The environment of a machine on which no Prefect server is configured, and runs start promptly."""
    return {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"} | {
        "PREFECT_HOME": str(tmp_path / "prefect"),
        "PREFECT_SERVER_UI_ENABLED": "false",
        "PREFECT_RUNNER_POLL_FREQUENCY": "1",
        "PREFECT_WORKER_QUERY_SECONDS": "1",
    }


@pytest.fixture
def own_address():
    """A port that the test holds and never listens on, for URLs that should not be opened."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"
