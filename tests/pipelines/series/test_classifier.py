"""`ShiftVotingClassifier` against a slow, obvious twin."""

import csv
import gzip

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from scipy.special import logsumexp, softmax
from sklearn.utils.estimator_checks import check_estimator

from firstsight import ShiftVotingClassifier
from firstsight.storage.errors import InputError

RNG = np.random.default_rng(0)
TRAIN, TEST = RNG.normal(size=(30, 2, 12)), RNG.normal(size=(9, 2, 12))
LABELS = RNG.choice(["c", "a", "b"], 30)


def by_shift(series, reference, max_shift):
    last = reference.shape[1] - 1
    return [
        sum(
            ((series[:, t] - reference[:, min(max(t + shift, 0), last)]) ** 2).sum()
            for t in range(series.shape[1])
        )
        for shift in range(-max_shift, max_shift + 1)
    ]


def slow(test, train, max_shift):
    return np.array([[by_shift(one, other, max_shift) for other in train] for one in test])


def slow_votes(distances, labels, gamma):
    return np.stack(
        [logsumexp(-gamma * distances[:, labels == name], axis=1) for name in np.unique(labels)], 1
    )


def bumps(count, seed):
    """One bump or two, anywhere within 8 steps of the middle."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    time = np.arange(60) - random.integers(22, 38, (count, 1))
    shapes = np.exp(-(time**2) / 2) + labels[:, None] * np.exp(-((time - 6) ** 2) / 2)
    return shapes + random.normal(0, 0.05, shapes.shape), labels


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("rule", ["vote", "nearest"])
def test_it_is_a_scikit_learn_classifier(rule):
    results = check_estimator(ShiftVotingClassifier(rule=rule), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize("kind", ["equal", "first steps", "unequal"])
def test_votes_and_neighbours_follow_the_formula(kind):
    train, test = TRAIN, TEST[..., :5] if kind == "first steps" else TEST
    if kind == "unequal":
        train, test = ([one[:, : 4 + row % 8] for row, one in enumerate(side)] for side in (TRAIN, TEST))
    model, every = ShiftVotingClassifier(3, 0.4).fit(train, LABELS), slow(test, train, 3)
    least = every.min(axis=2)
    np.testing.assert_allclose(model.votes(test), slow_votes(least, LABELS, 0.4), atol=2e-3)
    np.testing.assert_allclose(
        model.predict_proba(test), softmax(slow_votes(least, LABELS, 0.4), 1), atol=2e-3
    )
    distances, rows, shifts = model.neighbors(test, 4)
    np.testing.assert_array_equal(rows, least.argsort(axis=1)[:, :4])
    np.testing.assert_allclose(distances, np.sort(least)[:, :4])
    np.testing.assert_allclose(every[np.arange(9)[:, None], rows, shifts + 3], distances)
    nearest = ShiftVotingClassifier(3, rule="nearest").fit(train, LABELS)
    np.testing.assert_array_equal(nearest.predict(test), LABELS[least.argmin(axis=1)])


def test_theta_is_the_ratio_that_the_later_class_must_pass():
    labels = np.arange(30) % 2
    votes = slow_votes(slow(TEST, TRAIN, 1).min(axis=2), labels, 0.1)
    ratios = np.exp(votes[:, 1] - votes[:, 0])
    theta = np.sort(ratios)[6:8].mean()
    predicted = ShiftVotingClassifier(1, 0.1, theta=theta).fit(TRAIN, labels).predict(TEST)
    np.testing.assert_array_equal(predicted, ratios > theta)


def test_near_ties_are_settled_in_float64_and_exact_ones_by_row():
    queries = RNG.normal(size=(200, 100))
    away = RNG.normal(size=queries.shape) * 0.3
    train = np.concatenate([queries + away * (1 + 1e-10), queries - away, queries - away])
    model = ShiftVotingClassifier(0, rule="nearest").fit(train, np.repeat([1, 2, 0], 200))
    assert (model.predict(queries) == 2).all()


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
def test_leave_one_out_finds_the_shifts_at_any_scale(scale):
    (train, labels), (test, truth) = bumps(12, 0), bumps(200, 1)
    model = ShiftVotingClassifier().fit(train * scale, labels)
    assert model.score(test * scale, truth) > 0.95
    assert ShiftVotingClassifier(0).fit(train, labels).score(test, truth) < 0.85


def test_the_leave_one_out_error_is_that_of_refitting_without_each_series():
    model = ShiftVotingClassifier(window=7, views="raw").fit(TRAIN, LABELS)
    least = slow(TRAIN[..., :7], TRAIN, model.max_shift_).min(axis=2) + np.diag(np.full(30, np.inf))
    chosen = np.unique(LABELS)[slow_votes(least, LABELS, model.gamma_).argmax(axis=1)]
    assert model.loo_error_ == np.mean(chosen != LABELS)
    np.testing.assert_array_equal(model.votes(TEST), model.votes(TEST[..., :7]))


def test_dask_and_xarray_come_back_in_kind():
    model = ShiftVotingClassifier(2, 0.5).fit(TRAIN, LABELS)
    lazy = xr.DataArray(da.from_array(TEST, 4), {"day": np.arange(9) + 5}, ("day", "channel", "time"))
    shares = model.predict_proba(lazy)
    assert shares.chunks
    np.testing.assert_allclose(
        shares.sel({"day": 7, "class": "b"}), model.predict_proba(TEST)[2, 1], atol=1e-4
    )
    np.testing.assert_array_equal(model.predict(lazy.data).compute(), model.predict(TEST))


@pytest.mark.parametrize(
    ("options", "test", "message"),
    [
        ({"max_shift": -1}, TEST, "greater than or equal to 0, or auto"),
        ({"theta": 2}, TEST, "there are 3"),
        ({}, TEST[:, 0], "1 channels and the training series 2"),
        ({}, np.where(np.arange(12) == 4, np.nan, TEST), "series 0 has NaN or an empty cell at step 5"),
        ({}, np.where(np.arange(12) == 4, -1e200, TEST), "series 0 reaches 1e.200 at step 5"),
    ],
)
def test_mistakes_are_named(options, test, message):
    with pytest.raises(InputError, match=message):
        ShiftVotingClassifier(**options).fit(TRAIN, LABELS).predict(test)


def test_the_archive_gives_its_published_errors(data):
    errors, published = [], list(csv.DictReader((data / "ucr" / "published.csv").read_text().splitlines()))
    for row in published:
        files = (next((data / "ucr").glob(f"{row['name']}_{part}.*")) for part in ("TRAIN", "TEST"))
        train, test = (np.loadtxt(gzip.decompress(file.read_bytes()).decode().splitlines()) for file in files)
        plain, tuned = (
            1 - model.fit(train[:, 1:], train[:, 0]).score(test[:, 1:], test[:, 0])
            for model in (ShiftVotingClassifier(0, rule="nearest"), ShiftVotingClassifier())
        )
        assert plain == pytest.approx(float(row["euclidean_error"]), abs=5.1e-5), row["name"]
        errors.append(tuned)
    assert np.mean(errors) <= 0.18


def test_a_shift_far_beyond_the_series_is_the_same_as_their_length():
    far, whole = (ShiftVotingClassifier(max_shift=n).fit(TRAIN, LABELS) for n in (10**12, 12))
    np.testing.assert_array_equal(far.predict_proba(TEST), whole.predict_proba(TEST))
    np.testing.assert_array_equal(far.neighbors(TEST, k=3), whole.neighbors(TEST, k=3))
