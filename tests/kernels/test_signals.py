"""The signal and alert kernels against slow, obvious twins."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import logsumexp

from firstsight.kernels.trends.bursts import burst_levels, healthy_buckets
from firstsight.kernels.trends.earliness import SOFTNESS, alert_loss
from firstsight.kernels.trends.signals import SIGNALS, SILENT, UNUSUAL, USUAL, describe, paper_signal, triage

STEPS, BASELINE = 260, 50


@pytest.fixture(params=["plain", "gaps", "huge spike", "fractions"])
def series(request):
    random = np.random.default_rng(0)
    counts = random.poisson([[0.2], [4], [900]], (3, STEPS)).astype(float)
    known = np.ones(STEPS, bool)
    if request.param == "gaps":
        known[:5] = known[40:43] = known[90:170] = False
    elif request.param == "huge spike":
        counts[:, 20] = 3e12
    elif request.param == "fractions":
        counts *= random.random(counts.shape)
    return counts * known, known


def last(values, known, step, width):
    span = slice(max(step + 1 - width, 0), max(step + 1, 0))
    return values[span][known[span]]


def test_signals_are_what_their_names_say_over_known_buckets(series):
    counts, known = series
    rows, steps = np.nonzero(np.broadcast_to(known, counts.shape))
    expected = []
    for row, step in zip(rows, steps, strict=True):
        cell = {"volume_all": np.log1p(last(counts[row], known, step, BASELINE).sum())}
        for scale in (1, 3, 8, 24, 64):
            recent, past = (
                last(counts[row], known, step, scale),
                last(counts[row], known, step - scale, BASELINE),
            )
            cell[f"volume_{scale}"] = np.log1p(recent.sum())
            if len(past):
                cell[f"ratio_{scale}"] = np.log((recent.mean() + 1) / (past.mean() + 1))
                cell[f"z_{scale}"] = np.arcsinh((recent.mean() - past.mean()) / (past.std() + 1))
                cell[f"lift_{scale}"] = np.log((recent.sum() + 5) / (past.mean() * len(recent) + 5))
                span = counts[row, max(step - scale - BASELINE + 1, 0) : step - scale + 1]
                peak = np.convolve(span, np.ones(scale)).max()
                cell[f"record_{scale}"] = np.log((recent.sum() + 5) / (peak + 5))
            cell[f"sustained_{scale}"] = np.log1p(recent).mean()
        expected.append([cell.get(name, 0) for name in SIGNALS])
    found = describe(counts, known, rows.copy(), steps.copy(), BASELINE)
    np.testing.assert_allclose(found.T, expected, rtol=1e-5, atol=1e-5)
    few = np.sort(np.random.default_rng(0).choice(len(rows), 7, replace=False))
    found = describe(counts, known, rows[few], steps[few], BASELINE)
    np.testing.assert_allclose(found.T, np.array(expected)[few], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("beta", "alpha"), [(1.0, 1.2), (0.5, 2.0)])
def test_the_papers_signal_follows_its_chain(series, beta, alpha):
    counts, known = series
    expected = []
    for values in counts:
        rate = np.array(
            [
                (values[t] / last(values, known, t, BASELINE).mean()) ** beta if values[t] else 0
                for t in range(STEPS)
            ]
        )
        changes = np.nan_to_num(abs(np.diff(np.where(known, rate, np.nan), prepend=np.nan))) ** alpha
        expected.append(np.log(np.convolve(changes, np.ones(7))[:STEPS] + 0.1))
    rows, steps = np.divmod(np.arange(counts.size), STEPS)
    found = paper_signal(counts, known, rows, steps, BASELINE, beta, alpha, 7)
    np.testing.assert_allclose(found.reshape(counts.shape), expected, rtol=1e-5, atol=1e-5)


def test_triage_tells_silence_strays_steadiness_and_repeats_from_bursts():
    counts = np.zeros((2, 5, 200))
    counts[0, 1, 149] = 2
    counts[0, 2] = 40
    counts[0, 3:, 145:] = 40
    counts[1, 4, 145:] = 35
    states = triage(counts, np.ones((2, 200), bool), 100, 4, BASELINE, np.array([288]))
    assert states[:, 150].tolist() == [SILENT, USUAL, USUAL, UNUSUAL, USUAL]
    assert np.flatnonzero(states[1]).tolist() == [149, 150, 151, 152]
    assert not states[:, :100].any()


@pytest.mark.parametrize("spread", [1, 500])
def test_the_alert_loss_and_its_gradient_follow_the_peak_of_each_run(spread):
    random = np.random.default_rng(0)
    odds, runs = random.normal(0, spread, 40), np.sort(random.integers(9, size=40))
    gains, pulls = random.normal(size=40) * (random.random(40) < 0.6), np.empty(40)

    def twin(odds):
        peaks = [
            SOFTNESS * logsumexp(odds[: at + 1][runs[: at + 1] == runs[at]] / SOFTNESS) for at in range(40)
        ]
        return (abs(gains) * np.logaddexp(0, -np.sign(gains) * peaks)).sum()

    assert alert_loss(odds, np.diff(runs, prepend=-1) > 0, gains, pulls) == pytest.approx(twin(odds))
    np.testing.assert_allclose(pulls, approx_fprime(odds, twin, 1e-6), atol=1e-4)


@given(st.lists(st.none() | st.integers(0, 5), max_size=40), st.integers(1, 3), st.integers(1, 8))
def test_burst_levels_give_the_alerts_at_every_threshold(scores, persistence, cooldown):
    scores = np.array(scores, np.float32)
    steps = np.flatnonzero(~np.isnan(scores))
    low, high = burst_levels(steps, scores[steps], persistence, cooldown)
    for threshold in range(-1, 6):
        above = scores > threshold
        held = [t + 1 >= persistence and above[t + 1 - persistence : t + 1].all() for t in range(len(scores))]
        expected = [t for t in range(len(scores)) if held[t] and not any(held[max(t - cooldown, 0) : t])]
        assert steps[(low <= threshold) & (threshold < high)].tolist() == expected


def test_a_collapse_of_a_busy_total_is_an_outage_until_it_becomes_the_new_level():
    total, covered = np.full(400, 300.0), np.ones(400, bool)
    total[50:55], total[100:200], total[300:], covered[20] = 30, 0, 25, False
    expected = [20, *range(50, 55), *range(100, 200), *range(300, 340)]
    assert np.flatnonzero(~healthy_buckets(total, covered, 40)).tolist() == expected


def test_a_lull_that_comes_every_day_is_an_outage_only_the_first_time():
    total = np.where(np.arange(3 * 720) % 720 < 500, 300.0, 30)
    assert np.flatnonzero(~healthy_buckets(total, np.ones(len(total), bool), 720)).tolist() == [
        *range(500, 720)
    ]


def test_a_quiet_stream_and_the_end_of_a_burst_are_no_outage():
    quiet, after_burst = np.random.default_rng(0).poisson(2, 400).astype(float), np.full(400, 100.0)
    after_burst[200:260] = 5000
    assert healthy_buckets(quiet, np.ones(400, bool), 40).all()
    assert healthy_buckets(after_burst, np.ones(400, bool), 40).all()
