"""What each format version stored opens whole, and its models and stores still work."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import firstsight
from firstsight.storage.schemas import FORMAT_VERSION


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def old(request, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"v{request.param}.zip"), tmp_path)
    return tmp_path


def test_every_kind_opens_with_plain_xarray_and_with_show(old):
    kinds = set()
    for store in old.glob("*.zarr"):
        dataset = xr.open_zarr(store).load()
        assert all(variable.attrs["description"] for variable in dataset.variables.values())
        assert firstsight.describe(store).startswith(dataset.attrs["kind"])
        kinds.add(dataset.attrs["kind"])
    assert len(kinds) == 11


def test_a_stored_trend_model_scans_as_before_or_names_the_command_that_refits_it(old, cli):
    counts, model, stored = old / "counts.zarr", old / "trend-model.zarr", xr.open_zarr(old / "scores.zarr")
    assert len(firstsight.trends.alerts(old / "scores.zarr")) == stored["alert"].sum() > 0
    if stored.attrs["format_version"] > 1:
        np.testing.assert_allclose(
            firstsight.trends.scan(counts, model)["score"], stored["score"], 1e-3, 1e-3
        )
        return
    refused = cli("trends", "scan", counts, "--model", model, "--out", old / "new.zarr")
    command = refused.err.partition("Fit it again: firstsight ")[2]
    onsets = pd.DataFrame(
        {"topic": [f"topic{n}" for n in range(1, 24, 2)], "onset": stored["time"].values[-1]}
    )
    onsets.to_csv(old / "onsets.csv", index=False)
    paths = {"COUNTS": counts, "ONSETS": old / "onsets.csv"}
    assert cli(*(paths.get(word, word) for word in shlex.split(command))).code == 0
    assert firstsight.trends.scan(counts, model)["alert"].any()


def test_a_stored_image_model_gives_the_labels_that_were_stored_with_it(old):
    found = firstsight.images.predict(old / "features.zarr", old / "image-model.zarr")
    stored = xr.open_zarr(old / "predictions.zarr")
    # Version 1 had one threshold for every batch, so only its seen labels stay as they were.
    name = "seen_label" if stored.attrs["format_version"] == 1 else "label"
    assert found[name].values.tolist() == stored[name].values.tolist()


def test_stored_counts_take_in_more(old):
    (old / "more.csv").write_text("time,topic,count\n2024-01-01 03:20,topic0,7\n2024-01-01 03:22,topic0,8\n")
    counts = firstsight.trends.ingest(old / "more.csv", old / "counts.zarr")["count"].sel(topic="topic0")
    assert counts.values.tolist() == [*pd.read_csv(old / "counts.csv")["topic0"], 7, 8]


def test_stored_scores_are_kept_in_place_for_a_new_model(old, monkeypatch):
    monkeypatch.delattr("firstsight.pipelines.trends.scan.past._rearranged")
    scores, counts = old / "scores.zarr", xr.open_zarr(old / "counts.zarr")
    before, alerts = xr.open_zarr(scores).load(), xr.open_zarr(scores, group="alerts").load()
    onsets = pd.DataFrame({"topic": counts["topic"].values[1:8:2], "onset": counts["time"].values[-1]})
    model = firstsight.trends.fit(counts, onsets, references=12, history=12)
    after = firstsight.trends.scan(old / "counts.zarr", model, scores, keep_past=True)
    xr.testing.assert_equal(*(found["score"].isel(time=slice(-1)) for found in (after, before)))
    earlier = alerts["id"].values[alerts["time"].values < before["time"].values[-1]].tolist()
    assert firstsight.trends.alerts(scores)["id"].tolist()[: len(earlier)] == earlier != []
