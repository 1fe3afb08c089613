"""The one way in for tables: CSV, TSV, JSON Lines and Parquet, compressed or not, on any URL.

Cells of delimited text and JSON scalars stay text, so that ``NA``, ``007`` and ``1e5`` survive; an empty
cell is null. JSON lists are lists of doubles or of text. Parquet keeps its types. Blank rows are left out.
"""

import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location
from firstsight.storage.files.staging import stage, text_lines
from firstsight.storage.tables.columns import distinct_names
from firstsight.storage.tables.dialects import (
    Dialect,
    Record,
    best_quoting,
    delimited_records,
    encoding_fault,
    json_records,
    sniff,
    write_tidy,
)
from firstsight.storage.tables.formats import SAMPLE_BYTES, find_format, json_types
from firstsight.storage.tables.sql import Database, connect, identifier, limit_memory
from firstsight.storage.tables.table_sql import delimited_sql, json_sql, objects_sql, parquet_sql

T = TypeVar("T")

MAX_COLUMNS = 20_000

_SAMPLE_ROWS = 2048
_READ_ERRORS = (
    duckdb.Error,  # itself, for damage inside a Parquet file
    duckdb.ConversionException,
    duckdb.InvalidInputException,
    duckdb.IOException,
    duckdb.NotImplementedException,
)


class UntidyError(InputError):
    """DuckDB refused a text file, which a tidied copy may cure."""


class Table:
    """An open table. In `db` it is the view ``rows``; each query reads the file again."""

    def __init__(self, file: Location, scratch: Path, db: Database, header: bool, encoding: str) -> None:
        self.file, self.scratch, self.db, self._header = file, scratch, db, header
        self._source = self.path = stage(file, scratch, encoding)
        self.format = find_format(file, self.path)
        self.dialect = sniff(text_lines(file, self.path)) if self.format == "delimited" else None
        self._tidied, self._has_lines = False, True

    @cached_property
    def objects(self) -> list[dict[str, Any]]:
        """The first objects of a JSON file; none for other formats."""
        if not self.format.startswith("json"):
            return []
        found = self.db.execute(f"{objects_sql(self.path, self.format)} LIMIT {_SAMPLE_ROWS}")
        values, size = [], 0
        while size < 4 * SAMPLE_BYTES and (row := found.fetchone()):
            size += len(row[0] or "")
            with suppress(ValueError, TypeError, RecursionError):  # DuckDB is laxer, and has the last word
                values.append(json.loads(row[0]))
        return [value for value in values if isinstance(value, dict)]

    def declare_all_keys(self) -> None:
        """Give JSON a column for every key, not just for those of its first objects. It costs a pass."""
        if self.objects:
            query = f"SELECT DISTINCT unnest(json_keys(json)) FROM ({objects_sql(self.path, self.format)})"
            keys = sorted(key for (key,) in self.db.execute(query).fetchall() if key)
            self.declare(self.types | {key: "VARCHAR" for key in keys if key not in self.types})

    def declare(self, types: Mapping[str, str] | None = None) -> None:
        """Make the view. For JSON, `types` names the keys to read, in place of those of the first objects."""
        if self.format == "parquet":
            query = parquet_sql(self.path)
        elif self.dialect:
            self._make_room(len(self.dialect.header))
            if self._header and (fault := encoding_fault("".join(self.dialect.header))):
                raise InputError(f"{self.file}: the header cannot be read: {fault}")
            query = delimited_sql(self.path, self.dialect, self._header, self._tidied)
        else:
            types = types or json_types(self.objects) or {"column0": "VARCHAR"}
            self._make_room(len(types))
            names = distinct_names(list(types))
            if alike := [key for key, name in zip(types, names, strict=True) if key != name]:
                raise InputError(
                    f"{self.file} has keys that differ only in case, {format_list(alike)}: rename them"
                )
            query = json_sql(self.path, self.format, types)
        self._view(query)

    def _make_room(self, columns: int) -> None:
        if columns > MAX_COLUMNS:
            raise InputError(
                f"{self.file} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}: "
                "save it with a row for each value, or as Parquet"
            )
        limit_memory(self.db, columns)

    def reshape(self, columns: str, keeps_rows: bool = True) -> None:
        """Put a selection from the table in its place. Unless it `keeps_rows`, rows lose their lines."""
        self._has_lines &= keeps_rows
        self._view(f"SELECT {columns} FROM ({self._query})")

    def _view(self, query: str) -> None:
        self._query = query
        self.db.execute(f"CREATE OR REPLACE VIEW rows AS {query}")
        self.rows = self.db.view("rows")
        self.types = dict(zip(self.rows.columns, map(str, self.rows.types), strict=True))

    @property
    def columns(self) -> list[str]:
        return list(self.types)

    def batches(self, rows: int = 8192, query: str = "FROM rows") -> Iterator[pa.RecordBatch]:
        """The table, or a query on it, in pieces, in order."""
        try:
            yield from self.db.sql(query).to_arrow_reader(rows)
        except OSError as error:  # how Arrow passes on DuckDB's errors
            raise self.explain(error) from None

    def text(self, column: str) -> str:
        """SQL for a column as text. Some writers of Parquet leave text unmarked, as bytes."""
        return (
            f"decode({identifier(column)})"
            if self.types[column] == "BLOB"
            else f"{identifier(column)}::VARCHAR"
        )

    def sample(self, column: str) -> list[str]:
        """The first values of a column that are not null, as text."""
        name = identifier(column)
        query = f"SELECT trim({self.text(column)}) FROM rows WHERE {name} IS NOT NULL LIMIT {_SAMPLE_ROWS}"
        return [value for (value,) in self.db.execute(query).fetchall()]

    def cell(self, row: int, column: str) -> str:
        """A value, for a message."""
        query = f"SELECT {identifier(column)}::VARCHAR FROM rows LIMIT 1 OFFSET {row}"
        return str(self.db.execute(query).fetchall()[0][0] or "")[:80]

    def records(self) -> Iterator[Record]:
        """A slow walk through a text file. Those records with no fault are the table's rows."""
        if self.dialect:
            yield from self._records(self.dialect)
        elif self.format == "json lines":
            yield from json_records(text_lines(self.file, self._source))

    def _records(self, dialect: Dialect) -> Iterator[Record]:
        return delimited_records(text_lines(self.file, self._source), dialect, self._header)

    def locate(self, rows: Iterable[int]) -> Iterator[tuple[str, str]]:
        """Each row's place, as in ``line 41``, and text if it has one. Rows count from 0 and must ascend."""
        records = enumerate(record for record in self.records() if not record.fault)
        for row in rows:
            record = next((record for at, record in records if at == row), None) if self._has_lines else None
            yield (f"line {record.line}", record.text) if record else (f"row {row + 1}", "")

    def place(self, row: int) -> str:
        """The start of a message about a row, as in ``posts.csv line 41``."""
        return f"{self.file} {next(self.locate([row]))[0]}"

    def tidy(self, set_aside: Callable[[Record], None]) -> None:
        """Read from a copy with even line ends and quoting, and without the records that have a fault."""
        if self.dialect:
            self.dialect = best_quoting(self.dialect, self._records)
        self.path, self._tidied = self.scratch / "tidy", True
        write_tidy(self.records(), self.path, self.dialect, set_aside)

    def explain(self, error: Exception) -> InputError | OSError:
        """DuckDB's refusal, in the user's terms. A full disk is no fault of the file, and may pass."""
        reason = str(error).partition("\n")[0].replace(str(self.path), self.file.name)
        if re.search(r"IO Error.*(Could not write|No space left|quota exceeded|File too large)", reason):
            return OSError(reason)
        message = f"{self.file} is damaged or cut short ({reason}): mend it or fetch it again"
        may_tidy = self.format in ("delimited", "json lines") and not self._tidied
        return UntidyError(message) if may_tidy else InputError(message)


