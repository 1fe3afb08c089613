"""The signal and alert kernels against slow, obvious twins."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import logsumexp, xlogy

from firstsight.kernels.neighbors.groups import nearest_in_groups
from firstsight.kernels.trends.additive import sum_terms
from firstsight.kernels.trends.bursts import alerts_under, burst_starts, healthy_buckets
from firstsight.kernels.trends.earliness import SOFTNESS, alert_loss
from firstsight.kernels.trends.ranks import load_topic, rank, rank_table
from firstsight.kernels.trends.signals import SPAN_SIGNALS, describe, running_sums, surprise, trailing_sums

STEPS, BASELINE, SPANS = 260, 50, np.array([1, 3, 8, 24, 64])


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


def sparse(counts, known, which=slice(None)):
    """The kernels' first arguments, for some of the cells with posts; and those cells."""
    rows, steps = np.nonzero(counts)
    index = (rows << 32) + steps
    seen = np.concatenate([[0], np.cumsum(known)])
    arguments = index, counts[rows, steps], seen, index[which].copy(), steps[which].copy(), SPANS, BASELINE
    return arguments, list(zip(rows[which], steps[which], strict=True))


@pytest.mark.parametrize("which", [slice(None), slice(5, None, 97)])
def test_signals_are_what_their_names_say_over_known_buckets(series, which):
    counts, known = series
    arguments, cells = sparse(counts, known, which)
    expected = np.zeros((len(SPAN_SIGNALS), len(SPANS), len(cells)))
    for at, (row, step) in enumerate(cells):
        for column, span in enumerate(SPANS):
            values = counts[row]
            recent, past = last(values, known, step, span), last(values, known, step - span, BASELINE)
            cell = {"volume": np.log(recent.sum() + 0.5), "sustained": np.log1p(recent).mean()}
            if len(past):
                usual = past.mean() * len(recent)
                ends = [end for end in np.flatnonzero(values) if step - BASELINE < end <= step - span]
                peak = max((last(values, known, end, span).sum() for end in ends), default=0)
                yesterday = last(values, known, step - 30, span).sum() if span <= 30 else 0
                cell |= {
                    "ratio": np.log((recent.mean() + 1) / (past.mean() + 1)),
                    "z": np.arcsinh((recent.mean() - past.mean()) / (past.std() + 1)),
                    "lift": np.log((recent.sum() + 5) / (usual + 5)),
                    "rise": np.log((recent.sum() + 0.5) / (usual + 0.5)),
                    "record": np.log((recent.sum() + 5) / (peak + 5)),
                    "daily": np.log((recent.sum() + 1) / (max(usual, yesterday) + 1)),
                }
            expected[:, column, at] = [cell.get(name, 0) for name in SPAN_SIGNALS]
    for wanted in (np.ones(expected.shape[:2], bool), np.indices(expected.shape[:2]).sum(axis=0) % 3 == 0):
        found = np.empty(expected.shape, np.float32)
        describe(*arguments, day=30, wanted=wanted, signals=found)
        np.testing.assert_allclose(found[wanted], expected[wanted], rtol=1e-5, atol=1e-5)


def test_a_rank_is_the_number_of_cells_up_to_a_bucket():
    @numba.njit
    def ranks(index, start, buckets):
        table = rank_table(buckets)
        load_topic(table, index, buckets, start, 0)
        return [rank(table, step) for step in range(-70, buckets)]

    index = np.flatnonzero(np.random.default_rng(0).random(900) < 0.6)
    for buckets in (1, 63, 64, 65, 200):
        expected = index.searchsorted(300 + np.maximum(np.arange(-70, buckets), -1), "right")
        assert ranks(index, 300, buckets) == expected.tolist()


def test_trailing_sums_are_those_of_the_dense_counts(series):
    counts, known = series
    rows, steps = np.divmod(np.arange(counts.size), STEPS)
    expected = [counts[row, max(step - 6, 0) : step + 1].sum() for row, step in zip(rows, steps, strict=True)]
    index, values = sparse(counts, known)[0][:2]
    np.testing.assert_allclose(trailing_sums(index, running_sums(values), (rows << 32) + steps, 7), expected)


def test_an_additive_model_is_the_sum_of_its_interpolated_terms():
    random = np.random.default_rng(0)
    signals, windows = random.normal(size=(5, 2000)).astype(np.float32), random.permutation(2000)[:1100]
    rows, knots, values = np.array([4, 0, 4]), np.sort(random.normal(size=(3, 6))), random.normal(size=(3, 6))
    knots[0, 3:], values[0, 3:] = knots[0, 3], values[0, 3]  # a shorter term is padded like this
    expected = sum(
        np.interp(signals[row, windows], x, y) for row, x, y in zip(rows, knots, values, strict=True)
    )
    np.testing.assert_allclose(sum_terms(signals, windows, rows, knots, values), expected, atol=1e-6)


def likelihood_ratio(found, other, slack):
    """Of two runs of counts: their best split of the posts, against the best that is within the slack."""
    if not (len(found) and len(other)):
        return 0
    hits, misses = found.sum(), other.sum() + 0.25 * len(other) / len(found)
    share = hits / (hits + misses)
    limits = (rate * len(found) / (rate * len(found) + len(other)) for rate in (1 / slack, slack))
    null = np.clip(share, *limits)
    return xlogy(hits, share / null) + xlogy(misses, misses / (hits + misses) / (1 - null))


