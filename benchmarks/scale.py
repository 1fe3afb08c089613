"""Whole jobs through Dask, with 1,000 references at 115 / 210: rate, growth and memory, start-up left out."""

import itertools
import tempfile
from contextlib import contextmanager
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from distributed import Client, LocalCluster
from timing import PEAK, in_process, race, seconds, table

import firstsight

WINDOW, LENGTH, LIBRARY = 115, 210, 1000


@contextmanager
def workers(count):
    """A cluster of single-threaded processes, with the kernels already loaded."""

    def warm_up():
        values = np.random.default_rng(0).random((300, 600), np.float32)
        firstsight.shifted_votes(values[:, :WINDOW], values[:, :LENGTH], np.arange(300) % 2)
        firstsight.scan_votes(values[:2], values[:, :LENGTH], np.arange(300) % 2, WINDOW)

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=count, **options) as cluster, Client(cluster) as client:
        client.run(warm_up)
        yield client


def peak_megabytes(client):
    """The most that any worker has held since it started."""
    return max(client.run(lambda: eval(PEAK)).values())


def counts_store(folder, name, topics, steps, active=1.0):
    """Poisson counts with bursts, through `trends ingest`. Returns the store and its onsets."""
    random = np.random.default_rng(0)
    busy = np.sort(random.permutation(topics)[: round(topics * active)])
    onsets = random.integers(400, steps, len(busy))
    rates = random.lognormal(2, 0.7, (len(busy), 1)) * (
        1 + 8 * np.exp(-abs(np.arange(steps) - onsets[:, None]) / 20)
    )
    names, times = np.arange(topics).astype(str), pd.date_range("2024-01-01", periods=steps, freq="2min")
    dense = pd.DataFrame({"time": np.tile(times, len(busy)), "topic": np.repeat(names[busy], steps)})
    listed = pd.DataFrame({"time": times[0], "topic": names, "count": 0})
    pd.concat([dense.assign(count=random.poisson(rates).ravel()), listed]).to_parquet(
        folder / f"{name}.parquet"
    )
    firstsight.trends.ingest(folder / f"{name}.parquet", folder / f"{name}.zarr")
    return folder / f"{name}.zarr", pd.DataFrame({"topic": names[busy], "onset": times[onsets]})


def scan_a_little(counts, model):
    """Loads the rest of the code that a scan needs. It runs on each worker."""
    few = xr.open_zarr(counts, chunks=None).isel(topic=slice(60), time=slice(600)).load()
    firstsight.trends.scan(few, model)["score"].compute(scheduler="sync")


def pipeline(topics=1024, steps=2048):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        dense, onsets = counts_store(folder, "dense", topics, steps)
        model = firstsight.trends.fit(dense, onsets, folder / "model.zarr", method="paper")
        assert model["reference"].shape == (LIBRARY, 1, LENGTH)
        runs = [
            ("Dense", dense, 1),
            ("Dense", dense, 2),
            ("95% of topics silent", counts_store(folder, "sparse", topics, steps, 0.05)[0], 1),
            ("Dense, ten times as long", counts_store(folder, "long", topics, 10 * steps)[0], 2),
        ]

        def scan(title, counts, count):
            with workers(count) as client:
                for worker in client.nthreads():
                    client.submit(
                        scan_a_little, counts, folder / "model.zarr", workers=worker, pure=False
                    ).result()
                out = tempfile.mkdtemp(dir=folder)
                spent = seconds(lambda: firstsight.trends.scan(counts, model, out))
                memory = peak_megabytes(client)
            windows = int(xr.open_zarr(out)["score"].count())
            return [
                title,
                count,
                f"{windows:,}",
                f"{spent:.2f}",
                f"{windows * LIBRARY / spent / 1e6:.1f}",
                f"{memory:.0f}",
            ]

        # The kernel alone, on streams that are strung together from the model's own signals.
        references, labels = model["reference"].values, model["label"].values
        streams = references[:200].reshape(10, 1, -1)
        (bare,) = race(lambda: firstsight.scan_votes(streams, references, labels, WINDOW, model.gamma))
        windows = len(streams) * (streams.shape[2] - WINDOW + 1)
        kernel = [
            "`scan_votes` alone",
            "",
            f"{windows:,}",
            f"{bare:.2f}",
            f"{windows * LIBRARY / bare / 1e6:.1f}",
            "",
        ]
        table(
            f"`trends scan`, Zarr to Zarr, {topics:,} topics",
            ["Counts", "Workers", "Windows scored", "Seconds", "Million pairs a second", "Peak MB a worker"],
            itertools.chain([kernel], itertools.starmap(scan, runs)),
        )


def all_pairs(side=100_000):
    random = da.random.default_rng(0)
    queries = random.random((side, WINDOW), np.float32, chunks=(10_000, -1))
    references = random.random((side, LENGTH), np.float32, chunks=(25_000, -1))
    with workers(2) as client:
        lazy = firstsight.shifted_votes(queries, references, np.arange(side) % 2, gamma=0.1)
        result, memory = lazy.compute(), peak_megabytes(client)
    assert np.isfinite(result).all()
    rows = [["`shifted_votes` on Dask arrays", f"{side**2:,}", f"{memory:.0f}"]]

    side //= 4
    with tempfile.TemporaryDirectory() as folder, workers(2) as client:
        files = [Path(folder, name) for name in ("queries.npy", "references.npy", "distances.zarr")]
        for file, values in zip(files, (queries, references), strict=False):
            np.save(file, values[:side].compute(scheduler="sync"))
        firstsight.series.distances(*files)
        rows.append(["`series distances`, to Zarr", f"{side**2:,}", f"{peak_megabytes(client):.0f}"])
    table("All pairs on two worker processes", ["Job", "Pairs", "Peak MB a worker"], rows)


def start_up():
    code = f"""
import time; start = time.perf_counter()
import numpy as np, firstsight
values, labels = np.random.default_rng(0).random((300, 600), np.float32), np.arange(300) % 2
firstsight.shifted_distances(values[:, :{WINDOW}], values[:, :{LENGTH}])
firstsight.shifted_distances(values, values)
firstsight.shifted_votes(values[:, :{WINDOW}], values[:, :{LENGTH}], labels)
firstsight.scan_votes(values[:2], values[:, :{LENGTH}], labels, {WINDOW})
firstsight.nearest_neighbors(values, values, 5)
print(time.perf_counter() - start)
"""
    with tempfile.TemporaryDirectory() as cache:
        first, *later = (float(in_process(code, NUMBA_CACHE_DIR=cache)[0]) for _ in range(4))
    table(
        "A new process that imports firstsight and calls all four kernels: seconds",
        ["First use, compiling", "Later"],
        [[f"{first:.1f}", f"{min(later):.2f}"]],
    )
