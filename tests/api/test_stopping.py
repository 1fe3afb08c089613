"""Ctrl-C, as a terminal sends it: to the command's whole process group."""

import itertools
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import httpx
import numpy as np
import psutil
import pytest
import xarray as xr

import firstsight

from support.prefect_api import trigger
from support.servers import PYTHON, free_ports, wait_for

COMMAND = [*PYTHON, "firstsight"]
STUCK = """
import subprocess, sys, tempfile, time
from firstsight.process import own_process
with own_process(grace_seconds=float(sys.argv[1])):
    tempfile.mkdtemp()
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    while True:
        try:
            open("waiting", "a").write("."); time.sleep(600)
        except KeyboardInterrupt:
            pass
"""


@contextmanager
def started(command, folder, **variables):
    """A process, by default with no Prefect server. Afterwards, nothing that it started may be left."""
    (scratch := folder / "tmp").mkdir(exist_ok=True)
    env = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    env |= {"TMPDIR": str(scratch), "PREFECT_HOME": str(folder / "prefect"), **variables}
    process = subprocess.Popen(
        list(map(str, command)),
        cwd=folder,
        env=env,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )
    process.family = set()
    try:
        yield process
        assert [child.cmdline() for child in process.family if _alive(child)] == []
    finally:
        if process.poll() is None:
            process.family |= set(psutil.Process(process.pid).children(recursive=True))
            process.kill()
        for child in filter(_alive, process.family):
            child.kill()
        process.communicate()


def _alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def signal_when(ready, process, number=signal.SIGINT):
    wait_for(lambda: process.poll() is not None or ready(), pause=0.01)  # the work must not end first
    assert process.poll() is None, process.stderr.read()
    process.family |= set(psutil.Process(process.pid).children(recursive=True))
    os.killpg(process.pid, number)


def check_stopped(process, folder, code=130):
    said = process.communicate(timeout=90)[1]
    assert "Traceback" not in said, said
    assert said.endswith("Stopped.\n"), said
    assert process.returncode == code
    assert os.listdir(folder / "tmp") == []
    return said


def run_states(folder):
    with closing(sqlite3.connect(folder / "prefect/prefect.db")) as database:
        return [state for (state,) in database.execute("SELECT state_type FROM flow_run")]


@pytest.mark.parametrize(("grace", "presses"), [(0.2, 1), (600, 2)])
def test_work_that_will_not_stop_is_ended_by_the_deadline_or_a_second_press(tmp_path, grace, presses):
    with started([sys.executable, "-c", STUCK, grace], tmp_path) as process:
        for press in range(presses):
            mark = tmp_path / "waiting"
            signal_when(lambda press=press, mark=mark: mark.exists() and mark.stat().st_size > press, process)
        assert check_stopped(process, tmp_path) == "Stopped.\n"
        assert process.family


@pytest.mark.parametrize("where", ["threads", pytest.param("cluster", marks=pytest.mark.slow)])
def test_a_step_stops_with_no_store_to_misread_and_then_resumes(tmp_path, request, where):
    values = np.random.default_rng(0).random((2100, 2000), np.float32)
    np.save(tmp_path / "q.npy", values[:, :100])
    np.save(tmp_path / "r.npy", values)
    options = (
        ["--workers", 1] if where == "threads" else ["--scheduler", request.getfixturevalue("scheduler")]
    )
    out = tmp_path / "out.zarr"
    command = [*COMMAND, "series", "distances", "q.npy", "r.npy", "--out", out, *options]
    with started(command, tmp_path) as process:
        signal_when((out / "distance").exists, process)
        assert check_stopped(process, tmp_path) == "Stopped.\n"
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(out)
    done = firstsight.series.distances(tmp_path / "q.npy", tmp_path / "r.npy", out)["distance"].values
    assert np.isfinite(done).all()
    assert done.diagonal().max() < 1e-6


@pytest.mark.slow
def test_a_run_stops_at_any_signal_tells_its_server_and_then_resumes(trend_run, prefect_server, tmp_path):
    command = [*COMMAND, "trends", "run", trend_run.dump, "--onsets", trend_run.onsets, "--out", "run"]
    fitting = tmp_path / "run/model.zarr/_firstsight/lease.json"
    begun = fitting.with_name("zarr.json")  # written once the lease is wholly taken
    for url, number in itertools.product(["", prefect_server], [signal.SIGINT, signal.SIGTERM]):
        with started(command, tmp_path, PREFECT_API_URL=url) as process:
            signal_when(begun.exists, process, number)
            check_stopped(process, tmp_path, 128 + number)
        assert not fitting.exists()
        begun.unlink()
    runs = httpx.post(f"{prefect_server}/flow_runs/filter", trust_env=False).json()
    own = [run for run in runs if run["parameters"].get("out") == str(tmp_path / "run")]
    assert [run["state_type"] for run in own] == ["CRASHED", "CRASHED"]

    with started(command, tmp_path) as process:
        signal_when(fitting.exists, process, signal.SIGKILL)
    with started([*command, "--no-backtest"], tmp_path) as process:
        assert process.wait() == 0
    assert xr.open_zarr(tmp_path / "run/scores.zarr")["alert"].equals(xr.open_zarr(trend_run.scores)["alert"])


@pytest.mark.slow
def test_serve_stops_with_its_server_and_with_a_run_on_a_local_cluster(tmp_path):
    (port,) = free_ports(1)
    command, api = [*COMMAND, "serve", "--port", port], f"http://127.0.0.1:{port}/api"
    with started(command, tmp_path) as process:
        signal_when((tmp_path / "prefect/prefect.db").exists, process)
        check_stopped(process, tmp_path)

    def is_up(client):
        with suppress(httpx.TransportError):
            return client.get("health").is_success

    np.save(values := tmp_path / "values.npy", np.random.default_rng(0).random((6000, 700), np.float32))
    np.save(queries := tmp_path / "queries.npy", np.load(values)[:, :100])
    local = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    parameters = {
        "queries": str(queries),
        "references": str(values),
        "out": str(tmp_path / "out.zarr"),
        "cluster": {"name": "distributed.LocalCluster", "options": local},
    }
    with started(command, tmp_path) as process, httpx.Client(base_url=api, timeout=60) as client:
        wait_for(lambda: is_up(client))
        trigger(client, "series-distances", **parameters).raise_for_status()
        signal_when((tmp_path / "out.zarr/distance").exists, process)
        check_stopped(process, tmp_path)
        assert len(process.family) >= 3
    assert run_states(tmp_path) in (["CRASHED"], ["CANCELLED"])
    with closing(sqlite3.connect(tmp_path / "prefect/prefect.db")) as database:
        assert set(database.execute("SELECT paused FROM deployment")) == {(1,)}
