"""Numbers as spreadsheets write them: with a decimal point or comma, and with marks between thousands."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

Decimal = Literal["point", "comma"]

_SPACES = r"\p{Zs}'\x{2019}"
_MARKS: dict[Decimal, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}


def as_numbers(cells: pa.Array, decimal: Decimal) -> pa.Array:
    """Doubles from text; null where a cell is not a number with this decimal mark."""
    mark, thousands = _MARKS[decimal]
    if not _holds(cells, thousands):
        with suppress(pa.ArrowInvalid):
            return (cells if mark == "." else pc.replace_substring(cells, mark, ".")).cast(pa.float64())
    text = _tidy(cells)
    plain = pc.replace_substring(pc.replace_substring_regex(text, f"[{thousands}{_SPACES}]", ""), mark, ".")
    return pc.if_else(_fits(text, decimal), plain, None).cast(pa.float64())


@dataclass
class DecimalMarkStats:
    """What cells show of their decimal mark. `doubtful` ones, such as 1,234, fit both."""

    points: int = 0
    commas: int = 0
    doubtful: int = 0
    doubtful_commas: int = 0
    ends_in_zero: bool = False
    largest_unmarked: float = 0

    def add(self, cells: pa.Array) -> None:
        has_points, has_commas = _holds(cells, "."), _holds(cells, ",")
        if (self.points and not has_commas) or (self.commas and not has_points):  # nothing to the contrary
            self.points += has_points and len(cells)
            self.commas += has_commas and len(cells)
            return
        unmarked = cells
        if has_points or has_commas:
            is_marked = pc.match_substring_regex(cells, "[.,]")
            marked, unmarked = _tidy(cells.filter(is_marked)), cells.filter(pc.invert(is_marked))
            point, comma = _fits(marked, "point"), _fits(marked, "comma")
            doubtful = marked.filter(pc.and_(point, comma))
            self.points += point.true_count - len(doubtful)
            self.commas += comma.true_count - len(doubtful)
            self.doubtful += len(doubtful)
            self.doubtful_commas += pc.match_substring(doubtful, ",").true_count
            self.ends_in_zero |= bool(pc.ends_with(doubtful, "0").true_count)
        may_matter = not self.largest_unmarked or (pc.max(pc.binary_length(unmarked)).as_py() or 0) > 3
        if may_matter and self.largest_unmarked < 1000:
            largest = pc.max(as_numbers(unmarked, "point")).as_py() or 0
            self.largest_unmarked = max(self.largest_unmarked, largest)

    def settle(self, usual: Decimal | None) -> Decimal | None:
        """The mark that the cells bear out; None if it matters and they do not.

        `usual` is for where numbers such as 1.234 are the only evidence.
        """
        if self.points or self.commas or not self.doubtful:
            return "comma" if self.commas > self.points else "point"
        # A program that writes 700 with no decimals would not write 1.4 as 1,400.
        groups = (
            self.doubtful_commas == self.doubtful and self.ends_in_zero and 1 <= self.largest_unmarked < 1000
        )
        return usual if groups or not self.doubtful_commas else None


def is_doubtful(cells: pa.Array) -> pa.Array:
    text = _tidy(cells)
    return pc.and_(
        pc.match_substring_regex(text, "[.,]"), pc.and_(_fits(text, "point"), _fits(text, "comma"))
    )


def _holds(cells: pa.Array, mark: str) -> bool:
    """Whether any cell may. One search of all the bytes is far quicker than one in each cell."""
    content = cells.buffers()[2]
    return content is not None and mark.encode() in content.to_pybytes()


def _tidy(cells: pa.Array) -> Any:
    return pc.replace_substring(pc.utf8_trim_whitespace(cells), "\N{MINUS SIGN}", "-")


def _fits(text: pa.Array, decimal: Decimal) -> Any:
    mark, thousands = _MARKS[decimal]
    gap = f"[{thousands}{_SPACES}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({gap}\d{{3}})+|[1-9]\d?({gap}\d\d)+{gap}\d{{3}})"  # the last as in India
    number = rf"({whole}([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?"
    return pc.match_substring_regex(text, rf"(?i)^[-+]?({number}|nan|inf|infinity)$")
