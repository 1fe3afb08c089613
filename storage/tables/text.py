"""Cells that hold text: one spelling for each name, and none that a spreadsheet would run."""

import re
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

_NO_BREAK_SPACES = "\u00a0\u2007\u202f"
_PLAIN_SPACES = str.maketrans(dict.fromkeys(_NO_BREAK_SPACES, " "))

FORMULA = r"^(?!-[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?\Z)(?=\s*[=+\-@]|[\t\r])"
"""The start of text that a spreadsheet would run. A negative number, such as the label -1, is not run."""


def guard_formula(text: str) -> str:
    """Text for a cell of CSV, with an apostrophe in front if it would pass for a formula."""
    return re.sub(FORMULA, "'", text)


def unguard_formula(cell: str) -> str:
    """The text that `guard_formula` was given.

    >>> unguard_formula(guard_formula("=1+1")), unguard_formula("'tis")
    ('=1+1', "'tis")
    """
    return re.sub(r"^'(?=\s*[=+\-@])", "", cell)


def tidy_name(name: str) -> str:
    """A name with no spaces around it, plain ones inside it, and its accents composed (Unicode's NFC).

    >>> tidy_name(" New\\u00a0York")
    'New York'
    """
    return unicodedata.normalize("NFC", name.translate(_PLAIN_SPACES).strip())


def name_sql(cell: str) -> str:
    """The same as `tidy_name`, in SQL."""
    return f"nfc_normalize(trim(regexp_replace({cell}, '[{_NO_BREAK_SPACES}]', ' ', 'g')))"


def as_names(cells: pa.Array) -> pa.Array:
    """The same as `tidy_name`, for an Arrow array with no nulls."""
    names = pc.utf8_trim_whitespace(cells)
    if pc.all(pc.string_is_ascii(names), min_count=0).as_py():
        return names
    names = names.combine_chunks() if isinstance(names, pa.ChunkedArray) else names
    foreign = pc.invert(pc.string_is_ascii(names))
    composed = list(map(tidy_name, names.filter(foreign).to_pylist()))
    return pc.replace_with_mask(names, foreign, pa.array(composed, names.type))
