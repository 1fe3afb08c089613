"""Detecting the dialect of delimited text, and a slow parser that knows each record's line number.

DuckDB's own sniffer is not used: it takes a bad row near the top for a title, and drops all before it.
"""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from firstsight.storage.files.staging import MAX_LINE_BYTES, NOT_UTF8
from firstsight.storage.tables.columns import plain_name

AROUND_NAMES = ' "\ufeff'  # characters that may surround the names of a repeated header

_SEPARATORS = ("\t", ";", ",", "|")
# How much of a file decides its dialect, and how many rows a title may take. All three are judgements.
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 1 << 20
_TITLE_ROWS = 20
_UNDECODED = re.compile("[\udc80-\udcff]")
_VALUE = re.compile(r"\s*[-+.]?\d[-+\d\s.,:/TZe]*")  # a number or a time
# The group is atomic, or a long list that ends in a word would take exponential time to reject.
_NUMBERS = re.compile(
    r"(?i)[\[(]?(?>\s*[+-]?(\d+([.,]\d*)?|\.\d+|nan)(e[+-]?\d+)?[,;]?(?![^\s\])]))+\s*[\])]?"
)
_KEY_NAMES = {"id", "name", "label", "class", "topic", "filename"}  # these name columns, and hardly a class
_COMMON_HEADER_WORDS = {
    *("time", "timestamp", "createdat", "datetime", "date", "day", "week"),
    *("id", "name", "text", "count", "value", "tag", "label", "class", "filename", "path"),
}

csv.field_size_limit(MAX_LINE_BYTES)


@dataclass(frozen=True)
class Dialect:
    """Delimited text. `header` is the cells of its first full row, which has `skip` rows above it."""

    separator: str
    header: tuple[str, ...]
    skip: int
    quoted: bool = True
    backslashes: bool = False

    @cached_property
    def signature(self) -> list[tuple[int, str]]:
        """Two or three (position, name) pairs that identify a repeated header in joined files, or none."""
        words = [(at, name) for at, name in enumerate(self.header) if name and not _VALUE.fullmatch(name)]
        return words[:3] if words[1:] else []

    def seems_to_have_header(self) -> bool:
        """False if the first row is mostly numbers, unless it `is_plainly_header`."""
        numbers = [cell for cell in self.header if _NUMBERS.fullmatch(cell)]
        are_few = 2 * len(numbers) < len(self.header)
        return is_plainly_header(self.header) or (are_few and all(map(str.isdecimal, numbers)))


@dataclass(frozen=True)
class Record:
    """A row of a text file that is not blank. `fault` says why it cannot be read, if it cannot."""

    line: int
    text: str
    cells: list[str]
    fault: str | None

    def describe_fault(self) -> str:
        start = self.text.strip()[:60].encode(errors="replace").decode()
        return f"line {self.line}: {json.dumps(start, ensure_ascii=False)} cannot be read: {self.fault}"


def is_plainly_header(cells: Sequence[str]) -> bool:
    """Whether a row has a name such as label, or no numbers but a count from 0 or 1, as pandas writes.

    >>> [is_plainly_header(row.split()) for row in ("label 400 410", "sample 0 1 2", "cat 400 410")]
    [True, True, False]
    """
    numbers = [cell for cell in cells if _NUMBERS.fullmatch(cell)]
    counting = [[str(start + at) for at in range(len(numbers))] for start in (0, 1)]
    return numbers in counting or not _KEY_NAMES.isdisjoint(map(plain_name, cells))


def sniff(text: Iterable[str], header_words: Collection[str]) -> Dialect:
    """Choose the separator that gives most rows the same width. The header is the first row that fills it.

    `header_words` are column names that the caller expects. They tell the header from a title as wide as it.
    """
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
    words = {*_COMMON_HEADER_WORDS, *header_words}
    skip, header = _header_below_title(rows, skip, full, words) or (skip, header)
    return Dialect(separator, tuple(cell.replace("\0", "").strip() for cell in header), skip, quoted)


