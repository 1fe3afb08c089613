"""Whole jobs through Dask, with 1,000 references at 115 / 210: rate, growth and memory, start-up left out."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster
from timing import in_process, seconds, table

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

    def peak():
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if psutil.MACOS else 2**10)

    return max(client.run(peak).values())


def votes(side=100_000):
    random = da.random.default_rng(0)
    queries = random.standard_normal((side, WINDOW), np.float32, chunks=(10_000, -1))
    references = random.standard_normal((side, LENGTH), np.float32, chunks=(25_000, -1))
    with workers(2) as client:
        lazy = firstsight.shifted_votes(queries, references, np.arange(side) % 2, gamma=0.1)
        start, result = time.perf_counter(), lazy.compute()
        spent, memory = time.perf_counter() - start, peak_megabytes(client)
    assert np.isfinite(result).all()
    rows = [["`shifted_votes` on Dask arrays", f"{side**2:,}", f"{spent:.0f}", f"{memory:.0f}"]]

    side //= 4
    with tempfile.TemporaryDirectory() as folder, workers(2) as client:
        files = [Path(folder, name) for name in ("queries.npy", "references.npy", "distances.zarr")]
        for file, values in zip(files, (queries, references), strict=False):
            np.save(file, values[:side].compute(scheduler="sync"))
        spent = seconds(lambda: firstsight.series.distances(*files))
        rows.append(
            ["`series distances`, to Zarr", f"{side**2:,}", f"{spent:.0f}", f"{peak_megabytes(client):.0f}"]
        )
    table("All pairs on two worker processes", ["Job", "Pairs", "Seconds", "Peak MB a worker"], rows)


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
