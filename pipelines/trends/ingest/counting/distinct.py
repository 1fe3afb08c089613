"""Counting the distinct authors and texts of each topic, over the buckets that end with each cell.

A cell is a topic in a bucket, and a use is a topic in a post. Cells are numbered by topic and then by time.
So with the uses sorted by author and cell, each is next to the same author's last and next use of its topic.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from firstsight.storage.schemas.trends import AUTHOR_SPANS
from firstsight.storage.trends.stored.cells import RECENT_COLUMNS

LOOK_BACK = max(AUTHOR_SPANS)
"""How many buckets before a cell its figures depend on."""

_USES_AT_ONCE = 2_000_000  # a judgement: each takes about 100 bytes while it is counted
_LOW = (1 << 32) - 1  # two numbers are sorted as the halves of one

Ints = NDArray[np.int64]


def count_cells(posts: Iterable[pa.RecordBatch], start: int) -> pa.Table | None:
    """``topic, bucket, count`` and the authors' columns, for the cells from bucket `start` on.

    `posts` has ``bucket, author, text, topics`` from `LOOK_BACK` buckets earlier. None if it is empty.
    """
    tables, topics = [], []
    for batch in posts:
        tables.append(batch.drop_columns("topics").append_column("uses", batch["topics"].value_lengths()))
        topics.append(batch["topics"].flatten().dictionary_encode())
    if not topics:
        return None
    table, coded = pa.Table.from_batches(tables), pa.chunked_array(topics).combine_chunks()
    bucket, topic = table["bucket"].to_numpy(), coded.indices.to_numpy()
    order = np.argsort(bucket, kind="stable")
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order))
    post = np.repeat(rank, table["uses"].fill_null(0).to_numpy())
    bucket, author, text = bucket[order], _codes(table["author"])[order], _codes(table["text"])[order]

    found = []
    for uses in _sorted_uses(topic, post):
        columns = _count(uses >> 32, uses & _LOW, bucket, author, text)
        found.append(pa.table(columns).filter(columns["bucket"] >= start))
    cells = pa.concat_tables(found)
    names = [pa.DictionaryArray.from_arrays(codes, coded.dictionary) for codes in cells["topic"].chunks]
    return cells.set_column(0, "topic", pa.chunked_array(names, coded.type))


def _codes(hashes: pa.ChunkedArray) -> Ints:
    """A small number for each hash. Each unknown one gets a negative number of its own."""
    codes = pc.dictionary_encode(hashes).combine_chunks().indices.fill_null(-1).to_numpy()
    return np.where(codes < 0, -1 - np.arange(len(codes)), codes)


def _sorted_uses(topic: NDArray[Any], post: NDArray[Any]) -> Iterator[Ints]:
    """Pairs of topic and post, in order, for a few topics at a time."""
    rounds = min(1 + len(topic) // _USES_AT_ONCE, 255)
    turns = (topic % rounds).astype(np.uint8)
    for turn in range(rounds):
        at = np.flatnonzero(turns == turn)
        yield np.sort(topic[at].astype(np.int64) << 32 | post[at])


def _count(topic: Ints, post: Ints, bucket: NDArray[Any], author: Ints, text: Ints) -> dict[str, Any]:
    """The columns of the cells. `bucket`, `author` and `text` are by post, and posts are in order of time."""
    keys = topic << 32 | bucket[post]
    is_first = np.diff(keys, prepend=-1) > 0
    keys, cell = keys[is_first], is_first.cumsum() - 1
    size, starts = len(keys), np.flatnonzero(is_first)
    columns = {
        "topic": (keys >> 32).astype(np.int32),
        "bucket": (keys & _LOW).astype(np.int32),
        "count": np.diff(starts, append=len(cell)).astype(np.float64),
    }

    def new(who: Ints) -> tuple[NDArray[np.float32], Ints, Ints]:
        """How many are new in each cell; and for each use, its cell and the next one that its owner used."""
        pairs = np.sort(who << 32 | cell)
        here = pairs & _LOW
        following = np.append(np.where(np.diff(pairs >> 32) == 0, here[1:], size), size)[: len(here)]
        repeats = np.bincount(following[following < forgotten[here]], minlength=size)
        is_known = np.bincount(cell[who >= 0], minlength=size) > 0
        return np.where(is_known, columns["count"] - repeats, np.nan).astype(np.float32), here, following

    forgotten = np.searchsorted(keys, keys + LOOK_BACK + 1)
    columns["authors"], here, following = new(author[post])
    columns["texts"] = new(text[post])[0]
    for name, span in zip(RECENT_COLUMNS, AUTHOR_SPANS, strict=True):
        # A use counts from its cell until the span has passed, or until its author's next use takes over.
        ends = np.minimum(following, np.searchsorted(keys, keys + span)[here])
        recent = (columns["count"] - np.bincount(ends, minlength=size + 1)[:size]).cumsum()
        columns[name] = np.where(np.isnan(columns["authors"]), 0, recent.clip(max=65_535)).astype(np.uint16)
    return columns
