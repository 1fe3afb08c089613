"""The accuracy promise, on every route, against the naive twins. Bounds checks are on."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firstsight.kernels.distances import routes, shifted
from firstsight.kernels.neighbors.nearest import NeighborIndex, nearest_neighbors
from firstsight.kernels.simd.lanes import WIDTH

from support import twins

KINDS = {
    "noise": lambda rng, shape: rng.standard_normal(shape),
    "walks": lambda rng, shape: rng.standard_normal(shape).cumsum(-1),
    "constants": lambda rng, shape: rng.choice([0.1, 0.11, 0.3, 7.0], (shape[0], 1, 1)) * np.ones(shape),
    "steps": lambda rng, shape: (rng.random(shape) < 0.03).cumsum(-1) * 0.7,
    "sparse": lambda rng, shape: rng.poisson(0.05, shape).astype(float),
    "levels": lambda rng, shape: rng.choice([-1e4, 0, 1e4], (shape[0], 1, 1)) + rng.standard_normal(shape),
    "waves": lambda rng, shape: np.sin(np.arange(shape[2]) / 3 + 6 * rng.random((*shape[:2], 1))),
}
SEEDS = st.integers(0, 2**32 - 1)


@st.composite
def awkward(draw, extra_steps=0):
    """Series and references with some of everything that breaks float32."""
    rng, kind = np.random.default_rng(draw(SEEDS)), KINDS[draw(st.sampled_from(list(KINDS)))]
    channels = draw(st.sampled_from([1, 1, 2, 3]))
    window, shifts = (
        draw(st.sampled_from([1, 2, 3, 8, 21, 115, 290])),
        draw(st.sampled_from([1, 2, 7, 40, 150])),
    )
    count = draw(st.integers(1, 2 if extra_steps else 11))
    first = kind(rng, (count, channels, window + draw(st.integers(extra_steps // 2, extra_steps))))
    references = kind(rng, (draw(st.integers(1, 35)), channels, window + shifts - 1))
    if (noise := draw(st.sampled_from([None, 0, 1e-7, 1e-4, 1e-2]))) is not None:
        at, shift = rng.integers(first.shape[2] - window + 1), rng.integers(shifts)
        first[0, :, at : at + window] = references[-1, :, shift : shift + window] + noise * rng.random(window)
    for series in (first, references):
        if draw(st.booleans()):
            series[-1, 0, rng.integers(series.shape[2])] = draw(st.sampled_from([300, 1e5, 1e9]))
    scale, offset = (
        draw(st.sampled_from([1, 1, 1e-6, 1e9, 1e-25, 1e22])),
        draw(st.sampled_from([0, 0, 1e3, 1e9])),
    )
    if draw(st.booleans()):
        for row in references[::2]:
            row[:, : rng.integers(shifts)] = np.nan
            row[-1, rng.integers(len(row[0]))] = np.nan if rng.random() < 0.3 else 0
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    first, references = (((series + offset) * scale).astype(dtype) for series in (first, references))
    gamma = draw(st.sampled_from([1e-3, 1, 1e3, 1e9])) / scale**2
    return first, references, rng.integers(3, size=len(references)), window, gamma


def every_route(window, references):
    return [
        None,
        *routes.every_route(routes.Shape(1, len(references), 1, window, references.shape[-1] - window + 1)),
    ]


def scan(streams, references, labels, window, gamma, **options):
    return shifted.sweep_votes(streams, references, labels, window, [gamma], **options)[0]


def assert_votes(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


@given(awkward())
@settings(max_examples=200)
def test_every_route_is_within_a_thousandth_of_brute_force(case):
    queries, references, _, window, _ = case
    expected = twins.distances(queries, references)
    for route in every_route(window, references):
        found = shifted.shifted_distances(queries, references, route)
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=0, err_msg=str(route))


@given(awkward())
@settings(max_examples=100)
def test_votes_match_brute_force(case):
    queries, references, labels, _, gamma = case
    many = np.tile(queries, (40, 1, 1))  # enough to leave the exact route
    expected = twins.votes(queries, references, labels, gamma)
    assert_votes(shifted.shifted_votes(many, references, labels, gamma), np.tile(expected, (40, 1)))


@given(awkward(extra_steps=60))
@settings(max_examples=150)
def test_a_scan_matches_brute_force_along_diagonals_and_window_by_window(case):
    expected = twins.scan(*case)
    for shortest in (0, np.inf):
        assert_votes(scan(*case, shortest=shortest), expected)


@pytest.mark.parametrize("shortest", [0, np.inf])
def test_a_sweep_gives_the_votes_of_each_gamma(shortest):
    rng, gammas = np.random.default_rng(0), [0.01, 300, 2]
    streams, references, labels = rng.random((2, 2, 90)), rng.random((45, 2, 30)), np.arange(45) % 3
    streams[0, 0, 40] = 1e6
    found = shifted.sweep_votes(streams, references, labels, 12, gammas, shortest=shortest)
    for votes, gamma in zip(found, gammas, strict=True):
        assert_votes(votes, twins.scan(streams, references, labels, 12, gamma))


@pytest.mark.parametrize("spike", [1e3, 1e6, 1e12, 1e30])
def test_a_spike_leaves_no_trace_once_it_has_left_the_window(spike):
    rng = np.random.default_rng(0)
    stream, references, labels = rng.random((1, 400)), rng.random((20, 80)), np.arange(20) % 2
    stream[0, 100] = spike
    found = scan(stream, references, labels, 30, 10, shortest=0)
    assert_votes(found, twins.scan(stream, references, labels, 30, 10))


@pytest.mark.parametrize("level", [0.1, 0.3, 1.1, 1.7, 3.3])
def test_rounding_that_always_falls_the_same_way_stays_within_the_promise(level):
    """Long sums of one repeated value are float32's worst case."""
    references = np.zeros((31, 2300))
    references[16:] = level * (1 + np.geomspace(0.003, 0.3, 15))[:, None]
    queries = np.full((1, 2000), level)
    for route in every_route(2000, references):
        found = shifted.shifted_distances(queries, references, route)
        np.testing.assert_allclose(found[0], 2000 * (references[:, 0] - level) ** 2, rtol=1e-3)
    stream = np.concatenate([np.full(300, level), np.full(700, level / 30)])[None]
    found = scan(stream, np.zeros((1, 900)), [0], 300, 1e3, shortest=0)
    assert_votes(found[0, :, 0], -1e3 * np.convolve(stream[0] ** 2, np.ones(300), "valid"))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, ">f4", np.uint8, np.int64, bool])
