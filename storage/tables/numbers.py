"""Rows of numbers from a table, whether each number has a column or all share one cell."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from firstsight.storage.errors import InputError
from firstsight.storage.tables.decimal_marks import (
    DecimalMark,
    DecimalMarkStats,
    as_numbers,
    is_ambiguous,
    may_contain,
)

# What Python prints around numbers, as in ``tensor([0.5], device='cpu')`` and ``[np.float32(0.5)]``.
_PRINTED = r",\s*[a-z_]+=.*|[A-Za-z][\w.]*\(|\)"
_AMBIGUOUS = (
    "it may have a decimal mark or one between thousands, so save the file with commas between its cells, "
    "decimal points, and nothing between thousands"
)
_FIRST_CELLS = 100  # these settle the decimal mark of most tables, and spare a look at the rest; a judgement
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_NO_VALUE = r"(?i)^\s*(na|#?n/a|null|none)?\s*$"  # as R, Excel, databases and Python write it


@dataclass
class MarksSoFar:
    """What a table's earlier batches showed of its decimal mark, so that all are read alike.

    Attributes:
        has_semicolons: Whether they part its cells. The point in 1.234 may then stand between thousands.
        used: The mark with which they were read, if that made a difference.
    """

    has_semicolons: bool = False
    stats: DecimalMarkStats = field(default_factory=DecimalMarkStats)
    used: DecimalMark | None = None


def read_numbers(
    batch: Any,
    columns: Sequence[str],
    place: Callable[[int], str],
    width: int | None = None,
    marks: MarksSoFar | None = None,
) -> NDArray[Any]:
    """An Arrow batch's columns as an array of shape (row, number), with NaN for an empty cell.

    A single column may hold lists, or text such as ``[0.1, 0.2]``, all of one `width`. `place` names a row
    of the batch for a message. The batches of one table share their `marks`.
    """
    arrays, marks = [batch.column(column) for column in columns], marks or MarksSoFar()
    if len(arrays) == 1 and (lists := _as_lists(arrays[0], columns[0], place)) is not None:
        return _from_lists(lists, columns[0], place, width, marks)
    if len({array.type for array in arrays}) > 1:
        for column, array in zip(columns, arrays, strict=True):
            if pa.types.is_nested(array.type):
                raise InputError(f'{place(0)}: "{column}" holds {array.type}: give plain numbers')
        numeric = all(_is_numeric(array) for array in arrays)
        arrays = [array.cast(pa.float64() if numeric else pa.string(), safe=False) for array in arrays]
    rows = batch.num_rows
    cells = pa.concat_arrays(arrays)

    def locate(at: int) -> tuple[str, str]:
        return place(at % rows), columns[at // rows]

    if marks.has_semicolons and not (marks.stats.points or marks.stats.commas) and _may_mark_thousands(cells):
        raise _cell_error(cells, is_ambiguous(cells), locate, _AMBIGUOUS)
    values = _numbers(cells, locate, marks)
    return values.reshape(len(columns), rows).T


def _as_lists(cells: Any, column: str, place: Callable[[int], str]) -> Any:
    """The cells as lists, or None if each holds one number."""
    if isinstance(cells, pa.ExtensionArray):  # such as a tensor
        cells = cells.storage
    if cells.type in _TEXT_TYPES:
        cells = cells.cast(pa.string())
        if (row := pc.index(pc.match_substring(cells, "..."), True).as_py()) >= 0:
            raise InputError(
                f'{place(row)}: "{column}" holds an array as Python prints it, with "..." in place of most '
                "numbers: save the arrays themselves, with numpy.save or as lists in Parquet"
            )
        if pc.any(pc.match_substring(cells, "(")).as_py():
            cells = pc.replace_substring_regex(cells, _PRINTED, "")
        return pc.split_pattern_regex(pc.utf8_trim(cells, "[](){} \t\r\n"), r"\s*[,;]\s*|\s+")
    if not hasattr(cells, "value_lengths"):
        return None
    # An encoder gives a batch of one row for each image.
    is_batch = pa.types.is_nested(cells.type.value_type) and not cells.null_count
    if is_batch and pc.all(pc.equal(pc.list_value_length(cells), 1)).as_py():
        return _as_lists(cells.flatten(), column, place)
    return cells


def _from_lists(
    lists: Any, column: str, place: Callable[[int], str], width: int | None, marks: MarksSoFar
) -> NDArray[Any]:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    size = int(np.bincount(lengths).argmax()) if width is None else width
    if len(odd := np.flatnonzero((lengths != size) | (lengths == 0))):
        raise InputError(
            f'{place(odd[0])}: "{column}" has {lengths[odd[0]]} numbers, and other rows have {size}: '
            "mend or delete the row"
        )
    return _numbers(lists.flatten(), lambda at: (place(at // size), column), marks).reshape(-1, size)


def _may_mark_thousands(cells: Any) -> bool:
    """Whether some cells are whole numbers, and all the others could be, as 1.234 beside 987."""
    stats = DecimalMarkStats()
    stats.add(cells[:_FIRST_CELLS])
    if stats.points or stats.commas:
        return False
    stats.add(cells[_FIRST_CELLS:])
    return not (stats.points or stats.commas) and 0 < stats.ambiguous < len(cells) - cells.null_count


def _is_numeric(array: Any) -> bool:
    checks = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean)
    return any(check(array.type) for check in checks)


def _numbers(values: Any, locate: Callable[[int], tuple[str, str]], marks: MarksSoFar) -> NDArray[Any]:
    if values.type in _TEXT_TYPES:
        values = _parse(values.cast(pa.string()), locate, marks)
    elif not pa.types.is_floating(values.type):
        try:
            values = values.cast(pa.float64(), safe=False)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            place, column = locate(0)
            raise InputError(f'{place}: "{column}" holds {values.type}: give plain numbers') from None
    numbers: NDArray[Any] = values.to_numpy(zero_copy_only=False)
    return numbers


def _parse(cells: Any, locate: Callable[[int], tuple[str, str]], marks: MarksSoFar) -> Any:
    if marks.used != "comma":
        with suppress(pa.ArrowInvalid):  # plain numbers, as most are
            numbers = cells.cast(pa.float64())
            if not marks.stats.points and may_contain(cells, "."):
                marks.used = "point"
                marks.stats.add(cells[:_FIRST_CELLS])
            return numbers
    marks.stats.add(cells)
    if (decimal := marks.stats.decide("point")) is None:
        raise _cell_error(
            cells, pc.and_(is_ambiguous(cells), pc.match_substring(cells, ",")), locate, _AMBIGUOUS
        )
    numbers = as_numbers(cells, marks.used or decimal)
    bad = pc.and_(numbers.is_null(), cells.is_valid())
    if bad.true_count:
        bad = pc.and_not(bad, pc.match_substring_regex(cells, _NO_VALUE))
    if bad.true_count:
        earlier = f", as earlier rows have a decimal {marks.used}" if marks.used else ""
        raise _cell_error(cells, bad, locate, f"mend it{earlier}, or take the column out of the numbers")
    if may_contain(cells, ".") or may_contain(cells, ","):
        marks.used = marks.used or decimal
    return numbers


def _cell_error(cells: Any, bad: Any, locate: Callable[[int], tuple[str, str]], cure: str) -> InputError:
    place, column = locate(at := pc.index(bad, True).as_py())
    return InputError(f'{place}: "{cells[at]}" in "{column}" is not a plain number such as -1234.5: {cure}')
