"""Stores of every format version go on updating. Counts, scores and trend models are in test_formats.py."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from firstsight import images, series, trends
from firstsight.storage.schemas import FORMAT_VERSION
from firstsight.storage.store.attributes import decode_attrs


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), autouse=True)
def in_old_folder(request, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name(f"v{request.param}.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)


def stored(name):
    return xr.open_zarr(f"{name}.zarr").load()


def test_features_predictions_and_clusters_take_in_a_new_batch():
    before, first = stored("predictions"), np.load("images.npz")
    np.savez("more.npz", features=first["features"][:10] + 0.01, labels=first["labels"][:10])
    features = images.ingest("more.npz", "features.zarr")
    np.testing.assert_allclose(features["feature"][:60], first["features"], 1e-3)
    images.predict("features.zarr", "image-model.zarr", "predictions.zarr")
    images.discover("features.zarr", "image-model.zarr", "clusters.zarr")
    assert stored("predictions")["image"].values[:60].tolist() == before["image"].values.tolist()
    is_seen = np.flatnonzero(before["label"].values[:10] != "e")
    assert (stored("predictions")["label"].values[60 + is_seen] == first["labels"][is_seen]).all()
    assert stored("predictions").sizes["image"] == 70


def test_an_image_model_learns_a_class_from_examples():
    rows = np.random.default_rng(0).normal(5, 0.2, (8, 3))
    np.savez("few.npz", features=rows, labels=["otter"] * 8)
    few = images.ingest("few.npz")
    images.extend("image-model.zarr", out="extended.zarr", examples=few)
    assert set(images.predict(few, "extended.zarr")["label"].values) == {"otter"}


def test_distances_and_series_labels_take_in_more_series():
    curves, before = pd.read_csv("counts.csv", index_col=0).to_numpy().T[:8, 80:], stored("distances")
    series.distances(curves[:, :10], curves[:6], "distances.zarr")
    np.testing.assert_allclose(stored("distances")["distance"][:6], before["distance"])
    assert stored("distances").sizes["query"] == 8
    series.classify(curves[:6], curves, "series-labels.zarr", labels=np.arange(6) % 2)
    assert stored("series-labels")["label"].values.tolist() == ["0", "1"] * 4


def test_a_model_its_shapes_and_a_backtest_are_made_again():
    last = stored("counts")["time"].values[-1]
    onsets = pd.DataFrame({"topic": [f"topic{n}" for n in range(1, 24, 2)], "onset": last})
    settings = decode_attrs(stored("trend-model").attrs)["settings"]
    options = {name: settings[name] for name in ("history", "references")}
    # The same command on the same input must not leave a model that `scan` refuses.
    trends.fit("counts.zarr", onsets, "trend-model.zarr", **options)
    assert stored("trend-model").attrs["format_version"] == FORMAT_VERSION
    trends.shapes("trend-model.zarr", "shapes.zarr")
    assert stored("shapes").attrs["format_version"] == FORMAT_VERSION
    trends.backtest("counts.zarr", onsets[1:], ".", **options)
    assert stored("backtest").sizes["event"] == 11
