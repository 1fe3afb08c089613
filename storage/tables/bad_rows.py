"""Rows that cannot be counted. They stop the run with their lines, or are set aside in a file."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import tee

from firstsight.storage.errors import InputError
from firstsight.storage.tables.dialects import Record
from firstsight.storage.tables.table import Table, describe

HEADER = b"file,place,reason,row\r\n"

_CURE = "Mend the file, or pass --set-aside FILE to carry on without bad rows"
_SHOWN = 10


@dataclass(frozen=True)
class Check:
    """Where the SQL `fails` holds, the cell is bad. A wide table's row has a cell for each of `columns`."""

    fails: str
    columns: Sequence[str]
    reason: str


class BadRows:
    """The bad rows of one file. Unless `set_aside`, the first that are found raise an error."""

    def __init__(self, file: object, set_aside: bool) -> None:
        self._file, self._set_aside, self._text = file, set_aside, io.StringIO()
        self.count = 0

    def unreadable(self, record: Record) -> None:
        if not self._set_aside:
            raise InputError(f"{self._file} line {record.line}: {describe(record)}. {_CURE}")
        self._add(f"line {record.line}", str(record.fault), record.text)

    def sift(self, table: Table, source: str, checks: Sequence[Check]) -> bool:
        """Whether there are bad cells in `source`, whose column ``cell`` counts the table's from 0."""
        width = max(len(check.columns) for check in checks)
        which = " ".join(f"WHEN {check.fails} THEN {at}" for at, check in enumerate(checks))
        cells = f"SELECT cell, CASE {which} END AS fault FROM {source} WHERE fault IS NOT NULL"
        query = f"SELECT min(cell), arg_min(fault, cell) FROM ({cells}) GROUP BY cell // {width} ORDER BY 1"
        found = table.db.execute(query).fetchnumpy().values()
        cell, fault = (list(column[: None if self._set_aside else _SHOWN + 1]) for column in found)
        if not cell:
            return False

        def faults() -> Iterator[tuple[int, str, str]]:
            for at, index in zip(cell, fault, strict=True):
                check = checks[index]
                yield at // width, check.columns[at % len(check.columns)], check.reason

        listed, rows = tee(faults())
        located = zip(listed, table.locate(row for row, _, _ in rows), strict=True)
        if self._set_aside:
            for (_, column, reason), (place, text) in located:
                self._add(place, f"{column} {reason}", text)
            return True
        (row, column, reason), (place, _) = next(located)
        others = [place for _, (place, _) in located]
        also = ", ".join(others[: _SHOWN - 1]) + (" and more" if len(others) >= _SHOWN else "")
        raise InputError(
            f'{self._file} {place}: "{table.cell(row, column)}" in "{column}" {reason}. '
            f"{f'Also bad: {also}. ' if also else ''}{_CURE}"
        )

    def content(self) -> bytes:
        """The rows that were set aside, as CSV to go under `HEADER`."""
        return self._text.getvalue().encode(errors="replace")

    def _add(self, place: str, reason: str, text: str) -> None:
        self.count += 1
        csv.writer(self._text).writerow([self._file, place, reason, text.rstrip("\r\n")])
