"""Folders whose trend model is from format version 1."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import firstsight
from firstsight.flows import deployed_trends
from firstsight.pipelines.trends.model.model import TrendModel

END = pd.Timestamp("2024-01-01 03:20")


@pytest.fixture
def old(tmp_path):
    """A run's folder as the earlier release left it, and a new dump in which topic0 takes off."""
    shutil.unpack_archive(Path(__file__).parents[1] / "formats/v1.zip", stores := tmp_path / "v1")
    (out := tmp_path / "run").mkdir()
    for name, own in {"counts": "counts", "trend-model": "model", "scores": "scores"}.items():
        (stores / f"{name}.zarr").rename(out / f"{own}.zarr")
    rates = np.full((150, 24), 2.0)
    rates[:, 0] += 60 * np.exp((np.arange(150) - 149) / 8)
    times = pd.date_range(END, periods=150, freq="2min", name="time")
    new = pd.DataFrame(np.random.default_rng(0).poisson(rates), times).add_prefix("topic")
    new.to_csv(dump := tmp_path / "new.csv")
    onsets = pd.DataFrame({"topic": new.columns[1::2], "onset": END - pd.Timedelta("2min")})
    onsets.to_csv(table := tmp_path / "onsets.csv", index=False)
    return SimpleNamespace(
        out=out,
        sources=[str(dump)],
        onsets=table,
        scores=xr.open_zarr(out / "scores.zarr")["score"][:, :-1].load(),
        alerts=list(firstsight.trends.alerts(out / "scores.zarr")["id"]),
    )


def log_as_sent(old):
    """Write the log that the earlier release would have, had it sent all of the folder's alerts."""
    (log := old.out / "alerts_sent.parquet").mkdir()
    rows = firstsight.trends.alerts(scores := old.out / "scores.zarr")[["id", "topic", "time", "score"]]
    fingerprint = xr.open_zarr(scores).attrs["settings"]["model"]
    rows.assign(model=fingerprint, muted=False).to_parquet(log / "2024-01-01.parquet", index=False)
    progress = {"applies_from": "2024-01-01T00:00:00", "last_bucket": "2024-01-01T03:18:00"}
    (log / "_progress.json").write_text(json.dumps(progress | {"model": fingerprint, "pages": {}}))


def check_renewed(old):
    model = TrendModel.read(old.out / "model.zarr")
    assert (model.history, xr.open_zarr(old.out / "model.zarr").outcome) == (16, "the onsets given")
    np.testing.assert_array_equal(xr.open_zarr(old.out / "scores.zarr")["score"][:, :99], old.scores)
    alerts = firstsight.trends.alerts(old.out / "scores.zarr")
    assert list(alerts["id"][: len(old.alerts)]) == old.alerts


@pytest.mark.parametrize("case", ["onsets kept", "onsets gone", "named model"])
def test_an_update_fits_an_outdated_model_again_and_sends_only_what_is_new(old, prefect_server, case):
    model = None
    if case == "onsets kept":
        (old.out / "_onsets.txt").write_text(str(old.onsets))
        log_as_sent(old)
    if case == "named model":
        model = str(shutil.copytree(old.out / "model.zarr", old.out.parent / "named.zarr"))
    for report in (case == "onsets kept", False):
        deployed_trends.update(old.sources, str(old.out), model, {"report": report})
    check_renewed(old)
    assert [path.name for path in (old.out / "models").iterdir()] == ["000001.zarr"]
    sent = pd.read_parquet(old.out / "alerts_sent.parquet")
    assert list(sent["topic"]).count("topic0") == 1
    assert sent.query("topic == 'topic0'")["story"].notna().all()
    assert [id for id in sent["id"] if id in old.alerts] == old.alerts * (case == "onsets kept")


def test_a_refit_replaces_an_outdated_model_whatever_its_figures(old, prefect_server):
    deployed_trends.refit(old.sources, str(old.out), settings={"min_trends": 1000})
    deployed_trends.update(old.sources, str(old.out), settings={"report": False})
    check_renewed(old)


def test_a_run_fits_an_outdated_model_again_and_later_runs_keep_the_past_too(old):
    (old.out / "_onsets.txt").write_text(str(old.onsets))
    firstsight.trends.run(old.sources, out=old.out, backtest=False)
    check_renewed(old)
    firstsight.trends.run(old.sources, old.onsets, out=old.out, backtest=False, history=16, references=24)
    check_renewed(old)
