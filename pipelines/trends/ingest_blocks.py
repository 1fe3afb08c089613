"""The last stage of ingest: topics get their rows, and tallies become dense blocks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from firstsight.pipelines.cluster import run_tasks
from firstsight.pipelines.trends.ingest_dumps import share_threads
from firstsight.pipelines.trends.ingest_tallies import STRETCH, Span, workspace
from firstsight.storage.errors import InputError
from firstsight.storage.locations import Location
from firstsight.storage.plans import Block, Grid

MAX_TOPICS = 2_000_000

# Up to so many topics: a block's topics and buckets. Few topics are cut finely, to give every core a block.
_SHAPES = ((32, 4, 65_536), (512, 64, 4096), (8192, 256, 2048), (MAX_TOPICS, 2048, 512))


def survey(
    spans: Sequence[Span], folder: Location, kept: Sequence[str], min_count: int
) -> tuple[list[str], dict[str, str]]:
    """The topics, starting with those that are `kept`, and a digest of each block that is not empty."""
    summaries = [f"{span.name}.summary" for span in spans]
    task = (_survey, (folder, summaries, pa.array(kept, pa.string()), min_count, *share_threads([1])))
    (result,) = run_tasks([task], "Listing topics")
    topics, digests = result
    return [*kept, *topics], digests


def count_grid(topics: int, buckets: int) -> Grid:
    return Grid({"topic": topics, "time": buckets}, _chunks(topics))


def count_blocks(
    grid: Grid,
    topics: Sequence[str],
    digests: Mapping[str, str],
    spans: Sequence[Span],
    folder: Location,
    dtype: type,
) -> dict[str, Block]:
    height, width = grid.chunks["topic"], grid.chunks["time"]
    names = {start: pa.array(topics[start : start + height]) for start in range(0, len(topics), height)}
    tallies: dict[int, list[str]] = {}
    for span in spans:
        for index in range(span.start // width, (span.stop - 1) // width + 1):
            tallies.setdefault(index * width, []).append(f"{span.name}.parquet")
    blocks = {}
    for key, digest in digests.items():
        rows, time = grid.region(key).values()
        args = (folder, tallies[time.start], names[rows.start], time.start, time.stop, np.dtype(dtype).name)
        blocks[key] = Block(digest, _fill, args)
    return blocks


def _chunks(topics: int) -> dict[str, int]:
    return next({"topic": rows, "time": buckets} for most, rows, buckets in _SHAPES if topics <= most)


def _survey(
    folder: Location, summaries: list[str], kept: pa.Array, min_count: int, threads: int
) -> tuple[list[str], dict[str, str]]:
    with workspace(folder, {"summaries": summaries}, threads) as (db, _):
        db.register("kept", pa.table({"topic": kept}))
        db.execute(
            f"""CREATE TEMP TABLE added AS SELECT topic FROM summaries ANTI JOIN kept USING (topic)
                GROUP BY topic HAVING bool_or(listed) OR sum(posts) >= {min_count}"""
        )
        total = len(kept) + db.execute("SELECT count(*) FROM added").fetchall()[0][0]
        if total > MAX_TOPICS:
            raise InputError(
                f"the dumps hold {total:,} topics, and the limit is {MAX_TOPICS:,}: "
                "raise --min-count, or check that the right column gives the topic"
            )
        # In the tallies' own order, a block's topics lie together.
        added = [topic for (topic,) in db.execute("FROM added ORDER BY topic").fetchall()]
        topics = pa.concat_arrays([kept, pa.array(added, pa.string())])
        db.register("topics", pa.table({"topic": topics, "row": np.arange(total)}))
        height, width = _chunks(total).values()
        digests = db.execute(
            f"""SELECT row // {height} AS down, stretch // {width // STRETCH} AS across,
                    sum(hash(hash(row, digest)))
                FROM summaries JOIN topics USING (topic) WHERE digest IS NOT NULL
                GROUP BY ALL ORDER BY across, down"""
        ).fetchall()
    return added, {f"{down}.{across}": str(digest) for down, across, digest in digests}


def _fill(
    folder: Location, tallies: list[str], topics: pa.Array, start: int, stop: int, dtype: str
) -> dict[str, NDArray[Any]]:
    count = np.zeros((len(topics), stop - start), dtype)
    topic, bucket, ends = pc.field("topic"), pc.field("bucket"), pc.min_max(topics)
    wanted = (topic >= ends["min"]) & (topic <= ends["max"]) & (bucket >= start) & (bucket < stop)
    for name in tallies:
        with folder.fs.open((folder / name).url, "rb", cache_type="none") as file:
            cells = pq.read_table(
                file, columns=["topic", "bucket", "count"], filters=wanted, use_threads=False
            )
        rows = pc.index_in(cells["topic"], topics).fill_null(-1).to_numpy()
        ours = rows >= 0
        count[rows[ours], cells["bucket"].to_numpy()[ours] - start] = cells["count"].to_numpy()[ours]
    return {"count": count}
