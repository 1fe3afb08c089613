"""The latent source model, its oracle and its guarantees."""

import itertools
import math

import numpy as np
import pytest
from scipy.stats import norm

from firstsight import InputError, ShiftVotingClassifier, series

MODEL = series.LatentSources.random(6, steps=30, max_shift=4, noise=2.0, smoothing=2, amplitude=4)


def test_a_series_is_its_shifted_source_plus_noise_whatever_the_sample_size():
    lazy = MODEL.sample(9000, seed=3)
    assert lazy["value"].data.npartitions > 1
    drawn = lazy.compute()
    source, shift = drawn["source"].values, drawn["shift"].values
    noise = drawn["value"].values - MODEL.sources[source[:, None], shift[:, None] + np.arange(30)]
    assert (noise.mean(), noise.std()) == pytest.approx((0, 2), abs=0.02)
    assert np.bincount(shift) == pytest.approx([1800] * 5, rel=0.1)
    np.testing.assert_array_equal(drawn["label"], MODEL.labels[source])
    assert MODEL.sample(50, seed=3).equals(drawn.isel(series=slice(50)))
    assert not MODEL.sample(50, seed=4).equals(drawn.isel(series=slice(50)))


def test_the_oracle_is_bayes_rule():
    values = MODEL.sample(20)["value"].data[:, :8]
    likelihood = {-1: 0, 1: 0}
    for (source, label), shift in itertools.product(zip(MODEL.sources, MODEL.labels, strict=True), range(5)):
        likelihood[label] += norm.pdf(values.compute(), source[shift : shift + 8], 2).prod(axis=1)
    np.testing.assert_allclose(MODEL.log_odds(values), np.log(likelihood[1] / likelihood[-1]), atol=1e-3)
    np.testing.assert_array_equal(MODEL.oracle(values.compute()), np.sign(likelihood[1] - likelihood[-1]))


def test_the_gap_is_the_least_distance_over_both_shifts():
    references, labels = np.random.default_rng(0).normal(size=(9, 2, 14)), np.arange(9) % 3
    expected = min(
        np.square(references[i, :, a : a + 6] - references[j, :, b : b + 6]).sum()
        for i, j, a, b in itertools.product(range(9), range(9), range(5), range(5))
        if labels[i] != labels[j]
    )
    assert series.gap(references, labels, 6, 2) == pytest.approx(expected, rel=1e-3)


def test_the_bounds_are_the_papers():
    sizes = {"references": 3 * 10 * math.log(10), "sources": 10, "max_shift": 2, "noise": 0.5}
    pairs = 5 * sizes["references"]
    assert series.nearest_bound(40, **sizes) == pytest.approx(pairs * math.exp(-10) + 10**-2)
    voting = series.voting_bound(40, gamma=0.25, theta=2, positive_share=0.3, **sizes)
    assert voting == pytest.approx((0.6 + 0.35) * pairs * math.exp(-7.5) + 10**-2)


def test_the_implied_size_and_length_keep_the_error_within_the_bound():
    model = series.LatentSources.random(6, steps=120, max_shift=2, smoothing=1, amplitude=4)
    count, known = series.training_size(6, 0.1), {"max_shift": 2, "noise": 1.0}
    train, test = model.sample(count).compute(), model.sample(2000, seed=1).compute()
    values, labels = train["value"].values, train["label"].values
    steps = series.observation_length(values, labels, 0.1, **known)
    needed = series.required_gap(0.1, references=count, **known)
    assert series.gap(values, labels, steps - 1, 2) < needed <= series.gap(values, labels, steps, 2)
    bound = series.nearest_bound(needed, references=count, sources=6, **known)
    voter = ShiftVotingClassifier(2, 1 / 8, window=steps).fit(values, labels)
    assert 1 - voter.score(test["value"].values, test["label"].values) <= bound <= 0.1
    assert series.observation_length(values, labels, 0.1, max_shift=2, noise=100) is None


def test_sources_need_some_smoothing():
    with pytest.raises(InputError, match="smoothing is 0"):
        series.LatentSources.random(smoothing=0)
