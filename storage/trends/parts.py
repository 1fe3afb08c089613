"""A part is the Parquet file that ingest makes of a dump, whatever the bucket size and the other dumps.

A part of counts has the columns ``time, topic, count``. Time is in seconds since 1970. A count is null where
a wide table's cell is empty.

A part of posts has ``time, topics``, the post's ``row`` in its dump, and keyed hashes of its id (``post``),
``author`` and ``text``. Time is null for an event such as a deletion, and for a post in another language.
Format version 1 has only ``time, id, topics``, and there an empty name among the topics is no topic.
"""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from firstsight.storage.tables.bad_rows import BadRows, Check
from firstsight.storage.tables.sql import literal
from firstsight.storage.tables.table import Table
from firstsight.storage.tables.times import not_a_time
from firstsight.storage.trends.steps import DAY, Step

MAX_GAP_YEARS = 10  # a judgement: a longer gap points to wrong times, such as zeros read as 1970
MAX_GAP = MAX_GAP_YEARS * 365 * DAY


@dataclass(frozen=True)
class DumpSummary:
    """What a dump holds.

    Attributes:
        kind: ``hashtags``, ``words`` or ``posts`` for posts, by the source of their topics; else ``counts``.
        rows: How many were taken in. `first` and `last` are the times of the earliest and the latest.
        events: Rows that are not posts.
        topic: The one topic of a table that takes it from its file's name.
        topical: Posts that have a topic, and `authored` those that name their author.
    """

    kind: str
    rows: int
    first: int
    last: int
    events: int = 0
    set_aside: int = 0
    step: Step = field(default_factory=Step)
    fractional: bool = False
    topic: str | None = None
    topical: int = 0
    authored: int = 0


def save_batches(batches: Iterable[pa.RecordBatch], path: Path, repeating: list[str]) -> None:
    """Write a part, with dictionary encoding for the `repeating` columns."""
    options = {
        "compression": "lz4",
        "use_dictionary": repeating,
        "dictionary_pagesize_limit": 64 << 20,
        "column_encoding": dict.fromkeys(("time", "row"), "DELTA_BINARY_PACKED"),
        "write_statistics": ["time"],
    }
    with ExitStack() as stack:
        writer = None
        for batch in batches:
            writer = writer or stack.enter_context(pq.ParquetWriter(path, batch.schema, **options))
            writer.write_batch(batch)


def sift_parsed(table: Table, path: Path, time: str, bad: BadRows, checks: list[Check]) -> str | None:
    """Check the Parquet file that a table was parsed into, which becomes the view ``parsed``.

    The times, from the table's column `time`, are checked first, and then the caller's `checks`.
    If bad rows were set aside, the result is a SQL condition that holds for the good cells.
    """
    table.db.execute(
        f"CREATE VIEW parsed AS SELECT *, file_row_number AS cell FROM read_parquet({literal(path)})"
    )
    missing = "time IS NULL AND NOT event" if "event" in table.db.view("parsed").columns else "time IS NULL"
    checks = [Check(missing, [time], not_a_time(table, time)), *_stray_times(table, time), *checks]
    if not bad.sift(table, "parsed", checks):
        return None
    return " AND ".join(f"({check.fails}) IS NOT TRUE" for check in checks)


def seconds_sql(time: str) -> str:
    return f"floor(epoch({time}))::BIGINT"


def _stray_times(table: Table, column: str) -> list[Check]:
    """A check for the times that are separated from most of the file by more than `MAX_GAP`, if any are."""
    if not table.db.execute(f"SELECT max(time) - min(time) > {MAX_GAP} FROM parsed").fetchall()[0][0]:
        return []
    query = f"SELECT min(time), max(time), count(*) FROM parsed WHERE time NOT NULL GROUP BY time // {DAY}"
    days = sorted(table.db.execute(query).fetchall())
    cuts = [at for at in range(1, len(days)) if days[at][0] - days[at - 1][1] > MAX_GAP]
    runs = [days[start:stop] for start, stop in pairwise([0, *cuts, len(days)])]
    main = max(reversed(runs), key=lambda run: sum(rows for _, _, rows in run))
    reason = f"is more than {MAX_GAP_YEARS} years from the file's other times"
    return [Check(f"time NOT BETWEEN {main[0][0]} AND {main[-1][1]}", [column], reason)]
