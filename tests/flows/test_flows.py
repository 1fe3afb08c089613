"""`trends run` and `demo`, as Prefect flows."""

import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import LocalCluster
from prefect import flow, get_client

import firstsight
from firstsight.flows import deployed_images, deployed_trends, steps
from firstsight.pipelines.images.demo import generate
from firstsight.pipelines.runtime import cluster
from firstsight.pipelines.runtime.settings import Settings
from firstsight.storage.files.locations import Location
from firstsight.storage.store.lease import BusyError

from support.history import AWKWARD, between
from support.prefect_api import events
from support.servers import PYTHON, free_ports, running


def test_a_run_on_s3_and_a_cluster_equals_the_single_steps(trend_run, prefect_server, bucket, scheduler, cli):
    for file in (trend_run.dump, trend_run.onsets):
        Location(f"{bucket}/{file.name}").write(file.read_bytes())
    args = bucket, "--onsets", f"{bucket}/onsets.parquet", "--out", f"{bucket}/run"
    result = cli("trends", "run", *args, "--scheduler", scheduler)
    assert result.out.endswith(f"Open {bucket}/run/report.html\n"), result.err
    found, expected = xr.open_zarr(f"{bucket}/run/scores.zarr"), xr.open_zarr(trend_run.scores)
    np.testing.assert_allclose(found["score"], expected["score"], atol=1e-3, rtol=1e-3)
    assert b"<th>Detector" in Location(f"{bucket}/run/report.html").read()
    with get_client(sync_client=True) as client:
        flows = {entry.id: entry.name for entry in client.read_flows()}
        assert ("firstsight-trends", "Completed") in {
            (flows[r.flow_id], r.state_name) for r in client.read_flow_runs()
        }


def test_a_run_with_a_model_keeps_a_copy_and_takes_another_only_on_request(trend_run, tmp_path):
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
def test_a_mistake_in_a_run_is_one_message_and_leaves_no_store(trend_run, tmp_path, request, args, message):
    if "--bin" in args:  # the mistake that is found within the flow, for which Prefect has tracebacks
        request.getfixturevalue("prefect_server")
    args = [arg.format(**vars(trend_run)) for arg in args]
    command = [sys.executable, "-m", "firstsight", "trends", "run", *args, "--out", tmp_path / "run"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert result.stderr.count(message) >= 1
    assert not list(tmp_path.glob("run/*"))


@pytest.mark.parametrize("in_a_flow", [False, True])
@pytest.mark.parametrize(
    ("faults", "calls"),
    [
        ([ConnectionError] * 9, 3),
        ([firstsight.InputError] * 9, 1),
        ([BusyError] * 9, 1),
        ([ConnectionError, BusyError, FileNotFoundError], 3),
    ],
)
def test_only_a_fault_that_is_transient_is_retried(prefect_server, monkeypatch, in_a_flow, faults, calls):
    monkeypatch.setattr(steps, "_RETRY_SECONDS", [0.0, 0.0])
    made = []

    def step():
        made.append(1)
        raise faults[len(made) - 1]

    def job():
        steps.run_step("step", step)

    with pytest.raises(faults[calls - 1]):
        steps.run_flow("failing", job) if in_a_flow else job()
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


def test_a_bad_file_or_row_holds_back_no_alert_and_raises_one_event(fitted, out, prefect_server, tmp_path):
    (dumps := tmp_path / "dumps").mkdir()
    (dumps / "new.parquet").write_bytes(between(fitted.counts, 2, 3))
    (dumps / "rows.csv").write_text(
        "time,topic,count\n2024-05-03 01:00,a,1\nnever,a,1\n2024-05-03 01:02,a,1\n"
    )
    (dumps / "notes.csv").write_text("colour,size\nred,large\n")
    (dumps / "empty.csv").touch()
    for _ in range(2):
        deployed_trends.update([str(dumps)], str(out), settings={"report": False})
    assert AWKWARD in set(pd.read_parquet(out / "alerts_sent.parquet")["topic"])
    with httpx.Client(base_url=prefect_server, trust_env=False) as api:
        raised = {
            name: sorted(Path(e["file"]).name for e in events(api, name) if str(dumps) in e["file"])
            for name in ("input.rejected", "input.unfinished")
        }
    assert raised == {"input.rejected": ["notes.csv", "rows.csv"], "input.unfinished": ["empty.csv"]}


def test_a_run_applies_changed_settings_and_erases_no_deleted_dump_without_consent(fitted, tmp_path):
    (dumps := tmp_path / "dumps").mkdir()
    for day in range(2):
        (dumps / f"{day}.parquet").write_bytes(between(fitted.counts, day, day + 1))
    run = partial(
        firstsight.trends.run, dumps, fitted.root / "onsets.parquet", out=tmp_path / "run", backtest=False
    )

    def posts():
        return int(xr.open_zarr(tmp_path / "run/counts.zarr")["count"].sum())

    run()
    every = posts()
    (dumps / "0.parquet").unlink()
    scores = run(bin="4min", window=5)
    assert (scores.bin_seconds, scores.window, posts()) == (240, 5, every)
    with pytest.raises(firstsight.InputError, match=r"only copy.*0\.parquet.*--allow-loss"):
        run(overwrite=True)
    assert posts() == every
    run(overwrite=True, allow_loss=True)
    assert posts() == pd.read_parquet(dumps / "1.parquet")["count"].sum()


def test_an_images_run_follows_its_settings_and_keeps_what_a_curator_taught(tmp_path):
    dumps, out = generate(tmp_path / "dumps"), tmp_path / "run"
    run = partial(firstsight.images.run, dumps.train, dumps.new, dumps.words, out, discover=False)
    first, *others = dumps.unseen
    strict, lax = (int(run(unseen=others, keep_seen=keep)["is_novel"].sum()) for keep in (0.99, 0.5))
    assert lax > strict
    firstsight.images.extend(
        out / "model.zarr", out / "model.zarr", examples=out / "features.zarr", overwrite=True
    )
    for options in ({}, {"overwrite": True}):
        with pytest.raises(firstsight.InputError, match=r"only copy of the classes.*--allow-loss"):
            run(unseen=others, **options)
    run(unseen=[first], overwrite=True, allow_loss=True)
    assert list(xr.open_zarr(out / "model.zarr")["unseen_class"].values) == [first]


def test_a_scheduled_predict_takes_in_nothing_before_there_is_a_model(prefect_server, tmp_path):
    np.savez(dump := tmp_path / "new.npz", features=np.eye(3))
    with pytest.raises(firstsight.InputError, match="run the fit deployment first"):
        deployed_images.predict([str(dump)], str(tmp_path / "out"))
    assert not (tmp_path / "out").exists()


def test_a_list_of_muted_topics_may_lie_among_the_dumps(trend_run, tmp_path):
    shutil.copy(trend_run.dump, tmp_path)
    (muted := tmp_path / "muted.txt").write_text("topic0\ntopic2\n")
    scores = firstsight.trends.run(tmp_path, model=trend_run.model, out=tmp_path / "run", mute_file=muted)
    assert scores["alert"].equals(xr.open_zarr(trend_run.scores)["alert"])


def test_a_step_waits_for_a_lost_scheduler_to_come_back(prefect_server, monkeypatch, tmp_path):
    monkeypatch.setattr(steps, "_RETRY_SECONDS", [0.0] * 3)
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 3)
    (port,), faults = free_ports(1), []
    options = {"host": "127.0.0.1", "scheduler_port": port, "dashboard_address": "127.0.0.1:0"}
    command = [*PYTHON, "dask", "scheduler", "--host", "127.0.0.1", "--port", port, "--no-dashboard"]

    def step():
        if len(faults) == 2:
            stack.enter_context(LocalCluster(n_workers=1, processes=True, **options))
        try:
            with cluster.use_cluster(Settings(scheduler=f"tcp://127.0.0.1:{port}")):
                if not faults:
                    threading.Timer(1, scheduler.kill).start()
                return list(cluster.run_tasks([(abs, (-1,))], "Testing"))
        except Exception as error:
            faults.append(str(error))
            raise

    with ExitStack() as stack:
        scheduler = stack.enter_context(
            running([*command, "--dashboard-address", "127.0.0.1:0"], tmp_path, port=port)
        )
        assert flow(lambda: steps.run_step("step", step), name="losing")() == [1]
    assert [fault.split()[:2] for fault in faults] == [["lost", "the"], ["no", "Dask"]]


