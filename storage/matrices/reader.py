"""The reader for any matrix: rows of numbers, each with an optional id and label, a batch at a time.

Its callers say which array or columns hold the numbers, and check them by their own rules.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.matrices.arrays import Arrays, StoredArray, holds_arrays, open_arrays
from firstsight.storage.matrices.class_names import TEXT, as_text, tidy_labels
from firstsight.storage.matrices.hugging_face import label_names, named_labels
from firstsight.storage.tables.dialects import is_plainly_header
from firstsight.storage.tables.numbers import MarksSoFar, read_numbers
from firstsight.storage.tables.table import Table, scan_table
from firstsight.storage.tables.text import as_names

T = TypeVar("T")

LABELS = ("label", "labels", "class", "class_name", "category", "target", "targets", "y")
HEADER_WORDS = ("image", "topic")  # as names of id columns, these tell a header from a title above it

BATCH_ROWS = 2048  # from a table: DuckDB's vector size
BATCH_NUMBERS = 1 << 21  # from an array: 16 MB of float64, a judgement
_MAX_PADDED_BYTES = 128  # a judgement: longer text would waste too much memory on padding
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
_CELL = re.compile(r"(?i)[+-]?[.,]?\d[\d.,]*(e[+-]?\d+)?|nan?|#?n/a|null|none|\?")  # perhaps missing


class Rows(NamedTuple):
    """A batch of rows. `values` has NaN for an empty cell.

    `place` names a row of the batch for a message, as in ``x.csv line 41``. `columns` names the values'
    columns if nothing but their order matches them to those of other files.
    """

    values: NDArray[Any]
    ids: NDArray[Any] | None
    labels: NDArray[Any] | None
    place: Callable[[int], str]
    columns: Sequence[str] = ()


def scan_matrix(file: Location, from_arrays: Callable[[Arrays], T], from_table: Callable[[Table], T]) -> T:
    """Open a file and call the function for its kind. `from_table` may be called twice: see `scan_table`."""
    if holds_arrays(file):
        with open_arrays(file) as arrays:
            return from_arrays(arrays)
    return scan_table(file, from_table, header=None, header_words=HEADER_WORDS)


def array_rows(
    array: StoredArray, ids: NDArray[Any] | None, labels: NDArray[Any] | None, file: Location
) -> Iterator[Rows]:
    labels = None if labels is None else tidy_labels(labels)
    size = max(BATCH_NUMBERS // max(math.prod(array.shape[1:]), 1), 1)
    for start in range(0, array.shape[0], size):
        rows = slice(start, start + size)
        own_ids, own_labels = (None if text is None else text[rows] for text in (ids, labels))
        yield Rows(array.read(rows), own_ids, own_labels, partial(_array_place, file, start))


def table_rows(
    table: Table,
    batches: Iterable[pa.RecordBatch],
    columns: Sequence[str],
    ids: str | None,
    labels: str | None,
) -> Iterator[Rows]:
    """The numbers in `columns` of a table's Arrow batches, with the columns named `ids` and `labels`."""
    start, rows, classes = 0, None, label_names(table, labels)
    marks = MarksSoFar(table.has_semicolons)
    for batch in batches:
        place = partial(table.place, start=start)
        names = column_text(batch, labels, table.file, as_names) if labels else None
        rows = Rows(
            read_numbers(batch, columns, place, rows.values.shape[1] if rows else None, marks),
            column_text(batch, ids, table.file) if ids else None,
            None if names is None else named_labels(names, classes, table.file),
            place,
        )
        yield rows
        start += batch.num_rows
    if rows and table.dialect:
        refuse_summary_row(rows.ids if ids else rows.labels, rows.place)


def refuse_summary_row(names: NDArray[Any] | None, place: Callable[[int], str]) -> None:
    """Refuse a total at the foot of a spreadsheet. `names` are the ids or labels of its last batch."""
    if names is None or len(names) < 2:
        return
    if names[-1].casefold() in _SUMMARIES and names[-1] not in names[:-1]:
        raise InputError(
            f'{place(len(names) - 1)}: "{names[-1]}" reads as a summary: delete or rename the row'
        )


def refuse_skipped_row(table: Table, noun: str, cure: str) -> None:
    """Refuse a row of numbers, perhaps after a label, that was taken for a title or a header.

    It may be a short series, or features that were cut. Above a true header, only a row of nothing but
    numbers is doubted.
    """
    if not (dialect := table.dialect):
        return
    # With no names, the header is not left out as a repeat of itself.
    every_line = table.records(replace(dialect, header=("",) * len(dialect.header), skip=-table.has_header))
    for record in takewhile(lambda record: record.line <= dialect.skip + table.has_header, every_line):
        cells, is_title = [cell.strip() for cell in record.cells if cell.strip()], record.line <= dialect.skip
        may_have_label = len(cells) > 1 and not (is_title and table.has_header)
        cells = cells if len(cells) > 1 else "".join(cells).split()
        are_numbers = len(cells) > 1 and all(map(_CELL.fullmatch, cells[may_have_label:]))
        if are_numbers and (is_title or not is_plainly_header(cells)):
            raise InputError(
                f"{table.file} line {record.line} may be a header or {noun} shorter than the rest: {cure}"
            )


def value_columns(table: Table, ids: str | None, labels: str | None) -> tuple[str | None, list[str]]:
    """The column of ids, and the columns that may hold numbers.

    An index that pandas wrote is never among the latter. It gives the ids, unless it is whole numbers.
    """
    is_unnamed = table.dialect and not table.dialect.header[0] and table.columns[1:2] != ["column1"]
    usual = [table.columns[0]] if is_unnamed else ["Unnamed: 0", "__index_level_0__"]
    index = next((name for name in usual if name in table.types), None)
    if ids is None and index and not all(map(str.isdecimal, table.sample(index))):
        ids = index
    return ids, [column for column in table.filled_columns() if column not in (ids, labels, index)]


def odd_integer_columns(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Which columns hold only whole numbers while most others do not. They may be labels or ids."""
    whole = (values == np.round(values)).all(axis=0)
    return np.asarray(whole & (2 * whole.sum() < len(whole)))


def column_text(
    table: Any, column: str, file: Location, tidy: Callable[[Any], Any] = pc.utf8_trim_whitespace
) -> NDArray[Any]:
    """A column of labels or ids, from an Arrow table or batch.

    By default accents keep their Unicode form, as an id may have to match a file's name.
    """
    values = table.column(column)
    if pa.types.is_struct(values.type) and values.type.get_field_index("path") >= 0:  # an image
        values = pc.struct_field(values, "path")
    if pa.types.is_nested(values.type):
        raise InputError(f'{file}: "{column}" holds {values.type}: give one name or number per image')
    if pa.types.is_floating(values.type) or pa.types.is_binary(values.type):
        return as_text(values.to_numpy(zero_copy_only=False), f'{file}: "{column}"')
    text = tidy(values.cast(pa.string()).fill_null(""))
    # Converting fixed-width bytes is five times as quick as making a Python string of each cell.
    if 0 < (width := pc.max(pc.binary_length(text)).as_py() or 0) <= _MAX_PADDED_BYTES:
        padded = pc.ascii_rpad(
            text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text, width, "\0"
        )
        return np.frombuffer(padded.buffers()[2], f"S{width}", len(text)).astype(TEXT)
    return np.asarray(text.to_numpy(zero_copy_only=False), TEXT)


def _array_place(file: Location, start: int, row: int) -> str:
    return f"{file} row {start + row + 1}"
