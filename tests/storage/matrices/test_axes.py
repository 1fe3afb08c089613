"""xarray inputs give the same result in any order of their dimensions, channels and labels."""

import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import firstsight
from firstsight.storage.matrices.axes import matched

from support import twins

RNG = np.random.default_rng(0)
# Square, so that no shape gives a wrong order away.
SERIES = xr.DataArray(
    RNG.random((4, 4, 4)), {"topic": list("abcd"), "channel": list("wxyz"), "time": range(4)}
)
LABELS = xr.DataArray(["up", "up", "down", "flat"], {"topic": list("abcd")})
POINTS = xr.DataArray(RNG.random((12, 12)), {"who": range(12), "what": list("abcdefghijkl")})


def shuffled(series):
    return series.isel(channel=[2, 0, 3, 1]).transpose("time", "channel", "topic")


@pytest.mark.parametrize("order", list(itertools.permutations(SERIES.dims)))
def test_a_series_is_at_no_distance_from_itself(order):
    other = SERIES.isel(channel=[2, 0, 3, 1]).transpose(*order)
    for pair in ((other, SERIES), (SERIES, other)):
        found = firstsight.shifted_distances(*pair)
        np.testing.assert_allclose(found, twins.distances(SERIES.values, SERIES.values), 1e-3, 1e-9)
        assert found["query"].values.tolist() == list("abcd")


def test_a_table_of_time_by_topic_is_scanned_along_time_with_each_references_own_label():
    flat = SERIES.isel(channel=0, drop=True)
    found = firstsight.scan_votes(flat.T.chunk(), flat, LABELS[::-1], window=3)
    np.testing.assert_allclose(found, twins.scan(flat.values, flat.values, LABELS.values, 3, 1), atol=1e-4)
    assert found["time"].values.tolist() == [2, 3]


@pytest.mark.parametrize(
    ("first", "references", "expected"),
    [
        ("Times x", "a b", "x Times"),
        ("time window", "a b", "time window"),
        ("dim_0 dim_1", "dim_0 dim_1", "dim_0 dim_1"),
        ("b a", "a b", "a b"),
        ("b q", "a b", "q b"),
        ("q b", "b a", "q b"),
        ("a c", "a b", "a c"),
        ("c b q", "a b c", "q b c"),
        ("x topic", "a b", "topic x"),
    ],
)
def test_a_dimension_is_known_by_a_usual_name_a_shared_name_or_its_place(first, references, expected):
    arrays = [
        xr.DataArray(np.zeros([2] * len(dims.split())), dims=dims.split()) for dims in (first, references)
    ]
    assert matched(*arrays)[0].dims == tuple(expected.split())


def test_times_are_the_steps_where_the_last_dimension_holds_names():
    table = pd.DataFrame({"a": [1, 2], "b": [3, 4]}, pd.date_range("2024-01-01", periods=2))
    assert matched(xr.DataArray(table), None)[0].values.tolist() == [[1, 2], [3, 4]]


def test_channels_of_other_names_are_refused():
    with pytest.raises(ValueError, match='select or rename along "channel"'):
        firstsight.shifted_distances(SERIES.assign_coords(channel=list("wxyq")), SERIES)


def test_the_series_steps_match_by_name():
    found = firstsight.series.distances(shuffled(SERIES), SERIES)["distance"]
    np.testing.assert_allclose(np.diag(found), 0, atol=1e-9)
    found = firstsight.series.classify(
        shuffled(SERIES), SERIES, labels=LABELS[::-1], max_shift=0, rule="nearest"
    )
    assert found["label"].values.tolist() == LABELS.values.tolist()


def test_the_voting_classifier_matches_by_name():
    voter = firstsight.ShiftVotingClassifier(0, rule="nearest").fit(shuffled(SERIES), LABELS[::-1])
    assert voter.predict(SERIES).equals(LABELS)
    np.testing.assert_allclose(voter.neighbors(SERIES)[0], 0, atol=1e-9)


def test_points_are_matched_by_name():
    other = POINTS.isel(what=slice(None, None, -1)).T
    assert firstsight.nearest_neighbors(other, POINTS)[1].values.ravel().tolist() == list(range(12))
    detector = firstsight.LocalOutlierProbability(3).fit(POINTS)
    np.testing.assert_allclose(detector.score_samples(other), detector.score_samples(POINTS.values))
    classifier = firstsight.ZeroShotClassifier().fit(POINTS, np.arange(12) % 2)
    np.testing.assert_allclose(classifier.novelty(other), classifier.novelty(POINTS.values), 1e-4)
