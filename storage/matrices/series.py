"""Reading a file of series, a row each, a piece at a time."""

import math
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise, takewhile
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.files.staging import stage
from firstsight.storage.matrices.arrays import Arrays, holds_arrays, open_arrays
from firstsight.storage.matrices.class_names import TEXT, as_text
from firstsight.storage.matrices.feature_columns import (
    LABELS,
    filled_columns,
    has_header,
    pandas_index,
    refuse_summary_row,
)
from firstsight.storage.matrices.labels import column_text
from firstsight.storage.matrices.ts_files import ts_rows, ts_values
from firstsight.storage.tables.amounts import as_numbers
from firstsight.storage.tables.columns import find_column
from firstsight.storage.tables.numbers import number_columns, number_lists
from firstsight.storage.tables.sql import identifier
from firstsight.storage.tables.table import Table, scan_table
from firstsight.storage.trends.topics import as_names

T = TypeVar("T")

_VALUES = ("series", "values", "x", "data")
_IDS = ("id", "ids", "name", "series_id", "topic", "key")
_UCR = re.compile(r"_(TRAIN|TEST)\.", re.IGNORECASE)
_TS = re.compile(r"\.ts(\.(gz|zst|bz2|xz))?$", re.IGNORECASE)
_CELL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan", re.IGNORECASE)
_STEP = re.compile(r"(\D*)(?<!-)(\d+)")  # t-2, t-1 may count either way
_PIECE = 1 << 21  # numbers


class Piece(NamedTuple):
    """Some series as (row, channel, time), NaN where a cell is empty. `place` names a row for a message."""

    values: NDArray[Any]
    ids: NDArray[Any] | None
    labels: NDArray[Any] | None
    place: Callable[[int], str]


class LabelHints(NamedTuple):
    """What is known of a table with no header: what starts its rows, or how long its series should be."""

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


def scan_series(file: Location, layout: LabelHints, work: Callable[[Iterator[Piece]], T]) -> T:
    """`work` on the file's pieces, which it may have to start over."""
    if holds_arrays(file):
        with open_arrays(file) as arrays:
            return work(_array_pieces(arrays, file))
    if _TS.search(file.name):
        with tempfile.TemporaryDirectory(prefix="firstsight-") as scratch:
            return work(_ts_pieces(file, stage(file, Path(scratch))))
    header = has_header(file)
    return scan_table(file, lambda table: work(_table_pieces(table, header, layout)), header=header)


