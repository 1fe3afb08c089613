"""Times as people write them, read by DuckDB as naive UTC."""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from itertools import product
from typing import Literal
from zoneinfo import ZoneInfo

import duckdb

from firstsight.storage.errors import InputError
from firstsight.storage.tables.sql import identifier, literal
from firstsight.storage.tables.table import Table

DateOrder = Literal["dmy", "mdy", "ymd"]

TIME_NAMES = ("time", "timestamp", "created_at", "datetime", "date_time", "created_utc", "date", "ts", "ds")

_NUMBER = r"\d+([.,]\d*)?"
_COMPACT = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?"
_NUMERIC_DATE = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)\b"
_TIME_OF_DAY = r"(?i)(:\d\d|\d ?[ap]\.?m\b\.?|\dT\d{2,6}|^ *[-/.\d]{8,10} \d{1,6}\b)"
_HAS_ZONE = _TIME_OF_DAY + r"([.,]\d+)? ?([ap]\.?m\.? ?)?(z *$|[+-]\d\d|[a-z]{3})"
_DATE = r"(\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d\d?[ -][a-z]{3,9}[ -]\d{4}|[a-z]{3,9} \d\d?,? \d{4})"
_ABBREVIATION = r"\b[A-Z]{3,5}\b"
_TWITTER = "%a %b %d %H:%M:%S +0000 %Y"
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %I %p", " %H")
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y")

# Why a column's times cannot be read, by the look of its first cell.
_CAUSES = {
    r"[3-6]\d{4}([.,]\d+)?": "may be a spreadsheet's serial number: format the column as dates, and save "
    "it again",
    r"(?i)(19|20)\d\d([-/ ]?(q\d|m?\d\d?))?|(\d\d?|[a-z]{3,9})[-/ ](19|20)\d\d": "is a month or longer, and "
    "a bucket may be at most a week: export the data by the week or finer",
    rf".*:\d\d.* (?!UTC|GMT){_ABBREVIATION}( \d{{4}})?": "names its zone by an abbreviation, which several "
    "zones may share: give ingest the --timezone that uses it, such as America/Chicago for CST",
}


@dataclass(frozen=True)
class TimeOptions:
    """What a file may leave open about its times.

    Attributes:
        timezone: The zone of times that state none. It also settles an abbreviation such as CST.
        date_order: The order of day and month in a date such as 01/02/2024.
        time_format: A strptime pattern, which is tried before the usual forms.
    """

    timezone: str = "UTC"
    date_order: DateOrder | None = None
    time_format: str | None = None


def time_sql(table: Table, column: str, options: TimeOptions, series: str | None = None) -> str:
    """SQL for a column's times, to select from all of ``rows``: null where a cell is not a time.

    If the table holds series with one row for each time, `series` is SQL for the key of a row's series.
    """
    wall, is_local = stated_time_sql(table, column, options)
    if options.timezone == "UTC" or is_local == "false":
        return wall
    return _localised(table, wall, is_local, options.timezone, series)


def stated_time_sql(table: Table, column: str, options: TimeOptions) -> tuple[str, str]:
    """SQL for each time, taken for UTC unless it states a zone, and SQL for whether it needs a zone."""
    name, kind = identifier(column), table.types[column]
    if kind == "TIMESTAMP WITH TIME ZONE":
        return _in_range(_naive_utc(name), is_cheap=True), "false"
    if kind == "DATE" or kind.startswith("TIMESTAMP"):
        return _in_range(name, is_cheap=True), "true" if kind != "DATE" else "false"
    text, sample = f"({table.text(column)})", table.sample(column)
    if sample and all(re.fullmatch(_COMPACT, value) for value in sample):
        wall = _in_range(f"try_strptime(rpad(trim({text}), 14, '0'), '%Y%m%d%H%M%S')")
        is_local = f"length(trim({text})) > 8"
    elif kind not in ("VARCHAR", "BLOB"):
        wall, is_local = _parse_epoch(name), "false"
    else:
        text = _with_offsets(table, text, options.timezone)
        wall = _parse_text(table, column, text, sample, options)
        is_local = " AND NOT ".join(
            f"regexp_matches({text}, {literal(p)})" for p in (_TIME_OF_DAY, _HAS_ZONE)
        )
    if not options.time_format:
        return wall, is_local
    given, is_given_local = _parse_pattern(table, text, options.time_format)
    return (
        f"coalesce({given}, {wall})",
        f"CASE WHEN {given} IS NULL THEN {is_local} ELSE {is_given_local} END",
    )


