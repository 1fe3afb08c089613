"""Writing a table of posts as a part, which keeps their topics and nothing else that they say."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from firstsight.storage.files.threads import thread_map
from firstsight.storage.tables.bad_rows import BadRows
from firstsight.storage.tables.sql import copy_to, identifier, literal, thread_count
from firstsight.storage.tables.table import Table
from firstsight.storage.tables.times import time_sql
from firstsight.storage.trends.dumps.api_answers import IS_EVENT, lost_periods
from firstsight.storage.trends.dumps.authors import author_sql, other_language_sql
from firstsight.storage.trends.dumps.layouts import PostColumns
from firstsight.storage.trends.dumps.platforms import GLOBAL_ID, INLINE_TAGS, MORE_TAGS
from firstsight.storage.trends.dumps.post_ids import contested_ids, id_sql, identity_marks, refuse_rounded_ids
from firstsight.storage.trends.dumps.read_options import ReadOptions
from firstsight.storage.trends.stored.hashing import keyed_hashes
from firstsight.storage.trends.stored.parts import DumpSummary, save_batches, seconds_sql, sift_parsed
from firstsight.storage.trends.text.hashtags import folded_tags, hashtags, merge_lists
from firstsight.storage.trends.text.post_texts import restore_texts
from firstsight.storage.trends.text.topic_cells import cells_sql, topics_in_cells
from firstsight.storage.trends.text.topics import watched_sql
from firstsight.storage.trends.text.words import SplitTexts, letters

_BATCH_CHARACTERS = 32 << 20  # of text searched for topics at once; a judgement


def write_posts(
    table: Table, layout: PostColumns, reading: ReadOptions, bad: BadRows, path: Path
) -> DumpSummary:
    is_listed = bool(layout.topic or reading.watchlist)
    kind = "words" if reading.topics == "words" and not layout.topic else "posts" if is_listed else "hashtags"

    query, parsed = _posts_sql(table, layout, reading), table.scratch / "parsed"

    def parse(contested: pa.Array) -> None:
        def convert(numbered: tuple[int, pa.RecordBatch]) -> pa.RecordBatch:
            return _convert(*numbered, layout, kind, reading.hash_key, contested)

        batches = thread_map(convert, _read_posts(table, layout, query), thread_count(table.db))
        save_batches(batches, parsed, ["topics.list.element"])

    # Only the whole file shows which ids are contested. Few files have any, and those are read again.
    parse(pa.array([], pa.uint64()))
    if layout.id and layout.id != GLOBAL_ID and len(contested := contested_ids(table, layout.id, parsed)):
        parse(contested)
    if is_good := sift_parsed(table, parsed, layout.time, bad, []):
        copy_to(table.db, f"SELECT * EXCLUDE cell FROM parsed WHERE {is_good}", path)
    else:
        path.hardlink_to(parsed)
    part = f"read_parquet({literal(path)})"
    rows, first, last, events, errors, topical, authored = table.db.execute(
        f"""SELECT count(time), min(time), max(time), count(*) - count(time), count(*) - count(event),
            count(time) FILTER (has_topic), count(time) FILTER (author IS NOT NULL) FROM {part}"""
    ).fetchall()[0]
    gaps = lost_periods(table.db, f"FROM {part}") if errors else ()
    return DumpSummary(
        kind, rows, first or 0, last or 0, events, topical=topical, authored=authored, gaps=gaps
    )


def _posts_sql(table: Table, layout: PostColumns, reading: ReadOptions) -> str:
    """SQL for the posts as `_convert` takes them. ``listed`` are topics that SQL can give."""
    event = identifier(IS_EVENT) if IS_EVENT in table.types else "false"
    if reading.language:
        event = f"({event} OR {other_language_sql(table, reading.language)})"
    text = table.text(layout.text) if layout.text else "NULL::VARCHAR"
    columns = [
        f"CASE WHEN NOT {event} THEN {seconds_sql(time_sql(table, layout.time, reading.clock))} END AS time",
        f"{event} AS event",
        f"{id_sql(layout.id)} AS id",
        f"{author_sql(table, layout.author)} AS author",
        f"CASE WHEN NOT {event} THEN {text} END AS text",
    ]
    if layout.topic:
        columns.append(f"CASE WHEN NOT {event} THEN {cells_sql(table, layout.topic)} END AS cells")
    elif reading.watchlist:
        watched = watched_sql(table.db, text, reading.watchlist, lambda texts: restore_texts(texts).texts)
        columns.append(f"{watched} AS listed")
    elif layout.tags:
        columns.append(f"CASE WHEN NOT {event} THEN {cells_sql(table, layout.tags)} END AS tags")
    tag_lists = [identifier(name) for name in (INLINE_TAGS, MORE_TAGS) if name in table.types]
    columns += [f"CASE WHEN NOT {event} THEN {tags} END AS {tags}" for tags in tag_lists]
    columns += [f"{table.text(layout.channel)} AS channel"] if layout.channel else []
    return f"SELECT {', '.join(columns)} FROM rows"


def _read_posts(table: Table, layout: PostColumns, query: str) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Batches of posts, each with the number of its first row."""
    length = max(map(len, table.sample(layout.text)), default=1) if layout.text else 1
    size, first = min(max(_BATCH_CHARACTERS // max(length, 1), 2048), 131_072), 0
    for batch in table.batches(size, query):
        refuse_rounded_ids(table, layout.id, batch["id"], first)
        yield first, batch
        first += len(batch)


def _convert(
    first: int, posts: pa.RecordBatch, layout: PostColumns, kind: str, key: str, contested: pa.Array
) -> pa.RecordBatch:
    texts, is_cut, is_cut_in_tag = restore_texts(posts["text"])
    names, given = posts.column_names, []
    # The list of a text that was cut may end in part of a tag. The text is searched in its place.
    if INLINE_TAGS in names:
        given.append(folded_tags(pc.if_else(is_cut_in_tag, None, posts[INLINE_TAGS])))
    if MORE_TAGS in names:
        given.append(folded_tags(posts[MORE_TAGS]))
    if "tags" in names:
        given.append(folded_tags(topics_in_cells(pc.if_else(is_cut, None, posts["tags"]), "hashtags")))
    if layout.topic:
        topics = topics_in_cells(posts["cells"], layout.topic)
    elif kind == "posts":
        topics = posts["listed"]
    else:
        if kind == "words":
            topics = (split := SplitTexts(texts)).words()
        elif INLINE_TAGS in names:
            topics = hashtags(pc.if_else(pc.equal(given[0].value_lengths(), 0), texts, None))
        else:
            topics = hashtags(texts)
        if more := given + ([posts["listed"]] if "listed" in names else []):
            topics = merge_lists(topics, *more)
    has_topic = pc.greater(pc.list_value_length(topics), 0).fill_null(False)
    plain = split.letters().filter(has_topic) if kind == "words" else letters(texts.filter(has_topic))
    wording = pc.replace_with_mask(pa.nulls(len(posts), pa.uint64()), has_topic, keyed_hashes(plain, key))
    ids, authors = keyed_hashes(posts["id"], key), posts["author"].dictionary_encode()
    return pa.record_batch(
        {
            "time": posts["time"],
            "event": posts["event"],
            "row": np.arange(first, first + len(posts)),
            "post": ids,
            "author": keyed_hashes(authors.dictionary, key).take(authors.indices),
            "text": wording,
            **identity_marks(posts, pc.is_in(ids, contested), layout.id != GLOBAL_ID, wording, is_cut, key),
            "has_topic": has_topic,
            "topics": topics,
        }
    )
