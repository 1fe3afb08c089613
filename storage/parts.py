"""A dump as a sparse Parquet part, which does not depend on the bucket size or on other dumps.

Posts have ``time, id, topics`` and counts have ``time, topic, count``. Time is in seconds since 1970.
Rows whose time is null stand for events, and an empty name among a post's topics for none.
"""

import re
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from firstsight.storage.amounts import number_sql, settle_decimal
from firstsight.storage.bad_rows import BadRows, Check
from firstsight.storage.errors import InputError
from firstsight.storage.hashtags import hashtags
from firstsight.storage.layouts import Counts, Posts, Reading, recognise
from firstsight.storage.locations import Location
from firstsight.storage.platforms import IS_EVENT
from firstsight.storage.sql import copy_to, identifier, literal, thread_count
from firstsight.storage.staging import publish
from firstsight.storage.steps import DAY, Step, find_step
from firstsight.storage.tables import Table, scan_table
from firstsight.storage.threads import in_order
from firstsight.storage.times import NOT_A_TIME, time_sql
from firstsight.storage.topics import name_sql, watched_sql

MAX_GAP_YEARS = 10
MAX_GAP = MAX_GAP_YEARS * 365 * DAY
MAX_COUNT = 2**53  # doubles hold whole numbers exactly up to here

_TEXT_AT_ONCE = 32 << 20  # characters
_POSTS_FILE = {
    "compression": "lz4",
    "use_dictionary": ["topics.list.element"],
    "column_encoding": {"time": "DELTA_BINARY_PACKED"},
    "write_statistics": ["time"],
    "dictionary_pagesize_limit": 64 << 20,
}
_ABSENT = "('', 'na', 'n/a', '#n/a', 'nan', 'null', 'none', '-')"


@dataclass(frozen=True)
class Part:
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


def write_part(
    file: Location, target: Location, reading: Reading, aside: Location | None, threads: int
) -> Part:
    """Read a dump. Its bad rows go to `aside`; without that, they are refused."""
    # `scan_table` starts over only on unreadable text, which shows before any cell is sifted.
    bad = BadRows(file, set_aside=aside is not None)

    def work(table: Table) -> Part:
        if not table.rows.limit(1).fetchall():
            raise InputError(f"{file} has no rows that can be read: fetch it again, or leave it out")
        layout, path = recognise(table, reading), table.scratch / "part"
        if isinstance(layout, Posts):
            part = _posts(table, layout, reading, bad, path)
        else:
            part = _counts(table, layout, reading, bad, path)
        if not part.rows and bad.count:
            raise InputError(f"{file}: every row is bad. Run without --set-aside to see why")
        publish(path, target)
        return part

    part = scan_table(file, work, threads, set_aside=bad.unreadable)
    if aside and bad.count:
        aside.write(bad.content())
    return replace(part, set_aside=bad.count)


def _posts(table: Table, layout: Posts, reading: Reading, bad: BadRows, path: Path) -> Part:
    event = identifier(IS_EVENT) if IS_EVENT in table.types else "false"
    time = _seconds(time_sql(table, layout.time, reading.clock))
    posts = f"""SELECT CASE WHEN NOT {event} THEN {time} END AS time, {_post_id(table, layout.id)} AS id,
        {event} AS event"""
    parsed = table.scratch / "parsed"
    if layout.topic:
        cell, is_list = identifier(layout.topic), table.types[layout.topic].endswith("]")
        names = f"{cell}::VARCHAR[]" if is_list else f"[{table.text(layout.topic)}]"
        topics = f"list_transform({names}, lambda name: {name_sql('name')})"
        topics = f"list_distinct({topics})" if is_list else topics
        copy_to(table.db, f"{posts}, {topics} AS topics FROM rows", parsed)
    elif reading.watchlist:
        topics = watched_sql(table.db, table.text(str(layout.text)), reading.watchlist)
        copy_to(table.db, f"{posts}, {topics} AS topics FROM rows", parsed)
    else:
        _copy_with_hashtags(table, posts, str(layout.text), parsed)
    _view_parsed(table, parsed)
    checks = [Check("time IS NULL AND NOT event", [layout.time], NOT_A_TIME), *_strays(table, layout.time)]
    if bad.sift(table, "parsed", checks):
        copy_to(table.db, f"SELECT * EXCLUDE cell FROM parsed WHERE {_passes(checks)}", path)
    else:
        path.hardlink_to(parsed)
    rows, first, last, events = table.db.execute(
        f"SELECT count(time), min(time), max(time), count_if(event) FROM read_parquet({literal(path)})"
    ).fetchall()[0]
    kind = "posts" if layout.topic or reading.watchlist else "hashtags"
    return Part(kind, rows, first or 0, last or 0, events or 0)


