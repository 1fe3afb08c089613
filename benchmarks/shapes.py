"""The shifted-distance kernels beside blocked BLAS, through the public functions, on one core."""

from functools import partial

import blas
import numpy as np
from timing import race, table

import firstsight
from firstsight.kernels.distances import routes, shifted

RANDOM = np.random.default_rng(0)
HEADER = ["Window / length", "Series", "Size", "firstsight", "Blocked BLAS", "Ratio"]


def series(count, length, channels=1, kind="noise"):
    values = RANDOM.standard_normal((count, channels, length), np.float32)
    return values.cumsum(axis=2) / 8 if kind == "walks" else values


def row(shape, kind, size, pairs, ours, peer):
    mine, theirs = race(ours, peer, rounds=3 if pairs < 1e8 else 1)
    rates = (
        f"{pairs / time / 1e6:,.3g}" if pairs / time < 1e9 else f"{pairs / time / 1e6:,.0f}"
        for time in (mine, theirs)
    )
    return [shape, kind, size, *rates, f"**{theirs / mine:.2f}x**"]


def all_pairs(window, length, kind="noise", count=None):
    count = count or int(np.clip(np.sqrt(1.2e10 / (window * (length - window + 1))), 64, 1000))
    queries, references = series(count, window, kind=kind), series(count, length, kind=kind)
    peer = partial(
        blas.distances, queries, references, *blas.best_blocks(blas.distances, queries, references)
    )
    ours = partial(firstsight.shifted_distances, queries, references)
    np.testing.assert_allclose(ours(), peer().T, rtol=1e-2, atol=1e-4 * window * length**0.5)
    return row(f"{window} / {length}", kind, f"{count} × {count}", count**2, ours, peer)


def scan(window, length, kind="noise", streams=1, steps=2048):
    count = int(np.clip(2e7 / (window * (length - window + 1)), 16, 1000))
    values, references = series(streams, steps + window - 1, kind=kind), series(count, length, kind=kind)
    rest = references, np.arange(count) % 2, window, 1.0
    blocks = blas.best_blocks(blas.scan_votes, values[:1400], *rest)
    ours, peer = (
        partial(firstsight.scan_votes, values, *rest),
        partial(blas.scan_votes, values, *rest, *blocks),
    )
    expected = blas.scan_votes(values[:100], *rest, *blocks)
    np.testing.assert_allclose(ours()[:100], expected, rtol=1e-2, atol=1e-4 * window * length**0.5)
    size = f"{streams:,} × {steps:,} steps × {count}"
    return row(f"{window} / {length}", kind, size, streams * steps * count, ours, peer)


def distances():
    named = [(115, 210), (115, 210, "walks"), (100, 300), (100, 256)]
    many = [(window, window + shifts - 1) for window in (8, 32, 64, 250, 2000) for shifts in (16, 500)]
    few = [(window, window + shifts - 1) for window in (8, 100, 2000) for shifts in (1, 4)]
    rows = (all_pairs(*shape) for shape in named + many + few)
    table("`shifted_distances`: million pairs a second", HEADER, rows)


def scans():
    shapes = [
        (115, 210),
        (115, 210, "walks"),
        (50, 99),
        (500, 999),
        (8, 23),
        (8, 507),
        (100, 115),
        (2000, 2015),
    ]
    table("`scan_votes`: million pairs a second", HEADER, (scan(*shape) for shape in shapes))


def live():
    table(
        "`scan_votes` in a live update: million pairs a second", HEADER, [scan(115, 210, "noise", 100_000, 3)]
    )


def random_shapes(count, seed):
    """Odd sizes and channels; a fifth have one query, and a fifth one reference."""
    random = np.random.default_rng(seed)
    while count:
        queries, references = (1 if random.random() < 0.2 else int(2 ** random.uniform(1, 11)) for _ in "qr")
        window, shifts = int(2 ** random.uniform(3, 11)), int(2 ** random.uniform(0, 10))
        shape = routes.Shape(queries, references, int(random.choice([1, 1, 1, 2, 3, 5])), window, shifts)
        if np.prod(shape, dtype=float) < 4e9:
            count -= 1
            yield shape


def grid(count=80, seed=2027):
    """How near the chosen route is to the quickest, and to the peer, on shapes that nothing was tuned to."""
    losses, ratios = [], {}
    for shape in random_shapes(count, seed):
        queries = series(shape.queries, shape.window, shape.channels)
        references = series(shape.references, shape.window + shape.shifts - 1, shape.channels)
        chosen = routes.choose(shape)
        rivals = [
            r for r in routes.every_route(shape) if routes.cost(shape, r) < 8 * routes.cost(shape, chosen)
        ]
        calls = [partial(shifted.shifted_distances, queries, references, route) for route in rivals]
        peer = partial(
            blas.distances, queries, references, *blas.best_blocks(blas.distances, queries, references)
        )
        *times, ours, theirs = race(
            *calls, partial(firstsight.shifted_distances, queries, references), peer, budget=0.3
        )
        losses.append(times[rivals.index(chosen)] / min(times))
        sides = (
            "64 or more"
            if min(shape[:2]) >= 64
            else "one query or one reference"
            if 1 in shape[:2]
            else "2 to 63"
        )
        ratios.setdefault((sides, "16 or more" if shape.shifts >= 16 else "under 16"), []).append(
            theirs / ours
        )
    median, most, worst = np.quantile(losses, [0.5, 0.9, 1])
    table(
        f"The chosen route's time over the quickest route's, on {count} random shapes",
        ["Median", "90th percentile", "Worst"],
        [[f"{median:.2f}", f"{most:.2f}", f"{worst:.2f}"]],
    )
    table(
        "Speed over blocked BLAS on those shapes",
        ["Series on the smaller side", "Shifts", "Shapes", "Median", "Worst"],
        (
            [*key, len(found), f"{np.median(found):.1f}x", f"{min(found):.2f}x"]
            for key, found in sorted(ratios.items())
        ),
    )
