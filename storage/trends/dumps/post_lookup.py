"""Finding posts again in their dump. A part has each post's row there, and a hash of its text."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from firstsight.storage.errors import InputError
from firstsight.storage.files.contents import bring, measure, whole_lines
from firstsight.storage.files.locations import Location
from firstsight.storage.tables.table import Table, scan_table
from firstsight.storage.trends.dumps.layouts import PostColumns, recognise
from firstsight.storage.trends.dumps.read_options import ReadOptions
from firstsight.storage.trends.onsets import HEADER_WORDS
from firstsight.storage.trends.stored.hashing import keyed_hashes
from firstsight.storage.trends.text.post_texts import restore_texts
from firstsight.storage.trends.text.words import letters

_LINK_NAMES = ("link", "permalink", "url", "post_url", "tweet_url", "web_url", "href", "uri")
_LINK = r"(?i)https?://[^\s\x00-\x1f\x7f<>\"]{1,2000}"  # no other scheme is safe to click


def look_up(file: Location, reading: ReadOptions, hashes: Mapping[int, int]) -> dict[int, tuple[str, str]]:
    """The text and link in each of these rows, if its text still has that hash. A link may be empty."""

    def read(source: Location) -> pa.Table:
        return scan_table(
            source,
            lambda table: _rows(table, reading, list(hashes)),
            header=not reading.no_header,
            header_words=HEADER_WORDS,
            set_aside=lambda record: None,
            encoding=reading.encoding,
        )

    try:
        with tempfile.TemporaryDirectory(prefix="firstsight-") as scratch:
            try:
                found = read(source := bring(file, Path(scratch)))
            except InputError:
                if not measure(source).is_cut:
                    raise
                found = read(whole_lines(source, Path(scratch)))  # a compressed file that is being written
    except (InputError, FileNotFoundError, PermissionError):
        return {}
    texts = restore_texts(found["text"].combine_chunks()).texts
    now = keyed_hashes(letters(texts), reading.hash_key)
    columns = (column.to_pylist() for column in (found["row"], now, texts, found["link"]))
    return {
        row: (text, link if re.fullmatch(_LINK, link) else "")
        for row, digest, text, link in zip(*columns, strict=True)
        if digest == hashes[row]
    }


def _rows(table: Table, reading: ReadOptions, rows: list[int]) -> pa.Table:
    if not (isinstance(layout := recognise(table, reading), PostColumns) and layout.text):
        raise InputError(f"{table.file} holds no posts")
    link = f"coalesce(trim({table.text(column)}), '')" if (column := table.find(_LINK_NAMES)) else "''"
    numbered = (
        f"SELECT row_number() OVER () - 1 AS row, {table.text(layout.text)} AS text, {link} AS link FROM rows"
    )
    return table.db.sql(f"FROM ({numbered}) WHERE row IN (SELECT unnest({rows}))").to_arrow_table()
