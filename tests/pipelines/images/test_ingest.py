"""Feature dumps as people save them, and as they grow."""

import gzip
import io
import logging
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from scipy.io import savemat

from firstsight import InputError, images
from firstsight.storage.store.manifest import read_problems

X = np.random.default_rng(0).normal(size=(5, 12)).astype(np.float32)
IDS, LABELS = ["007", "b é", "1e5", "NA", "e"], ["cat", "NA", "null", "007", "cat"]
NAMES = pd.DataFrame({"id": IDS, "label": LABELS})
WIDE = NAMES.join(pd.DataFrame(X).add_prefix("f"))
LISTS = NAMES.assign(embedding=X.tolist())


def hdf5(path):
    with h5py.File(path, "w") as file:
        file.update({"features": X, "ids": IDS, "labels": np.array(LABELS, "S")})


def matlab_hdf5(path, features=X):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["features"] = features.T
        for name, texts in (("ids", IDS), ("labels", LABELS)):
            codes = [np.frombuffer(text.encode("utf-16-le"), "u2")[:, None] for text in texts]
            cells = [file.create_dataset(f"#refs#/{name}{at}", data=c).ref for at, c in enumerate(codes)]
            file.create_dataset(name, data=[cells], dtype=h5py.ref_dtype)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def fixed_lists(path):
    pq.write_table(pa.table({**NAMES, "v": pa.FixedSizeListArray.from_arrays(X.ravel(), 12)}), path)


WRITERS = {
    "a.npz": lambda p: np.savez(p, features=X, ids=IDS, labels=LABELS),
    "fortran.npz": lambda p: np.savez_compressed(p, X=np.asfortranarray(X, ">f8"), ids=IDS, y=LABELS),
    "pooled.npz": lambda p: np.savez(p, X[:, :, None, None], paths=IDS, labels=LABELS),
    "a.h5": hdf5,
    "v73.mat": matlab_hdf5,
    "columns73.mat": lambda p: matlab_hdf5(p, X.T),
    "rows.mat": lambda p: savemat(p, {"features": X, "ids": IDS, "labels": LABELS}),
    "columns.mat": lambda p: savemat(p, {"features": X.T, "ids": np.array(IDS, object), "labels": LABELS}),
    "wide.parquet": WIDE.to_parquet,
    "lists.parquet": LISTS.to_parquet,
    "categories.parquet": LISTS.astype({"label": "category"}).set_index("id").rename_axis(None).to_parquet,
    "text.parquet": LISTS.assign(embedding=[str(row) for row in X.tolist()]).to_parquet,
    "tensors.parquet": lambda p: pq.write_table(
        pa.table({**NAMES, "v": pa.FixedShapeTensorArray.from_numpy_ndarray(X)}), p
    ),
    "fixed.parquet": fixed_lists,
    "wide.csv": lambda p: WIDE.to_csv(p, index=False),
    "index.csv.gz": WIDE.to_csv,
    "sorted.csv": lambda p: WIDE[sorted(WIDE)].assign(width=32).to_csv(p, index=False),
    "counting.csv": lambda p: pd.DataFrame(X, IDS).assign(Label=LABELS).to_csv(p),
    "german.csv": lambda p: WIDE.to_csv(p, sep=";", decimal=",", index=False, encoding="utf-8-sig"),
    "trailing.csv": lambda p: WIDE.to_csv(p, index=False, lineterminator=",\r\n"),
    "lists.csv": lambda p: LISTS.to_csv(p, index=False),
    "lists.jsonl": lambda p: LISTS.to_json(p, orient="records", lines=True, double_precision=15),
    "wide.jsonl": lambda p: WIDE.to_json(p, orient="records", lines=True, double_precision=15),
}


def assert_holds(dataset, ids=IDS, labels=LABELS):
    np.testing.assert_array_equal(dataset["feature"], X)
    assert dataset["image"].values.tolist() == ids
    assert dataset["label"].values.tolist() == labels


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_dataset(name):
    WRITERS[name](name)
    features = images.ingest(name)
    assert_holds(features)
    assert set(features["batch"].values) == {name}