def test_an_update_with_a_model_from_elsewhere_can_be_told_of_the_onsets(fitted, prefect_server, tmp_path):
    dumps = shutil.copytree(fitted.root, tmp_path / "dumps", ignore=shutil.ignore_patterns("out"))
    model, onsets = str(fitted.root / "out/models/000001.zarr"), str(dumps / "onsets.parquet")
    deployed_trends.update([str(dumps)], str(tmp_path / "out"), model, {"report": False}, onsets=onsets)
    found = xr.open_zarr(tmp_path / "out/counts.zarr")["count"].sum()
    assert found == pd.read_parquet(dumps / "past.parquet")["count"].sum()


@pytest.mark.slow
def test_the_demo_needs_no_server_and_names_the_stories_of_the_new_day(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    environment["PREFECT_HOME"] = str(tmp_path / "prefect")
    command = [sys.executable, "-m", "firstsight", "demo", "demo"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert not re.search("Warning|Traceback", result.stderr)
    assert result.stdout.startswith("All the data is generated")
    assert result.stdout.endswith("Open demo/trends/report.html\n")
    assert int(re.search(r"(\d+) of 5 stories", result.stdout)[1]) >= 4
    assert "The bot raised no alert" in result.stdout
    assert re.search(r"^  \d\d:\d\d  .*whale", result.stdout, re.MULTILINE)
    assert '"2024-03-10T00:00:00"]' in xr.open_zarr(tmp_path / "demo/trends/model.zarr").attrs["period"]
    assert xr.open_zarr(tmp_path / "demo/images/predictions.zarr")["is_novel"].any()
    assert not (tmp_path / "prefect").exists()


def test_the_demo_keeps_out_of_a_folder_that_is_in_use(tmp_path, cli):
    (tmp_path / "notes.txt").write_text("mine")
    assert "name a new folder" in cli("demo", tmp_path).err
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_the_demo_does_not_mix_its_posts_with_those_of_an_earlier_release(tmp_path, cli):
    (tmp_path / "dumps/posts/new").mkdir(parents=True)
    for name in ("GENERATED.txt", "dumps/posts/new/posts-2024-03-07.jsonl.gz"):
        (tmp_path / name).touch()
    assert "earlier release's demo: name a new folder" in cli("demo", tmp_path).err
