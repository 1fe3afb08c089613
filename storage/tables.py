"""The one way in for tables: CSV, TSV, JSON Lines and Parquet, compressed or not, on any URL.

Cells of delimited text and JSON scalars stay text, so that ``NA``, ``007`` and ``1e5`` survive; an empty
cell is null. JSON lists are lists of doubles or of text. Parquet keeps its types. Blank rows are left out.
"""

import csv
import json
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar, overload

import duckdb
import pyarrow as pa

from firstsight.storage.dialects import (
    Dialect,
    Record,
    delimited_records,
    json_records,
    sniff,
)
from firstsight.storage.errors import InputError, some
from firstsight.storage.locations import Location
from firstsight.storage.sql import Database, connect, identifier, limit_memory, literal
from firstsight.storage.staging import MAX_LINE_BYTES, open_bytes, stage, text_lines

__all__ = ["Table", "connect", "find_column", "open_table", "read_table", "scan_table"]

T = TypeVar("T")

MAX_COLUMNS = 20_000

_SAMPLE_BYTES = 1 << 20
_SAMPLE_ROWS = 2048
_LONG_LINES = f"parallel = false, max_line_size = {MAX_LINE_BYTES}, buffer_size = {2 * MAX_LINE_BYTES},"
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

    def __init__(self, file: Location, scratch: Path, db: Database, header: bool) -> None:
        self.file, self.scratch, self.db, self._header = file, scratch, db, header
        self._source = self.path = stage(file, scratch)
        self.dialect: Dialect | None = None
        self.format = self._recognise()
        self._tidied, self._has_lines = False, True

    def _recognise(self) -> Literal["parquet", "json lines", "json", "delimited"]:
        with open_bytes(self.file, self.path) as stream:
            start = stream.read(_SAMPLE_BYTES)
        if start.startswith(b"PAR1"):
            return "parquet"
        text = start.decode("utf-8-sig", "replace").lstrip()
        if not text:
            raise InputError(f"{self.file} is empty: fetch it again, or leave it out")
        if start.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise InputError(f"{self.file} is UTF-16 text: save it as UTF-8")
        if "\0" in text[:1000] and re.search("[\1-\10\ufffd]|\0.?\0", text[:1000]):
            raise InputError(
                f"{self.file} is not a table: save it as UTF-8 CSV, TSV, JSON Lines or Parquet. "
                "A compressed file's name must end in .gz, .zst, .bz2 or .xz"
            )
        if re.match(r"<(!doctype|html|head|body|\?xml|error|h1)", text, re.IGNORECASE):
            raise InputError(f"{self.file} is a web page or an error message, not a table: fetch it again")
        if re.match(r"\[\s*[{\]]|\{\s*\n", text):
            return "json"
        starts = [line.startswith("{") for line in text[:100_000].split("\n", 20)[:20] if line.strip()]
        if starts[0] or 2 * sum(starts) > len(starts):  # a dump may start in the middle of a line
            return "json lines"
        self.dialect = sniff(text_lines(self.file, self.path))
        return "delimited"

    @cached_property
    def objects(self) -> list[dict[str, Any]]:
        """The first objects of a JSON file; none for other formats."""
        if not self.format.startswith("json"):
            return []
        found = self.db.execute(f"FROM read_json_objects({self._json_options()}) LIMIT {_SAMPLE_ROWS}")
        values, size = [], 0
        while size < 4 * _SAMPLE_BYTES and (row := found.fetchone()):
            size += len(row[0] or "")
            with suppress(ValueError, TypeError, RecursionError):  # DuckDB is laxer, and has the last word
                values.append(json.loads(row[0]))
        return [value for value in values if isinstance(value, dict)]

    def declare_all_keys(self) -> None:
        """Give JSON a column for every key, not just for those of its first objects. It costs a pass."""
        if self.objects:
            query = f"SELECT DISTINCT unnest(json_keys(json)) FROM read_json_objects({self._json_options()})"
            keys = sorted(key for (key,) in self.db.execute(query).fetchall() if key)
            self.declare(self.types | {key: "VARCHAR" for key in keys if key not in self.types})

    def declare(self, types: Mapping[str, str] | None = None) -> None:
        """Make the view. For JSON, `types` names the keys to read, in place of those of the first objects."""
        path = literal(self.path)
        if self.format == "parquet":
            query = f"FROM read_parquet({path}, hive_partitioning = false)"
        elif self.dialect:
            self._make_room(width := len(self.dialect.header))
            names = _distinct(self.dialect.header if self._header else [""] * width)
            quote = literal('"' if self.dialect.quoted or self._tidied else "")
            query = f"""
                FROM read_csv({path}, auto_detect = false, header = false, hive_partitioning = false,
                    skip = {0 if self._tidied else self.dialect.skip + self._header},
                    sep = {literal(self.dialect.separator)}, quote = {quote}, escape = {quote},
                    {_LONG_LINES if self._tidied else ""}
                    columns = {_struct(dict.fromkeys(names, "VARCHAR"))})
                WHERE trim(coalesce({", ".join(map(identifier, names))})) <> ''
                    OR trim(concat({", ".join(map(identifier, names))})) <> ''"""
        else:
            types = types or _json_types(self.objects) or {"column0": "VARCHAR"}
            self._make_room(len(types))
            if alike := [key for key, name in zip(types, _distinct(list(types)), strict=True) if key != name]:
                raise InputError(f"{self.file} has keys that differ only in case, {some(alike)}: rename them")
            columns = _struct(types)
            query = f"FROM read_json({self._json_options()}, records = true, columns = {columns})"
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

    def _json_options(self) -> str:
        layout = "newline_delimited" if self.format == "json lines" else "auto"
        return f"{literal(self.path)}, format = '{layout}', hive_partitioning = false"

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

    def records(self) -> Iterator[Record]:
        """A slow walk through a text file. Those records with no fault are the table's rows."""
        if self.dialect:
            yield from delimited_records(text_lines(self.file, self._source), self.dialect, self._header)
        elif self.format == "json lines":
            yield from json_records(text_lines(self.file, self._source))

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
        if self.dialect and self.dialect.separator == "\t" and any(record.fault for record in self.records()):
            dialect, self.dialect = self.dialect, replace(self.dialect, quoted=not self.dialect.quoted)
            if any(record.fault for record in self.records()):
                self.dialect = dialect
        self.path, self._tidied = self.scratch / "tidy", True
        with self.path.open("w", encoding="utf-8", newline="") as copy:
            separator = self.dialect.separator if self.dialect else ","
            writer = csv.writer(copy, delimiter=separator, quoting=csv.QUOTE_ALL)
            for record in self.records():
                if record.fault:
                    set_aside(record)
                elif self.dialect:
                    writer.writerow(record.cells)
                else:  # half of a surrogate pair, from text that was cut, is valid to Python alone
                    text = json.dumps(json.loads(record.text), ensure_ascii=False)
                    copy.write(text.encode(errors="replace").decode() + "\n")

    def explain(self, error: Exception) -> InputError:
        """DuckDB's refusal, in the user's terms."""
        reason = str(error).partition("\n")[0].replace(str(self.path), self.file.name)
        message = f"{self.file} is damaged or cut short ({reason}): mend it or fetch it again"
        may_tidy = self.format in ("delimited", "json lines") and not self._tidied
        return UntidyError(message) if may_tidy else InputError(message)


