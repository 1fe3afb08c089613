"""A part is the Parquet file that ingest makes of a dump, whatever the bucket size and the other dumps.

A part of counts has the columns ``time, topic, count``. Time is in seconds since 1970. A count is null where
a wide table's cell is empty.

A part of posts has ``time, topics``, the post's ``row`` in its dump, and keyed hashes of its id (``post``),
``author`` and ``text``. Time is null for an event such as a deletion, and for a post in another language.
Format version 1 has only ``time, id, topics``, and there an empty name among the topics is no topic.
"""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from firstsight.storage.tables.bad_rows import BadRows, Check
from firstsight.storage.tables.sql import literal
from firstsight.storage.tables.table import Table
from firstsight.storage.tables.times import not_a_time
from firstsight.storage.trends.stored.steps import Step
from firstsight.storage.trends.stored.stretches import Stretch


@dataclass(frozen=True)
class DumpSummary:
    """What a dump holds.

    Attributes:
        kind: ``hashtags``, ``words`` or ``posts`` for posts, by the source of their topics; else ``counts``.
        rows: How many were taken in. `first` and `last` are the times of the earliest and the latest.
        events: Rows that are not posts.
        topic: The one topic of a table that takes it from its file's name.
        topical: Posts that have a topic, and `authored` those that name their author.
        stretches: Where in time the rows lie.
        gaps: The periods that the dump is known to lack, as the last time before each and the first after.
        repeat: If the rows may be of either pass of the hour that clocks repeat, the seconds between the two.
        encoding: That of the dump's text, for reading it again.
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
    stretches: Sequence[Stretch] = ()
    gaps: Sequence[Sequence[int]] = ()
    repeat: int = 0
    encoding: str = "utf-8"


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
    checks = [Check(missing, [time], not_a_time(table, time)), *checks]
    if not bad.sift(table, "parsed", checks):
        return None
    return " AND ".join(f"({check.fails}) IS NOT TRUE" for check in checks)


def seconds_sql(time: str) -> str:
    return f"floor(epoch({time}))::BIGINT"
