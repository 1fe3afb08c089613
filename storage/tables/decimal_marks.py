"""Numbers as spreadsheets write them: with a decimal point or comma, and with marks between thousands."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

DecimalMark = Literal["point", "comma"]

_SPACES = r"\p{Zs}'\x{2019}"
_MARKS: dict[DecimalMark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}


def as_numbers(cells: pa.Array, decimal: DecimalMark) -> pa.Array:
    """Doubles from text; null where a cell is not a number with this decimal mark."""
    mark, thousands = _MARKS[decimal]
    if not may_contain(cells, thousands):
        with suppress(pa.ArrowInvalid):
            return (cells if mark == "." else pc.replace_substring(cells, mark, ".")).cast(pa.float64())
    text = _tidy(cells)
    plain = pc.replace_substring(pc.replace_substring_regex(text, f"[{thousands}{_SPACES}]", ""), mark, ".")
    return pc.if_else(_is_number(text, decimal), plain, None).cast(pa.float64())


@dataclass
class DecimalMarkStats:
    """A tally of the cells that need a decimal point, need a comma, or are ambiguous, as 1,234 is."""

    points: int = 0
    commas: int = 0
    ambiguous: int = 0
    ambiguous_commas: int = 0
    ends_in_zero: bool = False
    largest_unmarked: float = 0

    def add(self, cells: pa.Array) -> None:
        has_points, has_commas = may_contain(cells, "."), may_contain(cells, ",")
        if (self.points and not has_commas) or (self.commas and not has_points):  # these cells agree
            self.points += has_points and len(cells)
            self.commas += has_commas and len(cells)
            return
        unmarked = cells
        if has_points or has_commas:
            is_marked = pc.match_substring_regex(cells, "[.,]")
            marked, unmarked = _tidy(cells.filter(is_marked)), cells.filter(pc.invert(is_marked))
            point, comma = _is_number(marked, "point"), _is_number(marked, "comma")
            ambiguous = marked.filter(pc.and_(point, comma))
            self.points += point.true_count - len(ambiguous)
            self.commas += comma.true_count - len(ambiguous)
            self.ambiguous += len(ambiguous)
            self.ambiguous_commas += pc.match_substring(ambiguous, ",").true_count
            self.ends_in_zero |= bool(pc.ends_with(ambiguous, "0").true_count)
        may_matter = not self.largest_unmarked or (pc.max(pc.binary_length(unmarked)).as_py() or 0) > 3
        if may_matter and self.largest_unmarked < 1000:
            largest = pc.max(as_numbers(unmarked, "point")).as_py() or 0
            self.largest_unmarked = max(self.largest_unmarked, largest)

    def decide(self, usual: DecimalMark | None) -> DecimalMark | None:
        """The decimal mark, or None if the cells leave it open and their values depend on it.

        `usual` is the answer where numbers such as 1.234 are the only evidence.
        """
        if self.points or self.commas or not self.ambiguous:
            return "comma" if self.commas > self.points else "point"
        # Beside a plain 700, the comma in 1,400 marks thousands: 1.4 would have no trailing zeros.
        groups = (
            self.ambiguous_commas == self.ambiguous
            and self.ends_in_zero
            and 1 <= self.largest_unmarked < 1000
        )
        return usual if groups or not self.ambiguous_commas else None


def is_ambiguous(cells: pa.Array) -> pa.Array:
    text = _tidy(cells)
    return pc.and_(
        pc.match_substring_regex(text, "[.,]"), pc.and_(_is_number(text, "point"), _is_number(text, "comma"))
    )


def may_contain(cells: pa.Array, mark: str) -> bool:
    """Whether the array's buffer has the mark. That one search is far quicker than one in each cell."""
    content = cells.buffers()[2]
    return content is not None and mark.encode() in content.to_pybytes()


def _tidy(cells: pa.Array) -> Any:
    return pc.replace_substring(pc.utf8_trim_whitespace(cells), "\N{MINUS SIGN}", "-")


def _is_number(text: pa.Array, decimal: DecimalMark) -> Any:
    mark, thousands = _MARKS[decimal]
    gap = f"[{thousands}{_SPACES}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({gap}\d{{3}})+|[1-9]\d?({gap}\d\d)+{gap}\d{{3}})"  # the last as in India
    number = rf"({whole}([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?"
    return pc.match_substring_regex(text, rf"(?i)^[-+]?({number}|nan|inf|infinity)$")