@pytest.mark.parametrize("separator", [",", " ", "\t"])
def test_numbers_with_no_header_keep_their_first_row(separator):
    np.savetxt("x.txt", X, delimiter=separator)
    np.testing.assert_array_equal(images.ingest("x.txt")["feature"], X)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_store_keeps_the_precision_and_opens_with_plain_xarray(tmp_path, dtype):
    values = np.vstack([X, np.zeros(12)]).astype(dtype)
    np.save(content := io.BytesIO(), values)
    (tmp_path / "x.npy.gz").write_bytes(gzip.compress(content.getvalue()))
    images.ingest("x.npy.gz", "out.zarr")
    stored = xr.open_zarr("out.zarr")
    np.testing.assert_array_equal(stored["feature"].values, values.astype(max(dtype, "f4")), strict=True)
    assert stored["image"].values.tolist() == [f"x.npy.gz:{row}" for row in range(6)]


def test_a_single_vector_is_one_image():
    np.save("x.npy", X[0])
    np.testing.assert_array_equal(images.ingest("x.npy")["feature"], X[:1])


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("y.npy", lambda p: np.save(p, LABELS)),
        ("y.txt", lambda p: np.savetxt(p, LABELS, "%s")),
        ("y.csv", lambda p: NAMES[["label"]].to_csv(p, index=False)),
        ("y.tsv", lambda p: NAMES[::-1].replace("b é", "b e\u0301").to_csv(p, sep="\t")),
    ],
)
def test_labels_and_ids_may_lie_beside_the_shards(tmp_path, name, write):
    np.save("part1.npy", X[:2])
    np.save("part2.npy", X[2:])
    np.save("ids.npy", IDS)
    write(name)
    assert_holds(images.ingest(tmp_path, labels=name, ids="ids.npy"))


def test_a_side_table_gives_its_ids_to_a_bare_array():
    np.save("x.npy", X)
    NAMES.to_csv("y.csv", index=False)
    assert_holds(images.ingest("x.npy", labels="y.csv"))


def test_labels_from_a_side_table_stay_when_more_dumps_arrive():
    np.savez("a.npz", features=X[:3], ids=IDS[:3])
    np.savez("b.npz", features=X[3:], ids=IDS[3:], labels=[7.0, np.nan])
    NAMES[:2].to_csv("y.csv")
    images.ingest("a.npz", "out.zarr", labels="y.csv")
    assert_holds(images.ingest("*.npz", "out.zarr"), labels=["cat", "NA", "", "7", ""])


def test_a_benchmark_is_named_and_split_by_its_own_file():
    savemat(
        "res101.mat",
        {"features": X.T, "labels": [[2], [1], [1], [2], [2]], "image_files": np.array(IDS, object)},
    )
    splits = {"trainval_loc": [[5], [2]], "test_seen_loc": [[1]]}
    savemat("att_splits.mat", {"allclasses_names": np.array([["ox"], ["killer+whale"]], object), **splits})
    features = images.ingest("res101.mat", labels="att_splits.mat", split="trainval")
    np.testing.assert_array_equal(features["feature"], X[[1, 4]])
    assert features["label"].values.tolist() == ["ox", "killer+whale"]
    with pytest.raises(InputError, match='no split "test": choose from "trainval", "test_seen"'):
        images.ingest("res101.mat", labels="att_splits.mat", split="test")


def test_a_grown_folder_costs_only_the_new_file_and_its_blocks(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "firstsight")
    values = np.random.default_rng(0).normal(size=(2600, 4096)).astype("f2")
    for day, rows in (("mon", slice(1500)), ("tue", slice(1500, 2500)), ("wed", slice(2500, None))):
        (tmp_path / "dumps" / day).mkdir(parents=True)
        np.save(f"dumps/{day}/x.npy", values[rows])
        if day == "tue":
            images.ingest("dumps", "out.zarr")
            (tmp_path / "dumps/mon/x.npy").unlink()
    (tmp_path / "dumps/zcopy.npy").write_bytes((tmp_path / "dumps/tue/x.npy").read_bytes())
    features = images.ingest("dumps", "out.zarr")
    np.testing.assert_array_equal(features["feature"], values)
    assert features["batch"].values[[0, 1500, -1]].tolist() == ["mon/x.npy", "tue/x.npy", "wed/x.npy"]
    assert "computed 1 of 3 blocks" in caplog.text
    images.ingest("dumps", "out.zarr")
    assert "computed 0 of 3 blocks" in caplog.text


def test_a_changed_file_replaces_its_rows_and_a_bad_one_changes_nothing():
    np.savez("a.npz", features=X[:4] + 1, ids=IDS[:4], labels=LABELS[:4])
    images.ingest("a.npz", "out.zarr")
    WRITERS["a.npz"]("a.npz")
    assert_holds(images.ingest("a.npz", "out.zarr"))
    np.save("b.npy", X[:, :3])
    with pytest.raises(InputError):
        images.ingest("b.npy", "out.zarr")
    assert_holds(xr.open_zarr("out.zarr"))
    assert_holds(images.ingest("a.npz", "out.zarr"))


