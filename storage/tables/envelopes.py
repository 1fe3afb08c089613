"""Rows that lie inside JSON documents, as in ``{"items": [...]}`` or ``{"tweet": {...}}``."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.staging import MAX_LINE_BYTES
from firstsight.storage.tables.sql import limit_memory, literal
from firstsight.storage.tables.table import Table
from firstsight.storage.tables.table_sql import objects_sql

Objects = list[dict[str, Any]]
KeyPath = tuple[str | None, ...]
"""The keys that lead from a document to its rows. None stands for each item of a list."""

MAX_DOCUMENT_MB = 512  # a judgement: a document is parsed whole
_MEMORY_PER_BYTE = 12  # a judgement, for a document's text, its parsed form and its rows
_MAX_DEPTH = 5  # a judgement; Reddit's listings take three keys


class _Quoted(dict[str, Any]):
    """An object that was written inside a string. It may be a row, but no path leads further into it."""


def find_records(
    table: Table, are_rows: Callable[[Objects], bool], given: str | None = None
) -> KeyPath | None:
    """Where the documents hold objects that `are_rows`, as near their top as possible; None if nowhere.

    `given` is the user's path, as keys joined by full stops. The search starts at its end.
    """
    level: dict[KeyPath, Objects] = {(): table.objects}
    for key in re.findall(r"[^.$\[\]*]+", given or ""):
        level = {path: inner for path, inner in _deeper(level).items() if _keys(path)[-1] == key}
    level = level if given else _deeper(level)
    for _ in range(_MAX_DEPTH):
        found = [path for path, inner in level.items() if are_rows(inner)]
        found = [path for path in found if None in path] or found
        if found[1:]:
            names = format_list([".".join(_keys(path)) for path in found])
            raise InputError(f"{table.file} has rows under each of {names}: choose one with --records")
        if found:
            return found[0]
        level = _deeper(level)
    return None


def open_records(table: Table, path: KeyPath, inherited: Sequence[str] = (), keep: str = "false") -> None:
    """Make the objects at `path` the table's rows.

    Args:
        inherited: Keys of a document that each of its rows gets too, unless it has its own.
        keep: SQL over ``json`` for the documents without rows that become a row themselves.
    """
    size = table.long_document[1] if table.long_document else 0
    if size > MAX_DOCUMENT_MB << 20 and table.format == "json":
        raise InputError(
            f"{table.file} is a JSON document of over {MAX_DOCUMENT_MB} MB: save its rows as JSON Lines"
        )
    size = min(size, MAX_DOCUMENT_MB << 20)
    limit_memory(table.db, extra_mb=_MEMORY_PER_BYTE * size >> 20)
    steps = "".join("[*]" if key is None else f".{json.dumps(key, ensure_ascii=False)}" for key in path)
    # Taking each as text also opens an object that was written inside a string.
    texts = f"json_extract_string(json, {literal('$' + steps)})"
    objects = f"list_filter({texts if None in path else f'[{texts}]'}, lambda text: prefix(text, '{{'))"
    rows = f"list_transform({objects}, lambda text: json(text))"
    rows = f"list_transform([{rows}], lambda found: if(len(found) = 0 AND ({keep}), [json(json)], found))[1]"
    shared = ", ".join(f"{literal(key)}, json -> {literal('/' + key)}" for key in inherited)
    documents = objects_sql(table.path, table.format, max(size, MAX_LINE_BYTES))
    query = f"""SELECT {"json_merge_patch(shared, entry)" if inherited else "entry"}
        FROM (SELECT json_object({shared}) AS shared, unnest({rows}) AS entry FROM ({documents}))"""
    copy = table.scratch / "records"
    table.db.execute(f"COPY ({query}) TO {literal(copy)} (FORMAT csv, HEADER false, QUOTE '', ESCAPE '')")
    table.switch_to(copy)


def _deeper(level: dict[KeyPath, Objects]) -> dict[KeyPath, Objects]:
    """The objects that are one key further down."""
    found: dict[KeyPath, Objects] = {}
    for path, objects in level.items():
        for key, value in (item for entry in objects if type(entry) is dict for item in entry.items()):
            if isinstance(value, str) and value.startswith("{"):  # as Mastodon's stream and queues send one
                with suppress(ValueError, RecursionError):
                    found.setdefault((*path, key), []).append(_Quoted(json.loads(value)))
            elif isinstance(value, dict):
                found.setdefault((*path, key), []).append(value)
            elif isinstance(value, list) and (items := [item for item in value if isinstance(item, dict)]):
                found.setdefault((*path, key, None), []).extend(items)
    return found


def _keys(path: KeyPath) -> list[str]:
    return [key for key in path if key is not None]
