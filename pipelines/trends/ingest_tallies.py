"""The second stage of ingest: the parts that touch a span of time are merged into its tally.

A post has one time, so all its copies meet in one span, and a new dump costs only the spans that it
touches. A tally has ``topic, bucket, count``, sorted by topic so that a block reads little of it. Its
summary has a row for each topic and `STRETCH` of buckets.
"""

import glob
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from firstsight.pipelines.cluster import run_tasks
from firstsight.pipelines.trends.ingest_axis import Axis
from firstsight.pipelines.trends.ingest_dumps import Source, share_threads
from firstsight.storage.fingerprints import fingerprint
from firstsight.storage.locations import Location
from firstsight.storage.sql import Database, connect, copy_to, literal
from firstsight.storage.staging import publish, stage
from firstsight.storage.steps import DAY

STRETCH = 512
"""Spans and blocks are whole numbers of this many buckets."""

_SPAN_ROWS = 4_000_000
_ROWS_PER_FILE = 40_000  # what opening a part costs, in rows
_FETCH_BYTES = 32 << 20
_ROWS_PER_GROUP = 32_768


@dataclass(frozen=True)
class Span:
    """All that decides a tally: buckets `start` to `stop`, the names of parts, and how they combine.

    Each table has its `Step.snap`.
    """

    origin: int
    bin: int
    start: int
    stop: int
    posts: tuple[str, ...]
    tables: Mapping[str, tuple[int, int]]
    overlap: str
    cumulative: bool
    fractional: bool

    @property
    def name(self) -> str:
        return fingerprint(vars(self))


