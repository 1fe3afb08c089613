"""The kernels beside other libraries that do the same job, on one core."""

import os
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import scipy.fft
import xarray as xr
from shapes import RANDOM, series
from streams import headline_counts
from threadpoolctl import threadpool_info
from timing import race, table

import firstsight
from firstsight.pipelines.trends.counts import Counts
from firstsight.pipelines.trends.settings import ScanSettings


def by_scipy(queries, references):
    window, length = queries.shape[1], references.shape[1]
    size, shifts = scipy.fft.next_fast_len(length, real=True), length - window + 1
    sums = np.cumsum(np.pad(references**2, ((0, 0), (1, 0))), axis=1)
    norms, spectra = sums[:, window:] - sums[:, :shifts], -2 * scipy.fft.rfft(references, size)
    out = np.empty((len(queries), len(references)), np.float32)
    for row, spectrum in zip(out, scipy.fft.rfft(queries, size).conj(), strict=True):
        products = scipy.fft.irfft(spectra * spectrum, size, overwrite_x=True)[:, :shifts]
        products += norms
        products.min(axis=1, out=row)
    return out + (queries**2).sum(axis=1)[:, None]


def by_stumpy(queries, references):
    """One distance profile for each query, over all the references end to end."""
    import stumpy

    window, joined = queries.shape[1], np.pad(references.ravel().astype(float), (0, queries.shape[1] - 1))
    profiles = (stumpy.mass(query.astype(float), joined, normalize=False) for query in queries)
    return np.array([p.reshape(references.shape)[:, : 1 - window].min(axis=1) for p in profiles]) ** 2


def by_wildboar(queries, references):
    from sklearn.utils import check_array
    from wildboar.distance import pairwise_subsequence_distance
    from wildboar.utils import validation

    # wildboar 1.2 passes an option that scikit-learn has since renamed.
    validation.sklearn_check_array = lambda array, force_all_finite, **options: check_array(array, **options)
    return pairwise_subsequence_distance(queries.astype(float), references.astype(float)).T ** 2


def scan_by_stumpy(stream, references, window):
    """A matrix profile against each reference, which walks the same diagonals. It leaves out the vote."""
    import stumpy

    profiles = (
        stumpy.aamp(stream, window, row, ignore_trivial=False)[:, 0] for row in references.astype(float)
    )
    return np.array(list(profiles), float).T ** 2


def distances():
    queries, references = series(500, 115)[:, 0], series(500, 210)[:, 0]
    ours, stream = partial(firstsight.shifted_distances, queries, references), series(1, 2162)[:, 0]
    rows = []
    for name, peer, count in [
        ("scipy's FFT", by_scipy, 500),
        ("stumpy.mass", by_stumpy, 50),
        ("wildboar", by_wildboar, 50),
    ]:
        np.testing.assert_allclose(peer(queries[:5], references), ours()[:5], rtol=1e-3)
        mine, theirs = race(ours, partial(peer, queries[:count], references))
        rows.append(["`shifted_distances`", name, 500 * 500 / mine, count * 500 / theirs])
    peer = partial(scan_by_stumpy, stream[0].astype(float), references[:50], 115)
    mine, theirs = race(partial(firstsight.scan_votes, stream, references, np.arange(500) % 2, 115), peer)
    rows.append(["`scan_votes`", "stumpy.aamp, without the vote", 2048 * 500 / mine, 2048 * 50 / theirs])
    table(
        "Other libraries at 115 / 210: million pairs a second",
        ["Job", "Peer", "firstsight", "Peer", "Ratio"],
        ([job, name, f"{a / 1e6:.3g}", f"{b / 1e6:.3g}", f"**{a / b:.0f}x**"] for job, name, a, b in rows),
    )


def mapped_images(data, name, count=40_000):
    """The images of a CIFAR set, mapped to 50-dimensional GloVe vectors by the paper's method.

    The sets hold fewer than `count`, so the rest are blends of two images of one class, mapped alike.
    """
    folder = data / "images" / name
    train = firstsight.images.ingest(folder / "train.npz")
    model = firstsight.images.fit(train, data / "words/glove_50d.txt.gz", method="paper")
    parts = [np.load(folder / f"{part}.npz") for part in ("train", "test")]
    features, labels = (np.concatenate([part[key] for part in parts]) for key in ("features", "labels"))
    grouped = features[np.argsort(labels, kind="stable")].astype(np.float32)
    grouped = grouped.reshape(len(np.unique(labels)), -1, features.shape[1])
    extra = count - len(features)
    classes, (first, second) = (
        RANDOM.integers(len(grouped), size=extra),
        RANDOM.integers(grouped.shape[1], size=(2, extra)),
    )
    share = RANDOM.random((extra, 1), np.float32)
    rows = RANDOM.permutation(
        np.vstack([features, share * grouped[classes, first] + (1 - share) * grouped[classes, second]])
    )
    dataset = xr.Dataset({"feature": (("image", "dim"), rows)}, {"image": np.arange(count).astype(str)})
    return firstsight.images.predict(dataset, model)["embedding"].values


