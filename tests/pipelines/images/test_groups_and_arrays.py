"""Ingest of `--group-column`, and of arrays in memory."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from firstsight import InputError, images
from firstsight.pipelines.images.ingest import encoding

from support.picture_folders import Colours, paint

FEATURES = np.arange(8, dtype=np.float32).reshape(4, 2) / 3
TABLE = pd.DataFrame({"id": list("abcd"), "label": list("xxyy"), "Burst": ["7", "7", "", "9"]})


@pytest.fixture(autouse=True)
def in_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(encoding, "picture_encoder", Colours)


def column(dataset, name):
    return dataset[name].values.tolist()


@pytest.mark.parametrize("dump", ["wide.csv", "lists.parquet", "arrays.npz"])
def test_a_dump_gives_its_groups_which_are_no_feature(dump):
    TABLE.assign(width=FEATURES[:, 0], height=FEATURES[:, 1]).to_csv("wide.csv", index=False)
    TABLE.assign(feature=list(FEATURES)).to_parquet("lists.parquet")
    np.savez("arrays.npz", values=FEATURES, **{name: np.array(TABLE[name], str) for name in TABLE})
    found = images.ingest(dump, group_column="burst")
    assert column(found, "group") == ["7", "7", "", "9"]
    assert found["feature"].values == pytest.approx(FEATURES)
    with pytest.raises(InputError, match='no "camera" for --group-column'):
        images.ingest(dump, group_column="camera")


@pytest.mark.parametrize("columns", [["id", "label", "Burst"], ["id", "Burst"]])
def test_a_side_table_gives_groups_by_id(columns):
    np.savez("dump.npz", features=FEATURES, ids=list("abcd"), labels=list("xxyy"))
    TABLE[columns][::-1].to_csv("side.csv", index=False)
    found = images.ingest("dump.npz", labels="side.csv", group_column="Burst")
    assert (column(found, "group"), column(found, "label")) == (["7", "7", "", "9"], list("xxyy"))
    with pytest.raises(InputError, match='"camera" for --group-column'):
        images.ingest("dump.npz", ids="side.csv", group_column="camera")


def test_pictures_keep_their_folders_labels_and_the_groups_of_a_table(tmp_path):
    for red, row in enumerate(TABLE.itertuples()):
        paint(tmp_path / f"pets/{row.label}/{row.id}.png", (red, 0, 0))
    with pytest.raises(InputError, match="names a column of --labels"):
        images.ingest("pets", group_column="Burst")
    TABLE[["id", "Burst"]].to_csv("side.csv", index=False)
    for options in ({"labels": "side.csv", "group_column": "Burst"}, {}):
        found = images.ingest("pets", "out", **options)
        assert (column(found, "group"), column(found, "label")) == (["7", "7", "", "9"], list("xxyy"))


@pytest.mark.parametrize("wrap", [np.asarray, np.ndarray.tolist, pd.DataFrame, xr.DataArray])
def test_an_array_of_features_takes_arrays_of_ids_labels_and_groups(wrap):
    found = images.ingest(wrap(FEATURES), ids=TABLE["id"], labels=[3, 3, None, 4], group_column=[1, 1, 2, 2])
    assert found["feature"].values == pytest.approx(FEATURES)
    assert [column(found, name) for name in ("image", "label", "group")] == [
        list("abcd"),
        ["3", "3", "", "4"],
        ["1", "1", "2", "2"],
    ]


def test_a_store_takes_each_array_as_a_batch_once():
    for array in (FEATURES, FEATURES + 9, FEATURES):
        found = images.ingest(array, "out")
    assert found["feature"].values == pytest.approx(np.vstack([FEATURES, FEATURES + 9]))
    assert len(set(column(found, "batch"))) == 2
    assert column(images.ingest(FEATURES, "out", labels=list("wxyz")), "label")[:4] == list("wxyz")
    assert column(images.ingest(pd.DataFrame(FEATURES, list("pqrs"))), "image") == list("pqrs")


def test_an_array_of_pictures_is_encoded():
    pixels = np.arange(4, dtype=np.uint8)[:, None, None, None] * np.ones((4, 8, 8, 3), np.uint8)
    found = images.ingest(pixels, "out", labels=list("xxyy"))
    assert (found["feature"].values[:, 0].tolist(), column(found, "label")) == ([0, 1, 2, 3], list("xxyy"))


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (FEATURES[0], {}, "shape"),
        (FEATURES[:0], {}, "shape"),
        ([[1.0], [1.0, 2.0]], {}, "different lengths"),
        (FEATURES, {"labels": ["x"]}, "give one for each"),
        (FEATURES * np.nan, {}, "NaN"),
        (FEATURES, {"ids": list("aabb")}, "repeated"),
    ],
)
def test_a_bad_array_is_refused_and_leaves_no_store(array, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        images.ingest(array, "out", **options)
    assert not (tmp_path / "out").exists()