def test_any_real_type_and_layout_gives_the_same_distances(dtype):
    values = np.random.default_rng(0).integers(200, size=(120, 300)).astype(dtype)
    values.flags.writeable = False
    queries, references = values[::-3, :60:2], values.T[::4]
    np.testing.assert_allclose(
        shifted.shifted_distances(queries, references), twins.distances(queries, references), rtol=1e-3
    )


def test_jobs_larger_than_a_tile_are_stitched_together():
    rng = np.random.default_rng(0)
    queries, references, labels = rng.random((150, 9)), rng.random((3301, 30)), rng.integers(5, size=3301)
    expected = twins.distances(queries, references)
    for route in every_route(9, references)[:4]:
        np.testing.assert_allclose(shifted.shifted_distances(queries, references, route), expected, rtol=1e-3)
    assert_votes(
        shifted.shifted_votes(queries, references, labels, 3), twins.votes(queries, references, labels, 3)
    )


def test_a_long_scan_skips_windows_that_are_inactive_or_hold_nan():
    rng = np.random.default_rng(0)
    streams, references, labels = rng.random((3, 9000)), rng.random((5, 30)), [0, 1, 0, 1, 1]
    streams[0, [0, 500, 505, 530, 8999]] = np.nan
    active = np.repeat(rng.random((3, 2997)) < [[1], [0.6], [0]], 3, axis=1)
    expected = np.where(active[..., None], twins.scan(streams, references, labels, 10, 2), np.nan)
    assert_votes(scan(streams, references, labels, 10, 2, active=active), expected)


def test_with_gamma_zero_a_vote_counts_the_references_that_have_a_window():
    references = np.array([[1, 2, 3], [4, 5, 6], [1, np.nan, 1], [7, np.nan, 7]])
    votes = shifted.scan_votes([[0, 9, 4]], references, list("aaab"), 2, 0)
    np.testing.assert_allclose(np.exp(votes), [[[2, 0], [2, 0]]])


def test_the_winning_shift_is_where_the_copy_lies():
    references = np.random.default_rng(0).random((3, 200))
    queries = np.stack([row[shift : shift + 70] for row, shift in zip(references, [0, 61, 130], strict=True)])
    distances, shifts = shifted.best_shifts(queries + 0.01, references)
    assert shifts.tolist() == [0, 61, 130]
    np.testing.assert_allclose(distances, 70 * 0.01**2)


@given(
    SEEDS,
    st.sampled_from([(1, 30, 5), (70, 401, 33), (40, 700, 150), (1500, 1400, 24), (1100, 1200, 2)]),
    st.sampled_from(list(KINDS)),
    st.sampled_from([1, 7, 30]),
    st.sampled_from([(1, 0), (1e-25, 0), (1e9, 1e3), (1, 1e9)]),
    st.sampled_from([np.float32, np.float64]),
)
def test_nearest_neighbors_are_exact(seed, shape, kind, k, frame, dtype):
    rng = np.random.default_rng(seed)
    queries, references = (KINDS[kind](rng, (count, 1, shape[2]))[:, 0] for count in shape[:2])
    references[5:20] = queries[0] = references[0]
    queries[-1, 0] *= 1e18
    queries, references = (((rows + frame[1]) * frame[0]).astype(dtype) for rows in (queries, references))
    distances, indices = nearest_neighbors(queries, references, k)
    some = slice(None, None, -(-len(queries) // 80))
    np.testing.assert_allclose(distances[some], twins.neighbors(queries[some], references, k)[0], rtol=1e-12)
    gaps = queries[:, None].astype(float) - references[indices]
    np.testing.assert_allclose(np.sqrt((gaps**2).sum(axis=2)), distances, rtol=1e-12)
    ties = distances[:, 1:] == 0
    assert (np.diff(indices, axis=1)[ties] > 0).all()


def test_an_index_of_counts_with_many_ties_is_exact_for_few_queries_and_many():
    rng = np.random.default_rng(0)
    rows = np.log(rng.poisson(rng.exponential(size=(9000, 1)) * np.linspace(0.1, 3, 8)) + 0.5).astype(
        np.float32
    )
    index, references = NeighborIndex(rows[300:]), rows[300:].astype(float)
    for queries in (rows[:3], rows[:300]):
        squares = sum((queries[:, None, dim] - references[:, dim]) ** 2 for dim in range(8))
        distances, indices = index.search(queries, 100)
        np.testing.assert_allclose(distances**2, np.sort(squares)[:, :100], rtol=1e-12)
        copies = np.argsort(squares, kind="stable")[:, :100]
        assert (indices == copies)[distances == 0].all()


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("width", sorted({4, 8, 16} - {WIDTH}))
def test_all_of_that_holds_at_the_other_vector_widths(width):
    environment = os.environ | {"FIRSTSIGHT_LANES": str(width)}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-n0", __file__], env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout[-5000:]
