"""Writing a table of posts as a part, which keeps their topics and nothing else that they say."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from firstsight.storage.errors import InputError
from firstsight.storage.files.threads import thread_map
from firstsight.storage.tables.bad_rows import BadRows
from firstsight.storage.tables.sql import copy_to, identifier, literal, thread_count
from firstsight.storage.tables.table import Table
from firstsight.storage.tables.text import name_sql
from firstsight.storage.tables.times import time_sql
from firstsight.storage.trends.authors import author_sql, other_language_sql
from firstsight.storage.trends.hashing import keyed_hashes
from firstsight.storage.trends.hashtags import hashtags
from firstsight.storage.trends.layouts import PostColumns, ReadOptions
from firstsight.storage.trends.parts import DumpSummary, save_batches, seconds_sql, sift_parsed
from firstsight.storage.trends.platforms import IS_EVENT
from firstsight.storage.trends.topics import watched_sql
from firstsight.storage.trends.words import SplitTexts

_BATCH_CHARACTERS = 32 << 20  # of text searched for topics at once; a judgement


def write_posts(
    table: Table, layout: PostColumns, reading: ReadOptions, bad: BadRows, path: Path
) -> DumpSummary:
    is_listed = bool(layout.topic or reading.watchlist)
    kind = "words" if reading.topics == "words" and not layout.topic else "posts" if is_listed else "hashtags"

    def convert(numbered: tuple[int, pa.RecordBatch]) -> pa.RecordBatch:
        return _convert(*numbered, kind, reading.hash_key)

    batches = thread_map(convert, _read_posts(table, layout, reading), thread_count(table.db))
    save_batches(batches, parsed := table.scratch / "parsed", ["topics.list.element"])
    if is_good := sift_parsed(table, parsed, layout.time, bad, []):
        copy_to(table.db, f"SELECT * EXCLUDE cell FROM parsed WHERE {is_good}", path)
    else:
        path.hardlink_to(parsed)
    rows, first, last, events, topical, authored = table.db.execute(
        f"""SELECT count(time), min(time), max(time), count_if(event), count(time) FILTER (has_topic),
            count(time) FILTER (author IS NOT NULL) FROM read_parquet({literal(path)})"""
    ).fetchall()[0]
    return DumpSummary(kind, rows, first or 0, last or 0, events or 0, topical=topical, authored=authored)


def _read_posts(
    table: Table, layout: PostColumns, reading: ReadOptions
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Batches of posts, each with the number of its first row. ``listed`` are topics that SQL can give."""
    event = identifier(IS_EVENT) if IS_EVENT in table.types else "false"
    if reading.language:
        event = f"({event} OR {other_language_sql(table, reading.language)})"
    text = table.text(layout.text) if layout.text else "NULL::VARCHAR"
    columns = [
        f"CASE WHEN NOT {event} THEN {seconds_sql(time_sql(table, layout.time, reading.clock))} END AS time",
        f"{event} AS event",
        f"{_post_id(table, layout.id)} AS id",
        f"{author_sql(table, layout.author)} AS author",
        f"CASE WHEN NOT {event} THEN {text} END AS text",
    ]
    if layout.topic:
        cell, is_list = identifier(layout.topic), table.types[layout.topic].endswith("]")
        names = f"{cell}::VARCHAR[]" if is_list else f"[{table.text(layout.topic)}]"
        topics = f"list_transform({names}, lambda name: nullif({name_sql('name')}, ''))"
        columns.append(f"list_distinct({topics}) AS listed")
    elif reading.watchlist:
        columns.append(f"{watched_sql(table.db, text, reading.watchlist)} AS listed")
    length = max(map(len, table.sample(layout.text)), default=1) if layout.text else 1
    size, first = min(max(_BATCH_CHARACTERS // max(length, 1), 2048), 131_072), 0
    for batch in table.batches(size, f"SELECT {', '.join(columns)} FROM rows"):
        yield first, batch
        first += len(batch)


def _convert(first: int, posts: pa.RecordBatch, kind: str, key: str) -> pa.RecordBatch:
    texts = posts["text"]
    if kind == "words":
        topics = (split := SplitTexts(texts)).words()
        if "listed" in posts.column_names:
            topics = _union(topics, posts["listed"])
    else:
        topics = hashtags(texts) if kind == "hashtags" else posts["listed"]
    has_topic = pc.greater(pc.list_value_length(topics), 0).fill_null(False)
    if kind != "words":
        split = SplitTexts(pc.if_else(has_topic, texts, None))
    authors = posts["author"].dictionary_encode()
    return pa.record_batch(
        {
            "time": posts["time"],
            "event": posts["event"],
            "row": np.arange(first, first + len(posts)),
            "post": keyed_hashes(posts["id"], key),
            "author": keyed_hashes(authors.dictionary, key).take(authors.indices),
            "text": keyed_hashes(pc.if_else(has_topic, split.letters(), None), key),
            "has_topic": has_topic,
            "topics": topics,
        }
    )


def _union(words: pa.Array, phrases: pa.Array) -> pa.Array:
    pairs = zip(words.to_pylist(), phrases.to_pylist(), strict=True)
    return pa.array([list({*some, *(others or ())}) for some, others in pairs], pa.list_(pa.string()))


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