def _array_pieces(arrays: Arrays, file: Location) -> Iterator[Piece]:
    names = list(arrays.members)
    sides = [find_column(names, usual, file, required=False) for usual in (_IDS, LABELS)]
    rest = [name for name in names if name not in sides]
    stored = arrays.members[rest[0] if len(rest) == 1 else find_column(rest, _VALUES, file)]()
    if not stored.is_numeric or len(stored.shape) not in (2, 3):
        raise InputError(
            f"{file} holds {stored.dtype.name} of shape {stored.shape}: "
            "give numbers of shape (series, time) or (series, channel, time)"
        )
    ids, labels = (arrays.members[name]().text(f'{file}: "{name}"') if name else None for name in sides)
    for noun, text in (("ids", ids), ("labels", labels)):
        if text is not None and len(text) != stored.shape[0]:
            raise InputError(
                f"{file} has {stored.shape[0]:,} series and {len(text):,} {noun}: give one for each"
            )
    step = max(_PIECE // max(int(np.prod(stored.shape[1:])), 1), 1)
    for start in range(0, stored.shape[0], step):
        values = stored.read(slice(start, start + step))
        yield Piece(
            values if values.ndim == 3 else values[:, None],
            None if ids is None else ids[start : start + step],
            None if labels is None else labels[start : start + step],
            lambda row, start=start: f"{file} row {start + row + 1}",  # type: ignore[misc]
        )


def _ts_pieces(file: Location, path: Path) -> Iterator[Piece]:
    sizes = Counter(
        (len(channels), 1 + max(text.count(",") for text in channels))
        for _, channels, _ in ts_rows(file, path)
    )
    if not sizes:
        return
    shape = sizes.most_common(1)[0][0][0], max(steps for _, steps in sizes)
    rows = ts_rows(file, path)
    while batch := list(islice(rows, max(_PIECE // math.prod(shape), 1))):
        places = [f"{file} line {line}" for line, _, _ in batch]
        values = ts_values([channels for _, channels, _ in batch], shape, places)
        labels = None if batch[0][2] is None else np.array([label for _, _, label in batch], TEXT)
        yield Piece(values, None, labels, places.__getitem__)


def _table_pieces(table: Table, header: bool, layout: LabelHints) -> Iterator[Piece]:
    _check_no_series_is_skipped(table, header)
    file, index = table.file, pandas_index(table)
    ids = find_column(table.columns, _IDS, file, required=False)
    if not ids and index and not all(map(str.isdecimal, table.sample(index))):
        ids = index
    labels = find_column(table.columns, LABELS, file, required=False)
    columns = [column for column in filled_columns(table) if column not in (ids, labels, index)]
    if not columns:
        raise InputError(f"{file} has no columns of values: give a column for each step, or one of lists")
    if not header and len(columns) > 1 and layout.has_label(file, len(columns), _is_text(table, columns[0])):
        labels = columns.pop(0)
    _check_order(columns, file)
    listed, start, width = len(columns) == 1, 0, None
    if ragged := listed and table.types[columns[0]].endswith("[]"):
        width = table.rows.aggregate(f"max(len({identifier(columns[0])}))").fetchall()[0][0] or 1
    for batch in table.batches(2048):

        def place(row: int, start: int = start) -> str:
            return table.place(start + row)

        names = column_text(batch, labels, file, as_names) if labels else None
        if ragged:
            padded = pc.list_slice(batch.column(columns[0]), 0, width, return_fixed_size_list=True)
            values = number_lists(pa.record_batch({columns[0]: padded}), columns[0], place, width)
        elif listed:
            values = number_lists(batch, columns[0], place, width)
        else:
            values = number_columns(batch, columns, place)
        width = values.shape[1]
        if not (header or labels):
            if listed and width > 1 and layout.has_label(file, width):  # numbers with spaces between
                names, values = as_text(values[:, 0], file), values[:, 1:]
            elif not (start or layout.first_column):
                _check_first_is_a_value(values, file)
        piece = Piece(values[:, None], column_text(batch, ids, file) if ids else None, names, place)
        yield piece
        start += len(values)
    if table.dialect and start:
        for side in (piece.ids, piece.labels):
            refuse_summary_row(side, table, start - 1)


def _is_text(table: Table, column: str) -> bool:
    cells = pa.array(table.sample(column), pa.string())
    words: int = min(as_numbers(cells, mark).null_count for mark in ("point", "comma"))
    return 2 * words > len(cells)


def _check_order(columns: list[str], file: Location) -> None:
    """Steps are taken in the file's order, which t1, t10, t2 or lag2, lag1 would leave in doubt."""
    parts = [match for column in columns if (match := _STEP.fullmatch(column))]
    if len(parts) == len(columns) and len({match[1] for match in parts}) == 1:
        for first, second in pairwise(parts):
            if int(first[2]) > int(second[2]):
                raise InputError(
                    f'{file}: "{first[0]}" comes before "{second[0]}": '
                    "put the columns in the order of time, numbered upwards"
                )


def _check_first_is_a_value(values: NDArray[Any], file: Location) -> None:
    whole = (values == np.round(values)).all(axis=0)
    if whole[0] and 2 * whole.sum() < len(whole):
        raise InputError(
            f"{file}: the first column holds whole numbers, unlike the others, and may be labels: "
            "pass --first-column label or --first-column value"
        )


def _check_no_series_is_skipped(table: Table, header: bool) -> None:
    """A short series at the top of a file passes for a title or a header."""
    if not (dialect := table.dialect):
        return
    table.dialect = replace(dialect, skip=-header)
    above = list(takewhile(lambda record: record.line <= dialect.skip + header, table.records()))
    table.dialect = dialect
    for record in above:
        cells = re.findall(r"[^\s,;|\"]+", record.text)
        is_header = record.line > dialect.skip and cells in (
            [str(first + at) for at in range(len(cells))] for first in (0, 1)
        )
        if len(cells) > 1 and not is_header and all(map(_CELL.fullmatch, cells)):
            raise InputError(
                f"{table.file} line {record.line} may be a header or a series shorter than the rest: "
                "put a header such as label,t1,t2 above it, and pad short series with empty cells"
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
