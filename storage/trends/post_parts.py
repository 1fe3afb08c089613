"""Writing a table of posts as a part."""

import re
from pathlib import Path

import pyarrow as pa

from firstsight.storage.errors import InputError
from firstsight.storage.files.threads import thread_map
from firstsight.storage.tables.bad_rows import BadRows
from firstsight.storage.tables.sql import copy_to, identifier, literal, thread_count
from firstsight.storage.tables.table import Table
from firstsight.storage.tables.text import name_sql
from firstsight.storage.tables.times import time_sql
from firstsight.storage.trends.hashtags import hashtags
from firstsight.storage.trends.layouts import PostColumns, ReadOptions
from firstsight.storage.trends.parts import DumpSummary, save_batches, seconds_sql, sift_parsed
from firstsight.storage.trends.platforms import IS_EVENT
from firstsight.storage.trends.topics import watched_sql

_BATCH_CHARACTERS = 32 << 20  # of text searched for hashtags at once; a judgement


def write_posts(
    table: Table, layout: PostColumns, reading: ReadOptions, bad: BadRows, path: Path
) -> DumpSummary:
    event = identifier(IS_EVENT) if IS_EVENT in table.types else "false"
    time = seconds_sql(time_sql(table, layout.time, reading.clock))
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
    if is_good := sift_parsed(table, parsed, layout.time, bad, []):
        copy_to(table.db, f"SELECT * EXCLUDE cell FROM parsed WHERE {is_good}", path)
    else:
        path.hardlink_to(parsed)
    rows, first, last, events = table.db.execute(
        f"SELECT count(time), min(time), max(time), count_if(event) FROM read_parquet({literal(path)})"
    ).fetchall()[0]
    kind = "posts" if layout.topic or reading.watchlist else "hashtags"
    return DumpSummary(kind, rows, first or 0, last or 0, events or 0)


def _copy_with_hashtags(table: Table, posts: str, text: str, path: Path) -> None:
    def tagged(batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.drop_columns("text").append_column("topics", hashtags(batch["text"]))

    length = max(map(len, table.sample(text)), default=1)
    rows = min(max(_BATCH_CHARACTERS // max(length, 1), 2048), 131_072)
    batches = table.batches(rows, f"{posts}, {table.text(text)} AS text FROM rows")
    save_batches(thread_map(tagged, batches, thread_count(table.db)), path, ["topics.list.element"])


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
    # A data frame with a missing id writes the others as floats.
    return f"""CASE WHEN suffix({cell}, '.0') THEN ({cell})[:-3]
        WHEN {cell} NOT IN ('', ' ', 'NA', 'nan', 'NaN', 'null', 'NULL', 'None') THEN {cell} END"""
