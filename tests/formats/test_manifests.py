"""Stores of format version 1 know the dumps that they have read, though those have moved and changed."""

import gzip
import shutil
from pathlib import Path

import pytest
import xarray as xr

from firstsight import InputError, images, trends
from firstsight.pipelines.images.ingest import encoding

from support.picture_folders import Colours, paint


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("v1.zip"), tmp_path)
    return tmp_path


def test_a_dump_that_has_since_grown_and_been_packed_counts_once(old):
    before = int(xr.open_zarr(old / "counts.zarr")["total"].sum())
    more = b"2024-01-01 03:20:00" + b",1" * 24 + b"\n"
    (old / "counts.1.gz").write_bytes(gzip.compress((old / "counts.csv").read_bytes() + more))
    assert trends.ingest(old / "counts.1.gz", old / "counts.zarr")["total"].sum() == before + 24


def test_features_that_have_moved_keep_their_ids(old):
    before = xr.open_zarr(old / "features.zarr")["image"].values.tolist()
    moved = (old / "images.npz").rename(old / "moved.npz")
    assert images.ingest(moved, old / "features.zarr")["image"].values.tolist() == before


def test_pictures_that_have_moved_keep_their_features_and_are_not_encoded_again(tmp_path, monkeypatch):
    """The archive has four pictures of plain reds, and the store that 0.1.0 made of them with `Colours`."""
    shutil.unpack_archive(Path(__file__).with_name("v1-pictures.zip"), tmp_path)
    monkeypatch.setattr(encoding, "picture_encoder", Colours)
    monkeypatch.setattr(Colours, "encoded", 0)
    before = xr.open_zarr(tmp_path / "features.zarr").load()
    paint(tmp_path / "pets/dog/new.png", (50, 0, 0))
    after = images.ingest(tmp_path / "pets", tmp_path / "features.zarr")
    kept = after.drop_sel(image="pets/dog/new.png")
    for name in ("image", "label", "batch", "feature"):
        assert kept[name].values.tolist() == before[name].values.tolist()
    assert after["feature"].sel(image="pets/dog/new.png")[0] == 50
    assert all(Path(path).is_file() for path in after["path"].values)
    assert Colours.encoded == 1


def test_counts_whose_dump_is_gone_can_be_rebuilt_but_not_erased(old):
    before, store = int(xr.open_zarr(old / "counts.zarr")["total"].sum()), old / "counts.zarr"
    (old / "more.csv").write_text("time,topic,count\n2024-01-01 03:20,topic0,7\n")
    with pytest.raises(InputError, match="only copy of 2,400 rows"):
        trends.ingest(old / "more.csv", store, bin="10min", overwrite=True)
    counts = trends.ingest(old / "more.csv", store, bin="10min", rebuild=True)
    assert (counts.sizes["time"], counts["total"].sum()) == (21, before + 7)
