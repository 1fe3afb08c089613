"""From dumps to alerts at scale: a week of posts on disk, then ten more minutes on S3, then two reads.

    uv run python benchmarks/week.py --dumps FOLDER

The dumps are those of ingest.py, an hour each, and one more with the posts of some trends. They are kept in
FOLDER and used again. Each step is the command itself, so its time includes starting Python. S3 is SeaweedFS
on loopback (`weed` must be on the PATH), whose memory is not counted.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from ingest import WEEK, generate
from timing import in_process, machine, table

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.servers import Seaweed

START, HOURS, TRENDS, RUN_UP = pd.Timestamp("2024-03-04"), 168, 200, 1800
READS = {
    "One topic's counts": ("counts", "['count'].sel(topic='tag7')"),
    "One topic's scores": ("scores", "['score'].sel(topic='tag7')"),
    "The latest scores of all topics": ("scores", "['score'].isel(time=-1)"),
}


def make_dumps(folder, options):
    """Writes ``week/``, ``new.jsonl`` and, last, ``onsets.csv``."""
    (folder / "week").mkdir(parents=True, exist_ok=True)
    for hour in range(HOURS):
        ends = (options.posts * at // HOURS for at in (hour, hour + 1))
        generate(folder / f"week/{hour:03}.jsonl", *ends, options)
    generate(folder / "new.jsonl", options.posts, options.posts + options.posts * 600 // WEEK, options)
    random = np.random.default_rng(0)
    topics = pd.Series(random.integers(options.topics // 100, options.topics, TRENDS)).map("tag{}".format)
    onsets = START + pd.to_timedelta(random.integers(WEEK // 14, WEEK - 20 * RUN_UP, TRENDS), "s")
    trend = np.repeat(np.arange(TRENDS), random.integers(300, 3000, TRENDS))
    times = onsets[trend] + pd.to_timedelta(random.laplace(0, RUN_UP, len(trend)).round(), "s")
    posts = {"id": np.arange(len(trend)).astype(str), "created_at": times, "text": "#" + topics.values[trend]}
    pd.DataFrame(posts).to_json(folder / "week/trends.jsonl", orient="records", lines=True, date_format="iso")
    pd.DataFrame({"topic": topics, "onset": onsets}).to_csv(folder / "onsets.csv", index=False)


def command(*args):
    """The seconds that a command takes, its CPU seconds, and the peak MB of all its processes together."""
    start, before, peak = time.perf_counter(), os.times(), 0
    with psutil.Popen([sys.executable, "-m", "firstsight", "trends", *map(str, args)], stdout=2) as process:
        while process.poll() is None:
            with suppress(psutil.Error, IndexError):  # it ended between two looks
                own = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                held = sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])
                peak = max(peak, held, int(own) * 1024)
            time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4]), peak / 1e6


def steps(*commands):
    figures = []
    for args in commands:
        figures.append(command(*args))
        yield args[0], *(f"{figure:,.1f}" for figure in figures[-1][:2]), f"{figures[-1][2]:,.0f}"
    seconds, cpu, peaks = zip(*figures, strict=True)
    yield "all", f"{sum(seconds):,.1f}", f"{sum(cpu):,.1f}", f"{max(peaks):,.0f}"


def read(root, store, selection):
    """Seconds to open a store and read from it, in a new process that has imported its libraries."""
    code = (
        "import time, xarray, zarr, dask.array, s3fs; start, cpu = time.time(), time.process_time()\n"
        f"xarray.open_zarr('{root}/{store}.zarr'){selection}.values\n"
        "print(f'{time.time() - start:.2f} ({time.process_time() - cpu:.2f} CPU)')"
    )
    return in_process(code)[0]


def main(options, scratch):
    dumps = (options.dumps or scratch) / f"{options.posts}-posts-{options.topics}-topics"
    if not (dumps / "onsets.csv").exists():
        make_dumps(dumps, options)
    if options.only_generate:
        return
    print(machine())
    in_process("import warm; print()", PYTHONPATH=str(Path(__file__).parent))
    disk, s3, header = scratch / "run", Seaweed(scratch / "s3"), ["Step", "Seconds", "CPU seconds", "Peak MB"]

    def ingest(source, root):
        return "ingest", source, "--out", f"{root}/counts.zarr"

    def scan(root):
        return "scan", f"{root}/counts.zarr", "--model", f"{root}/model.zarr", "--out", f"{root}/scores.zarr"

    fit = "fit", disk / "counts.zarr", "--onsets", dumps / "onsets.csv", "--out", disk / "model.zarr"
    table(f"{options.posts:,} posts, on disk", header, steps(ingest(dumps / "week", disk), fit, scan(disk)))
    if options.keep:
        shutil.copytree(disk, options.keep)
    os.environ.update(s3.env)
    with s3.up():
        s3.fs.put(str(disk), remote := f"{s3.bucket}/run", recursive=True, batch_size=8)
        s3.fs.put_file(str(dumps / "new.jsonl"), f"{s3.bucket}/dumps/new.jsonl")
        table("Ten more minutes, on S3", header, steps(ingest(f"{s3.bucket}/dumps", remote), scan(remote)))
        rows = ([name, *(read(root, *what) for root in (disk, remote))] for name, what in READS.items())
        table("Opening a store with plain xarray and reading", ["", "Disk (s)", "S3 (s)"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--posts", type=int, default=50_000_000)
    parser.add_argument("--topics", type=int, default=100_000)
    parser.add_argument("--dumps", type=Path, help="where generated dumps are kept; 7 GB at full size")
    parser.add_argument("--only-generate", action="store_true", help="make the dumps, and stop")
    parser.add_argument("--keep", type=Path, help="a new folder for a copy of the week's stores")
    parser.set_defaults(format="jsonl")
    with tempfile.TemporaryDirectory() as name:
        main(parser.parse_args(), Path(name))
