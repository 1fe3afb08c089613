"""`series classify`: files in, labels in a store."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import firstsight
from firstsight.storage.files.locations import Location

from support import twins

RNG = np.random.default_rng(1)
TRAIN, TEST = RNG.random((8, 7)).round(3), RNG.random((5, 7)).round(3)
LABELS = np.array([10, 2, 2, 10, 10, 2, 10, 2])
LEAST = twins.distances(TEST, np.pad(TRAIN, ((0, 0), (1, 1)), "edge"))
OPTIONS = ("--max-shift", 1, "--rule", "nearest")


def write_ts(path, values, labels):
    rows = [
        ":".join([*(",".join(map(str, c[~np.isnan(c)])) for c in np.atleast_2d(one)), str(label)])
        for one, label in zip(values, labels, strict=True)
    ]
    path.write_text("\n".join(["# a comment", "@problemName A", "@classLabel true 2 10", "@data", *rows]))


def write_lists(path, values, labels):
    pd.DataFrame({"values": [one[~np.isnan(one)] for one in values], "label": labels}).to_parquet(path)


WRITERS = {
    ".tsv": lambda path, x, y: np.savetxt(path, np.c_[y, x], "%g", "\t"),
    ".txt": lambda path, x, y: np.savetxt(path, np.c_[y, x], "%16.7e", ""),
    ".bare.csv": lambda path, x, y: np.savetxt(path, np.c_[y, x], "%.7e", ","),
    ".csv": lambda path, x, y: pd.DataFrame(x).add_prefix("t").assign(Class=y * 1.0).to_csv(path),
    ".npz": lambda path, x, y: np.savez(path, X=x, y=y),
    ".parquet": write_lists,
    ".ts": write_ts,
}


def run(cli, folder, suffix, train=TRAIN, test=TEST):
    WRITERS[suffix](folder / f"a{suffix}", train, LABELS)
    WRITERS[suffix](folder / f"b{suffix}", test, LABELS[:5])
    result = cli(
        "series", "classify", folder / f"a{suffix}", folder / f"b{suffix}", "--out", folder / "out", *OPTIONS
    )
    assert result.code == 0, result.err
    return xr.open_zarr(folder / "out"), result.out


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_kind_of_file_gives_the_same_labels(suffix, tmp_path, cli):
    stored, said = run(cli, tmp_path, suffix)
    expected = LABELS[LEAST.argmin(axis=1)]
    assert stored["class"].values.tolist() == ["2", "10"]
    assert stored["label"].values.tolist() == expected.astype(str).tolist()
    np.testing.assert_array_equal(stored["neighbor_reference"], LEAST.argsort(axis=1)[:, :3])
    np.testing.assert_allclose(stored["neighbor_distance"], np.sort(LEAST)[:, :3])
    assert f"({(expected != LABELS[:5]).sum()} of 5)" in said


@pytest.mark.parametrize("suffix", [".tsv", ".csv", ".parquet", ".ts"])
def test_a_short_series_is_compared_with_the_first_steps(suffix, tmp_path, cli):
    test = TEST.copy()
    test[1] = [*TRAIN[6, 1:5], *[np.nan] * 3]
    nearest = run(cli, tmp_path, suffix, test=test)[0].isel(series=1, neighbor=0).compute()
    assert [nearest[f"neighbor_{name}"] for name in ("reference", "distance", "shift")] == [6, 0, 1]


def test_channels_of_a_ts_file_add_up(tmp_path, cli):
    stored, _ = run(cli, tmp_path, ".ts", np.stack([TRAIN, 2 * TRAIN], 1), np.stack([TEST, 2 * TEST], 1))
    np.testing.assert_allclose(stored["neighbor_distance"][:, 0], 5 * LEAST.min(axis=1))


def test_more_series_cost_only_their_own_blocks_on_a_cluster_and_s3(bucket, scheduler, tmp_path, caplog):
    test = RNG.random((4500, 7))
    np.savetxt(tmp_path / "labels.txt", LABELS, "%d")
    for name, values in {"train": TRAIN, "new/1": test[:3000], "new/2": test[3000:]}.items():
        np.save(tmp_path / "part.npy", values)
        Location(f"{bucket}/{name}.npy").write((tmp_path / "part.npy").read_bytes())
        if name != "train":
            with caplog.at_level("DEBUG", "firstsight"):
                paths = f"{bucket}/train.npy", f"{bucket}/new", f"{bucket}/out", tmp_path / "labels.txt"
                result = firstsight.series.classify(*paths, scheduler=scheduler)
    assert "computed 2 of 3 blocks" in caplog.text
    expected = firstsight.ShiftVotingClassifier().fit(TRAIN, LABELS).predict_proba(test)
    np.testing.assert_allclose(result["probability"], expected, atol=1e-3)
    lazy = firstsight.series.classify(TRAIN, test, labels=LABELS)
    np.testing.assert_allclose(lazy["probability"], expected, atol=1e-3)


def test_both_flows_write_their_stores(tmp_path, request):
    from firstsight.flows.series import distances_flow

    np.savez(train := tmp_path / "a.npz", X=TRAIN, y=LABELS)
    np.save(test := tmp_path / "b.npy", TEST)
    alone = firstsight.series.run(train, test, tmp_path / "alone", max_shift=1)
    request.getfixturevalue("prefect_server")
    result = firstsight.series.run(train, test, tmp_path / "labels", max_shift=1)
    assert result.equals(alone)
    np.testing.assert_array_equal(result["neighbor_reference"][:, 0], LEAST.argmin(axis=1))
    distances_flow(str(test), str(train), str(tmp_path / "matrix"))
    matrix = xr.open_zarr(tmp_path / "matrix")["distance"]
    np.testing.assert_allclose(matrix, twins.distances(TEST, TRAIN), rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "1,0.2,0.3,0.1\n2,0.5,,0.1\n", "line 2 has NaN or an empty cell at step 2"),
        ("a.csv", "a,b,c\n0.2,0.3,0.1\n", "has no labels"),
        ("a.csv", "0.1,0.2,0.3\n0.4,0.5,0.6\n0.7,0.8,0.9\n", "look like values"),
        ("a.csv", "label,a,b,c\nx,1,2,3\n,3,4,5\n", 'no label for series "1"'),
        ("a.csv", "1,0.5\n1,0.2,0.3,0.1\n2,0.5,0.6,0.1\n", "line 1 may be a header or a series"),
        ("a.csv", "label,a,b\nx,1,2\ny,3,4\n", "test series have 3 steps and the training series 2"),
        ("a.ts", "@classLabel true a b\n@data\n1,2,3:a\n1,2\n", 'line 4 ends in "1,2"'),
        ("a.csv", "label,t1,t10,t2\nx,1,2,3\n", '"t10" comes before "t2"'),
        ("a.ts", "@classLabel true a b\n@data\n1,x,3:a\n", "line 3: could not convert"),
    ],
)
def test_bad_training_files_give_one_message_and_no_store(name, text, message, tmp_path, cli):
    (tmp_path / name).write_text(text)
    np.save(tmp_path / "b.npy", TEST[:, :3])
    result = cli("series", "classify", tmp_path / name, tmp_path / "b.npy", "--out", tmp_path / "out")
    assert result.code == 1
    assert message in result.err
    assert not (tmp_path / "out").exists()


def test_a_masked_value_is_unknown():
    references = np.ma.masked_equal([[1, 2, -999], [5, 5, 5]], -999)
    matrix = firstsight.series.distances([[2, 0]], references)["distance"]
    assert matrix.values.tolist() == [[5, 34]]


@pytest.mark.parametrize(
    ("train", "message"), [([["a", "b"]] * 2, "must be real numbers"), ([[1, 2], [3]], "unequal lengths")]
)
def test_an_array_that_is_no_matrix_of_numbers_is_refused(train, message):
    with pytest.raises(firstsight.InputError, match=f"training series .*{message}"):
        firstsight.series.classify(train, TEST[:, :2], labels=[0, 1])
