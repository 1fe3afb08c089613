"""A generated day of a firehose at `--topics words`: from dumps to stories, and then a five-minute update.

Each post has ten words from a Zipf distribution, and one of a million authors. Some stories break, the last
in the update. Each step runs in a process of its own, whose start is part of its time. On Dask, the dumps
and stores lie on a SeaweedFS server (`weed` must be on the PATH), which shares the cores with the workers.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from timing import in_process, machine, table

sys.path.append(str(Path(__file__).parents[1] / "tests"))

START, DUMP_SECONDS, DUMPS = pd.Timestamp("2024-05-01"), 300, 288
WORDS_IN_A_POST, POSTS_PER_WORD, POSTS_PER_AUTHOR = 10, 10, 10
STORIES, STORY_WORDS, PEAK_POSTS = 40, 3, 150  # the last is a story's posts in a minute at its onset
RISE_SECONDS, FALL_SECONDS = 600, 300


def zipf(size, exponent):
    """Draws for each rank, in proportion to its frequency. The offset stands for Mandelbrot's."""
    weights = (np.arange(size) + 3.0) ** -exponent
    return np.searchsorted(weights.cumsum() / weights.sum(), (np.arange(20 * size) + 0.5) / (20 * size))


def vocabulary(size):
    syllables = np.array([c + v for c in "bdfghjklmnprstvz" for v in "aeiou"], object)
    digits = np.unravel_index(np.random.default_rng(0).permutation(size), [len(syllables)] * 4)
    return pa.array(syllables[np.array(digits[::-1])].sum(axis=0), pa.string())


def write_dumps(folder, posts, joined=1):
    """The day's dumps, `joined` at a time, in ``day``; the next five minutes in ``next``; and the onsets."""
    words, authors = vocabulary(posts // POSTS_PER_WORD), posts // POSTS_PER_AUTHOR
    word_draws, random = zipf(len(words), 1.1).astype(np.int32), np.random.default_rng(0)
    onsets = np.append(np.linspace(0.2, 0.95, STORIES - 1) * 86_400, 86_400 + 3 * RISE_SECONDS).round()
    subjects = len(words) // 5 + np.arange(STORIES * STORY_WORDS).reshape(STORIES, -1)
    tables = []
    for number in range(DUMPS + 1):
        seconds = number * DUMP_SECONDS + np.arange(DUMP_SECONDS)
        since = seconds - onsets[:, None]
        rates = PEAK_POSTS / 60 * np.exp(np.where(since < 0, since / RISE_SECONDS, -since / FALL_SECONDS))
        rates[-1] = PEAK_POSTS / 60 * (number == DUMPS) * (seconds % DUMP_SECONDS) / DUMP_SECONDS
        story, second = np.divmod(
            np.repeat(np.arange(rates.size), random.poisson(rates).ravel()), DUMP_SECONDS
        )
        size = posts // DUMPS + len(story)
        used = word_draws[random.integers(len(word_draws), size=(size, WORDS_IN_A_POST))]
        used[: len(story), :STORY_WORDS] = subjects[story]
        times = seconds[np.append(second, random.integers(DUMP_SECONDS, size=size - len(story)))]
        order = np.argsort(times)
        lists = pa.ListArray.from_arrays(
            np.arange(size + 1) * WORDS_IN_A_POST, words.take(used[order].ravel())
        )
        dump = {
            "id": 10**12 + number * 10**7 + np.arange(size),
            "time": START.to_datetime64() + times[order].astype("m8[s]"),
            "author": pa.array((authors * random.random(size) ** 2).astype(int)).cast(pa.string()),
            "text": pc.binary_join(lists, " "),
        }
        tables.append(pa.table(dump))
        if len(tables) == joined or number >= DUMPS - 1:
            (place := folder / ("day" if number < DUMPS else "next")).mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.concat_tables(tables), place / f"{number:03}.parquet", use_dictionary=False)
            tables = []
    names = words.take(subjects.ravel()).to_pylist()
    times = np.repeat(START + pd.to_timedelta(onsets, "s"), STORY_WORDS)
    pd.DataFrame({"topic": names, "onset": times})[:-STORY_WORDS].to_parquet(folder / "onsets.parquet")


def step(name, dumps, out, model, scheduler):
    """Runs in its own process, and says what the step has made."""
    from firstsight import trends

    counts, scores, options = f"{out}/counts.zarr", f"{out}/scores.zarr", {"scheduler": scheduler or None}
    if name == "fit":
        trends.fit(counts, f"{dumps}/onsets.parquet", model, **options)
        return ""
    if name in ("ingest", "update"):
        sources = [f"{dumps}/day", *[f"{dumps}/next"] * (name == "update")]
        made = trends.ingest(sources, counts, topics="words", **options)
    if name == "ingest":
        return f"{made.sizes['topic']:,} topics"
    trends.scan(counts, model, scores, **options)
    stories = trends.stories(scores)
    return f"{len(stories)} stories, {(stories['example_text'].map(len) > 0).sum()} with examples"


def peak_megabytes(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def measure(label, names, *arguments, workers=()):
    """A row for each step. Its memory is the sum of the peaks of the client and the workers."""
    code = "import firehose, json, sys; print(json.dumps(firehose.step(*sys.argv[1:])))"
    for name in names:
        start = time.perf_counter()
        made, peak = in_process(code, name, *arguments)
        peak += sum(map(peak_megabytes, workers))
        yield label, name, f"{time.perf_counter() - start:.1f}", f"{peak / 1024:.2f}", json.loads(made)


def on_disk(root):
    names = ["ingest", "fit", "scan", "update"]
    yield from measure("Disk, threads", names, root / "dumps", root / "out", root / "model.zarr", "")


def on_s3(root, sizes):
    """The fit is left out: each cluster scans with the model from the disk."""
    from distributed import Client

    from support.servers import Seaweed, dask_cluster

    s3 = Seaweed(root / "s3")
    os.environ.update(s3.env)
    with s3.up():
        s3.fs.put(str(root / "dumps"), f"{s3.bucket}/dumps", recursive=True)
        for size in sizes:
            with dask_cluster(root / f"dask{size}", size=size) as (address, workers):
                with Client(address) as client:
                    client.wait_for_workers(size)
                places = f"{s3.bucket}/dumps", f"{s3.bucket}/out{size}", root / "model.zarr"
                label = f"S3, {size} worker{'s' * (size > 1)}"
                yield from measure(label, ["ingest", "scan", "update"], *places, address, workers=workers)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--posts", type=int, default=10_000_000, help="a tenth as many words and authors")
    parser.add_argument(
        "--workers", type=int, nargs="*", default=[], help="sizes of Dask clusters, as in 1 2"
    )
    parser.add_argument("--dumps", type=int, default=DUMPS, help="files that the day comes in")
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    in_process("import warm; print()")
    with tempfile.TemporaryDirectory() as scratch:
        write_dumps((root := Path(scratch)) / "dumps", options.posts, DUMPS // options.dumps)
        rows = chain(on_disk(root), on_s3(root, options.workers) if options.workers else ())
        header = ["Where", "Step", "Seconds", "Peak GB", "Result"]
        table(f"A day of {options.posts:,} posts, on {machine()}", header, rows)


if __name__ == "__main__":
    main()