def test_a_large_array_streams_through():
    array = np.lib.format.open_memmap("x.npy", "w+", np.float32, (12_000, 4096))
    array[:, 0] = np.arange(12_000)
    tracemalloc.start()
    features = images.ingest("x.npy", "out.zarr", workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 2
    np.testing.assert_array_equal(features["feature"][:, 0], np.arange(12_000))


def spoiled(value):
    values = X.copy()
    values[[1, 3], 2] = value
    return values


def cut(name):
    WRITERS[name](name)
    with open(name, "r+b") as file:
        file.truncate(len(file.read()) // 2)


def text(name, content):
    with open(name, "w") as file:
        file.write(content)


@pytest.mark.parametrize(
    ("write", "options", "message"),
    [
        (lambda: np.save("x.npy", spoiled(np.nan)), {}, "x.npy: features are NaN.* row 2, row 4"),
        (lambda: np.savez("x.npz", x=spoiled(np.inf), ids=IDS), {}, r'row 2 \(id "b é"\), row 4 \(id "NA"\)'),
        (lambda: text("x.csv", "f0,f1\n1,2\n\n3,\n"), {}, "missing in line 4"),
        (lambda: text("x.csv", "f0,f1\n1,2\n3,oops\n"), {}, 'x.csv line 3: "oops" in "f1"'),
        (lambda: text("x.csv", 'f0,f1\n"1,234",2\n'), {}, '"1,234" in "f0" is not a plain number'),
        (lambda: text("x.csv", "1,.5,.2\n2,.1,.3\n"), {}, '"column0" holds whole numbers'),
        (lambda: text("x.csv", "id,f0,f1\na,1,2\nTotal,1,2\n"), {}, 'line 3: "Total" reads as a summary'),
        (lambda: text("x.csv", "id,f0,f1\n"), {}, "holds no images"),
        (lambda: text("x.csv", "id,f0,f1\n,1,2\n"), {}, "line 2: the id is empty"),
        (lambda: text("x.jsonl", '{"v":[1,2]}\n{"v":[1]}\n{"v":[1,2]}\n'), {}, "line 2.* 1 numbers.* have 2"),
        (lambda: np.savez("x.npz", x=X, ids=list("abcbd")), {}, r'"b" \(x.npz row 2 and x.npz row 4\)'),
        (lambda: np.savez("x.npz", x=X, labels=LABELS[:3]), {}, '5 rows of features and 3 in "labels"'),
        (lambda: np.savez("x.npz", x=X, labels=np.eye(5)), {}, "not one-hot"),
        (lambda: np.savez("x.npz", x=X, ids=np.array(IDS, object)), {}, '"ids" is pickled'),
        (lambda: np.savez("x.npz", a=X, b=X), {}, 'only "a", "b": name it with --feature-column'),
        (lambda: np.savez("x.npz", x=X), {"label_column": "kind"}, 'no "kind" column'),
        (lambda: np.save("x.npy", np.zeros((2, 8, 8, 3))), {}, r"shape \(2, 8, 8, 3\)"),
        (lambda: np.save("x.npy", np.zeros((0, 8))), {}, "holds no images"),
        (lambda: np.save("x.npy", np.zeros((1, 9000))), {}, "limit is 1 to 8,192"),
        (
            lambda: (np.save("x.npy", X), np.save("z.npy", X[:, :3])),
            {},
            '"z.npy" have 3 features.*x.npy have 12',
        ),
        (lambda: (text("x.csv", "a,b\n1,2\n"), text("z.csv", "b,a\n1,2\n")), {}, "another order"),
        (lambda: (np.save("x.npy", X), np.save("y.npy", [1, 2])), {"labels": "y.npy"}, "rows 3 to 5 have no"),
        (lambda: (np.save("x.npy", X), np.save("y.npy", [1, 2])), {}, "y.npy holds int64.*--labels"),
        (
            lambda: (np.save("x10.npy", X[:2]), np.save("x2.npy", X[2:]), np.save("y.npy", LABELS)),
            {"labels": "y.npy"},
            "order is unclear",
        ),
        (
            lambda: (WRITERS["a.npz"]("a.npz"), text("y.csv", "id,label\n7,cat\n")),
            {"labels": "y.csv"},
            'no id in y.csv, such as "7"',
        ),
        (
            lambda: (WRITERS["a.npz"]("a.npz"), text("y.csv", "id,label\ne,cat\ne,dog\n")),
            {"labels": "y.csv"},
            'different labels to "e"',
        ),
        (lambda: text("x.npy", ""), {}, "x.npy is empty"),
        (lambda: text("x.npz", "<html>Forbidden</html>"), {}, "not NumPy, HDF5 or MATLAB"),
        *(
            (lambda n=name: cut(n), {}, f"{name}.*cut short")
            for name in ("a.npz", "a.h5", "rows.mat", "index.csv.gz", "lists.parquet")
        ),
    ],
)
def test_bad_input_gets_one_clear_error_and_leaves_nothing(tmp_path, write, options, message):
    write()
    with pytest.raises(InputError, match=message):
        images.ingest(".", "out.zarr", **options)
    assert not (tmp_path / "out.zarr").exists()


def test_labels_that_start_late_in_json_are_kept(tmp_path):
    (tmp_path / "a.jsonl").write_text(
        '{"features": [1.5, 2]}\n' * 3000 + '{"features": [3, 4], "label": "cat"}\n'
    )
    assert images.ingest("a.jsonl")["label"].values[-2:].tolist() == ["", "cat"]


def ids_of(features):
    return features["image"].values.tolist()


def test_generated_ids_do_not_depend_on_which_dump_came_first(tmp_path):
    for week, rows in (("w1", X[:2]), ("w2", X[2:3])):
        (tmp_path / "in" / week).mkdir(parents=True)
        np.save(f"in/{week}/x.npy", rows)
    expected = ["w1/x.npy:0", "w1/x.npy:1", "w2/x.npy:0"]
    for first, second in (("w1", "w2"), ("w2", "w1")):
        images.ingest(f"in/{first}/x.npy", first)
        assert sorted(ids_of(images.ingest(f"in/{second}/x.npy", first))) == expected
    assert ids_of(images.ingest("in")) == expected
    assert ids_of(images.ingest("in/w2/..", "both")) == expected


def test_a_dump_is_known_by_its_content(tmp_path):
    (folder := tmp_path / "in").mkdir()
    rows = [f"{row[0]},{row[1]}\n" for row in X]
    text("in/a.csv", "".join(["f0,f1\n", *rows[:2], "0.5"]))
    text("in/empty.npy", "")
    np.save(content := io.BytesIO(), X[:, :2] + 1)
    (folder / "half.npy").write_bytes(content.getvalue()[:150])
    assert ids_of(images.ingest("in", "out")) == ["a.csv:0", "a.csv:1"]
    (folder / "moved.csv.gz").write_bytes(gzip.compress("".join(["f0,f1\n", *rows[:3]]).encode()))
    text("in/a.csv", "".join(["f0,f1\n", *rows[3:]]))
    features = images.ingest("in", "out")
    assert ids_of(features) == ["a.csv:0", "a.csv:1", "a.csv:2", "a.csv (2):0", "a.csv (2):1"]
    np.testing.assert_allclose(features["feature"], X[:, :2], 1e-6)


def test_a_bad_dump_holds_back_no_other_if_told_to_keep_going(tmp_path):
    np.savez("a.npz", features=X[:2], ids=IDS[:2])
    images.ingest("a.npz", "out.zarr")
    np.save("b.npy", X[:, :3])
    np.savez("c.npz", features=X[2:], ids=IDS[2:])
    np.savez("d.npz", features=X[:1] + 1, ids=IDS[:1])
    np.save("e.npy", spoiled(np.nan))
    assert ids_of(images.ingest(".", "out.zarr", keep_going=True)) == list(IDS)
    assert sorted(problem.file for problem in read_problems("out.zarr")) == ["b.npy", "d.npz", "e.npy"]


def test_only_copies_survive_overwrite_and_rebuild_unless_the_loss_is_allowed(tmp_path):
    for name, rows in (("a.npz", X[:2]), ("b.npz", X[2:])):
        np.savez(name, features=rows, other=rows + 1)
        images.ingest(name, "out.zarr", feature_column="features")
    np.testing.assert_allclose(
        images.ingest("b.npz", "out.zarr", feature_column="other", rebuild=True)["feature"].sortby("image"),
        X + 1,
    )
    (tmp_path / "a.npz").unlink()
    for way in ("overwrite", "rebuild"):
        with pytest.raises(InputError, match=r'only copy of 2 images, from "a\.npz"'):
            images.ingest("b.npz", "out.zarr", feature_column="features", **{way: True})
    assert (
        images.ingest("b.npz", "out.zarr", feature_column="other", overwrite=True, allow_loss=True).sizes[
            "image"
        ]
        == 3
    )
