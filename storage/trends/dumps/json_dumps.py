"""Making a plain table of a dump in JSON, wherever its rows lie and whatever lies between them."""

from collections.abc import Sequence

from firstsight.storage.errors import InputError, format_list
from firstsight.storage.tables.columns import plain_name
from firstsight.storage.tables.envelopes import Objects, find_records, open_records
from firstsight.storage.tables.sql import identifier
from firstsight.storage.tables.table import Table
from firstsight.storage.trends.column_names import COUNT_NAMES, ID_NAMES, TEXT_NAMES, TOPIC_NAMES
from firstsight.storage.trends.dumps.api_answers import (
    IS_EVENT,
    error_keys,
    error_sql,
    is_empty_page,
    is_error,
)
from firstsight.storage.trends.dumps.platforms import LONG_TEXT_KEYS, LONG_TEXT_SQL, find_platform, unwrap
from firstsight.storage.trends.dumps.read_options import ReadOptions
from firstsight.storage.trends.dumps.time_columns import DUMP_TIME_NAMES


def open_json(table: Table, reading: ReadOptions) -> bool:
    """Make the view of a JSON dump's rows. False if it has none, because its pages are empty."""
    if not table.objects and table.rows.limit(1).fetchall():
        raise InputError(
            f"{table.file} holds no valid JSON objects: look for a stray comma, or fetch it again"
        )
    times = _keys(reading.time_column, DUMP_TIME_NAMES)
    is_known = not (reading.records or table.long_document) and find_platform(table.objects)
    if (is_inside := False if is_known else _open_envelope(table, reading, times)) is None:
        return False
    named = reading.named_columns()
    if platform := find_platform(table.objects):
        unwrap(table, platform, named)
        return True
    has_text = _has(table.objects, _keys(reading.text_column, TEXT_NAMES))
    if reading.wide or not (has_text or table.find(COUNT_NAMES)) or set(named) - set(table.columns):
        table.declare_all_keys()
    errors = [entry for entry in table.objects if is_error(entry) and not _has([entry], times)]
    if has_text or errors or is_inside:
        _look_ahead(table, times, errors, has_text)
    return True


def _open_envelope(table: Table, reading: ReadOptions, times: set[str]) -> bool | None:
    """Whether the rows lay inside the objects, and have taken their place. None if there are no rows."""
    texts, counts = _keys(reading.text_column, TEXT_NAMES), _keys(reading.count_column, COUNT_NAMES)
    topics, objects = _keys(reading.topic_column, TOPIC_NAMES), table.objects

    def are_dated(objects: Objects) -> bool:
        return bool(find_platform(objects)) or _has(objects, times)

    def are_rows(objects: Objects) -> bool:
        return bool(find_platform(objects)) or (_has(objects, times) and _has(objects, texts | counts))

    path = find_records(table, are_dated, reading.records) if reading.records else None
    if not path and are_dated(objects):
        # An envelope may have a time of its own, such as that of the export.
        is_row = _has(objects, texts) or (_has(objects, topics) and _has(objects, counts))
        if is_row or None not in (path := find_records(table, are_rows) or ()):
            return False
    elif not (path or reading.records):
        if _has(objects, texts) and table.find(list(times)):
            return False  # rows whose times are objects, which the time's own message will show
        path = find_records(table, are_rows) or find_records(table, are_dated)
    if path:
        # A query's name, beside its counts, tells them from those of other queries in the file.
        names = {key for entry in objects for key, value in entry.items() if _is_name(value)}
        open_records(
            table, path, sorted(k for k in names if plain_name(k) in topics), error_sql("json ->> '{}'")
        )
        return True
    if objects and all(map(is_error, objects)):
        raise InputError(f"{table.file} holds an API's error message, and no rows: fetch it again")
    is_sampled = table.rows.count("*").fetchall()[0][0] > len(objects)
    if not is_sampled and all(is_empty_page(entry, reading.records) or is_error(entry) for entry in objects):
        return None
    if reading.records or any(isinstance(value, dict | list) for value in objects[0].values()):
        where = f'under --records "{reading.records}"' if reading.records else "at any depth"
        raise InputError(
            f'{table.file} has no objects with a "{reading.time_column or "time"}" key {where}, and its own '
            f"keys are {format_list(table.columns, 12)}: name the key with --time-column and the list of "
            "rows with --records. Bare arrays and columns must first be saved as an object for each row"
        )
    return False


def _look_ahead(table: Table, times: set[str], errors: Objects, has_text: bool) -> None:
    """Read the keys that may first come after the sampled objects. Asking for them costs less than a pass.

    They are those of ids, of errors, and of the whole texts of long tweets.
    """
    rows = [entry for entry in table.objects if not any(entry is error for error in errors)]
    foreign = {key for entry in errors for key in entry} - {key for entry in rows for key in entry}
    own = {key: kind for key, kind in table.types.items() if key not in foreign}
    if has_text and not table.find(ID_NAMES):
        own["id"] = "VARCHAR"
    columns, late = {key: identifier(key) for key in own}, error_keys(own)
    if "text" in own and not LONG_TEXT_KEYS.keys() & map(str.lower, own):
        columns["text"], late = f"{LONG_TEXT_SQL} AS text", late | LONG_TEXT_KEYS
    table.declare(own | late)
    undated = "".join(f"{identifier(key)} IS NULL AND " for key in own if plain_name(key) in times)
    event = f"CASE WHEN {undated}{error_sql()} THEN NULL ELSE false END AS {identifier(IS_EVENT)}"
    table.reshape(", ".join([*columns.values(), event]))


def _keys(given: str | None, usual: Sequence[str]) -> set[str]:
    return set(map(plain_name, [given] if given else usual))


def _has(objects: Objects, keys: set[str]) -> bool:
    """Whether any of the objects has one of the keys, with a value that is no object itself."""
    found = {key for entry in objects for key, value in entry.items() if not isinstance(value, dict)}
    return not keys.isdisjoint(map(plain_name, found))


def _is_name(value: object) -> bool:
    return isinstance(value, str) and not value.isdecimal()  # a page's number is no topic
