"""The third stage of ingest: topics get their rows.

A topic with too few posts has no row, and its counts are kept in files of pending counts. When it reaches
`min_count` they are carried over from there, so that old dumps need not be read again.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from firstsight.pipelines.runtime.cluster import run_tasks, share_threads
from firstsight.pipelines.trends.ingest.counting.state import IngestState, PendingCounts
from firstsight.pipelines.trends.ingest.counting.tallies import Span
from firstsight.pipelines.trends.ingest.workspace import (
    Range,
    merge_ranges,
    read_parquet,
    workspace,
    write_parquet,
)
from firstsight.storage.errors import InputError
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location

MAX_TOPICS = 2_000_000  # a judgement: the names of all topics are held in memory

STRETCH = 512
"""Every shape of block is a whole number of this many buckets wide."""

_SMALL_FILE = 100_000  # rows. A judgement: a file of pending counts this small is cheap to rewrite
_TALLIES = "SELECT * EXCLUDE (listed, file_index) FROM tallies"


@dataclass(frozen=True)
class TopicRows:
    """The topics that have a row, after an update.

    Attributes:
        topics: The file that lists them, in the order of their rows.
        size: How many they are.
        waiting: The files of pending counts, for the topics that still have no row.
        carried: The file with the earlier counts of the topics that have just got a row.
        stretches: Where those counts lie, as bucket numbers divided by `STRETCH`.
    """

    topics: str
    size: int
    waiting: list[PendingCounts]
    carried: str
    stretches: list[int]


def write_topics(topics: pa.Array | pa.ChunkedArray, name: str, folder: Location) -> str:
    """Save the topics with their row numbers, and give the file's name back."""
    table = pa.table({"topic": topics, "row": np.arange(len(topics))})
    write_parquet(folder, name, table, use_dictionary=False)
    return name


def assign_rows(old: IngestState, spans: Sequence[Span], folder: Location, min_count: int) -> TopicRows:
    """Add a row for each topic in the spans that has reached `min_count`, or that a table of counts lists."""
    counted = [(span.start, span.stop) for span in spans]
    waiting = [file._replace(recounted=merge_ranges([*file.recounted, *counted])) for file in old.waiting]
    args = folder, [span.name for span in spans], old.topics, waiting, min_count, *share_threads([1])
    (rows,) = run_tasks([(_assign_rows, args)], "Listing topics")
    assert isinstance(rows, TopicRows)
    return rows


def move_pending(old: IngestState, since: int, folder: Location) -> list[PendingCounts]:
    """The pending counts from bucket `since` on, which becomes the first."""
    tasks = [(_move_pending, (folder, file, old.topics, since)) for file in old.waiting]
    return [file for file in run_tasks(tasks, "Moving") if file.size]


def _move_pending(folder: Location, file: PendingCounts, topics: str, since: int) -> PendingCounts:
    name = fingerprint(file, topics, since)
    with workspace(folder, 1, waiting=[file.name], topics=[topics]) as space:
        query = f"""SELECT * REPLACE (bucket - {since} AS bucket)
            FROM ({_pending([file])}) ANTI JOIN topics USING (topic) WHERE bucket >= {since}"""
        return PendingCounts(name, space.save(query, name), [])


def _assign_rows(
    folder: Location,
    tallies: list[str],
    topics: str,
    waiting: list[PendingCounts],
    min_count: int,
    threads: int,
) -> TopicRows:
    name, kept = fingerprint(tallies, topics, waiting, min_count), read_parquet(folder, topics)
    with workspace(folder, threads, tallies=tallies, waiting=[file.name for file in waiting]) as space:
        db = space.db
        db.register("kept", kept)
        db.execute(
            """CREATE TEMP TABLE rowless AS FROM (
                SELECT topic, sum(count) AS posts, bool_or(listed) AS listed FROM tallies GROUP BY topic)
            ANTI JOIN kept USING (topic)"""
        )
        db.execute(f"CREATE TEMP TABLE earlier AS FROM ({_pending(waiting)}) SEMI JOIN rowless USING (topic)")
        added = db.sql(
            f"""SELECT topic FROM (FROM rowless UNION ALL SELECT topic, count, false FROM earlier)
            GROUP BY topic HAVING bool_or(listed) OR sum(posts) >= {min_count}
            ORDER BY topic LIMIT {2 * MAX_TOPICS}"""
        ).to_arrow_table()
        if len(kept) + len(added) > MAX_TOPICS:
            raise InputError(
                f"the dumps hold more topics than the limit of {MAX_TOPICS:,}: "
                "raise --min-count, or check that the right column gives the topic"
            )
        db.register("added", added)
        if len(added):
            names = pa.chunked_array([*kept["topic"].chunks, *added["topic"].chunks])
            topics = write_topics(names, fingerprint(name, "topics"), folder)

        carried = "SELECT *, false AS listed FROM earlier SEMI JOIN added USING (topic)"
        stretches = db.execute(f"SELECT DISTINCT bucket // {STRETCH} FROM ({carried})").fetchall()
        if stretches:
            space.save(carried, fingerprint(name, "carried"))

        unready = "FROM rowless ANTI JOIN added USING (topic)"
        if size := int(db.execute(f"SELECT coalesce(sum(posts), 0) {unready}").fetchall()[0][0]):
            # Size-tiered compaction: a file absorbs earlier ones up to twice its size, so they stay few.
            first = len(waiting)
            while first and waiting[first - 1].size <= max(2 * size, _SMALL_FILE):
                first, size = first - 1, size + waiting[first - 1].size
            query = f"""{_TALLIES} SEMI JOIN ({unready}) USING (topic) UNION ALL BY NAME
                FROM ({_pending(waiting, first)})
                ANTI JOIN kept USING (topic) ANTI JOIN added USING (topic)"""
            waiting = [*waiting[:first], PendingCounts(name, space.save(query, name), [])]
    found = [stretch for (stretch,) in stretches]
    return TopicRows(topics, len(kept) + len(added), waiting, fingerprint(name, "carried"), found)


def _pending(waiting: Sequence[PendingCounts], first: int = 0) -> str:
    """SQL for the pending counts whose buckets have not been counted again since, from file `first` on."""

    def outside(ranges: Sequence[Range]) -> str:
        """A binary search, which keeps the expression shallow however many ranges there are."""
        if not ranges:
            return "true"
        start, stop = ranges[half := len(ranges) // 2]
        return f"""CASE WHEN bucket < {start} THEN {outside(ranges[:half])}
            WHEN bucket >= {stop} THEN {outside(ranges[half + 1 :])} ELSE false END"""

    files = [
        f"SELECT * EXCLUDE file_index FROM waiting WHERE file_index = {at} AND {outside(file.recounted)}"
        for at, file in enumerate(waiting)
    ]
    return " UNION ALL ".join(files[first:]) or f"{_TALLIES} LIMIT 0"
