"""Real parts for the tests, all on loopback with telemetry off."""

import gc
import os
import tempfile
import uuid
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

# Before NumPy is loaded. Each core has a process of tests, and these pools' idle threads spin.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

from support.servers import PYTHON, dask_cluster, free_ports, prefect_at, running

pytest_plugins = ["support.runs"]

_PREFECT_HOME = tempfile.TemporaryDirectory(prefix="firstsight-prefect-")
for name in [name for name in os.environ if name.startswith(("AWS_", "PREFECT_"))]:
    del os.environ[name]
os.environ.update(
    PREFECT_HOME=_PREFECT_HOME.name,
    PREFECT_SERVER_REGISTER_BLOCKS_ON_START="false",  # no test uses one, and they slow a server's first start
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    NUMBA_BOUNDSCHECK="1",
    # An idle cluster would otherwise take a twentieth of a core to watch itself.
    DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL="1s",
    DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED="False",
)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process that a test starts compiles its imports
os.fsync = lambda descriptor: (
    None
)  # no test cuts the power, and waiting for the disk took a tenth of the time

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=HealthCheck,
)
settings.load_profile("seeded")

(_S3_PORT,) = free_ports(1)
os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{_S3_PORT}"


# Each of these compiles a family of kernels. Started side by side, they leave both cached for the rest.
# Other files follow by name, so the slow ones in flows/ come early and the quick ones in storage/ last.
_FIRST = ("tests/kernels/test_exactness.py", "tests/pipelines/trends/test_fit.py")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(_FIRST))
    gc.collect()
    gc.freeze()  # the imports' objects, which every full collection would walk again
    gc.set_threshold(20_000)


def pytest_make_parametrize_id(val, argname):
    """Every process must name a test alike, and the bytes of a gzip or zip file hold the time."""
    return f"{argname}-bytes" if isinstance(val, bytes) else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("encoders") and not find_spec("sentence_transformers"):
        pytest.skip("the extra `encoders` is not installed")


@pytest.fixture(scope="session")
def data():
    """The folder of real data, which is not part of the project."""
    if not (folder := os.environ.get("FIRSTSIGHT_DATA")):
        pytest.skip("the real data is absent: set FIRSTSIGHT_DATA")
    return Path(folder)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    command = [*PYTHON, "moto.server", "-H", "127.0.0.1", "-p", _S3_PORT]
    with running(command, tmp_path_factory.mktemp("s3"), port=_S3_PORT):
        yield


@pytest.fixture
def bucket(s3_server):
    """The URL of an empty S3 bucket."""
    import s3fs

    name = uuid.uuid4().hex
    s3fs.S3FileSystem().mkdir(name)
    return f"s3://{name}"


@pytest.fixture(scope="session")
def scheduler(tmp_path_factory):
    """The address of a Dask cluster with two worker processes."""
    from distributed import Client

    with dask_cluster(tmp_path_factory.mktemp("dask")) as (address, _):
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address


@pytest.fixture(scope="session")
def prefect_process(tmp_path_factory):
    """The URL of a Prefect server's API."""
    import firstsight.flows  # noqa: F401  (turns telemetry off)

    (port,) = free_ports(1)
    env = os.environ | {"PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "0.2"}
    with prefect_at(port, tmp_path_factory.mktemp("prefect"), env, "--no-ui"):
        from prefect.logging.handlers import APILogHandler

        yield f"http://127.0.0.1:{port}/api"
        APILogHandler().flush()  # at exit the server would be gone


@pytest.fixture
def prefect_server(prefect_process, monkeypatch):
    """The test's flows report to that server, as do those of the processes that it starts."""
    from prefect.settings import temporary_settings

    with temporary_settings({"api.url": prefect_process}):
        monkeypatch.setenv("PREFECT_API_URL", prefect_process)
        yield prefect_process


@pytest.fixture
def cli(capsys):
    """Runs `firstsight ARGS` in this process; gives its exit code, stdout and stderr."""
    from firstsight.cli import main

    def run(*args):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return run
