"""A store's record of which blocks it holds, and from what they were computed."""

import json
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.files.parquet import from_parquet, to_parquet
from firstsight.storage.files.threads import thread_map

PRIVATE = "_firstsight"
"""The folder in a store that holds everything but the dataset itself."""

SUCCESSOR = f"{PRIVATE}/next"
"""Where a store's replacement is built."""

Pages = dict[str, str]
"""A page is a Parquet file with the table rows of all the blocks that have the same last index.

This maps that index to "<number of rows>-<fingerprint>".
"""

_UNSURE = "unsure-"


@dataclass
class Ledger:
    """Kept in ``_firstsight/ledger.json``.

    Attributes:
        layout: A fingerprint of the settings, variables, types and chunks.
        members: The variables and groups that are ours to delete.
        chunks: The size of a block along each dimension that is cut.
        axes: Each dimension's length, and a fingerprint of its labels.
        blocks: The fingerprint of each block that has been computed.
        pages: The pages of the rows that those blocks returned.
        shown: The pages that have been published in the store's table group.
        columns: A fingerprint of that group's columns.
        publishing: Whether a run began to publish and did not finish, so old and new files may be mixed.
        generation: How many stores this one has succeeded, which decides its chunks' keys and codecs.
        superseded: The generation of each array that was last replaced, and still takes up space.
    """

    layout: str = ""
    members: list[str] = field(default_factory=list)
    chunks: dict[str, int] = field(default_factory=dict)
    axes: dict[str, tuple[int, str]] = field(default_factory=dict)
    blocks: dict[str, str] = field(default_factory=dict)
    pages: Pages = field(default_factory=dict)
    shown: Pages = field(default_factory=dict)
    columns: str = ""
    publishing: bool = False
    generation: int = 0
    superseded: dict[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, store: Location) -> Self:
        content = json.loads((store / PRIVATE / "ledger.json").read() or "{}")
        return cls(**content | {"chunks": dict(content.get("chunks", []))})

    def write(self, store: Location) -> None:
        content = vars(self) | {"chunks": list(self.chunks.items())}  # their order gives a key its meaning
        (store / PRIVATE / "ledger.json").write(json.dumps(content).encode())

    def invalidate(self, keys: list[str]) -> None:
        """Mark blocks that are about to be rewritten: after a crash they may be old or new."""
        self.blocks |= dict.fromkeys(keys, _UNSURE + uuid.uuid4().hex)

    def is_sure(self, key: str) -> bool:
        return not self.blocks[key].startswith(_UNSURE)

    def collect(self, store: Location) -> None:
        """Record the blocks that tasks have marked as done, with their rows, and delete the markers."""
        folder = store / PRIVATE / "done"
        markers = folder.entries()
        reports = {name: name.rpartition("-") for name in markers if not name.endswith(".partial")}
        if not reports:
            return
        done = {key: digest for key, _, digest in reports.values()}
        new: dict[str, list[str]] = {page: [] for page in map(_page, done) if page in self.pages}
        for name in reports:
            if markers[name]["size"]:
                new.setdefault(_page(reports[name][0]), []).append(name)
        replaced = pa.array(list(done))

        def renew(page: str) -> tuple[str, str]:
            old, added = _read_table(_page_file(store, page)), map(_decode, folder.read_inside(new[page]))
            rows = _join([old.filter(pc.invert(pc.is_in(old["block"], replaced))), *added]).combine_chunks()
            _page_file(store, page).write(to_parquet(rows))
            digest = fingerprint(pd.util.hash_pandas_object(rows.to_pandas(), index=False).sum())
            return page, f"{len(rows)}-{digest}"

        self.pages |= thread_map(renew, new)
        self.blocks = {key: value for key, value in (self.blocks | done).items() if value}
        self.write(store)
        folder.remove()


def first_change(old: Mapping[str, str], new: Mapping[str, str]) -> int | None:
    """The first page that differs."""
    return min((int(page) for page in {*old, *new} if old.get(page) != new.get(page)), default=None)


def count_rows(pages: Mapping[str, str]) -> int:
    return sum(int(page.partition("-")[0]) for page in pages.values())


def as_table(rows: pd.DataFrame) -> pa.Table:
    return pa.table({str(name): pa.array(column) for name, column in rows.items()})


def encode_rows(key: str, rows: pd.DataFrame | pa.Table | None) -> bytes:
    """A block has few rows of many columns. Arrow's own format takes a tenth of Parquet's time for those."""
    if rows is None or not len(rows):
        return b""
    table = as_table(rows) if isinstance(rows, pd.DataFrame) else rows
    table = table.append_column("block", pa.repeat(key, len(rows)))
    with pa.ipc.new_stream(content := pa.BufferOutputStream(), table.schema) as stream:
        stream.write_table(table)
    return bytes(content.getvalue())


def decode_rows(content: bytes) -> pd.DataFrame:
    """The inverse of `encode_rows`."""
    rows: pd.DataFrame = _decode(content).drop_columns("block").to_pandas()
    return rows


def done_marker(key: str, digest: str) -> str:
    """The path of the file that says a block is written, and holds its rows. No `digest` means cleared."""
    return f"{PRIVATE}/done/{key}-{digest}"


def read_record(store: Location, name: str) -> bytes | None:
    return (store / PRIVATE / "records" / name).read()


def read_rows(store: Location, pages: Iterable[str]) -> pd.DataFrame:
    """The rows in some pages, with each one's block."""
    tables = thread_map(_read_table, [_page_file(store, page) for page in pages])
    rows: pd.DataFrame = _join(tables).to_pandas()
    return rows


def _page(key: str) -> str:
    return key.rpartition(".")[2]


def _page_file(store: Location, page: str) -> Location:
    return store / PRIVATE / "rows" / f"{page}.parquet"


def _read_table(file: Location) -> pa.Table:
    return _decode(file.read())


def _decode(content: bytes | None) -> pa.Table:
    """Pages are in Parquet, and so are the blocks' rows in older stores."""
    if not content:
        return _join([])
    table = from_parquet(content) if content.startswith(b"PAR1") else pa.ipc.open_stream(content).read_all()
    return table.replace_schema_metadata()


def _join(tables: Iterable[pa.Table]) -> pa.Table:
    """A column that some of the tables lack is null there."""
    filled = [table for table in tables if len(table)] or [pa.table({"block": pa.array([], pa.string())})]
    return pa.concat_tables(filled, promote_options="permissive")