@contextmanager
def open_table(
    file: Location,
    threads: int = 1,
    header: bool = True,
    tidy: Callable[[Record], None] | None = None,
    encoding: str = "utf-8",
) -> Iterator[Table]:
    """A table of any size. Without a `header`, delimited columns are ``column0``, ``column1`` and so on.

    With `tidy`, a text file is read through `Table.tidy`. Prefer `scan_table`, which does that when needed.
    """
    with tempfile.TemporaryDirectory(prefix="firstsight-") as scratch, connect(threads) as db:
        table = Table(file, Path(scratch), db, header, encoding)
        try:
            if tidy:
                table.tidy(tidy)
            table.declare()
            yield table
        except duckdb.Error as error:
            if type(error) not in _READ_ERRORS:
                raise
            raise table.explain(error) from None


def scan_table(
    file: Location,
    work: Callable[[Table], T],
    threads: int = 1,
    header: bool = True,
    set_aside: Callable[[Record], None] | None = None,
    encoding: str = "utf-8",
) -> T:
    """`work` on the open table. It starts over, on a tidied copy, if the file proves untidy.

    A record that cannot be read goes to `set_aside`; without that, it is refused with its line.
    """

    def refuse(record: Record) -> None:
        raise InputError(f"{file} line {record.line}: {describe(record)}. Mend or delete the line")

    try:
        with open_table(file, threads, header, None, encoding) as table:
            return work(table)
    except UntidyError:
        with open_table(file, threads, header, set_aside or refuse, encoding) as table:
            return work(table)


def read_table(file: Location, header: bool = True) -> pa.Table:
    """A small table, whole."""

    def read(table: Table) -> pa.Table:
        table.declare_all_keys()
        return table.rows.to_arrow_table()

    return scan_table(file, read, header=header)


def describe(record: Record) -> str:
    """What is wrong with a record, for a message."""
    start = record.text.strip()[:60].encode(errors="replace").decode()
    return f"{json.dumps(start, ensure_ascii=False)} cannot be read: {record.fault}"
