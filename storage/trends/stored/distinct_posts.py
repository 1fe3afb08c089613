"""The posts in a store's parts, each once however many dumps hold it."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from firstsight.storage.tables.sql import Database
from firstsight.storage.trends.stored.hashing import keyed_hashes

_IDS_AT_ONCE = 16_000_000  # a judgement: 128 MB of hashes to sort


def distinct_posts(
    db: Database, start: int, stop: int, bucket: str, key: str, with_places: bool = False
) -> str:
    """SQL for ``bucket, author, text, topics`` of the view ``posts``, from second `start` to `stop`.

    `bucket` is SQL for a time's bucket, and `key` the store's hash key. Copies have the same id and bucket,
    and agree in the columns of `identity_marks`. `with_places` adds each post's ``time``, and the ``file``
    of the view and the ``row`` of its dump in which it is first found.
    """
    known = db.view("posts").columns
    marks = (
        "local, channel, content" if "local" in known else "false AS local, NULL AS channel, NULL AS content"
    )
    place = f"file_index AS file, {'row' if 'row' in known else 'NULL::BIGINT AS row'}"
    columns = "bucket, author, text, topics" + ", time, file, row" * with_places
    posts = f"""SELECT {bucket} AS bucket, {_hashes(db, key)}, topics, time, {marks}, {place} FROM posts
        WHERE time >= {start} AND time < {stop}"""
    if not len(repeats := _repeated(db, posts)):
        return f"SELECT {columns} FROM ({posts})"
    db.register("twice", pa.table({"post": repeats}))
    suspects = f"""SELECT *, CASE WHEN bool_or(local) OVER (PARTITION BY bucket, post) THEN time END AS second
        FROM ({posts}) SEMI JOIN twice USING (post)"""
    channel, author, content = (
        f"coalesce({name}, min({name}) OVER (PARTITION BY bucket, post, second))"
        for name in ("channel", "author", "content")
    )
    copies = f"""SELECT *, ({channel}, CASE WHEN second NOT NULL THEN {author} END, {content}) AS identity
        FROM ({suspects})"""
    # Copies may differ, as when one is cut short. Taking the topics of all keeps the order out of it.
    fullest = "len(topics), list_sort(topics), text"
    earliest = f"(row NOT NULL, text NOT NULL, {fullest}, -file::BIGINT, -row)"
    places = "".join(f", arg_max({name}, {earliest})" for name in ("time", "file", "row")) * with_places
    return f"""SELECT {columns} FROM ({posts}) ANTI JOIN twice USING (post) UNION ALL
        SELECT bucket, max(author), arg_max(text, ({fullest})), list_distinct(flatten(list(topics))){places}
        FROM ({copies}) GROUP BY bucket, post, second, identity"""


def _hashes(db: Database, key: str) -> str:
    """SQL for ``post, author, text``. A part of format version 1 has none of them, but the id as text."""
    columns = db.view("posts").columns
    if "id" not in columns:
        return "post, author, text"

    def keyed(ids: pa.ChunkedArray) -> pa.Array:
        return keyed_hashes(ids.combine_chunks(), key)

    db.create_function("keyed", keyed, ["VARCHAR"], "UBIGINT", type="arrow", null_handling="special")  # type: ignore
    if "post" in columns:
        return "coalesce(post, keyed(id)) AS post, author, text"
    return "keyed(id) AS post, NULL::UBIGINT AS author, NULL::UBIGINT AS text"


def _repeated(db: Database, posts: str) -> NDArray[np.uint64]:
    """Hashes of ids that come twice. A sort is quicker than grouping. Very many are sorted in rounds."""
    rounds = 1 + db.execute(f"SELECT count(*) FROM ({posts})").fetchall()[0][0] // _IDS_AT_ONCE
    found = []
    for turn in range(rounds):
        query = f"SELECT post FROM ({posts}) WHERE post % {rounds} = {turn}"
        some = np.sort(db.execute(query).fetchnumpy()["post"])
        found.append(some[1:][some[1:] == some[:-1]])
    return np.concatenate(found)