def test_surprise_is_the_least_evidence_against_a_level_a_cycle_or_an_unseen_one(series):
    counts, known = series
    counts[1] += np.where(np.arange(STEPS) % 20 > 15, 60, 0) * known
    arguments, cells = sparse(counts, known, slice(None, None, 3))
    expected = []
    for row, step in cells:

        def run(lag, width, values=counts[row], step=step):
            return last(values, known, step - lag, width)

        level = max(
            likelihood_ratio(run(0, n), run(n, BASELINE), 1.25)
            * (3 if run(0, n).sum() * len(run(n, BASELINE)) > run(n, BASELINE).sum() * len(run(0, n)) else 1)
            for n in SPANS
        )
        plain, cautious, unseen = [level], [level], [p for p in (20, 140) if len(run(p, 64)) < 64]
        for period in (
            p for p in (40 if len(run(40, 64)) > len(run(20, 64)) else 20, 140) if len(run(p, 64))
        ):
            doubt = max(15 - max(likelihood_ratio(run(period, n), run(n, BASELINE), 1) for n in SPANS), 0)
            first_week = (3.5, doubt * max(1 - run(period, 1).sum() / 60, 0))
            for found, (slack, extra) in (
                (plain, (1.5, doubt)),
                (cautious, first_week if 140 in unseen else (1.5, doubt)),
            ):
                found.append(extra + max(likelihood_ratio(run(0, n), run(period, n), slack) for n in SPANS))
        if unseen:
            pasts = {n: run(n, max(n, 24)) for n in SPANS}
            growths = {
                n: np.exp(11 / unseen[0] * (n + len(past)) / 2 * (past.sum() >= 5))
                for n, past in pasts.items()
            }
            cautious.append(
                max(likelihood_ratio(run(0, n), pasts[n], min(1.25 * growths[n], 8)) for n in SPANS)
            )
        expected.append([min(plain), min(cautious)])
    for limits in (np.full(len(cells), np.inf), np.arange(len(cells)) % 20):
        found = surprise(*arguments, np.array([20, 140]), limits.astype(np.float32))
        np.testing.assert_allclose(found, np.minimum(np.transpose(expected), limits), rtol=1e-3, atol=1e-3)


def test_the_nearest_of_each_group_is_that_of_brute_force():
    random = np.random.default_rng(0)
    queries, references = (random.normal(size=(count, 5)).astype(np.float32) for count in (7, 60))
    starts = np.array([0, 1, 20, 23, 60])
    groups = np.split(((queries[:, None].astype(float) - references) ** 2).sum(axis=2), starts[1:-1], axis=1)
    least, nearest = nearest_in_groups(queries, references.T.copy(), starts)
    np.testing.assert_allclose(least.T, [group.min(axis=1) for group in groups], rtol=1e-5)
    np.testing.assert_array_equal((nearest - starts[:-1]).T, [group.argmin(axis=1) for group in groups])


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
def test_burst_starts_give_the_alerts_at_every_threshold(scores, persistence, cooldown):
    scores = np.array(scores, np.float32)
    steps = np.flatnonzero(~np.isnan(scores) | (np.arange(len(scores)) % 2 == 0))  # some NaN stay
    starts, low, high = burst_starts(steps, scores[steps], persistence, cooldown)
    assert (low < high).all()
    for threshold in range(-1, 6):
        above = scores > threshold
        held = [t + 1 >= persistence and above[t + 1 - persistence : t + 1].all() for t in range(len(scores))]
        expected = [t for t in range(len(scores)) if held[t] and not any(held[max(t - cooldown, 0) : t])]
        assert steps[starts][(low <= threshold) & (threshold < high)].tolist() == expected
    levels = np.sort(high)
    assert alerts_under(np.sort(low), levels).tolist() == [((low < x) & (x <= high)).sum() for x in levels]


@pytest.mark.parametrize("day", [1, 12, 90])
def test_healthy_buckets_are_those_of_a_plain_list_of_totals(day):
    rng = np.random.default_rng(day)
    levels = np.repeat(rng.choice([0, 5, 300, 300, 300, 2000], 40), rng.choice([3, 30, 300], 40))
    total, covered = rng.poisson(levels).astype(float), rng.random(len(levels)) > 0.05
    expected, history, trickle = [], [], 0
    for step in np.flatnonzero(covered):
        bar, yesterday = max(3 * total[step], 20), step - day
        is_night = (
            day > 1 and yesterday >= 0 and covered[yesterday] and total[step] and 0 < total[yesterday] <= bar
        )
        if len(history) >= 8 and not is_night and np.mean(np.array(history[-256:]) > bar) > 0.9:
            trickle += total[step] > 0
            if trickle <= max(day, 16):
                continue
            history = []
        expected, history, trickle = [*expected, step], [*history, total[step]], 0
    assert len(expected) < covered.sum()
    assert np.flatnonzero(healthy_buckets(total, covered, day)).tolist() == expected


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
