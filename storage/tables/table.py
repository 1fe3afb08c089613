"""The reader for all tables: CSV, TSV, JSON Lines and Parquet, compressed or not, on any URL.

Cells of delimited text and JSON scalars stay text, so that ``NA``, ``007`` and ``1e5`` survive; an empty
cell is null. JSON lists are lists of doubles or of text. Parquet keeps its types. Blank rows are left out.
"""

import json
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location
from firstsight.storage.files.staging import stage, text_lines, verify_packed
from firstsight.storage.tables.columns import distinct_names, find_column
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
from firstsight.storage.tables.formats import (
    SAMPLE_BYTES,
    bare_json,
    find_format,
    json_types,
    long_document,
)
from firstsight.storage.tables.sql import Database, connect, identifier, limit_memory
from firstsight.storage.tables.table_sql import delimited_sql, json_sql, objects_sql, parquet_sql

T = TypeVar("T")

MAX_COLUMNS = 20_000  # a judgement: DuckDB holds a vector for each, which it cannot spill to disk

_SAMPLE_ROWS = 2048  # DuckDB's vector size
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

    def __init__(
        self, file: Location, path: Path, db: Database, header: bool | None, header_words: Collection[str]
    ) -> None:
        self.file, self.scratch, self.db = file, path.parent, db
        self.format = find_format(file, path)
        if self.format in ("script", "events"):
            self.format = find_format(file, path := bare_json(file, path, self.format))
        self._source = self.path = path
        self.long_document = long_document(file, path) if self.format.startswith("json") else None
        self.dialect = sniff(text_lines(file, path), header_words) if self.format == "delimited" else None
        if self.dialect and header is False:  # a first row with empty cells is no title
            self.dialect = replace(self.dialect, skip=0)
        if header is None:
            header = not self.dialect or self.dialect.seems_to_have_header()
        self.has_header = header
        self._tidied, self._rows_per_line = False, 1
        self._left_out: set[int] = set()

    @cached_property
    def objects(self) -> list[dict[str, Any]]:
        """The first objects of a JSON file; none for other formats."""
        if not self.format.startswith("json"):
            return []
        if self.long_document:
            return [self.long_document[0]]
        found = self.db.execute(f"{objects_sql(self.path, self.format)} LIMIT {_SAMPLE_ROWS}")
        values, size = [], 0
        while size < 4 * SAMPLE_BYTES and (row := found.fetchone()):
            size += len(row[0] or "")
            with suppress(ValueError, TypeError, RecursionError):  # DuckDB is laxer, and has the last word
                values.append(json.loads(row[0]))
        return [value for value in values if isinstance(value, dict)]

    def switch_to(self, path: Path) -> None:
        """Read a JSON Lines file that was made from this one in its place. Messages then name no lines."""
        self.path, self.format, self.long_document = path, "json lines", None
        self._tidied, self._rows_per_line = True, 0
        vars(self).pop("objects", None)
        self.declare()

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
            self._allow_columns(len(self.dialect.header))
            if self.has_header and (fault := encoding_fault("".join(self.dialect.header))):
                raise InputError(f"{self.file}: the header cannot be read: {fault}")
            query = delimited_sql(self.path, self.dialect, self.has_header, self._tidied)
        else:
            types = types or json_types(self.objects) or {"column0": "VARCHAR"}
            self._allow_columns(len(types))
            names = distinct_names(list(types))
            if alike := [key for key, name in zip(types, names, strict=True) if key != name]:
                raise InputError(
                    f"{self.file} has keys that differ only in case, {format_list(alike)}: rename them"
                )
            if any("\0" in key for key in types):  # SQL has no way to write such a name
                raise InputError(f"{self.file} has a key that holds the character \\u0000: rename it")
            query = json_sql(self.path, self.format, types)
        self._view(query)

    def _allow_columns(self, columns: int) -> None:
        if columns > MAX_COLUMNS:
            raise InputError(
                f"{self.file} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}: "
                "save it with a row for each value, or as Parquet"
            )
        limit_memory(self.db, columns)

    def reshape(self, columns: str, keeps_rows: bool = True, *, repeats: int = 1) -> None:
        """Replace the view by a SELECT from it, which makes `repeats` rows of each.

        Unless it `keeps_rows` in that way, messages cannot name lines.
        """
        self._rows_per_line *= repeats * keeps_rows
        self._view(f"SELECT {columns} FROM ({self._query})")

    def keep_rows(self, condition: str) -> None:
        """Leave only the rows for which some SQL holds. It may be called once."""
        if self._rows_per_line == 1:
            numbered = f"SELECT row_number() OVER () - 1 AS row, {condition} AS is_kept FROM rows"
            found = self.db.execute(f"SELECT row FROM ({numbered}) WHERE is_kept IS NOT TRUE").fetchall()
            self._left_out = {row for (row,) in found}
        else:
            self._rows_per_line = 0
        self._view(f"FROM ({self._query}) WHERE {condition}")

    def _view(self, query: str) -> None:
        self._query = query
        self._samples: dict[str, list[str]] = {}
        self.db.execute(f"CREATE OR REPLACE VIEW rows AS {query}")
        self.rows = self.db.view("rows")
        self.types = dict(zip(self.rows.columns, map(str, self.rows.types), strict=True))

    @property
    def columns(self) -> list[str]:
        return list(self.types)

    @property
    def has_semicolons(self) -> bool:
        """Whether they part its cells, as spreadsheets write where the comma is the decimal mark."""
        return self.dialect is not None and self.dialect.separator == ";"

    def filled_columns(self) -> list[str]:
        """The columns, less the nameless, empty ones that separators at the end of each line make."""
        columns = self.columns
        while (
            len(columns) > 1 and columns[-1] == f"column{len(columns) - 1}" and not self.sample(columns[-1])
        ):
            columns.pop()
        return columns

    def find(self, usual: Sequence[str], given: str | None = None, option: str = "") -> str | None:
        """`find_column` among all the columns."""
        return find_column(self.columns, usual, self.file, given, option)

    def batches(self, rows: int = 8192, query: str = "FROM rows") -> Iterator[pa.RecordBatch]:
        """The table, or a query on it, in order."""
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
        if column not in self._samples:
            cells = f"SELECT trim({self.text(column)}) FROM rows WHERE {identifier(column)} IS NOT NULL"
            found = self.db.execute(f"{cells} LIMIT {_SAMPLE_ROWS}").fetchall()
            self._samples[column] = [value for (value,) in found]
        return self._samples[column]

    def cell(self, row: int, column: str) -> str:
        """A value, for a message."""
        query = f"SELECT {identifier(column)}::VARCHAR FROM rows LIMIT 1 OFFSET {row}"
        return str(self.db.execute(query).fetchall()[0][0] or "")[:80]

    def records(self, dialect: Dialect | None = None) -> Iterator[Record]:
        """Parse a text file slowly, in Python. The records that have no fault are the table's rows."""
        lines = text_lines(self.file, self._source)
        if self.dialect:
            yield from delimited_records(lines, dialect or self.dialect, self.has_header)
        elif self.format == "json lines":
            yield from json_records(lines)

    def locate(self, rows: Iterable[int]) -> Iterator[tuple[str, str]]:
        """Each row's place, as in ``line 41``, and text if it has one. Rows count from 0 and must ascend."""
        readable = enumerate(record for record in self.records() if not record.fault)
        records = enumerate(record for row, record in readable if row not in self._left_out)
        at, record = -1, None
        for row in rows:
            while self._rows_per_line and at < row // self._rows_per_line:
                at, record = next(records, (row, None))
            yield (f"line {record.line}", record.text) if record else (f"row {row + 1}", "")

    def place(self, row: int, start: int = 0) -> str:
        """Where row ``start + row`` is, for a message, as in ``posts.csv line 41``."""
        return f"{self.file} {next(self.locate([start + row]))[0]}"

    def tidy(self, set_aside: Callable[[Record], None]) -> None:
        """Switch to a copy with uniform line ends and quoting. Unreadable records go to `set_aside`."""
        if self.dialect:
            self.dialect = best_quoting(self.dialect, self.records)
        self.path, self._tidied = self.scratch / "tidy", True
        write_tidy(self.records(), self.path, self.dialect, set_aside)

    def explain(self, error: Exception) -> InputError | OSError:
        """DuckDB's error in the user's terms. A full disk stays an OSError, so that it can be retried."""
        reason = str(error).partition("\n")[0].replace(str(self.path), self.file.name)
        if re.search(r"IO Error.*(Could not write|No space left|quota exceeded|File too large)", reason):
            return OSError(reason)
        if "maximum_object_size" in reason:
            return InputError(
                f"{self.file} holds a JSON object that is too long: save its rows as JSON Lines"
            )
        message = f"{self.file} is damaged or cut short ({reason}): mend it or fetch it again"
        if "JSON transform error" in reason:
            message = f"{self.file} has a value of another type than its key should have ({reason}): mend it"
        may_tidy = self.format in ("delimited", "json lines") and not self._tidied
        return UntidyError(message) if may_tidy else InputError(message)