def _copy_with_hashtags(table: Table, posts: str, text: str, path: Path) -> None:
    def tagged(batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.drop_columns("text").append_column("topics", hashtags(batch["text"]))

    length = max(map(len, table.sample(text)), default=1)
    rows = min(max(_TEXT_AT_ONCE // max(length, 1), 2048), 131_072)
    batches = table.batches(rows, f"{posts}, {table.text(text)} AS text FROM rows")
    with ExitStack() as stack:
        writer = None
        for batch in in_order(tagged, batches, thread_count(table.db)):
            writer = writer or stack.enter_context(pq.ParquetWriter(path, batch.schema, **_POSTS_FILE))
            writer.write_batch(batch)


def _post_id(table: Table, column: str | None) -> str:
    if column is None:
        return "NULL::VARCHAR"
    for value in table.sample(column):
        if re.fullmatch(r"\d[.,]\d+[eE]\+\d+", value):
            raise InputError(
                f'{table.file}: ids such as "{value}" in "{column}" have been rounded, so different posts '
                "would count as one: export the ids as text, or delete the column"
            )
    cell = f"{identifier(column)}::VARCHAR"
    return f"CASE WHEN {cell} NOT IN ('', ' ', 'NA', 'nan', 'NaN', 'null', 'NULL', 'None') THEN {cell} END"


def _counts(table: Table, layout: Counts, reading: Reading, bad: BadRows, path: Path) -> Part:
    db, cells = table.db, [identifier(name) for name in layout.counts]
    is_text = any(table.types[name] == "VARCHAR" for name in layout.counts)
    cells = [f"trim({cell}::VARCHAR)" if is_text else f"try_cast({cell} AS DOUBLE)" for cell in cells]
    if layout.topic:
        series = topic = name_sql(table.text(layout.topic))
        written = cells[0]
    else:
        series, topic = "0", f"unnest([{', '.join(name_sql(literal(name)) for name in layout.names)}])"
        written = f"unnest([{', '.join(cells)}])"
    time = _seconds(time_sql(table, layout.time, reading.clock, series))
    query = f"SELECT {time} AS time, {topic} AS topic, {written} AS written FROM rows"
    copy_to(db, query, parsed := table.scratch / "parsed")
    _view_parsed(table, parsed)

    count = _count_sql(table, layout, reading) if is_text else "written"
    if not layout.topic and not layout.named_by_file:  # a pivot leaves cells empty where there were no rows
        absent = f"lower(written) IN {_ABSENT}" if is_text else "isnan(written)"
        count = f"CASE WHEN written IS NULL OR {absent} THEN 0 ELSE {count} END"
    db.execute(f"CREATE TEMP TABLE cells AS SELECT cell, time, topic, {count} AS count FROM parsed")
    checks = [
        Check("time IS NULL", [layout.time], NOT_A_TIME),
        *_strays(table, layout.time),
        Check("coalesce(topic, '') = ''", [layout.topic or ""], "is not a topic"),
        Check("count IS NULL OR isnan(count)", layout.counts, "is not a number"),
        Check("count < 0", layout.counts, "is negative, which a count cannot be"),
        Check(f"count >= {MAX_COUNT}", layout.counts, "is not below the limit of 2^53"),
    ]
    if bad.sift(table, "cells", checks):
        row = f"cell // {len(cells)}"
        db.execute(
            f"DELETE FROM cells WHERE {row} IN (SELECT {row} FROM cells WHERE NOT ({_passes(checks)}))"
        )

    def stamps(where: str = "true") -> NDArray[np.int64]:
        query = f"SELECT DISTINCT time FROM cells WHERE {where} ORDER BY time"
        return np.asarray(db.execute(query).fetchnumpy()["time"], np.int64)

    busiest = "topic = (SELECT topic FROM cells GROUP BY 1 ORDER BY -count(*), 1 LIMIT 1)"
    step = find_step(stamps(), stamps(busiest))
    copy_to(db, "SELECT time, topic, count FROM cells", path)
    rows, first, last, fractional = db.execute(
        "SELECT count(*), min(time), max(time), bool_or(count <> floor(count)) FROM cells"
    ).fetchall()[0]
    topic_of_file = layout.names[0] if layout.named_by_file else None
    return Part(
        "counts", rows, first or 0, last or 0, step=step, fractional=bool(fractional), topic=topic_of_file
    )


def _count_sql(table: Table, layout: Counts, reading: Reading) -> str:
    # Semicolons are what spreadsheets write where the comma is the decimal mark.
    semicolons = table.dialect is not None and table.dialect.separator == ";"
    decimal = reading.decimal or settle_decimal(
        table.db, "parsed", "written", None if semicolons else "point"
    )
    if decimal is None:
        query = (
            "SELECT cell, written FROM parsed WHERE regexp_matches(written, '\\d[.,]\\d{3}$') ORDER BY cell"
        )
        cell, value = table.db.execute(f"{query} LIMIT 1").fetchall()[0]
        row, column = divmod(cell, len(layout.counts))
        raise InputError(
            f'{table.place(row)}: "{value}" in "{layout.counts[column]}" may have a decimal mark or one '
            "between thousands: pass --decimal point or --decimal comma"
        )
    return number_sql("written", decimal)


def _view_parsed(table: Table, path: Path) -> None:
    """The view ``parsed`` gives the result of the one pass over the file, with the number of each row."""
    table.db.execute(
        f"CREATE VIEW parsed AS SELECT *, file_row_number AS cell FROM read_parquet({literal(path)})"
    )


def _seconds(time: str) -> str:
    return f"floor(epoch({time}))::BIGINT"


def _passes(checks: list[Check]) -> str:
    return " AND ".join(f"({check.fails}) IS NOT TRUE" for check in checks)


def _strays(table: Table, column: str) -> list[Check]:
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
