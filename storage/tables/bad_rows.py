"""Rows that cannot be used. They stop the run with their line numbers, or are set aside in a file."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass

from firstsight.storage.errors import InputError
from firstsight.storage.tables.dialects import Record
from firstsight.storage.tables.table import Table
from firstsight.storage.tables.text import guard_formula

HEADER = b"file,place,reason,row\r\n"

_CURE = "Mend the file, or pass --set-aside FILE to carry on without bad rows"
_SHOWN = 10  # bad rows that one message names


@dataclass(frozen=True)
class Check:
    """A cell is bad where the SQL condition `fails` holds. Each row gives one cell for each of `columns`."""

    fails: str
    columns: Sequence[str]
    reason: str


class BadRows:
    """The bad rows of one file. Unless `set_aside`, the first that are found raise an error.

    A row may be someone's post, so its text is noted only `with_text`.
    """

    def __init__(self, file: object, set_aside: bool, with_text: bool) -> None:
        self._file, self._set_aside, self._text = file, set_aside, io.StringIO()
        self._with_text, self.count = with_text, 0

    def unreadable(self, record: Record) -> None:
        if not self._set_aside:
            raise InputError(f"{self._file} {record.describe_fault()}. {_CURE}")
        self._add(f"line {record.line}", str(record.fault), record.text)

    def sift(self, table: Table, source: str, checks: Sequence[Check]) -> bool:
        """Refuse or set aside the rows with a bad cell, and return whether there were any.

        `source` is a view with a row for each cell to check, numbered from 0 in its column ``cell``.
        """
        width = max(len(check.columns) for check in checks)
        which = " ".join(f"WHEN {check.fails} THEN {at}" for at, check in enumerate(checks))
        bad = f"SELECT cell, CASE {which} END AS fault FROM {source} WHERE fault IS NOT NULL"
        # A check with one column fails for all of a row's cells at once, and is listed once.
        own = [at for at, check in enumerate(checks) if len(check.columns) > 1] if self._set_aside else []
        group = f"cell // {width}, CASE WHEN list_contains({own}::INT[], fault) THEN cell END"
        query = f"SELECT min(cell), arg_min(fault, cell) FROM ({bad}) GROUP BY {group} ORDER BY 1"
        limit = "" if self._set_aside else f"LIMIT {_SHOWN + 1}"
        cells, faults = table.db.execute(f"{query} {limit}").fetchnumpy().values()
        located = table.locate(cell // width for cell in cells)
        for cell, fault, (place, text) in zip(cells, faults, located, strict=True):
            check = checks[fault]
            column = check.columns[cell % len(check.columns)]
            if not self._set_aside:
                others = list(dict.fromkeys(other for other, _ in located if other != place))
                also = ", ".join(others[: _SHOWN - 1]) + (" and more" if len(others) >= _SHOWN else "")
                has_good = table.db.execute(
                    f"FROM {source} WHERE CASE {which} END IS NULL LIMIT 1"
                ).fetchall()
                raise InputError(
                    f'{self._file} {place}: "{table.cell(cell // width, column)}" in "{column}" '
                    + check.reason
                    + (f". Also bad: {also}" if also else "")
                    + (f". {_CURE}" if has_good else "")  # with no good row, setting aside would not help
                )
            self._add(place, f"{column} {check.reason}", text)
        return len(cells) > 0

    def content(self) -> bytes:
        """The rows that were set aside, as CSV to go under `HEADER`."""
        return self._text.getvalue().encode(errors="replace")

    def _add(self, place: str, reason: str, text: str) -> None:
        self.count += 1
        cells = str(self._file), place, reason, text.rstrip("\r\n") * self._with_text
        csv.writer(self._text).writerow(map(guard_formula, cells))
