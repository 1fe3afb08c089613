"""The topics in a column whose cells each hold one name, or a list of names however it is written."""

import ast
import json
import re
import threading
import warnings
from contextlib import suppress
from typing import Any

import pyarrow as pa

from firstsight.storage.tables.columns import plain_name
from firstsight.storage.tables.sql import identifier
from firstsight.storage.tables.table import Table
from firstsight.storage.tables.text import tidy_name
from firstsight.storage.trends.column_names import TAG_LIST_NAMES
from firstsight.storage.trends.text.hashtags import list_starts, merge_lists
from firstsight.storage.trends.text.post_texts import pair_surrogates

_NAME_KEYS = ("tag", "text", "name", "hashtag", "topic", "label", "title", "value")
_BRACKETED = re.compile(r"\[(.*)\]|\{(.*)\}|(?:c|list|set|character)\((.*)\)|\((['\"].*)\)", re.DOTALL)
_ITEM = re.compile(r"""\s*(?:u?(['"])((?:\\.|(?!\1)[^\\])*+)\1|([^,]+))\s*,?""", re.DOTALL)
_NOTHING = ("NA", "NaN", "nan", "None", "null", "NULL")
_WARNINGS = threading.Lock()  # the filters are global: two threads could leave all warnings ignored for good


def cells_sql(table: Table, column: str) -> str:
    """SQL for a column as `topics_in_cells` takes it: text, or lists of text."""
    kind = table.types[column]
    if "STRUCT" in kind or kind.endswith("[][]"):
        return f"to_json({identifier(column)})::VARCHAR"
    return f"{identifier(column)}::VARCHAR[]" if kind.endswith("]") else table.text(column)


def topics_in_cells(cells: pa.Array, column: str) -> pa.Array:
    """Each cell's distinct topics. Bare names are split at commas only in a column called tags or the like.

    >>> topics_in_cells(pa.array(["['a', 'b']", '[{"tag": "c"}]', "Paris, Texas"]), "place").to_pylist()
    [['a', 'b'], ['c'], ['Paris, Texas']]
    """
    is_list = hasattr(cells, "offsets")
    coded = (cells.flatten() if is_list else cells).fill_null("").dictionary_encode()
    name = plain_name(column)
    separators = r"[\s,;|]+" if name.endswith("hashtags") else "[,;|]" if name in TAG_LIST_NAMES else None
    read = [_split(cell, None if is_list else separators) for cell in coded.dictionary.to_pylist()]
    distinct = pa.array([list(map(tidy_name, names)) for names in read], pa.list_(pa.string()))
    lists = distinct.take(coded.indices)
    if is_list:  # an item may give no name or several, so each cell starts where its first item does
        lists = pa.ListArray.from_arrays(lists.offsets.take(list_starts(cells)), lists.values)
    return merge_lists(lists)


def _split(cell: str, separators: str | None) -> list[str]:
    cell = cell.strip()
    if found := _BRACKETED.fullmatch(cell):
        if ":" in cell:  # objects, in JSON or as Python prints them
            for parse in (json.loads, _python_literal):
                with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                    return _names(parse(cell))
        inside = "" if cell == "character(0)" else found[found.lastindex or 0]
        return [
            _unquote(quoted) if quote else bare
            for quote, quoted, bare in _ITEM.findall(inside)
            if bare.strip() not in _NOTHING
        ]
    if re.fullmatch(r"(#[^\s#,;|]+[\s,;|]*){2,}", cell):
        return re.findall(r"#[^\s#,;|]+", cell)
    if separators:
        return [] if cell in _NOTHING else re.split(separators, cell)
    return [cell]


def _python_literal(text: str) -> Any:
    with _WARNINGS, warnings.catch_warnings(action="ignore"):  # of escapes that Python does not know
        return ast.literal_eval(text)


def _unquote(text: str) -> str:
    with suppress(ValueError):
        return pair_surrogates(json.loads('"' + text.replace("\\'", "'") + '"')) if "\\" in text else text
    return text


def _names(value: Any) -> list[str]:
    if isinstance(value, dict):
        key = next((key for key in (*_NAME_KEYS, *TAG_LIST_NAMES) if value.get(key) is not None), None)
        return _names(value[key]) if key else []
    if isinstance(value, list | tuple | set):
        return [name for item in value for name in _names(item)]
    return [] if value is None else [pair_surrogates(str(value))]