def scan_table(
    file: Location,
    work: Callable[[Table], T],
    *,
    threads: int = 1,
    header: bool | None = True,
    header_words: Collection[str] = (),
    set_aside: Callable[[Record], None] | None = None,
    encoding: str = "utf-8",
    is_verified: bool = False,
) -> T:
    """Open a table and call `work` on it. If DuckDB refuses the text, `work` runs again on a tidied copy.

    Args:
        header: Whether delimited text has one; None to guess. Without it, columns are ``column0`` and so on.
        header_words: Column names that the caller expects, which tell the header from a title above it.
        set_aside: Takes each record that cannot be read. By default the first one is refused, with its line.
        is_verified: Whether the caller has unpacked the whole file, which shows any damage to an archive.
    """

    def refuse(record: Record) -> None:
        raise InputError(f"{file} {record.describe_fault()}. Mend or delete the line")

    def attempt(tidy: bool) -> T:
        with tempfile.TemporaryDirectory(prefix="firstsight-") as scratch, connect(threads) as db:
            path = stage(file, Path(scratch), encoding)
            if not (is_verified or tidy):
                verify_packed(file, path)
            table = Table(file, path, db, header, header_words)
            try:
                if tidy:
                    table.tidy(set_aside or refuse)
                table.declare()
                return work(table)
            except duckdb.Error as error:
                if type(error) not in _READ_ERRORS:
                    raise
                raise table.explain(error) from None

    with suppress(UntidyError):
        return attempt(tidy=False)
    return attempt(tidy=True)


def read_table(file: Location, header: bool = True, header_words: Collection[str] = ()) -> pa.Table:
    """A small table, whole."""

    def read(table: Table) -> pa.Table:
        table.declare_all_keys()
        return table.rows.to_arrow_table()

    return scan_table(file, read, header=header, header_words=header_words)