@cache
def tuned_faiss():
    """Its own OpenBLAS is too old to know new processors, so it is given the kernel that NumPy's chose."""
    for pool in threadpool_info():
        if pool["internal_api"] == "openblas":
            os.environ["OPENBLAS_CORETYPE"] = pool["architecture"]
    import faiss

    faiss.cvar.distance_compute_blas_threshold = 20  # by default, a few thousand short queries use no BLAS
    return faiss


def by_faiss(rows, k, queries=None):
    index = tuned_faiss().IndexFlatL2(rows.shape[1])
    index.add(rows)
    return np.sqrt(np.maximum(index.search(rows if queries is None else queries, k)[0], 0))


def by_scikit_learn(rows, k):
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=k, algorithm="brute").fit(rows).kneighbors(rows)[0]


def neighbors(data):
    sets = {f"mapped {name}": mapped_images(data, name) for name in ("cifar10", "cifar100")} if data else {}
    sets |= {"noise": series(40_000, 50)[:, 0], "noise, 384 dimensions": series(10_000, 384)[:, 0]}

    def compare(name, rows):
        calls = [partial(firstsight.nearest_neighbors, rows, rows, 20), partial(by_faiss, rows, 20)]
        np.testing.assert_allclose(calls[0]()[0][:, -1], calls[1]()[:, -1], rtol=1e-2)
        mine, *others = race(*calls, partial(by_scikit_learn, rows, 20), rounds=2)
        size = " × ".join(f"{size:,}" for size in rows.shape)
        return [name, size, f"{mine:.2f}", *(f"{time:.2f} (**{time / mine:.2f}x**)" for time in others)]

    header = ["Rows", "Size", "firstsight", "faiss flat index", "scikit-learn"]
    table(
        "`nearest_neighbors` of every row, k = 20: seconds", header, (compare(*item) for item in sets.items())
    )


def _rising_windows(tile, cells):
    keys = cells.between(tile.start, tile.stop)
    keys = keys[cells.sums(keys, 24) >= np.maximum(2, 1.5 * 24 * cells.usual(keys - 24, 28 * 96))]
    columns = []
    for name in ("count", "authors"):
        columns += [cells.sums(keys, span, name) for span in (1, 2, 4, 8, 12, 24, 96)]
        columns += [cells.sums(keys - 96, 24, name)]
        columns += [24 * cells.usual(keys - 24, days * 96, name) for days in (7, 28)]
    return np.log(np.float32(columns).T + 0.5)


def windows(data):
    """The vote's search. A window is the logs of a word's posts and outlets over ten spans."""
    if not data:
        return
    with tempfile.TemporaryDirectory() as folder:
        counts = Counts(headline_counts(data / "streams", Path(folder)), ScanSettings())
        rows = np.concatenate([*counts.visit(_rising_windows, "Reading", 29 * 96, authors=True)])
    references, others = np.split(np.random.default_rng(0).permutation(rows), [200_000])

    def compare(queries):
        calls = (
            partial(firstsight.nearest_neighbors, queries, references, 100),
            partial(by_faiss, references, 100, queries),
        )
        np.testing.assert_allclose(calls[0]()[0][:, -1], calls[1]()[:, -1], atol=1e-2)
        mine, theirs = race(*calls, rounds=2)
        return [f"{len(queries):,}", f"{mine:.2f}", f"{theirs:.2f} (**{theirs / mine:.1f}x**)"]

    table(
        "`nearest_neighbors` among 200,000 windows of headlines, k = 100: seconds",
        ["Queries", "firstsight", "faiss flat index"],
        (compare(others[:size]) for size in (200, 2000, 20_000)),
    )


def outliers():
    from PyNomaly.loop import LocalOutlierProbability

    rows = series(4000, 50)[:, 0].astype(float)
    mine, *others = race(
        lambda: firstsight.LocalOutlierProbability().fit(rows),
        *(
            lambda jit=jit: LocalOutlierProbability(rows, extent=3, n_neighbors=20, use_numba=jit).fit()
            for jit in (False, True)
        ),
        rounds=2,
    )
    table(
        "LoOP of 4,000 rows in 50 dimensions: seconds",
        ["firstsight", "PyNomaly", "Ratio"],
        [[f"{mine:.3f}", f"{min(others):.2f}", f"**{min(others) / mine:.0f}x**"]],
    )
