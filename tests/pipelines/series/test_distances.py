"""`series distances`: files or arrays in, the matrix in a store."""

import gzip

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import firstsight
from firstsight.storage.files.locations import Location

from support import twins

RNG = np.random.default_rng(0)
QUERIES, REFERENCES = RNG.random((5, 6)).round(3), RNG.random((4, 11)).round(3)
REFERENCES[2, 8:] = np.nan
EXPECTED = twins.distances(QUERIES, REFERENCES)


def named(values):
    return pd.DataFrame(values, pd.Index([f"00{row}" for row in range(len(values))], name="ID")).add_prefix(
        "t"
    )


WRITERS = {
    "a.npy": np.save,
    "a.npz": lambda path, values: np.savez(path, series=values, labels=np.arange(len(values))),
    "bare.csv": lambda path, values: pd.DataFrame(values).to_csv(path, header=False, index=False),
    "spaced.csv": lambda path, values: path.write_text(
        "".join(", ".join("" if np.isnan(v) else str(v) for v in row) + "\n" for row in values)
    ),
    "pandas.csv.gz": lambda path, values: pd.DataFrame(values).to_csv(path),
    "german.csv": lambda path, values: named(values).to_csv(path, sep=";", decimal=","),
    "wide.parquet": lambda path, values: named(values).assign(label=1).to_parquet(path),
    "lists.parquet": lambda path, values: pd.DataFrame({"values": list(values)}).to_parquet(path),
    "Set_TRAIN.tsv": lambda path, values: np.savetxt(path, np.c_[np.ones(len(values)), values], "%g", "\t"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_of_file_gives_the_same_matrix(name, tmp_path, cli):
    for side, values in (("q", QUERIES), ("r", REFERENCES)):
        WRITERS[name](tmp_path / f"{side}{name}", values)
    result = cli(
        "series", "distances", tmp_path / f"q{name}", tmp_path / f"r{name}", "--out", tmp_path / "out"
    )
    assert result.code == 0, result.err
    stored = xr.open_zarr(tmp_path / "out")
    np.testing.assert_allclose(stored["distance"], EXPECTED, rtol=1e-3)
    assert stored["query"].values[1] == ("001" if name in ("german.csv", "wide.parquet") else 1)


def test_more_queries_cost_only_their_own_tiles_on_a_cluster_and_s3(bucket, scheduler, tmp_path, caplog):
    queries, references = RNG.random((4500, 2, 4), np.float32), RNG.random((2100, 2, 6), np.float32)
    for name, values in {"r": references, "q/1": queries[:3000], "q/2": queries[3000:]}.items():
        np.save(tmp_path / "part.npy", values)
        Location(f"{bucket}/{name}.npy").write((tmp_path / "part.npy").read_bytes())
        if name != "r":
            with caplog.at_level("DEBUG", "firstsight"):
                result = firstsight.series.distances(
                    f"{bucket}/q", f"{bucket}/r.npy", f"{bucket}/out", scheduler=scheduler
                )
    assert "computed 4 of 6 blocks" in caplog.text
    np.testing.assert_allclose(
        result["distance"][::41], twins.distances(queries[::41], references), rtol=1e-3
    )


def test_arrays_of_any_kind_give_a_lazy_labelled_matrix():
    queries = xr.DataArray(QUERIES, {"topic": list("abcde")}, ("topic", "time"))
    result = firstsight.series.distances(queries, da.from_array(REFERENCES, 3))
    assert result["distance"].chunks
    np.testing.assert_allclose(result["distance"].sel(query="d"), EXPECTED[3], rtol=1e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.1,0.2,0.3\n0.4,,0.6\n", "line 2 has a missing or infinite value"),
        ("0.1,0.2,0.3\n0.4,soon,0.6\n", 'line 2: "soon"'),
        ("1,0.2,0.3,0.1\n2,0.5,0.6,0.1\n", "--first-column"),
        ("id,a,b\nx,1,2\nx,3,4\n", 'repeat the id "x"'),
        (",".join(["0.5"] * 12), "references have 11 steps, fewer than the window of 12"),
    ],
)
def test_bad_queries_give_one_message_and_no_store(text, message, tmp_path, cli):
    (tmp_path / "q.csv").write_text(text)
    np.save(tmp_path / "r.npy", REFERENCES)
    result = cli("series", "distances", tmp_path / "q.csv", tmp_path / "r.npy", "--out", tmp_path / "out")
    assert result.code == 1
    assert message in result.err
    assert not (tmp_path / "out").exists()


def test_a_folder_of_series_counts_a_copy_once_and_skips_what_is_not_yet_written(tmp_path):
    (folder := tmp_path / "in").mkdir()
    np.save(folder / "a.npy", QUERIES)
    (folder / "b.npy.gz").write_bytes(gzip.compress((folder / "a.npy").read_bytes()))
    (folder / "c.npy").touch()
    (folder / "d.npy.part").write_bytes(b"\x93NUM")
    np.testing.assert_allclose(firstsight.series.distances(folder, REFERENCES)["distance"], EXPECTED, 1e-3)
