"""The images commands on generated dumps: time, memory and bytes, and `predict` beside its floor.

The floor reads the same store on Dask, takes one matrix product to the width of the embedding, and writes it.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import timing
import xarray as xr
from threadpoolctl import threadpool_limits

from firstsight import images

DIMS, CLASSES, UNSEEN, SHARD = 384, 100, 20, 25_000


def write_dumps(folder, rows):
    """Shards of float16, and the names' vectors. Gives the unseen names."""
    random = np.random.default_rng(0)
    names = np.array([f"class{number}" for number in range(CLASSES)])
    vectors = random.normal(size=(CLASSES, DIMS))
    means = (vectors @ random.normal(size=(DIMS, DIMS)) / DIMS**0.5).astype(np.float32)
    lines = (f"{name} {' '.join(map(str, vector))}\n" for name, vector in zip(names, vectors, strict=True))
    (folder / "words.txt").write_text("".join(lines))
    (folder / "dumps").mkdir()
    for start in range(0, rows, SHARD):
        classes = random.integers(CLASSES, size=min(SHARD, rows - start))
        features = np.float16(means[classes] + 3 * random.standard_normal((len(classes), DIMS), np.float32))
        ids = [f"photos/{number:09}.jpg" for number in range(start, start + len(classes))]
        np.savez(folder / "dumps" / f"{start:09}.npz", features=features, labels=names[classes], ids=ids)
    return names[:UNSEEN]


def command(folder, arguments):
    """The seconds and the peak GB of a command in a process of its own, start-up included."""
    words, started = [Path(sys.executable).with_name("firstsight"), "images", *arguments.split()], time.time()
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{time.time() - started:.1f}", f"{peak / 1e9:.2f}"


def floor(folder, out):
    features = xr.open_zarr(folder / "features.zarr")["feature"]
    weights = np.random.default_rng(0).standard_normal((DIMS, DIMS), np.float32)
    product = features.data.map_blocks(np.matmul, weights, dtype=np.float32)
    with threadpool_limits(1):
        xr.Dataset({"embedding": (features.dims, product)}).to_zarr(out, consolidated=False)


def beside_floor(folder):
    features, model, out = (folder / f"{name}.zarr" for name in ("features", "model", "timed"))
    ways = {
        "Reading, one matrix product and writing": lambda: floor(folder, out),
        "`images predict`": lambda: images.predict(features, model, out),
        "`images predict --novel-share 0.2`": lambda: images.predict(features, model, out, novel_share=0.2),
    }
    times = {}
    for way, call in 2 * [*ways.items()]:  # the better of two turns, since the first pays for imports
        started = time.process_time()
        found = timing.seconds(call), time.process_time() - started
        times[way] = min(found, times.get(way, found))
        shutil.rmtree(out)
    least = next(iter(times.values()))[0]
    rows = [(way, f"{wall:.1f}", f"{cpu:.1f}", f"{least / wall:.2f}x") for way, (wall, cpu) in times.items()]
    timing.table("Predicting, in one process", ["Way", "Seconds", "CPU seconds", "Speed"], rows)


def size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path, help="where to work; it needs about 5 kB a row")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        unseen = ",".join(write_dumps(folder := Path(name), arguments.rows))
        steps = {
            "ingest": "dumps --out features.zarr",
            "fit": f"features.zarr --words words.txt --unseen {unseen} --out model.zarr",
            "predict": "features.zarr --model model.zarr --out predictions.zarr",
            "discover": "features.zarr --model model.zarr --out clusters.zarr",
        }
        rows = [(step, *command(folder, f"{step} {rest}")) for step, rest in steps.items()]
        print(timing.machine())
        timing.table(f"{arguments.rows:,} rows of {DIMS} features", ["Command", "Seconds", "Peak GB"], rows)
        print(
            f"\nThe store has {size(folder / 'features.zarr') / size(folder / 'dumps'):.2f}x the dumps' bytes"
        )
        beside_floor(folder)


if __name__ == "__main__":
    main()
