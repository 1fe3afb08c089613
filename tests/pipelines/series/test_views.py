"""The vote on several views, against plain formulas and on series that the raw vote cannot tell apart."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax

from firstsight import ShiftVotingClassifier, series
from firstsight.pipelines.series import tuning
from firstsight.pipelines.series.view_vote import ViewVote


def motifs(count, seed, channels=1):
    """Loud noise, in which every second series has a short zigzag somewhere."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    values = random.normal(size=(count, channels, 120)).cumsum(axis=2)
    for row in np.flatnonzero(labels):
        start = random.integers(108)
        values[row, -1, start : start + 12] += 2 * (-1) ** np.arange(12)
    return values, labels


(TRAIN, LABELS), (TEST, TRUTH) = motifs(40, 0), motifs(200, 1)


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_views_find_a_motif_that_the_raw_vote_misses_at_any_scale(scale):
    assert ShiftVotingClassifier().fit(TRAIN * scale, LABELS).score(TEST * scale, TRUTH) > 0.9
    assert ShiftVotingClassifier(views="raw").fit(TRAIN * scale, LABELS).score(TEST * scale, TRUTH) < 0.7


def test_a_channel_counts_whatever_its_unit_and_a_constant_one_does_no_harm():
    (train, labels), (test, truth), units = motifs(60, 0, 3), motifs(100, 1, 3), np.c_[[0, 1000, 1]]
    assert ShiftVotingClassifier().fit(train * units, labels).score(test * units, truth) > 0.9
    assert np.allclose(ShiftVotingClassifier().fit(0 * train, labels).predict_proba(test), 0.5, atol=0.01)


@pytest.mark.parametrize("voters", [np.arange(40), np.arange(0, 40, 3)])
def test_the_weights_and_the_left_out_scores_are_those_of_kernel_ridge_regression(voters):
    plain = cdist(TRAIN[:, 0], TRAIN[voters, 0], "sqeuclidean")
    vote, left_out = ViewVote.fit(TRAIN, LABELS, voters, plain[voters], TRAIN[voters])
    distances = [plain, *(cdist(view, view[voters], "sqeuclidean") for view in vote.views.of(TRAIN))]
    kernel = 1 + np.mean([np.exp(-d / (2 * np.median(d[voters][d[voters] > 0]))) for d in distances], axis=0)

    def solve(rows, penalty):
        gram = kernel[rows].T @ kernel[rows] + penalty * kernel[voters]
        return np.linalg.solve(gram, kernel[rows].T @ np.eye(2)[LABELS[rows]])

    rows = np.arange(40)
    factors = {penalty: vote.weights / solve(rows, penalty) for penalty in (0.003, 0.03, 0.3)}
    penalty = min(factors, key=lambda penalty: factors[penalty].std())
    np.testing.assert_allclose(factors[penalty], sharpness := np.median(factors[penalty]), rtol=0.01)
    scores = [kernel[row] @ solve(rows != row, penalty) for row in voters]
    np.testing.assert_allclose(left_out, softmax(sharpness * np.array(scores), axis=1), atol=1e-3)


def test_a_sample_votes_for_a_large_training_set(monkeypatch):
    monkeypatch.setattr(tuning, "MAX_VOTERS", 60)
    monkeypatch.setattr(tuning, "_MAX_DISTANCES", 5000)
    model = ShiftVotingClassifier().fit(*motifs(300, 2))
    assert len(model.voter_.view_vote.voters) == 60
    assert model.score(TEST, TRUTH) > 0.9


def test_the_plain_vote_takes_over_where_noise_swamps_the_slopes():
    model = series.LatentSources.random(100, steps=100, max_shift=5, smoothing=5, amplitude=3)
    train, test = (
        [part[name].values for name in ("value", "label")]
        for part in (model.sample(600).compute(), model.sample(400, seed=1).compute())
    )
    views, raw = (ShiftVotingClassifier(views=views).fit(*train) for views in ("auto", "raw"))
    assert views.voter_.plain_share > 0.8
    assert views.score(*test) > raw.score(*test) - 0.02


@pytest.mark.parametrize(
    ("options", "train", "test"),
    [
        ({}, TRAIN, TEST[..., :60]),
        ({}, [one[:, : 100 + row // 2] for row, one in enumerate(TRAIN)], TEST[..., :100]),
        ({"rule": "nearest"}, TRAIN, TEST),
        ({"gamma": 0.01}, TRAIN, TEST),
        ({"max_shift": 3}, TRAIN, TEST),
    ],
)
def test_the_raw_series_alone_decides_where_the_docs_say_so(options, train, test):
    auto, raw = (ShiftVotingClassifier(**options, views=v).fit(train, LABELS) for v in ("auto", "raw"))
    np.testing.assert_array_equal(auto.votes(test), raw.votes(test))


def test_a_series_gets_the_same_answer_in_any_batch_and_from_a_window():
    model = ShiftVotingClassifier(window=100).fit(TRAIN, LABELS)
    alone = np.concatenate([model.predict_proba(one[None, :, :100]) for one in TEST[:5]])
    np.testing.assert_allclose(model.predict_proba(TEST)[:5], alone, atol=1e-3)
    assert model.score(TEST, TRUTH) > 0.8


def test_the_command_takes_the_option_and_says_which_vote_it_used(tmp_path, cli):
    np.savez(file := tmp_path / "x.npz", x=TRAIN, labels=LABELS)
    command = "series", "classify", file, file, "--out"
    assert "4 views" in cli(*command, tmp_path / "a").out
    assert "gamma" in cli(*command, tmp_path / "b", "--views", "raw").out


def test_a_store_of_format_version_1_goes_on_updating(tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[2] / "formats" / "v1.zip") as archive:
        archive.extractall(tmp_path)
    result = series.classify(TRAIN, TEST, tmp_path / "series-labels.zarr", labels=LABELS)
    assert np.mean(result["label"].values == TRUTH.astype(str)) > 0.9