@contextmanager
def open_table(
    file: Location, threads: int = 1, header: bool = True, tidy: Callable[[Record], None] | None = None
) -> Iterator[Table]:
    """A table of any size. Without a `header`, delimited columns are ``column0``, ``column1`` and so on.

    With `tidy`, a text file is read through `Table.tidy`. Prefer `scan_table`, which does that when needed.
    """
    with tempfile.TemporaryDirectory(prefix="firstsight-") as scratch, connect(threads) as db:
        table = Table(file, Path(scratch), db, header)
        try:
            if tidy:
                table.tidy(tidy)
            table.declare()
            yield table
        except duckdb.Error as error:
            if type(error) not in _READ_ERRORS:
                raise
            if "No space left" in str(error):
                raise OSError(str(error)) from None
            raise table.explain(error) from None


def scan_table(
    file: Location,
    work: Callable[[Table], T],
    threads: int = 1,
    header: bool = True,
    set_aside: Callable[[Record], None] | None = None,
) -> T:
    """`work` on the open table. It starts over, on a tidied copy, if the file proves untidy.

    A record that cannot be read goes to `set_aside`; without that, it is refused with its line.
    """

    def refuse(record: Record) -> None:
        raise InputError(f"{file} line {record.line}: {describe(record)}. Mend or delete the line")

    try:
        with open_table(file, threads, header) as table:
            return work(table)
    except UntidyError:
        with open_table(file, threads, header, set_aside or refuse) as table:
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


@overload
def find_column(
    columns: Sequence[str],
    usual: Sequence[str],
    file: object,
    given: str | None = None,
    option: str | None = None,
    *,
    required: Literal[True] = True,
) -> str: ...
@overload
def find_column(
    columns: Sequence[str],
    usual: Sequence[str],
    file: object,
    given: str | None = None,
    option: str | None = None,
    *,
    required: bool,
) -> str | None: ...
def find_column(
    columns: Sequence[str],
    usual: Sequence[str],
    file: object,
    given: str | None = None,
    option: str | None = None,
    *,
    required: bool = True,
) -> str | None:
    """The column that the user named, or else the first of the `usual` names that the table has.

    Case, spaces and punctuation do not matter. `option` is how the user can name another.

    >>> find_column(["Created At", "Text"], ["time", "created_at"], "posts.csv")
    'Created At'
    """
    if given in columns:
        return given
    plain = {_plain(column): column for column in reversed(columns)}
    found = next((plain[key] for key in map(_plain, [given] if given else usual) if key in plain), None)
    if found is None and (required or given):
        cure = f"name it with {option}" if option else f'call it "{usual[0]}" in the header'
        raise InputError(f'{file} has no "{given or usual[0]}" column, only {some(columns, 12)}: {cure}')
    return found


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _distinct(header: Sequence[str]) -> list[str]:
    """DuckDB needs names that differ in more than case. A repeated one gets spaces at its end."""
    names, seen = [], Counter[str]()
    for at, cell in enumerate(header):
        name = cell.encode(errors="replace").decode() or f"column{at}"
        names.append(name + " " * seen[name.lower()])
        seen[name.lower()] += 1
    return names


def _struct(types: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{literal(name)}: {literal(kind)}" for name, kind in types.items()) + "}"


def _json_types(objects: list[dict[str, Any]]) -> dict[str, str]:
    seen: dict[str, set[str]] = {}
    for entry in objects:
        for key, value in entry.items():
            kinds = seen.setdefault(key, set())
            if isinstance(value, list):
                kinds.add("DOUBLE[]" if value and type(value[0]) in (int, float) else "VARCHAR[]")
            elif value is not None:
                kinds.add("VARCHAR")
    return {key: min(kinds, default="VARCHAR") for key, kinds in seen.items() if key}
