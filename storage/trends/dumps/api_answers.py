"""What an API answers besides rows: errors, and pages with no results."""

from collections.abc import Collection, Mapping
from typing import Any

from firstsight.storage.tables.sql import Database

IS_EVENT = "not a post"
"""A column that is true for likes, deletions and other events, and null for an API's error."""

_ERROR_KEYS = ("error", "errors", "disconnect", "status")
_LIST_KEYS = (
    "data",
    "items",
    "results",
    "records",
    "rows",
    "statuses",
    "tweets",
    "posts",
    "messages",
    "feed",
)
_LIST_KEYS_BELOW = ("children", "hits", "result")


def error_keys(declared: Collection[str]) -> dict[str, str]:
    """The keys that `error_sql` needs beside the `declared` ones, with their types."""
    return {key: "VARCHAR" for key in _ERROR_KEYS if key not in map(str.lower, declared)}


def error_sql(cell: str = '"{}"') -> str:
    """SQL for whether an object that holds no row reports an error. `cell` formats a key as its value."""
    *reports, status = (f"({cell.format(key)})::VARCHAR" for key in _ERROR_KEYS)
    is_reported = " OR ".join(f"{report} NOT IN ('[]', '{{}}', 'false', '0', '')" for report in reports)
    return f"coalesce({is_reported} OR try_cast({status} AS INT) >= 400, false)"


def is_error(entry: Mapping[str, Any]) -> bool:
    """The same as `error_sql`."""
    *reports, status = map(entry.get, _ERROR_KEYS)
    return any(reports) or (str(status).isdecimal() and int(str(status)) >= 400)


def is_empty_page(entry: Mapping[str, Any], records: str | None) -> bool:
    """Whether an object says that it has no results. `records` is where the user says that they would be."""
    keys = (*_LIST_KEYS, *_LIST_KEYS_BELOW, (records or "").rpartition(".")[2])
    return (
        entry.get("result_count") == 0
        or any(entry.get(key) == [] for key in keys)
        or any(is_empty_page(inner, records) for inner in entry.values() if isinstance(inner, dict))
    )


def lost_periods(db: Database, rows: str) -> list[tuple[int, int]]:
    """The periods that errors left without rows, as the last time before each and the first after it.

    `rows` is SQL for ``time, event`` in the file's order. Each run of rows between two errors covers the time
    from its earliest to its latest, so pages may come in any order, and a retry that worked leaves no gap.
    """
    numbered = f"SELECT time, count_if(event IS NULL) OVER (ROWS UNBOUNDED PRECEDING) AS run FROM ({rows})"
    runs = f"SELECT min(time), max(time) FROM ({numbered}) WHERE time IS NOT NULL GROUP BY run ORDER BY ALL"
    gaps, end = [], None
    for first, last in db.execute(runs).fetchall():
        if end is not None and first > end:
            gaps.append((end, first))
        end = last if end is None else max(end, last)
    return gaps
