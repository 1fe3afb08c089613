"""The public array functions: NumPy, Dask and xarray in, the same kind out, and clear refusals."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client

import firstsight

from support import twins

RNG = np.random.default_rng(0)
STREAMS, REFERENCES = RNG.random((7, 2, 260)), RNG.random((23, 2, 30))
QUERIES = STREAMS[:, :, :12]
LABELS = np.array(["up"] * 10 + ["flat"] * 3 + ["down", "up"] * 5)


def never(*args, **kwargs):
    raise AssertionError("a lazy call computed")


@pytest.mark.parametrize("lazy", ["first", "references", "both"])
def test_dask_arrays_stay_lazy_and_tiles_merge_to_the_whole_answer(lazy):
    streams = STREAMS.copy()
    streams[2, 0, 100] = np.nan
    first = streams if lazy == "references" else da.from_array(streams, (3, 1, 50))
    references = REFERENCES if lazy == "first" else da.from_array(REFERENCES, ((2, 0, 8, 5, 8), 1, 7))
    with dask.config.set(scheduler=never):
        results = [
            firstsight.shifted_distances(first[:, :, :12], references),
            firstsight.shifted_votes(first[:, :, :12], references, LABELS, gamma=900),
            firstsight.scan_votes(first, references, LABELS, window=12, gamma=900),
            *firstsight.nearest_neighbors(first[:, 0, :30], references[:, 0], k=6),
        ]
    expected = [
        twins.distances(QUERIES, REFERENCES),
        twins.votes(QUERIES, REFERENCES, LABELS, 900),
        twins.scan(streams, REFERENCES, LABELS, 12, 900),
        *twins.neighbors(STREAMS[:, 0, :30], REFERENCES[:, 0], 6),
    ]
    for result, wanted in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(result.compute(), wanted, rtol=1e-4)


def test_a_cluster_gives_the_same_votes(scheduler):
    with Client(scheduler):
        votes = firstsight.shifted_votes(
            da.from_array(QUERIES, 3), da.from_array(REFERENCES, 5), LABELS
        ).compute()
    np.testing.assert_allclose(votes, twins.votes(QUERIES, REFERENCES, LABELS, 1), atol=1e-4)


def test_xarray_labels_carry_over():
    times = pd.date_range("2024-01-01", periods=260, freq="2min")
    streams = xr.DataArray(STREAMS[:, 0], {"topic": list("abcdefg"), "time": times})
    references = xr.DataArray(REFERENCES[:, 0], dims=("topic", "step"))
    votes = firstsight.scan_votes(streams.chunk(topic=2), references, LABELS, window=12)
    assert isinstance(votes.data, da.Array)
    wanted = twins.votes(STREAMS[2:3, 0, 39:51], REFERENCES[:, 0], LABELS, 1)[0, 2]
    assert votes.sel({"stream": "c", "time": times[50], "class": "up"}).values == pytest.approx(
        wanted, abs=1e-4
    )
    distances = firstsight.shifted_distances(streams[:, :12], references)
    assert (distances.dims, distances["query"].values.tolist()) == (("query", "reference"), list("abcdefg"))
    assert firstsight.nearest_neighbors(streams, streams)[1].sel(query="d").item() == 3


def test_no_queries_give_an_empty_result():
    assert firstsight.shifted_distances(QUERIES[:0], REFERENCES).shape == (0, 23)
    assert firstsight.shifted_votes(QUERIES[:0], REFERENCES, LABELS).shape == (0, 3)
    assert firstsight.scan_votes(STREAMS[:0], REFERENCES, LABELS, 12).shape == (0, 249, 3)


def spoiled(series, row, value):
    series = np.tile(series, (30, 1, 1))
    series[row, 1, 4] = value
    return series


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("shifted_distances", (STREAMS, REFERENCES), "30 steps, fewer than the window of 260"),
        ("shifted_distances", (QUERIES[:, 0], REFERENCES), "1 channels and references 2"),
        ("shifted_distances", (QUERIES[0, 0], REFERENCES), r"shape \(n, time\)"),
        ("shifted_distances", ([["a"]], [[1]]), "real numbers"),
        ("shifted_distances", (spoiled(QUERIES, 100, np.nan), REFERENCES), "row 100 holds nan"),
        ("shifted_distances", (QUERIES, spoiled(REFERENCES, 9, np.inf)), "row 9 holds inf"),
        ("shifted_votes", (QUERIES, REFERENCES, LABELS[1:]), "one for each of the 23"),
        ("shifted_votes", (QUERIES, REFERENCES, [0] * 22 + [np.nan]), "reference 22 has no label"),
        ("shifted_votes", (QUERIES, REFERENCES, ["a"] * 22 + [np.nan]), "reference 22 has no label"),
        ("shifted_votes", (QUERIES, REFERENCES, ["a"] * 22 + [None]), "reference 22 has no label"),
        ("scan_votes", (STREAMS, REFERENCES, [1] * 22 + [pd.NA], 5), "reference 22 has no label"),
        ("shifted_votes", (QUERIES, REFERENCES, LABELS, -1), "gamma"),
        ("scan_votes", (STREAMS, REFERENCES, LABELS, 0), "window must be"),
        ("scan_votes", (spoiled(STREAMS, 8, -np.inf), REFERENCES, LABELS, 5), "row 8 holds -inf"),
        ("nearest_neighbors", (REFERENCES[:, 0], REFERENCES[:, 0], 24), "k must be"),
        ("nearest_neighbors", ([[np.nan]], [[1]]), "row 0 holds nan"),
    ],
)
def test_bad_input_is_refused_with_its_cause(name, args, message):
    with pytest.raises(ValueError, match=message):
        getattr(firstsight, name)(*args)
