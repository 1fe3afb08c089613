"""Going on after a server, or `serve`, was killed or stopped."""

import os
import socketserver
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.settings import temporary_settings
from prefect.states import Pending, Running

from firstsight.flows import events
from firstsight.flows.deployments import DEPLOYMENTS
from firstsight.flows.server.proxies import bypass_proxy_for_loopback
from firstsight.flows.server.serving import prepare, resume

from support.servers import free_ports, prefect_at

PATHS = {"sources": ["dumps"], "out": "run"}


@contextmanager
def killed_afterwards(folder, env):
    """A client of a server that keeps its database in `folder`, and gets SIGKILL at the end."""
    (port,) = free_ports(1)
    with (
        prefect_at(port, folder, env, "--no-ui"),
        temporary_settings({"api.url": f"http://127.0.0.1:{port}/api"}),
        get_client(sync_client=True) as client,
    ):
        yield client


def start(client, entry):
    """What `serve` does for a deployment before it takes runs."""
    resume(client, deployment := prepare(entry).apply())
    return deployment


def begin_run(client, deployment):
    run = client.create_flow_run_from_deployment(deployment, parameters=PATHS)
    if (state := client.set_flow_run_state(run.id, Pending()).state).is_pending():
        state = client.set_flow_run_state(run.id, Running()).state
    return run.id, state.name


@pytest.mark.slow
def test_a_killed_server_keeps_the_alerts_it_confirmed_and_its_deployments_resume(tmp_path, site_env):
    alerts = [events.make_event("alert", "run", {}, f"a{number}") for number in range(63)]
    with killed_afterwards(tmp_path / "server", site_env) as client:
        dead, state = begin_run(client, start(client, DEPLOYMENTS[1]))
        assert state == "Running"
        events.emit_durably(alerts)
    with killed_afterwards(tmp_path / "server", site_env) as client:
        query = {"filter": {"event": {"name": ["firstsight.alert"]}}}
        assert client.request("POST", "/events/filter", json=query).json()["total"] == len(alerts)

        deployment = prepare(DEPLOYMENTS[1]).apply()
        assert begin_run(client, deployment)[1] == "AwaitingConcurrencySlot"
        resume(client, deployment)
        assert client.read_flow_run(dead).state.is_crashed()
        alive, state = begin_run(client, deployment)
        assert state == "Running"

        resume(client, deployment)
        assert client.read_flow_run(alive).state.is_running()
        assert begin_run(client, deployment)[1] == "AwaitingConcurrencySlot"


def test_an_event_that_the_server_has_is_not_sent_again_and_one_that_it_lost_is_a_fault(
    prefect_server, monkeypatch
):
    first, second = (events.make_event("test", "run", {}, uuid.uuid4().hex) for _ in range(2))
    events.emit_durably([first])
    emitted = []
    monkeypatch.setattr(events, "emit", emitted.extend)
    monkeypatch.setattr(events, "_STORE_SECONDS", 0.3)
    with pytest.raises(ConnectionError, match="has not stored 1 "):
        events.emit_durably([first, second])
    assert emitted == [second]


def test_a_restart_leaves_the_time_of_a_daily_run_and_a_schedule_keeps_its_slug_and_parameters(
    prefect_server,
):
    schedule = {"interval": 86_400, "slug": "daily", "parameters": PATHS}
    entry = DEPLOYMENTS[0] | {"name": uuid.uuid4().hex, "schedules": [schedule]}
    with get_client(sync_client=True) as client:
        for _ in range(2):
            (stored,) = client.read_deployment(start(client, entry)).schedules
            assert (stored.slug, stored.parameters, stored.active) == ("daily", PATHS, True)
            assert stored.schedule.anchor_date == datetime(2020, 1, 1, tzinfo=UTC)


def test_a_run_that_fell_due_while_nothing_served_is_made_up_for_once(prefect_server):
    entry = DEPLOYMENTS[0] | {"name": uuid.uuid4().hex, "schedules": []}
    with get_client(sync_client=True) as client:
        deployment = start(client, entry)
        time.sleep(0.1)
        schedule = {"interval": 86_400, "anchor_date": datetime.now(UTC), "parameters": PATHS}
        for _ in range(2):
            start(client, entry | {"schedules": [schedule]})
        due = {"deployment_id": {"any_": [deployment]}, "expected_start_time": {"before_": datetime.now(UTC)}}
        assert [run.parameters for run in client.read_flow_runs(flow_run_filter=FlowRunFilter(**due))] == [
            PATHS
        ]


def test_a_web_proxy_gets_none_of_a_runs_calls_to_a_local_server(trend_run, prefect_server, tmp_path):
    seen = []

    class Proxy(socketserver.StreamRequestHandler):
        def handle(self):
            seen.append(self.rfile.readline())
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        env |= dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], f"http://127.0.0.1:{proxy.server_address[1]}")
        args = ["run", trend_run.counts, "--model", trend_run.model, "--out", tmp_path / "run"]
        result = subprocess.run(
            [sys.executable, "-m", "firstsight", "trends", *args], env=env, capture_output=True
        )
        proxy.shutdown()
    assert (result.returncode, seen) == (0, []), result.stderr
    assert b"Error logging" not in result.stderr
    with get_client(sync_client=True) as client:
        assert str(tmp_path / "run") in [run.parameters.get("out") for run in client.read_flow_runs()]


@pytest.mark.parametrize(
    ("given", "wanted"), [("*", "*"), ("a.test, localhost", "a.test,localhost,127.0.0.1,::1")]
)
def test_the_hosts_that_already_bypass_the_proxy_still_do(monkeypatch, own_address, given, wanted):
    monkeypatch.setattr(os, "environ", {"http_proxy": f"http://{own_address}", "no_proxy": given})
    bypass_proxy_for_loopback()
    assert os.environ["no_proxy"] == wanted
