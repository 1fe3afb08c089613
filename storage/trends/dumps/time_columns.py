"""Where a dump's times are: in one column, spread over several, or in its header."""

import re
from contextlib import suppress

from firstsight.storage.errors import InputError
from firstsight.storage.tables.columns import find_column, require_column
from firstsight.storage.tables.sql import identifier, literal
from firstsight.storage.tables.table import Table
from firstsight.storage.tables.times import (
    TIME_NAMES,
    TimeOptions,
    gives_instants,
    looks_like_time,
    stated_time_sql,
)

_INSTANT_NAMES = (
    *("time_us", "timestamp_ms", "unix_time", "unix_timestamp", "unix", "epoch", "date_unixtime"),
    *("utc", "time_utc", "timestamp_utc", "datetime_utc", "date_utc", "created_at_utc", "published_at"),
)
DUMP_TIME_NAMES = (*TIME_NAMES, *_INSTANT_NAMES, "start", "period", "minute", "hour", "day", "week")

_INDEX_NAMES = ("column0", "Unnamed: 0", "__index_level_0__")  # of a data frame's unnamed index
_TIME_OF_DAY = r"(?i)\d\d?(:\d\d.*| ?[ap]m)"
_DATE_ALONE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
_OFFSET, _ZONE_NAME = r"[+-]\d\d:?\d\d", r"[A-Z]{3,5}|[A-Z]\w+/[\w/+-]+"
_MAX_OFFSET_HOURS = 14  # of any zone from UTC


def refuse_missing_header(table: Table) -> None:
    """Refuse text whose first row has a time like that in the second, where a column's name should be."""
    if not (table.dialect and table.has_header):
        return
    if (usual := table.find(DUMP_TIME_NAMES)) and re.search(r"\d|^$", "".join(table.sample(usual)[:1])):
        return

    def shape(cell: str) -> str:
        return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", cell.strip()))

    below = table.rows.limit(1).fetchall()
    if not below and len(dated_columns(table)) != 1:
        return

    def is_time(name: str, cell: str) -> bool:
        is_alike = shape(name) == shape(cell) and shape(name).count("0") > 2
        return is_alike or (looks_like_time(name) and looks_like_time(cell))

    pairs = zip(table.columns, below[0] if below else table.columns, strict=True)
    if times := [name for name, cell in pairs if is_time(name, cell or "")]:
        # An id may pass for Unix time, so a written date is the safer advice.
        name = min(times, key=lambda name: (not looks_like_time(name), name.isdecimal()))
        raise InputError(
            f'{table.file} has no header row, as "{name}" in its first row is a time: pass --no-header and '
            f"name the columns by number, with --time-column {table.columns.index(name) + 1} and then "
            "--text-column for posts, or --topic-column and --count-column for counts"
        )


def dated_columns(table: Table) -> list[str]:
    """The columns whose names are times, in a table with a row for each topic. Otherwise none."""
    if table.find(DUMP_TIME_NAMES):
        return []
    dated = [name for name in table.columns if looks_like_time(name) or re.fullmatch(r"\d+[-/.]\w+.*", name)]
    is_indexed = (index := table.find(_INDEX_NAMES)) and any(map(looks_like_time, table.sample(index)[:1]))
    return [] if is_indexed else dated


def unpivot_dates(table: Table, dated: list[str], topic: str) -> None:
    """Turn the `dated` columns into rows, which leaves the columns time, topic and count."""
    times = ", ".join(literal(name.strip()) for name in dated)
    cells = ", ".join(map(table.text, dated))
    columns = f"unnest([{times}]) AS time, {identifier(topic)} AS topic, unnest([{cells}]) AS count"
    table.reshape(columns, repeats=len(dated))


def time_column(table: Table, given: str | None, clock: TimeOptions, is_wide: bool) -> str:
    """Find the column of times. One that gives the instant takes the place of local dates and times."""
    time = require_column(
        table.columns,
        (*DUMP_TIME_NAMES, *_INDEX_NAMES, "month", "quarter", "year"),
        table.file,
        given,
        "--time-column",
    )
    is_joined = _join_date_and_time(table, time, is_wide)
    others = dict.fromkeys(
        found
        for name in (*TIME_NAMES, *_INSTANT_NAMES)
        if (found := find_column([c for c in table.columns if c != time], [name], table.file))
    )
    if not (given or gives_instants(table, time)):
        for other in others:
            if gives_instants(table, other) and _agree(table, time, other, clock):
                table.reshape(f"* EXCLUDE ({identifier(time)})")
                return other
    if is_joined:
        _join_zone(table, time, _ZONE_NAME)
    return time


def _agree(table: Table, local: str, instant: str, clock: TimeOptions) -> bool:
    """Whether two columns are the same times in different zones, unlike a post's and that of its download."""
    theirs = stated_time_sql(table, instant, clock)[0]
    # Dates whose order is in doubt are tried both ways.
    for order in [clock.date_order] if clock.date_order else ("dmy", "mdy"):
        with suppress(InputError):
            ours, has_clock = stated_time_sql(table, local, TimeOptions("UTC", order, clock.time_format))
            gaps = (
                f"SELECT epoch({theirs}) - epoch({ours}) AS gap, {has_clock} AS has_clock FROM rows LIMIT 100"
            )
            fits = f"""CASE WHEN has_clock THEN abs(gap) <= {_MAX_OFFSET_HOURS} * 3600 + 60
                    AND gap - 900 * floor(gap / 900) < 60
                ELSE abs(gap - 12 * 3600) <= {12 + _MAX_OFFSET_HOURS} * 3600 END"""
            if table.db.execute(f"SELECT bool_and({fits}) FROM ({gaps})").fetchall()[0][0]:
                return True
    return False


def _join_date_and_time(table: Table, time: str, is_wide: bool) -> bool:
    """Join a date, a time of day and an offset in separate columns into `time`. False if there are none."""
    date, hour = table.find(("date", "day")), table.find(("hour", "time_of_day"))

    if date and date != time and _starts_like(table, time, _TIME_OF_DAY):
        clock, parts = table.text(time), [date]
    elif hour and hour != time and not is_wide and _starts_like(table, time, _DATE_ALONE):
        clock, parts, date = table.text(hour), [hour], time
        if _starts_like(table, hour, r"\d\d?"):
            minute = table.find(("minute",))
            clock += f" || ':' || lpad(trim({table.text(minute)}), 2, '0')" if minute else " || ':00'"
            parts += [minute] if minute else []
    else:
        return False
    joined = f"trim({table.text(date)}) || ' ' || {clock}"
    table.reshape(f"* EXCLUDE ({', '.join(map(identifier, parts))}) REPLACE ({joined} AS {identifier(time)})")
    _join_zone(table, time, _OFFSET)
    return True


def _join_zone(table: Table, time: str, pattern: str) -> None:
    """Move a column of zones that are written in this pattern to the end of the column `time`."""
    if (zone := table.find(("timezone", "tz"))) and _starts_like(table, zone, pattern):
        zoned = f"{table.text(time)} || coalesce(' ' || {table.text(zone)}, '')"
        table.reshape(f"* EXCLUDE ({identifier(zone)}) REPLACE ({zoned} AS {identifier(time)})")


def _starts_like(table: Table, column: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, value) for value in table.sample(column)[:1])
