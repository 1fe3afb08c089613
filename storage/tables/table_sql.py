"""The DuckDB query that gives the rows of each format."""

from collections.abc import Mapping
from pathlib import Path

from firstsight.storage.files.staging import MAX_LINE_BYTES
from firstsight.storage.tables.columns import distinct_names
from firstsight.storage.tables.dialects import AROUND_NAMES, Dialect
from firstsight.storage.tables.formats import Format
from firstsight.storage.tables.sql import identifier, literal

_LONG_LINES = f"parallel = false, max_line_size = {MAX_LINE_BYTES}, buffer_size = {2 * MAX_LINE_BYTES},"


def parquet_sql(path: Path) -> str:
    return f"FROM read_parquet({literal(path)}, hive_partitioning = false)"


def delimited_sql(path: Path, dialect: Dialect, header: bool, is_tidy: bool) -> str:
    """Blank rows and repeated headers are left out. `is_tidy` means that `write_tidy` wrote the file."""
    names = distinct_names(dialect.header if header else [""] * len(dialect.header))
    cells, quote = list(map(identifier, names)), literal('"' if dialect.quoted or is_tidy else "")
    # A cheap test accepts nearly every row, so the exact one seldom runs. CASE is quicker at that than OR.
    wanted = f"coalesce({', '.join(cells)}) >= '!' OR trim(concat({', '.join(cells)})) <> ''"
    if header and (marks := [(cells[at], literal(name)) for at, name in dialect.signature]):
        again = " AND ".join(f"trim({cell}, {literal(AROUND_NAMES)}) = {name}" for cell, name in marks)
        first, name = marks[0]
        ends = " OR ".join(f"suffix({first}, {end})" for end in (name, *map(literal, AROUND_NAMES)))
        plain = f"{first} >= '!' AND CASE WHEN contains({first}, {name}) THEN NOT ({ends}) ELSE true END"
        wanted = f"CASE WHEN {plain} THEN true ELSE ({wanted}) AND ({again}) IS NOT TRUE END"
    return f"""
        FROM read_csv({literal(path)}, auto_detect = false, hive_partitioning = false,
            header = false, skip = {0 if is_tidy else dialect.skip + header},
            sep = {literal(dialect.separator)}, quote = {quote}, escape = {quote},
            {_LONG_LINES if is_tidy else ""} columns = {_struct(dict.fromkeys(names, "VARCHAR"))})
        WHERE {wanted}"""


def json_sql(path: Path, form: Format, types: Mapping[str, str]) -> str:
    """A column for each key in `types`."""
    if form != "json pages":
        return f"FROM read_json({_options(path, form)}, records = true, columns = {_struct(types)})"
    fields = ", ".join(f"{identifier(key)} {kind}" for key, kind in types.items())
    page = _struct({"page": f"STRUCT({fields})[]"})
    pages = f"read_json({_options(path, form)}, records = false, columns = {page})"
    return f"SELECT unnest(page, max_depth := 2) FROM {pages}"


def objects_sql(path: Path, form: Format, longest: int = MAX_LINE_BYTES) -> str:
    """The text of each JSON object, as ``json``. None may have more than `longest` bytes."""
    column = "unnest(json_extract(json, '$[*]'))" if form == "json pages" else "json"
    options = f"{_options(path, form)}, maximum_object_size = {longest}"
    return f"SELECT {column} AS json FROM read_json_objects({options})"


def _options(path: Path, form: Format) -> str:
    layout = {"json lines": "newline_delimited", "json pages": "unstructured"}.get(form, "auto")
    return f"{literal(path)}, format = '{layout}', hive_partitioning = false"


def _struct(types: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{literal(name)}: {literal(kind)}" for name, kind in types.items()) + "}"