def looks_like_time(cell: str) -> bool:
    """Whether a cell is a date, with or without a time of day, or a Unix time of this century."""
    forms = rf"{_DATE}([ T,].*)?|{_COMPACT}|1\d{{9}}(\d{{3}}){{0,3}}(\.\d+)?|.*\b\d\d:\d\d:\d\d\b.*\d{{4}}"
    return bool(re.fullmatch(forms, cell.strip(), re.IGNORECASE))


def gives_instants(table: Table, column: str) -> bool:
    """Whether a column starts with a time that is the same everywhere: Unix time, or one with its zone."""
    first = "".join(table.sample(column)[:1])
    is_epoch = re.fullmatch(r"\d{9,19}(\.\d+)?", first) and not re.fullmatch(_COMPACT, first)
    return bool(is_epoch or re.search(_HAS_ZONE, first))


def not_a_time(table: Table, column: str) -> str:
    """Why a cell of this column is refused."""
    first = "".join(table.sample(column)[:1])
    return next(
        (cause for pattern, cause in _CAUSES.items() if re.fullmatch(pattern, first)),
        "is not a time from 1900 to 2199, such as 2024-03-01T12:00:00Z or seconds since 1970 "
        "(ingest reads other forms with --time-format)",
    )


def _with_offsets(table: Table, text: str, timezone: str) -> str:
    """SQL for the text with the zone's own abbreviations replaced by their offsets, as PDT by -0700.

    One that has stood for several offsets, as Moscow's has, is dropped, which leaves a local time.
    """
    if timezone == "UTC":
        return text
    words = f"SELECT DISTINCT unnest(regexp_extract_all({text}, '{_ABBREVIATION}')) FROM rows LIMIT 100"
    if not (used := {word for (word,) in table.db.execute(words).fetchall()} - {"UTC", "GMT"}):
        return text
    zone, offsets = ZoneInfo(timezone), defaultdict(set)
    for year, month in product(range(1970, 2038), (1, 7)):
        moment = datetime(year, month, 15, tzinfo=zone)
        offsets[moment.tzname()].add(moment.strftime(" %z"))
    for word in sorted(used & offsets.keys()):
        offset = min(offsets[word]) if len(offsets[word]) == 1 else ""
        text = rf"regexp_replace({text}, ' {word}\b', '{offset}')"
    return text


def _parse_pattern(table: Table, text: str, pattern: str) -> tuple[str, str]:
    """As `stated_time_sql`, for the times that match a strptime pattern."""
    codes, trimmed = set(re.findall("%-?(.)", pattern)), f"trim({text})"
    if codes & set("zZ"):  # only offsets are read: DuckDB would pick one of the zones that share a name
        trimmed = rf"regexp_replace({trimmed}, '\b(UTC|GMT)\b|(\d)Z\b', '\2+0000')"
    try:
        table.db.execute(f"SELECT try_strptime('', {literal(pattern)})").fetchall()
    except duckdb.Error as error:
        reason = str(error).partition("\n")[0].rpartition(f"{pattern}: ")[2]
        raise InputError(f'--time-format "{pattern}" is not a strptime pattern ({reason})') from None
    if not codes & set("YyGcx"):
        raise InputError(
            f'--time-format "{pattern}" has no year: give the whole date, as in "%d.%m.%Y %Hh%M"'
        )
    parsed = f"try_strptime({trimmed}, {literal(pattern.replace('%Z', '%z'))})"
    is_local = codes & set("HITXc") and not re.search("%[zZ]|%[MSf]Z|UTC|GMT", pattern)
    return _in_range(_naive_utc(parsed)), "true" if is_local else "false"


def _in_range(time: str, is_cheap: bool = False) -> str:
    """Null outside 1900 to 2199. A lambda binds a costly value, which `CASE` would compute at each use."""
    check = "CASE WHEN {0} >= TIMESTAMP '1900-01-01' AND {0} < TIMESTAMP '2200-01-01' THEN {0} END"
    value = f"try_cast({time} AS TIMESTAMP)"
    return check.format(value) if is_cheap else f"list_transform([{value}], lambda v: {check.format('v')})[1]"


def _naive_utc(instant: str) -> str:
    """Drop an instant's zone. A cast would do the same through a calendar, at several times the cost."""
    return f"make_timestamp(epoch_us({instant}))"


def _parse_epoch(value: str) -> str:
    """Unix time from 1973 to 2199, whose size shows its unit. Smaller numbers are more likely not times."""
    n = '"whole number"'  # it must not hide the column's name
    return f"""make_timestamp(list_transform([try_cast({value} AS BIGINT)], lambda {n}: CASE
        WHEN {n} BETWEEN 100_000_000 AND 7_258_000_000 THEN (try_cast({value} AS DOUBLE) * 1e6)::BIGINT
        WHEN {n} BETWEEN 100_000_000_000 AND 7_258_000_000_000 THEN {n} * 1000
        WHEN {n} BETWEEN 100_000_000_000_000 AND 7_258_000_000_000_000 THEN {n}
        WHEN {n} BETWEEN 100_000_000_000_000_000 AND 7_258_000_000_000_000_000 THEN {n} // 1000
    END)[1])"""


