"""Tidying the cells that hold names, so that one name has one spelling."""

import unicodedata

import pyarrow as pa
import pyarrow.compute as pc


def name_sql(cell: str) -> str:
    """SQL for a name without the spaces around it, and with its accents composed (Unicode's NFC)."""
    return f"nfc_normalize(trim({cell}))"


def as_names(cells: pa.Array) -> pa.Array:
    """The same as `name_sql`, for an Arrow array with no nulls."""
    names = pc.utf8_trim_whitespace(cells)
    if pc.all(pc.string_is_ascii(names), min_count=0).as_py():
        return names
    names = names.combine_chunks() if isinstance(names, pa.ChunkedArray) else names
    foreign = pc.invert(pc.string_is_ascii(names))
    composed = [unicodedata.normalize("NFC", name) for name in names.filter(foreign).to_pylist()]
    return pc.replace_with_mask(names, foreign, pa.array(composed, names.type))
