"""The Parquet files that the stages of ingest hand on, in the store's folder of parts."""

import glob
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.files.parquet import from_parquet, to_parquet
from firstsight.storage.files.staging import publish, stage
from firstsight.storage.files.threads import thread_map
from firstsight.storage.tables.sql import Database, connect, copy_to, literal

Range = tuple[int, int]
"""The first bucket, and the one after the last."""

_FETCH_BYTES = 32 << 20  # a judgement: remote files below this size are downloaded whole


@dataclass(frozen=True)
class PartsDatabase:
    """A DuckDB connection that saves results in `folder`, by way of a local `scratch` folder."""

    db: Database
    folder: Location
    scratch: Path

    def save(self, query: str, name: str) -> int:
        """Write a query's result, and give its number of rows."""
        rows = copy_to(self.db, query, path := self.scratch / name)
        publish(path, self.folder / f"{name}.parquet")
        return rows


@contextmanager
def workspace(folder: Location, threads: int, **views: Sequence[str]) -> Iterator[PartsDatabase]:
    """A database in which each view has the rows of the named files, with the `file_index` of each."""

    def readable(name: str) -> str | Path:
        """A small remote file is fetched whole, where DuckDB would make several requests for each query."""
        file = folder / f"{name}.parquet"
        if glob.has_magic(file.url) or (not file.is_local and file.fs.size(file.url) < _FETCH_BYTES):
            return stage(file, Path(tempfile.mkdtemp(dir=scratch)))
        return file.url

    with tempfile.TemporaryDirectory(prefix="firstsight-") as scratch, connect(threads) as db:
        db.execute("SET preserve_insertion_order = false")
        if not folder.is_local:
            db.register_filesystem(folder.fs)
        for view, names in views.items():
            if paths := ", ".join(map(literal, thread_map(readable, names))):
                # Only parts of posts differ in their columns, by the format version that wrote them.
                options = f"hive_partitioning = false, union_by_name = {view == 'posts'}"
                query = f"SELECT *, file_index FROM read_parquet([{paths}], {options})"
                db.execute(f"CREATE VIEW {view} AS {query}")
        yield PartsDatabase(db, folder, Path(scratch))


def read_parquet(folder: Location, name: str, columns: list[str] | None = None) -> pa.Table:
    """A small file, whole."""
    if (content := (file := folder / f"{name}.parquet").read()) is None:
        raise InputError(f"{file} is missing from the store: ingest all the dumps again, with --overwrite")
    return from_parquet(content, columns)


def write_parquet(folder: Location, name: str, table: pa.Table, **options: Any) -> None:
    (folder / f"{name}.parquet").write(to_parquet(table, write_statistics=False, **options))


def merge_ranges(ranges: Sequence[Range]) -> list[Range]:
    """The same buckets in as few ranges as can be, in order.

    >>> merge_ranges([(5, 7), (0, 2), (2, 3)])
    [(0, 3), (5, 7)]
    """
    found: list[Range] = []
    for start, stop in sorted((start, stop) for start, stop in ranges):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(found[-1][1], stop)
        else:
            found.append((start, stop))
    return found