def _parse_text(table: Table, column: str, text: str, sample: list[str], options: TimeOptions) -> str:
    """Try each form of time in turn. That of the first cell comes first, so most rows try only one."""
    dates, order = list(_DATES), options.date_order
    if not (order or options.time_format) and any(re.match(_NUMERIC_DATE, value) for value in sample):
        order = _infer_date_order(table, column)
    if order:
        for mark in "/.-":
            fields = mark.join(f"%{letter}" for letter in order)
            dates = [fields, fields.replace("%y", "%Y"), *dates]
    formats = [date + time for date in dates for time in _CLOCKS] + ["%Y%m%d %H%M%S"]
    # Abbreviations such as CST and BST stand for several zones, and DuckDB would pick one.
    zoned = _naive_utc(f"try_cast({text} AS TIMESTAMPTZ)")
    plain = f"try_cast({text} AS TIMESTAMP)"  # quicker, but it drops an offset
    iso = f"""CASE WHEN {text} LIKE '____-__-_____:__:__' THEN {plain}
        WHEN {text} LIKE '____-__-%Z' THEN {plain}
        WHEN {text} LIKE '____-__-%' AND NOT suffix({text}, 'T') THEN {zoned} END"""
    forms = {
        "iso": f"CASE WHEN {text} >= '19' AND {text} < '22' THEN {iso} END",
        "twitter": _in_range(f"try_strptime({text}, '{_TWITTER}')"),
        "epoch": _parse_epoch(f"replace({text}, ',', '.')"),
        "other": _in_range(_parse_free_form(text, formats)),
    }
    first = sample[0] if sample else ""
    if re.fullmatch(_NUMBER, first):
        forms = {"epoch": _parse_epoch(text), "comma": forms.pop("epoch")} | forms
    elif first[:1].isalpha():
        forms = {"twitter": ""} | forms
    return f"coalesce({', '.join(forms.values())})"


