"""Reading a file of series, a row each, a piece at a time."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from firstsight.storage.arrays import Arrays, holds_arrays, open_arrays
from firstsight.storage.errors import InputError
from firstsight.storage.feature_columns import LABELS, has_header, pandas_index
from firstsight.storage.labels import column_text
from firstsight.storage.locations import Location
from firstsight.storage.numbers import number_columns, number_lists
from firstsight.storage.tables import Table, find_column, scan_table

T = TypeVar("T")

_VALUES = ("series", "values", "x", "data")
_IDS = ("id", "ids", "name", "series_id", "topic", "key")
_UCR = re.compile(r"_(TRAIN|TEST)\.", re.IGNORECASE)
_PIECE = 1 << 21  # numbers


class Piece(NamedTuple):
    """Some series as (row, channel, time), NaN where a cell is empty. `place` names a row for a message."""

    values: NDArray[Any]
    ids: NDArray[Any] | None
    place: Callable[[int], str]


def scan_series(file: Location, first_column: str | None, work: Callable[[Iterator[Piece]], T]) -> T:
    """`work` on the file's pieces, which it may have to start over."""
    if holds_arrays(file):
        with open_arrays(file) as arrays:
            return work(_array_pieces(arrays, file))
    header = has_header(file)
    return scan_table(file, lambda table: work(_table_pieces(table, header, first_column)), header=header)


def _array_pieces(arrays: Arrays, file: Location) -> Iterator[Piece]:
    names = list(arrays.members)
    named = find_column(names, _IDS, file, required=False)
    rest = [name for name in names if name not in (named, find_column(names, LABELS, file, required=False))]
    stored = arrays.members[rest[0] if len(rest) == 1 else find_column(rest, _VALUES, file)]()
    if not stored.is_numeric or len(stored.shape) not in (2, 3):
        raise InputError(
            f"{file} holds {stored.dtype.name} of shape {stored.shape}: "
            "give numbers of shape (series, time) or (series, channel, time)"
        )
    ids = arrays.members[named]().text(f'{file}: "{named}"') if named else None
    if ids is not None and len(ids) != stored.shape[0]:
        raise InputError(f"{file} has {stored.shape[0]:,} series and {len(ids):,} ids: give one for each")
    step = max(_PIECE // max(int(np.prod(stored.shape[1:])), 1), 1)
    for start in range(0, stored.shape[0], step):
        values = stored.read(slice(start, start + step))
        yield Piece(
            values if values.ndim == 3 else values[:, None],
            None if ids is None else ids[start : start + step],
            lambda row, start=start: f"{file} row {start + row + 1}",  # type: ignore[misc]
        )


def _table_pieces(table: Table, header: bool, first_column: str | None) -> Iterator[Piece]:
    file, index = table.file, pandas_index(table)
    ids = find_column(table.columns, _IDS, file, required=False)
    if not ids and index and not all(map(str.isdecimal, table.sample(index))):
        ids = index
    labels = find_column(table.columns, LABELS, file, required=False)
    if not header and (first_column == "label" or (not first_column and _UCR.search(file.name))):
        labels = table.columns[0]
    columns = [column for column in table.columns if column not in (ids, labels, index)]
    if not columns:
        raise InputError(f"{file} has no columns of values: give a column for each step, or one of lists")
    start, width = 0, None
    for batch in table.batches(2048):

        def place(row: int, start: int = start) -> str:
            return table.place(start + row)

        listed = len(columns) == 1
        values = (
            number_lists(batch, columns[0], place, width) if listed else number_columns(batch, columns, place)
        )
        whole = (values == np.round(values)).all(axis=0)
        if (
            not (header or start or first_column or labels or listed)
            and whole[0]
            and 2 * whole.sum() < len(whole)
        ):
            raise InputError(
                f"{file}: the first column holds whole numbers, unlike the others, and may be labels: "
                "pass --first-column label or --first-column value"
            )
        yield Piece(values[:, None], column_text(batch, ids, file) if ids else None, place)
        start, width = start + len(values), values.shape[1]
