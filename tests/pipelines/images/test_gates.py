"""LoOP and the Gaussian gate, against naive float64 twins and PyNomaly."""

import math
import pickle

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PyNomaly.loop import LocalOutlierProbability as PyNomaly
from sklearn.utils.estimator_checks import check_estimator

from firstsight import InputError, LocalOutlierProbability
from firstsight.kernels.images.gaussian_gate import gaussian_novelty

POINTS = np.random.default_rng(0).normal(size=(150, 4))


def naive_loop(references, queries, k, extent):
    def neighbors(point, skip=None):
        distances = [(math.dist(point, other), at) for at, other in enumerate(references) if at != skip]
        return sorted(distances)[:k]

    def pdist(found):
        return extent * math.sqrt(np.mean([distance**2 for distance, _ in found]))

    own = [neighbors(point, at) for at, point in enumerate(references)]

    def lof(found):
        return pdist(found) / np.mean([pdist(own[at]) for _, at in found]) - 1

    z = extent * math.sqrt(np.mean([lof(found) ** 2 for found in own]))
    return [max(0, math.erf(lof(neighbors(query)) / (z * math.sqrt(2)))) for query in queries]


@pytest.mark.parametrize(("k", "extent"), [(20, 3), (5, 1)])
def test_training_scores_equal_pynomaly(k, extent):
    points = np.vstack([POINTS, POINTS[:3], [[9, 9, 9, 9]]])
    expected = PyNomaly(points, n_neighbors=k, extent=extent).fit().local_outlier_probabilities.astype(float)
    detector = LocalOutlierProbability(k, extent).fit(points)
    np.testing.assert_allclose(detector.outlier_probabilities_, expected, atol=1e-6)
    np.testing.assert_allclose(detector.outlier_probability(points), expected, atol=1e-6)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e6, 1), (0, 1e-6), (0, 1e9)])
def test_new_points_score_as_the_formula_says_at_any_offset_and_scale(offset, scale):
    queries = 2 * np.random.default_rng(1).normal(size=(20, 4))
    detector = LocalOutlierProbability(7, 2).fit(POINTS * scale + offset)
    expected = np.array(naive_loop(POINTS, queries, 7, 2))
    np.testing.assert_allclose(detector.outlier_probability(queries * scale + offset), expected, atol=1e-3)
    np.testing.assert_array_equal(detector.predict(queries * scale + offset), np.where(expected > 0.5, -1, 1))


def test_more_than_k_copies_are_inliers_and_do_not_hide_an_outlier():
    points = np.vstack([np.zeros((50, 4)), POINTS, [[30, 30, 30, 30]]])
    scores = LocalOutlierProbability().fit(points).outlier_probabilities_
    assert (scores[:50] == 0).all()
    assert scores[-1] > 0.99
    assert scores[:-1].max() < 0.5


@pytest.mark.parametrize("value", [0, 5])
def test_among_identical_rows_only_another_row_is_an_outlier(value):
    detector = LocalOutlierProbability().fit(np.full((30, 3), value, np.float16))
    assert (detector.outlier_probabilities_ == 0).all()
    assert detector.outlier_probability([[value] * 3, [value + 1] * 3]).tolist() == [0, 1]


def test_fewer_points_than_k_use_all_the_others():
    queries = [[0.0, 0, 0, 0], [8, 8, 8, 8]]
    scores = LocalOutlierProbability(20).fit(POINTS[:6]).outlier_probability(queries)
    np.testing.assert_allclose(scores, naive_loop(POINTS[:6], queries, 5, 3), atol=1e-6)


def test_the_detector_survives_pickle_and_answers_dask_in_kind():
    detector = LocalOutlierProbability().fit(POINTS)
    lazy = pickle.loads(pickle.dumps(detector)).outlier_probability(da.from_array(POINTS * 2, (40, 2)))
    assert isinstance(lazy, da.Array)
    np.testing.assert_allclose(lazy.compute(), detector.outlier_probability(POINTS * 2))


def test_the_detector_passes_scikit_learns_checks():
    results = check_estimator(LocalOutlierProbability(), on_skip=None, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize("options", [{"n_neighbors": 0}, {"extent": 0}, {"threshold": 1}])
def test_senseless_parameters_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        LocalOutlierProbability(**options).fit(POINTS)


@given(st.integers(1, 20), st.integers(1, 40), st.integers(1, 70), st.integers(0, 99))
def test_the_gaussian_gate_is_the_least_distance_in_widths(count, classes, dims, seed):
    random = np.random.default_rng(seed)
    points, centers = random.normal(size=(count, dims)), random.normal(size=(classes, dims))
    widths = random.uniform(0.1, 3, classes)
    expected = [min(math.dist(p, c) / w for c, w in zip(centers, widths, strict=True)) for p in points]
    np.testing.assert_allclose(gaussian_novelty(points, centers, widths), expected, rtol=1e-3, atol=1e-5)
