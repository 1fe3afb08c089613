"""A dump as a sparse Parquet part, which does not depend on the bucket size or on other dumps.

Posts have ``time, id, topics`` and counts have ``time, topic, count``. Time is in seconds since 1970.
Rows whose time is null stand for events, and an empty name among a post's topics for none.
A count is null where a wide table's cell is empty.
"""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from firstsight.storage.tables.bad_rows import Check
from firstsight.storage.tables.sql import literal
from firstsight.storage.tables.table import Table
from firstsight.storage.trends.steps import DAY, Step

MAX_GAP_YEARS = 10
MAX_GAP = MAX_GAP_YEARS * 365 * DAY


@dataclass(frozen=True)
class DumpSummary:
    """What reading a dump showed.

    Attributes:
        kind: ``hashtags`` or ``posts`` for posts, by where their topics come from; else ``counts``.
        rows: How many were taken in. `first` and `last` are the times of the earliest and the latest.
        events: Rows that are not posts.
        topic: Set if the file's name gives it.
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


def save_batches(batches: Iterable[pa.RecordBatch], path: Path, repeating: list[str]) -> None:
    """Write a part, with a dictionary for each of the `repeating` columns."""
    options = {
        "compression": "lz4",
        "use_dictionary": repeating,
        "dictionary_pagesize_limit": 64 << 20,
        "column_encoding": {"time": "DELTA_BINARY_PACKED"},
        "write_statistics": ["time"],
    }
    with ExitStack() as stack:
        writer = None
        for batch in batches:
            writer = writer or stack.enter_context(pq.ParquetWriter(path, batch.schema, **options))
            writer.write_batch(batch)


def view_parsed(table: Table, path: Path) -> None:
    """The view ``parsed`` gives the result of the one pass over the file, with the number of each row."""
    table.db.execute(
        f"CREATE VIEW parsed AS SELECT *, file_row_number AS cell FROM read_parquet({literal(path)})"
    )


def seconds_sql(time: str) -> str:
    return f"floor(epoch({time}))::BIGINT"


def passes(checks: list[Check]) -> str:
    return " AND ".join(f"({check.fails}) IS NOT TRUE" for check in checks)


def strays(table: Table, column: str) -> list[Check]:
    """A check for times that a gap of many years parts from most of the file, such as zeros read as 1970."""
    if not table.db.execute(f"SELECT max(time) - min(time) > {MAX_GAP} FROM parsed").fetchall()[0][0]:
        return []
    query = f"SELECT min(time), max(time), count(*) FROM parsed WHERE time NOT NULL GROUP BY time // {DAY}"
    days = sorted(table.db.execute(query).fetchall())
    cuts = [at for at in range(1, len(days)) if days[at][0] - days[at - 1][1] > MAX_GAP]
    runs = [days[start:stop] for start, stop in pairwise([0, *cuts, len(days)])]
    main = max(reversed(runs), key=lambda run: sum(rows for _, _, rows in run))
    reason = f"is more than {MAX_GAP_YEARS} years from the file's other times"
    return [Check(f"time NOT BETWEEN {main[0][0]} AND {main[-1][1]}", [column], reason)]