def _header_below_title(
    rows: list[list[str] | None], first: int, full: list[tuple[int, list[str]]], words: Collection[str]
) -> tuple[int, list[str]] | None:
    """A later row that has some of the `words`, if row `first` has none and so may be a title."""

    def has_values(cells: list[str] | None) -> bool:
        return any(map(_VALUE.fullmatch, cells or ()))

    for at, cells in full[:_TITLE_ROWS]:
        usual = sum(plain_name(cell) in words for cell in cells)
        if at >= first and usual and not has_values(cells):
            below = next((cells for later, cells in full if later > at), None)
            stands_out = usual > 1 or has_values(below) or not _filled(rows[at - 1] or [])
            return (at, cells) if at > first and stands_out else None
    return None


def best_quoting(dialect: Dialect, records: Callable[[Dialect], Iterator[Record]]) -> Dialect:
    """The way of quoting under which the file can be read furthest.

    Spark and MySQL put a backslash before a quote, and a post in tab-separated text may start with one.
    """

    def first_fault(dialect: Dialect) -> Record | None:
        return next((record for record in records(dialect) if record.fault), None)

    if (fault := first_fault(dialect)) is None:
        return dialect
    if '\\"' in fault.text:
        later = first_fault(other := replace(dialect, backslashes=True))
        if later is None or later.line > fault.line:
            return other
    other = replace(dialect, quoted=not dialect.quoted)
    return other if dialect.separator == "\t" and first_fault(other) is None else dialect


def delimited_records(lines: Iterable[str], dialect: Dialect, header: bool) -> Iterator[Record]:
    """The rows below the header, if there is one."""
    width, signature = len(dialect.header), dialect.signature if header else []

    def repeats_header(cells: list[str]) -> bool:
        matches = (cells[at].strip(AROUND_NAMES) == name for at, name in signature)
        return bool(signature) and len(cells) >= width and all(matches)

    if dialect.backslashes:
        lines = (re.sub(r'\\(["\\])', lambda found: found[1].replace('"', '""'), line) for line in lines)
    for line, text, cells in islice(
        _rows(lines, dialect.separator, dialect.quoted), dialect.skip + header, None
    ):
        if cells is None:
            yield Record(line, text, [], "a quote is not closed where its cell ends")
        elif _filled(cells) and not repeats_header(cells):
            fits = len(cells) == width or (len(cells) > width and not _filled(cells[width:]))
            fault = None if fits else f"it has {len(cells)} cells, and the table has {width} columns"
            yield Record(line, text, cells[:width], encoding_fault(text) or fault)


def json_records(lines: Iterable[str]) -> Iterator[Record]:
    for line, text in enumerate(lines, 1):
        if text.strip():
            try:
                fault = None if isinstance(json.loads(text), dict | None) else "it is not a JSON object"
            except (ValueError, RecursionError):
                fault = "it is not complete JSON"
            yield Record(line, text, [], encoding_fault(text) or fault)


def write_tidy(
    records: Iterable[Record], path: Path, dialect: Dialect | None, set_aside: Callable[[Record], None]
) -> None:
    """Write the readable records with uniform line ends and quoting, or as JSON if `dialect` is None."""
    with path.open("w", encoding="utf-8", newline="") as copy:
        writer = csv.writer(copy, delimiter=dialect.separator if dialect else ",", quoting=csv.QUOTE_ALL)
        for record in records:
            if record.fault:
                set_aside(record)
            elif dialect:
                writer.writerow(record.cells)
            else:  # half of a surrogate pair, from text that was cut, is valid to Python alone
                text = json.dumps(json.loads(record.text), ensure_ascii=False)
                copy.write(text.encode(errors="replace").decode() + "\n")


def _rows(lines: Iterable[str], separator: str, quoted: bool) -> Iterator[tuple[int, str, list[str] | None]]:
    """Each row's first line number, its text, and its cells, which are None if its quotes do not match."""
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


def encoding_fault(text: str) -> str | None:
    return NOT_UTF8 if _UNDECODED.search(text) else None
