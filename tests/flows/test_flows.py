"""`trends run` and `demo`, as Prefect flows."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from prefect import flow, get_client

import firstsight
from firstsight.flows import deployed_trends, steps
from firstsight.storage.files.locations import Location

from support.history import between


def test_a_run_on_s3_and_a_cluster_equals_the_single_steps(trend_run, prefect_server, bucket, scheduler, cli):
    for file in (trend_run.dump, trend_run.onsets):
        Location(f"{bucket}/{file.name}").write(file.read_bytes())
    args = bucket, "--onsets", f"{bucket}/onsets.parquet", "--out", f"{bucket}/run"
    result = cli("trends", "run", *args, "--scheduler", scheduler)
    assert result.out.endswith(f"Open {bucket}/run/report.html\n"), result.err
    found, expected = xr.open_zarr(f"{bucket}/run/scores.zarr"), xr.open_zarr(trend_run.scores)
    np.testing.assert_allclose(found["score"], expected["score"], atol=1e-3, rtol=1e-3)
    assert b"<h2>Backtest" in Location(f"{bucket}/run/report.html").read()
    with get_client(sync_client=True) as client:
        flows = {entry.id: entry.name for entry in client.read_flows()}
        assert ("firstsight-trends", "Completed") in {
            (flows[r.flow_id], r.state_name) for r in client.read_flow_runs()
        }


def test_a_run_with_a_model_keeps_a_copy_and_takes_another_only_on_request(
    trend_run, prefect_server, tmp_path
):
    other = tmp_path / "other.zarr"
    firstsight.trends.fit(trend_run.counts, trend_run.onsets, other, window=5)
    for _ in range(2):
        scores = firstsight.trends.run(trend_run.dump, model=trend_run.model, out=tmp_path / "run")
    assert scores["alert"].equals(xr.open_zarr(trend_run.scores)["alert"])
    with pytest.raises(firstsight.InputError, match="another model"):
        firstsight.trends.run(trend_run.dump, model=other, out=tmp_path / "run")
    assert (
        firstsight.trends.run(trend_run.dump, model=other, out=tmp_path / "run", overwrite=True).window == 5
    )


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["nowhere.csv"], "no such file"),
        (["{dump}", "--model", "{model}", "--onsets", "{onsets}"], "--onsets is for fitting"),
        (["{dump}", "--bin", "1min"], "1min"),
    ],
)
def test_a_mistake_in_a_run_is_one_message_and_leaves_no_store(
    trend_run, prefect_server, tmp_path, args, message
):
    args = [arg.format(**vars(trend_run)) for arg in args]
    command = [sys.executable, "-m", "firstsight", "trends", "run", *args, "--out", tmp_path / "run"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert result.stderr.count(message) >= 1
    assert not list(tmp_path.glob("run/*"))


@pytest.mark.parametrize(("fault", "calls"), [(ConnectionError, 2), (firstsight.InputError, 1)])
def test_only_a_fault_that_is_transient_is_retried(prefect_server, monkeypatch, fault, calls):
    monkeypatch.setattr(steps, "_RETRY_SECONDS", [0.0])
    made = []

    def step():
        made.append(1)
        raise fault

    with pytest.raises(fault):
        flow(lambda: steps.run_step("step", step), name="failing")()
    assert len(made) == calls


@pytest.mark.parametrize("header", ["onset", "time"])  # with the second, the table could pass for posts
def test_the_deployments_leave_out_onsets_and_their_own_outputs_among_the_dumps(
    fitted, prefect_server, tmp_path, header
):
    sources, out, onsets = [str(tmp_path)], tmp_path / "out", tmp_path / "onsets.csv"
    fitted.onsets[:20].rename(columns={"onset": header}).to_csv(onsets, index=False)
    (tmp_path / "past.parquet").write_bytes(between(fitted.counts, 0, 2))
    deployed_trends.refit(sources, str(out), str(onsets))
    (tmp_path / "new.parquet").write_bytes(between(fitted.counts, 2, 3))
    deployed_trends.update(sources, str(out))
    assert (out / "report.html").exists()
    assert len(pd.read_parquet(out / "alerts_sent.parquet")) > 0
    deployed_trends.update(sources, str(out), settings={"report": False})
    assert xr.open_zarr(out / "counts.zarr")["count"].sum() == fitted.counts["count"].sum()


def test_an_update_with_a_model_from_elsewhere_can_be_told_of_the_onsets(fitted, prefect_server, tmp_path):
    dumps = shutil.copytree(fitted.root, tmp_path / "dumps", ignore=shutil.ignore_patterns("out"))
    model, onsets = str(fitted.root / "out/models/000001.zarr"), str(dumps / "onsets.parquet")
    deployed_trends.update([str(dumps)], str(tmp_path / "out"), model, {"report": False}, onsets=onsets)
    found = xr.open_zarr(tmp_path / "out/counts.zarr")["count"].sum()
    assert found == pd.read_parquet(dumps / "past.parquet")["count"].sum()


def test_the_demo_needs_no_server_and_finds_most_trends_of_the_new_day(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    environment["PREFECT_HOME"] = str(tmp_path / "prefect")
    command = [sys.executable, "-m", "firstsight", "demo", "demo"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert not re.search("Warning|Traceback", result.stderr)
    assert result.stdout.startswith("All the data is generated")
    assert result.stdout.endswith("Open demo/trends/report.html\n")
    assert int(re.search(r"(\d+) of 16 trends", result.stdout)[1]) >= 12
    assert '"2024-03-07T00:00:00"]' in xr.open_zarr(tmp_path / "demo/trends/model.zarr").attrs["period"]
    assert xr.open_zarr(tmp_path / "demo/images/predictions.zarr")["is_novel"].any()


def test_the_demo_keeps_out_of_a_folder_that_is_in_use(tmp_path, cli):
    (tmp_path / "notes.txt").write_text("mine")
    assert "name a new folder" in cli("demo", tmp_path).err
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_single_steps_do_not_import_prefect(trend_run, tmp_path):
    script = (
        "import sys, firstsight.cli.trends, firstsight.cli.images; from firstsight import trends\n"
        "trends.ingest, trends.fit, trends.backtest, trends.report, trends.scan(*sys.argv[1:])\n"
        "assert 'prefect' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", script, trend_run.counts, trend_run.model, tmp_path / "s"], check=True
    )
