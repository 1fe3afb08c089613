"""Reading a file of series as a matrix of shape (series, channel, time)."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.matrices import reader
from firstsight.storage.matrices.arrays import Arrays, array_text
from firstsight.storage.matrices.class_names import as_text
from firstsight.storage.matrices.reader import BATCH_ROWS, LABELS, Rows
from firstsight.storage.matrices.ts_files import is_ts_file, ts_rows
from firstsight.storage.tables.columns import find_column, require_column
from firstsight.storage.tables.decimal_marks import as_numbers
from firstsight.storage.tables.sql import identifier
from firstsight.storage.tables.table import Table

T = TypeVar("T")

_VALUES = ("series", "values", "x", "data")
_IDS = ("id", "ids", "name", "series_id", "topic", "key")
_UCR = re.compile(r"_(TRAIN|TEST)\.", re.IGNORECASE)
_STEP = re.compile(r"(\D*)(?<!-)(\d+)")  # not t-2, t-1, which may count either way


class LabelHints(NamedTuple):
    """Clues to whether rows with no header start with a label: the user's word, or the series' length."""

    first_column: str | None = None
    steps: int | None = None

    def has_label(self, file: Location, columns: int, starts_with_text: bool = False) -> bool:
        if self.first_column:
            return self.first_column == "label"
        if starts_with_text:
            return True
        if self.steps in (columns, columns - 1):
            return self.steps != columns
        return bool(_UCR.search(file.name))


def scan_series(file: Location, hints: LabelHints, work: Callable[[Iterator[Rows]], T]) -> T:
    """Call `work` on the file's batches, a second time if its text needs tidying."""
    if is_ts_file(file):
        return work(ts_rows(file))
    return reader.scan_matrix(
        file, lambda arrays: work(_array_rows(arrays, file)), lambda table: work(_table_rows(table, hints))
    )


def _array_rows(arrays: Arrays, file: Location) -> Iterator[Rows]:
    named = [find_column(list(arrays), usual, file) for usual in (_IDS, LABELS)]
    rest = [name for name in arrays if name not in named]
    series = arrays[rest[0] if len(rest) == 1 else require_column(rest, _VALUES, file)]()
    if not series.is_numeric or len(series.shape) not in (2, 3):
        raise InputError(
            f"{file} holds {series.dtype.name} of shape {series.shape}: "
            "give numbers of shape (series, time) or (series, channel, time)"
        )
    ids, labels = (array_text(arrays, name, file) for name in named)
    for noun, text in (("ids", ids), ("labels", labels)):
        if text is not None and len(text) != (count := series.shape[0]):
            raise InputError(f"{file} has {count:,} series and {len(text):,} {noun}: give one for each")
    for rows in reader.array_rows(series, ids, labels, file):
        yield rows if rows.values.ndim == 3 else rows._replace(values=rows.values[:, None])


def _table_rows(table: Table, hints: LabelHints) -> Iterator[Rows]:
    cure = "put a header such as label,t1,t2 above it, and pad short series with empty cells"
    reader.refuse_skipped_row(table, "a series", cure)
    file, header, labels = table.file, table.has_header, table.find(LABELS)
    ids, columns = reader.value_columns(table, table.find(_IDS), labels)
    if len(lists := [column for column in columns if table.types[column].endswith("]")]) == 1:
        columns = lists  # the others describe each series
    if not columns:
        raise InputError(f"{file} has no columns of values: give a column for each step, or one of lists")
    if not header and len(columns) > 1 and hints.has_label(file, len(columns), _is_text(table, columns[0])):
        labels = columns.pop(0)
    _check_order(columns, file)
    are_lists = len(columns) == 1 and table.types[columns[0]].endswith("[]")
    batches = _padded_batches(table, columns[0]) if are_lists else table.batches(BATCH_ROWS)
    rows = None
    for number, rows in enumerate(reader.table_rows(table, batches, columns, ids, labels)):
        values, names = rows.values, rows.labels
        if not (header or labels):
            # One column of several numbers comes from text with spaces between them.
            if len(columns) == 1 < values.shape[1] and hints.has_label(file, values.shape[1]):
                names, values = as_text(values[:, 0], file), values[:, 1:]
            elif not (number or hints.first_column) and reader.odd_integer_columns(values)[0]:
                raise InputError(
                    f"{file}: the first column holds whole numbers, unlike the others, and may be labels: "
                    "pass --first-column label or --first-column value"
                )
        yield rows._replace(values=values[:, None], labels=names)
    if rows and table.dialect:
        reader.refuse_summary_row(rows.labels, rows.place)


def _padded_batches(table: Table, column: str) -> Iterator[pa.RecordBatch]:
    """The table with the lists in a column padded with nulls to the length of the longest."""
    width = table.rows.aggregate(f"max(len({identifier(column)}))").fetchall()[0][0] or 1
    for batch in table.batches(BATCH_ROWS):
        padded = pc.list_slice(batch.column(column), 0, width, return_fixed_size_list=True)
        yield batch.drop_columns(column).append_column(column, padded)


def _is_text(table: Table, column: str) -> bool:
    cells = pa.array(table.sample(column), pa.string())
    words: int = min(as_numbers(cells, mark).null_count for mark in ("point", "comma"))
    return 2 * words > len(cells)


def _check_order(columns: list[str], file: Location) -> None:
    """Steps are read in the file's order, so refuse names such as t1, t10, t2 that suggest another."""
    parts = [match for column in columns if (match := _STEP.fullmatch(column))]
    if len(parts) == len(columns) and len({match[1] for match in parts}) == 1:
        for first, second in pairwise(parts):
            if int(first[2]) > int(second[2]):
                raise InputError(
                    f'{file}: "{first[0]}" comes before "{second[0]}": '
                    "put the columns in the order of time, numbered upwards"
                )


def stack_series(series: Sequence[ArrayLike]) -> NDArray[Any]:
    """Series of shape (time,) or (channel, time) as one array, with NaN after the end of each."""
    arrays = [np.atleast_2d(one) for one in series]
    stacked = np.full((len(arrays), len(arrays[0]), max(one.shape[-1] for one in arrays)), np.nan)
    for row, one in enumerate(arrays):
        if one.shape[:-1] != stacked.shape[1:2]:
            raise InputError(
                f"series {row} has the shape {one.shape}, and series 0 {arrays[0].shape}: "
                "give each as (channel, time), with the same channels"
            )
        stacked[row, :, : one.shape[1]] = one
    return stacked
