"""`firstsight serve`, and the files in deploy/."""

import socket
from pathlib import Path

import httpx
import pandas as pd
import pytest
import yaml

from firstsight.flows.deployments import DEPLOYMENTS, as_yaml
from firstsight.flows.server.serving import prepare

from support.history import AWKWARD, between
from support.prefect_api import events, finish, trigger
from support.servers import PYTHON, free_ports, running, wait_for

DEPLOY = Path(__file__).parents[2] / "deploy"
UPDATE = "deployments: [{name: a, entrypoint: firstsight.flows.deployed_trends.update, %s}]"


def test_the_file_of_deployments_is_the_one_that_serve_declares():
    assert (DEPLOY / "prefect.yaml").read_text() == as_yaml()


@pytest.mark.slow
def test_serve_starts_a_server_on_which_an_update_sends_alerts_and_secrets_are_refused(
    fitted, out, tmp_path, site_env, own_address
):
    (dump := tmp_path / "new.parquet").write_bytes(between(fitted.counts, 2, 3))
    content = yaml.safe_load(as_yaml())
    content["deployments"][1]["parameters"] = {"sources": [str(dump)], "out": str(out)}
    (file := tmp_path / "prefect.yaml").write_text(yaml.safe_dump(content))
    (port,) = free_ports(1)
    command = [*PYTHON, "firstsight", "--verbose", "serve", "--deployments", file, "--port", port]
    with (
        running(command, tmp_path / "serve", site_env, port) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}/api/", timeout=60) as api,
    ):
        wait_for(lambda: "Serving" in (tmp_path / "serve/log").read_text())
        for origin, is_allowed in {f"http://localhost:{port}": True, "https://a.test": False}.items():
            answer = api.get("health", headers={"Origin": origin})
            assert ("access-control-allow-origin" in answer.headers) == is_allowed
        signed = f"http://{own_address}/posts.csv?signature=hunter2"
        for secret in (
            {"sources": [signed]},
            {"model": signed},
            {"no_such_parameter": 1},
            {"settings": {"watchlist": signed}},
            {"settings": {"webhook": f"http://{own_address}/hooks/hunter2"}},
            {"settings": {"webhok": f"http://{own_address}/hooks/hunter2"}},
            {"cluster": {"name": "a.B", "options": {"env": {"AWS_SECRET_ACCESS_KEY": "hunter2"}}}},
        ):
            assert trigger(api, "trends-update", **secret).is_client_error
        artifact = finish(
            api, trigger(api, "trends-update", settings={"stale-after": "2h", "mute": "one,two"})
        )
        log = pd.read_parquet(out / "alerts_sent.parquet")
        wait_for(lambda: events(api, "input.stale"), 60)
        assert {(e["id"], e["topic"]) for e in events(api, "alert")} == set(
            zip(log["id"], log["topic"], strict=True)
        )
        assert AWKWARD in set(log["topic"])
        assert all(
            text in artifact for text in (f"{len(log)} new alerts", "STALE", f"{out}/report.html", "![x]")
        )
        assert all(line.startswith(("### ", "    ")) for line in artifact.splitlines() if line)
        assert "Alert rate" in api.post("logs/filter").text

        process.terminate()
        process.wait(60)
        wait_for(lambda: _is_free(port), 60)


def test_an_entry_of_a_few_lines_has_one_run_at_a_time():
    assert prepare({"name": "a", "entrypoint": DEPLOYMENTS[1]["entrypoint"]}).concurrency_limit == 1


def _is_free(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[", "is not YAML"),
        ("deployments: [{name: a}]", 'lacks "entrypoint"'),
        ("deployments: [{name: a, entrypoint: nowhere.flow}]", "deployment a: No module"),
        (
            "deployments: [{name: a, entrypoint: b.c}, {name: a, entrypoint: b.c}]",
            'two deployments are called "a"',
        ),
        (UPDATE % "parameters: {source: [a]}", '"source" is not a parameter'),
        (
            UPDATE % "parameters: {settings: {stale: 1h}}",
            '"stale" is not an option of this step. The nearest is "stale_after"',
        ),
        (UPDATE % "parameters: {sources: a}", "sources: Input should be a valid list"),
        (UPDATE % "schedules: [{interval: 60, active: false, parameters: {outt: a}}]", '"outt" is not a'),
        (UPDATE % "schedules: [{interval: 60, parameters: {out: a}}]", "active, so it needs sources in"),
        (UPDATE % "schedules: [{interval: 60, cron: '* * * * *'}]", "exactly one of interval, cron"),
        (UPDATE % "schedules: [{interval: 60, parameters: {out: 's3://a:b@c/d'}}]", "has a password"),
    ],
)
def test_a_bad_file_of_deployments_is_one_message(cli, tmp_path, text, message):
    (tmp_path / "prefect.yaml").write_text(text)
    assert message in cli("serve", "--deployments", tmp_path / "prefect.yaml").err