def cut_spans(sources: Sequence[Source], axis: Axis, overlap: str, cumulative: bool) -> list[Span]:
    """The spans that dumps touch. They are long where rows are few, as each has a fixed cost."""
    density = sum(source.part.rows + _ROWS_PER_FILE for source in sources) / axis.covered(sources).sum()
    length = next((n for n in (64 * STRETCH, 8 * STRETCH) if n * density <= _SPAN_ROWS), STRETCH)
    touching: dict[int, list[Source]] = {}
    for source in sources:
        buckets = axis.buckets(source)
        for index in range(buckets.start // length, (buckets.stop - 1) // length + 1):
            touching.setdefault(index, []).append(source)
    spans = []
    for index, found in sorted(touching.items()):
        start, stop = index * length, (index + 1) * length
        # A running total's increase needs the reading before it, however far back that is.
        earlier = [s for s in sources if axis.buckets(s).start < stop] if cumulative else found
        tables = [source for source in earlier if source.part.kind == "counts"]
        posts = tuple(source.name for source in found if source.part.kind != "counts")
        snaps = {table.name: table.part.step.snap(axis.bin) for table in tables}
        fractional = any(table.part.fractional for table in tables)
        spans.append(Span(axis.origin, axis.bin, start, stop, posts, snaps, overlap, cumulative, fractional))
    return spans


def tally(spans: Sequence[Span], folder: Location, known: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Write the tallies that are not `known`. For every span, by name: its totals by bucket, and its peak."""
    new = [span for span in spans if span.name not in known]
    tasks = [(_tally, (s, folder, n)) for s, n in zip(new, share_threads([1] * len(new)), strict=True)]
    facts = {**known, **dict(zip((span.name for span in new), run_tasks(tasks, "Counting"), strict=True))}
    return {span.name: facts[span.name] for span in spans}


@contextmanager
def workspace(
    folder: Location, files: Mapping[str, Sequence[str]], threads: int
) -> Iterator[tuple[Database, Path]]:
    """A database with a view of each list of Parquet files in `folder`, and a scratch folder."""
    with tempfile.TemporaryDirectory(prefix="firstsight-") as scratch, connect(threads) as db:
        if not folder.is_local:
            db.register_filesystem(folder.fs)
        for view, names in files.items():
            with ThreadPoolExecutor(8) as pool:
                paths = ", ".join(pool.map(lambda name: literal(_reach(folder / name, scratch)), names))
            if paths:
                query = f"SELECT *, file_index FROM read_parquet([{paths}], hive_partitioning = false)"
                db.execute(f"CREATE VIEW {view} AS {query}")
        yield db, Path(scratch)


def _reach(file: Location, scratch: str) -> str | Path:
    """A small remote file is fetched in one request, where DuckDB would make several for each query."""
    if glob.has_magic(file.url) or (not file.is_local and file.fs.size(file.url) < _FETCH_BYTES):
        return stage(file, Path(tempfile.mkdtemp(dir=scratch)))
    return file.url


def _tally(span: Span, folder: Location, threads: int) -> dict[str, Any]:
    if content := (record := folder / f"{span.name}.json").read():
        return dict(json.loads(content))
    parts = {"posts": span.posts, "tables": tuple(span.tables)}
    with workspace(
        folder, {view: [f"{name}.parquet" for name in parts[view]] for view in parts}, threads
    ) as (db, scratch):
        db.execute("SET preserve_insertion_order = false")
        cells, totals = [], []
        if span.posts:
            posts, tags = _posts_once(db, span)
            cells.append(
                f"SELECT topic, bucket, count(*)::DOUBLE AS count, false AS listed FROM ({tags}) "
                "WHERE topic <> '' GROUP BY ALL"
            )
            totals.append(f"SELECT bucket, count(*)::DOUBLE AS count FROM ({posts}) GROUP BY ALL")
        if span.tables:
            db.execute(f"CREATE TEMP TABLE counted AS {_table_cells(span)}")
            cells.append("SELECT topic, bucket, count, true AS listed FROM counted")
            totals.append("SELECT bucket, count FROM counted")
        merged = f"""SELECT topic, bucket, sum(count) AS count, bool_or(listed) AS listed
            FROM ({" UNION ALL ".join(cells)}) GROUP BY ALL"""
        path = scratch / "tally"
        copy_to(db, f"{merged if cells[1:] else cells[0]} ORDER BY topic", path, _ROWS_PER_GROUP)
        copy_to(
            db,
            f"""SELECT topic, bucket // {STRETCH} AS stretch, sum(count) AS posts, bool_or(listed) AS listed,
                    bit_xor(hash(hash(bucket, count))) FILTER (count > 0) AS digest
                FROM read_parquet({literal(path)}) GROUP BY ALL""",
            scratch / "summary",
        )
        query = f"SELECT bucket, {_sum(span)} FROM ({' UNION ALL '.join(totals)}) GROUP BY ALL ORDER BY ALL"
        buckets, sums = (column.tolist() for column in db.execute(query).fetchnumpy().values())
        (peak,) = db.execute(f"SELECT max(count) FROM read_parquet({literal(path)})").fetchall()[0]
        publish(path, folder / f"{span.name}.parquet")
        publish(scratch / "summary", folder / f"{span.name}.summary")
    facts = {"buckets": buckets, "totals": sums, "peak": peak or 0}
    record.write(json.dumps(facts).encode())
    return facts


def _bounds(span: Span) -> tuple[int, int, str]:
    """The span's first second, the one after its last, and SQL for a time's bucket."""
    bucket = f"((time - ({span.origin})) // {span.bin})::INT"
    return span.origin + span.start * span.bin, span.origin + span.stop * span.bin, bucket


def _posts_once(db: Database, span: Span) -> tuple[str, str]:
    """SQL with a row for each post, and SQL with a row for each of their topics.

    Hashes find the few ids that may repeat, and only those are compared in full.
    """
    start, stop, bucket = _bounds(span)
    posts = f"SELECT {bucket} AS bucket, id, topics FROM posts WHERE time >= {start} AND time < {stop}"
    db.execute(
        f"""CREATE TEMP TABLE twice AS SELECT hash(id) AS mark FROM ({posts})
            WHERE id IS NOT NULL GROUP BY mark HAVING count(*) > 1"""
    )
    repeats = db.execute("FROM twice LIMIT 1").fetchall()

    def once(columns: str) -> str:
        if not repeats:
            return f"SELECT {columns} FROM ({posts})"
        suspect = "id IS NOT NULL AND hash(id) IN (FROM twice)"
        # Copies may differ, as when one is cut short. Taking the topics of all keeps the order out of it.
        copies = f"SELECT DISTINCT * FROM (SELECT id, {columns} FROM ({posts}) WHERE {suspect})"
        others = f"SELECT {columns} FROM ({posts}) WHERE NOT ({suspect})"
        return f"{others} UNION ALL SELECT * EXCLUDE id FROM ({copies})"

    return once("bucket"), once("unnest(topics) AS topic, bucket")


def _table_cells(span: Span) -> str:
    start, stop, bucket = _bounds(span)
    nudge, unit = (
        f"{list(values)}[file_index::INT + 1]" for values in zip(*span.tables.values(), strict=True)
    )
    snapped = f"time + {nudge} - (time + {nudge} - ({span.origin})) % {unit}"
    since = span.origin if span.cumulative else start
    # The inner bounds let DuckDB skip most of a long file. No stamp moves by more than a day.
    rows = f"""FROM (
            SELECT {snapped} AS time, topic, count, file_index
            FROM (FROM tables WHERE time BETWEEN {since - DAY} AND {stop + DAY}))
        WHERE time >= {since} AND time < {stop}"""
    if span.overlap == "max" or span.cumulative:
        by_file = f"SELECT topic, time, {_sum(span)} AS count {rows} GROUP BY topic, time, file_index"
        rows = f"FROM (SELECT topic, time, max(count) AS count FROM ({by_file}) GROUP BY ALL)"
    if span.cumulative:
        gain = "greatest(count - lag(count) OVER (PARTITION BY topic ORDER BY time), 0)"
        rows = f"FROM (SELECT topic, time, {gain} AS count {rows}) WHERE time >= {start}"
    return f"SELECT topic, {bucket} AS bucket, {_sum(span)} AS count {rows} GROUP BY ALL"


def _sum(span: Span) -> str:
    """Three or more fractions are added as decimals, or the last digit would depend on their order."""
    exact = "CASE WHEN count(*) < 3 THEN sum(count) ELSE sum(count::DECIMAL(38, 18))::DOUBLE END"
    return exact if span.fractional else "sum(count)"
