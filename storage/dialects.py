"""How a text file lays out its table, and a slow walk through its records that knows their lines.

DuckDB's own sniffer is not used: it takes a bad row near the top for a title, and drops all before it.
"""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from firstsight.storage.staging import MAX_LINE_BYTES

_SEPARATORS = ("\t", ";", ",", "|")
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 1 << 20
_TITLE_ROWS = 20
_NOT_UTF8 = re.compile("[\udc80-\udcff]")

csv.field_size_limit(MAX_LINE_BYTES)


@dataclass(frozen=True)
class Dialect:
    """Delimited text. `header` is the cells of its first full row, which has `skip` rows above it."""

    separator: str
    header: tuple[str, ...]
    skip: int
    quoted: bool = True


@dataclass(frozen=True)
class Record:
    """A row of a text file that is not blank. `fault` says why it cannot be read, if it cannot."""

    line: int
    text: str
    cells: list[str]
    fault: str | None


def sniff(text: Iterable[str]) -> Dialect:
    """The separator that gives most rows the same width, and the first row that fills that width."""

    lines, size = [], 0
    for line in islice(text, 10 * _SAMPLE_ROWS):
        lines.append(line)
        if (size := size + len(line)) > _SAMPLE_CHARACTERS and len(lines) > 3:
            break

    def sample(separator: str, quoted: bool = True) -> list[list[str] | None]:
        return [cells for _, _, cells in islice(_rows(lines, separator, quoted), _SAMPLE_ROWS)]

    def widths(rows: list[list[str] | None]) -> Counter[int]:
        return Counter(len(cells) for cells in rows if cells and len(cells) > 1 and _filled(cells))

    def fit(separator: str) -> int:
        return max(widths(sample(separator, quoted=separator != "\t")).values(), default=0)

    separator = max(_SEPARATORS, key=fit)
    # Many programs write tab-separated text without quoting, so a post may well start with a quote.
    plain, quoted = sample(separator, quoted=False), True
    if separator == "\t" and len({len(cells or ()) for cells in plain}) == 1:
        quoted = all(
            cells and not re.search("[\r\n]", "".join(cells)) for cells in sample(separator)[: len(plain) - 1]
        )
    rows = sample(separator, quoted)
    counts = widths(rows)
    if 2 * counts.total() < sum(bool(cells and _filled(cells)) for cells in rows) - _TITLE_ROWS:
        counts.clear()
    width = max(counts, key=counts.__getitem__, default=1)
    full = [(at, cells) for at, cells in enumerate(rows) if cells and len(cells) == width and _filled(cells)]
    if not full:
        return Dialect(separator, ("",), 0)
    above = rows[full[0][0] - 1] if full[0][0] else None
    if above and _filled(above) == len(above) == width - 1 > 1 and not any(cells[-1] for _, cells in full):
        full = [(full[0][0] - 1, above)]  # every row but the header ends with a separator
    # A spreadsheet pads a title to the table's width. A header leaves at most an index column unnamed.
    most = max(_filled(cells) for _, cells in full[:_TITLE_ROWS])
    skip, header = next(
        (at, cells)
        for at, cells in full
        if _filled(cells) >= most - (not cells[0].strip()) or _filled(cells) > max(2, most // 2)
    )
    return Dialect(separator, tuple(cell.strip() for cell in header), skip, quoted)


def delimited_records(lines: Iterable[str], dialect: Dialect, header: bool) -> Iterator[Record]:
    """The rows below the header, if there is one."""
    width = len(dialect.header)
    for line, text, cells in islice(
        _rows(lines, dialect.separator, dialect.quoted), dialect.skip + header, None
    ):
        if cells is None:
            yield Record(line, text, [], "a quote is not closed where its cell ends")
        elif _filled(cells):
            fits = len(cells) == width or (len(cells) > width and not _filled(cells[width:]))
            fault = None if fits else f"it has {len(cells)} cells, and the table has {width} columns"
            yield Record(line, text, cells[:width], _encoding_fault(text) or fault)


def json_records(lines: Iterable[str]) -> Iterator[Record]:
    for line, text in enumerate(lines, 1):
        if text.strip():
            try:
                fault = None if isinstance(json.loads(text), dict | None) else "it is not a JSON object"
            except (ValueError, RecursionError):
                fault = "it is not complete JSON"
            yield Record(line, text, [], _encoding_fault(text) or fault)


def _rows(lines: Iterable[str], separator: str, quoted: bool) -> Iterator[tuple[int, str, list[str] | None]]:
    """Each row's first line, its text, and its cells or None."""
    taken: list[str] = []

    def take() -> Iterator[str]:
        for text in lines:
            taken.append(text)
            yield text

    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(take(), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    while True:
        line = reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            cells = None
        yield line, "".join(taken), cells
        taken.clear()


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _encoding_fault(text: str) -> str | None:
    return "it is not UTF-8 text (save the file as UTF-8)" if _NOT_UTF8.search(text) else None