def _parse_free_form(text: str, formats: list[str]) -> str:
    """Normalise the spelling, then try the strptime `formats`.

    An offset is split off and applied apart: with ``%z`` in a format, DuckDB takes 31 February for 2 March.
    """
    plain = f"upper(trim({text}))"
    for pattern, replacement in (
        (r"[\s\p{Zs}]+", " "),
        (r"(\d{4}) \([A-Z ]+\)$", r"\1"),  # JavaScript names the zone after its offset
        (r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? ", ""),
        (r"^([A-Z]{3} \d+) (\d+:.*) (\d{4})$", r"\1 \3 \2"),
        (r"(:\d\d),(\d)", r"\1.\2"),
        (r"(\.\d{6})\d+", r"\1"),
        (r"(\d)(T|,? AT |, )(\d)", r"\1 \3"),
        (r"(\d) ?([AP])\.?M\b\.?", r"\1 \2M"),
        (r" ?(Z|UTC|GMT)$", ""),
        (r"(:\d\d| \d{6}|\.\d+|M) ?(UTC|GMT)?([+-])([01]\d):?([0-5]\d)?$", r"\1|\3\4|\3\5"),
    ):
        plain = f"regexp_replace({plain}, {literal(pattern)}, {literal(replacement)}, 'g')"
    minutes = "60 * coalesce(try_cast(f[2] AS INT), 0) + coalesce(try_cast(f[3] AS INT), 0)"
    time = f"try_strptime(f[1], [{', '.join(map(literal, formats))}])::TIMESTAMP - to_minutes({minutes})"
    return f"list_transform([string_split({plain}, '|')], lambda f: {time})[1]"


def _infer_date_order(table: Table, column: str) -> DateOrder:
    """The order of day and month, from the values over 12 in the whole column. Doubt is refused."""
    name = table.text(column)
    starts = f"SELECT DISTINCT regexp_extract(trim({name}), {literal(_NUMERIC_DATE)}) AS date FROM rows"
    dates = table.db.execute(f"FROM ({starts}) WHERE date <> '' ORDER BY date").fetchall()
    fields = {date: [int(field) for field in re.split("[-/.]", date)] for (date,) in dates}
    first, second, third = ({values[at] for values in fields.values()} for at in range(3))
    day_first, month_first = sum(value > 12 for value in first), sum(value > 12 for value in second)
    # In 24/03/01, 24/03/02 and so on, the year may well come first.
    if month_first or max(third) > 31 or len(first) >= len(third):
        if day_first != month_first:
            return "dmy" if day_first > month_first else "mdy"
        # Nobody puts the month first between full stops.
        if not day_first and all("." in date or day == month for date, (day, month, _) in fields.items()):
            return "dmy"
    example = next((date for date, (day, month, _) in fields.items() if day != month), dates[0][0])
    where = f"SELECT row_number() OVER () - 1 AS row, starts_with(trim({name}), ?) AS found FROM rows"
    (row,) = table.db.execute(f"SELECT min(row) FROM ({where}) WHERE found", [example]).fetchall()[0]
    raise InputError(
        f'{table.place(row)}: "{example}" in "{column}" is ambiguous, as the day or the month may come '
        "first: write dates as 2024-03-01, or give ingest --date-order dmy, mdy or ymd"
    )


def unsettled_pass(table: Table) -> int:
    """After `time_sql`: the seconds that clocks went back, if all the rows may be of either pass; else 0."""
    if not table.db.execute("FROM duckdb_tables() WHERE table_name = 'repeated'").fetchall():
        return 0
    return int(table.db.execute("SELECT min(doubt) FROM repeated").fetchall()[0][0] or 0)


def _localised(table: Table, wall: str, is_local: str, timezone: str, series: str | None) -> str:
    """Convert the wall-clock times that are local to UTC. Those in the hour that clocks skip become null.

    In the hour that clocks repeat, the second pass starts where the rows step back in time. With no such
    step, the rows are of the second pass if the file starts with them and goes on after them.
    """
    zone = literal(timezone)
    later = f"timezone({zone}, {wall})"
    earlier = f"(timezone({zone}, {wall} - INTERVAL 3 HOUR)::TIMESTAMP + INTERVAL 3 HOUR)"
    times = f"""
        SELECT row_number() OVER () AS row, {series or "NULL"} AS series, {wall} AS wall,
            {later}::TIMESTAMP AS later, {earlier} AS earlier, {is_local} AS is_local FROM rows"""
    # With one row for each time, the same time twice in a row is a step back too.
    back = "<=" if series else "<"
    table.db.execute(
        f"""CREATE OR REPLACE TEMP TABLE repeated AS
            WITH times AS MATERIALIZED ({times}),
            trend AS (
                SELECT sum(sign(epoch(last - first))) < 0 AS falls
                FROM (SELECT arg_min(wall, row) AS first, arg_max(wall, row) AS last FROM times
                      WHERE wall IS NOT NULL GROUP BY series)),
            twice AS (
                SELECT row, series, wall, later - earlier AS shift,
                    CASE WHEN falls THEN -row ELSE row END AS turn
                FROM times, trend
                WHERE is_local AND earlier < later AND timezone({zone}, earlier::TIMESTAMPTZ) = wall),
            steps AS (
                SELECT *, coalesce(wall {back} lag(wall) OVER night, false)::INT AS back FROM twice
                WINDOW night AS (PARTITION BY series, wall::DATE ORDER BY turn)),
            nights AS (
                SELECT wall::DATE AS day, min(wall) AS first, max(wall) AS last, max(back) = 0 AS is_single
                FROM steps GROUP BY ALL),
            around AS (
                SELECT day, is_single AND NOT bool_or(wall < first) AS opens, bool_or(wall > last) AS goes_on
                FROM nights JOIN times ON wall BETWEEN first - INTERVAL 1 DAY AND last + INTERVAL 1 DAY
                GROUP BY day, is_single)
            SELECT row, wall, (opens AND goes_on)::INT
                    + sum(back) OVER (PARTITION BY series, wall::DATE ORDER BY turn) AS pass,
                CASE WHEN opens AND NOT goes_on THEN epoch(shift)::INT ELSE 0 END AS doubt
            FROM steps JOIN around ON wall::DATE = day"""
    )
    unsure = "SELECT row - 1, wall::VARCHAR FROM repeated WHERE pass > 1 ORDER BY row LIMIT 1"
    for row, value in table.db.execute(unsure).fetchall():
        raise InputError(
            f'{table.place(row)}: "{value}" came twice in {timezone}, when clocks went back, and the rows '
            "are not in order of time: write times with their offset, or in UTC"
        )
    return f"""CASE
        WHEN NOT ({is_local}) THEN {wall}
        WHEN row_number() OVER () IN (SELECT row FROM repeated WHERE pass = 0) THEN {earlier}
        WHEN timezone({zone}, {later}) = {wall} THEN {later}::TIMESTAMP
    END"""
