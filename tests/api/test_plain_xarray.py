"""Plain xarray masks, merges and saves every kind of store, and every dataset that a step returns."""

import json

import numpy as np
import pytest
import xarray as xr
from formats.make import make

from firstsight import images


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A store of each kind, and a model and predictions from float16 features with a class that is new."""
    make(new := tmp_path_factory.mktemp("stores"))
    labels = np.repeat(["ant", "bée", "cat", "dog", "eel"], 60)
    noise = np.random.default_rng(0).normal(size=(300, 8))
    features = (noise + 6 * np.eye(8)[:5].repeat(60, axis=0)).astype(np.float16)
    images.fit(images.ingest(features[:240:2], labels=labels[:240:2]), out=new / "model", text_encoder="none")
    images.ingest(features[1::2], new / "features", labels=labels[1::2])
    images.predict(new / "features", new / "model", new / "predictions")
    images.discover(new / "features", new / "model", new / "clusters")
    return new


def assert_saves(dataset, file):
    dataset.to_netcdf(file)
    with xr.open_dataset(file) as saved:
        for name, array in dataset.items():
            expected = array.fillna("") if array.dtype == object else array  # netCDF's text is never NaN
            np.testing.assert_array_equal(saved[name], expected)


def test_every_store_and_group_is_masked_merged_and_saved(folder, tmp_path):
    kinds = set()
    for store in (root.parent for root in folder.glob("*/zarr.json")):
        for dataset in xr.open_groups(store, engine="zarr").values():
            if dataset.data_vars:
                kinds.add(dataset.attrs.get("kind"))
                assert_saves(dataset, tmp_path / "whole.nc")
                for dim in dataset.dims:
                    assert_masks_and_merges(dataset, dim, tmp_path / "part.nc")
    assert len(kinds) >= 12


def assert_masks_and_merges(dataset, dim, file):
    dataset = dataset if dim in dataset.coords else dataset.assign_coords({dim: range(dataset.sizes[dim])})
    rows = dataset[[name for name in dataset.data_vars if dataset[name].dims[:1] == (dim,)]].load()
    if not rows.data_vars or dim not in rows.indexes or rows.sizes[dim] < 2:
        return
    first = xr.DataArray(np.arange(rows.sizes[dim]) < 1, dims=dim)
    assert rows.where(first, drop=True).sizes[dim] == 1
    assert_saves(rows.where(first), file)
    halves = [rows.isel({dim: slice(1)}), rows.isel({dim: slice(1, None)})]
    merged = xr.merge(halves, join="outer", compat="no_conflicts")
    assert sorted(merged[dim].values) == sorted(rows[dim].values)
    assert_saves(merged, file)


def test_the_novel_images_are_picked_without_repeating_the_name_vectors(folder, tmp_path):
    returned = images.predict(folder / "features", folder / "model", folder / "predictions")
    in_memory = images.predict(folder / "features", folder / "model").compute()
    for found in (returned, in_memory, xr.open_dataset(folder / "predictions", engine="zarr")):
        novel = found.where(found.is_novel, drop=True).compute()
        assert novel["image"].values.tolist() == found["image"].values[found["is_novel"].values].tolist()
        assert (novel["true_label"] == "eel").sum() > 20
        assert novel["seen_vector"].dims == ("seen_class", "semantic")
        assert_saves(novel, tmp_path / "novel.nc")


def test_settings_are_read_by_key_from_a_step_and_as_json_from_a_store(folder, tmp_path):
    model = images.fit(folder / "features", text_encoder="none", sample=100)
    assert model.attrs["settings"]["sample"] == 100
    assert json.loads(xr.open_zarr(folder / "model").attrs["settings"])["text_encoder"] == "none"
    assert_saves(model, tmp_path / "model.nc")
    saved = xr.load_dataset(tmp_path / "model.nc")
    assert json.loads(saved.attrs["settings"]) == model.attrs["settings"]
    labels = [images.predict(folder / "features", one)["label"].values.tolist() for one in (model, saved)]
    assert labels[0] == labels[1]


def test_a_store_is_copied_with_to_zarr(folder, tmp_path):
    found = xr.open_zarr(folder / "predictions")
    found.to_zarr(tmp_path / "copy", consolidated=False)
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "copy", consolidated=False), found)
