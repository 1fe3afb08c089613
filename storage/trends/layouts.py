"""What a dump holds, judged by its columns: posts, or counts in a long or a wide table."""

import re
from dataclasses import dataclass, field
from typing import Literal

from firstsight.storage.errors import InputError, format_list
from firstsight.storage.tables.columns import find_column, require_column
from firstsight.storage.tables.sql import identifier
from firstsight.storage.tables.table import Table
from firstsight.storage.tables.times import TIME_NAMES, TimeOptions
from firstsight.storage.trends.authors import AUTHOR_NAMES
from firstsight.storage.trends.onsets import TOPIC_NAMES
from firstsight.storage.trends.platforms import IS_EVENT, unwrap

MAX_WIDE_TOPICS = 10_000  # a judgement: the query that reads a wide table grows with its columns

_TIME_NAMES = (*TIME_NAMES, "time_us", "start", "period", "minute", "hour", "day", "week")
_COUNT_NAMES = ("count", "counts", "tweet_count", "n", "value", "volume", "mentions", "views", "rate")
_COUNT_NAMES_WITHOUT_TEXT = ("tweets", "posts", "pageviews", "frequency", "y")
_TEXT_NAMES = ("full_text", "text", "content", "body", "message", "tweet", "tweet_text", "post", "caption")
_ID_NAMES = ("id_str", "id", "tweet_id", "post_id", "status_id", "uri")
_TIME_OF_DAY = r"(?i)\d\d?(:\d\d.*| ?[ap]m)"
_DATE_ALONE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
_SUFFIXES = r"(?i)(\.(csv|tsv|txt|jsonl?|ndjson|parquet|pq|gz|gzip|zstd?|bz2|xz)([.-][\d-]+)?)+$"


@dataclass(frozen=True)
class ReadOptions:
    """The options that decide how a dump is read."""

    time_column: str | None = None
    topic_column: str | None = None
    count_column: str | None = None
    text_column: str | None = None
    id_column: str | None = None
    author_column: str | None = None
    topics: Literal["hashtags", "words"] = "hashtags"
    language: tuple[str, ...] | None = None
    hash_key: str = field(default="", repr=False)
    wide: bool = False
    cumulative: bool = False
    watchlist: tuple[str, ...] | None = None
    clock: TimeOptions = field(default_factory=TimeOptions)
    decimal: Literal["point", "comma"] | None = None
    encoding: str = "utf-8"


@dataclass(frozen=True)
class PostColumns:
    """A table with a row for each post. The topics are in the column `topic`, or else come from `text`."""

    time: str
    text: str | None
    topic: str | None
    id: str | None
    author: str | None = None


@dataclass(frozen=True)
class CountColumns:
    """A table of counts. A long one has a `topic` column. Otherwise `names` gives each column's topic.

    With `has_others`, further columns may tell apart the rows of one topic and time, as regions do.
    """

    time: str
    counts: list[str]
    topic: str | None = None
    names: list[str] = field(default_factory=list)
    named_by_file: bool = False
    has_others: bool = False


def recognise(table: Table, reading: ReadOptions) -> PostColumns | CountColumns:
    named = [reading.time_column, reading.topic_column, reading.text_column, reading.id_column]
    named.append(reading.author_column)
    unwrap(table, [name for name in named if name])
    usual = table.find(_TEXT_NAMES + _COUNT_NAMES)
    if IS_EVENT not in table.types and (reading.wide or not usual or set(named) - {None, *table.columns}):
        table.declare_all_keys()
    elif (
        table.objects
        and IS_EVENT not in table.types
        and table.find(_TEXT_NAMES)
        and not table.find(_ID_NAMES)
    ):
        # Ids may start after the objects that were sampled. Asking for the key costs less than a pass.
        table.declare(table.types | {"id": "VARCHAR"})
    time = _time_column(table, reading)
    # A column with no name is an index that a data frame left, or comes from a separator at the line's end.
    rest = [
        name
        for name in table.columns
        if name not in (time, IS_EVENT)
        and not re.fullmatch(r"column\d+|Unnamed: \d+|__index_level_\d+__", name)
    ]
    if reading.wide:
        return _wide(table, time, rest)

    def find(role: str, usual: tuple[str, ...]) -> str | None:
        given = getattr(reading, f"{role}_column")
        free = table.columns if given else [name for name in rest if name not in named]
        return find_column(free, usual, table.file, given, f"--{role}-column")

    topic, text, post_id = find("topic", TOPIC_NAMES), find("text", _TEXT_NAMES), find("id", _ID_NAMES)
    author = find("author", AUTHOR_NAMES)
    count = find("count", _COUNT_NAMES + _COUNT_NAMES_WITHOUT_TEXT)
    # Beside a text, a number such as views describes the post, unless it is plainly a topic's count.
    is_plain = reading.count_column or (topic and count and count.casefold() == "count")
    if text and (reading.text_column or not is_plain):
        short = find_column(rest, ("text",), table.file)
        if short and short != text and not reading.text_column:  # only long posts have a full_text
            table.reshape(
                f"* REPLACE (coalesce({table.text(text)}, {table.text(short)}) AS {identifier(text)})"
            )
        return PostColumns(time, text, topic if reading.topic_column else None, post_id, author)
    others = [name for name in rest if name not in (topic, count, post_id) and name.casefold() != "end"]
    if topic and count:
        return CountColumns(time, [count], topic, has_others=bool(others))
    if topic and (reading.topic_column or set(others) <= {author}):
        return PostColumns(time, None, topic, post_id, author)
    if count and not post_id and (reading.count_column or not others):
        _refuse_repeats(table, time, rest, others)
        return CountColumns(time, [count], names=[re.sub(_SUFFIXES, "", table.file.name)], named_by_file=True)
    if rest and not (topic or count or post_id) and _are_numbers(table, rest):
        _refuse_repeats(table, time, rest, others[1:])
        return _wide(table, time, rest)
    raise _unclear(table, rest)


def _time_column(table: Table, reading: ReadOptions) -> str:
    """Find the column of times. A date and a time of day in separate columns are joined into one."""
    usual = (*_TIME_NAMES, "column0", "Unnamed: 0", "__index_level_0__")  # or a data frame's unnamed index
    time = require_column(table.columns, usual, table.file, reading.time_column, "--time-column")
    date, hour = table.find(("date", "day")), table.find(("hour", "time_of_day"))

    def looks_like(column: str, pattern: str) -> bool:
        return any(re.fullmatch(pattern, value) for value in table.sample(column)[:1])

    if date and date != time and looks_like(time, _TIME_OF_DAY):
        clock, parts = table.text(time), [date]
    elif hour and hour != time and not reading.wide and looks_like(time, _DATE_ALONE):
        clock, parts, date = table.text(hour), [hour], time
        if looks_like(hour, r"\d\d?"):
            minute = table.find(("minute",))
            clock += f" || ':' || lpad(trim({table.text(minute)}), 2, '0')" if minute else " || ':00'"
            parts += [minute] if minute else []
    else:
        return time
    joined = f"trim({table.text(date)}) || ' ' || {clock}"
    table.reshape(f"* EXCLUDE ({', '.join(map(identifier, parts))}) REPLACE ({joined} AS {identifier(time)})")
    return time


def _wide(table: Table, time: str, columns: list[str]) -> CountColumns:
    if not 0 < len(columns) <= MAX_WIDE_TOPICS:
        raise InputError(
            f"{table.file} has {len(columns):,} columns of topics, and a wide table may have from 1 to "
            f"{MAX_WIDE_TOPICS:,}: save it with the columns time, topic, count"
        )
    return CountColumns(time, columns, names=columns)


def _are_numbers(table: Table, columns: list[str]) -> bool:
    """Whether most of each column's first cells are numbers. Any others become bad rows later."""
    head = table.rows.limit(50).to_arrow_table().select(columns).to_pydict().values()
    votes = [
        [bool(re.fullmatch(r"(?i)[-+\d.,e'\s]+|n/?a|nan", str(v))) for v in c if v is not None] for c in head
    ]
    return all(2 * sum(column) >= len(column) for column in votes)


def _refuse_repeats(table: Table, time: str, rest: list[str], others: list[str]) -> None:
    """Refuse a table whose times keep repeating: one of its other columns must hold the topic."""
    if others:
        query = f"SELECT count(*) >= 2 * count(DISTINCT {identifier(time)}) AND count(*) > 0 FROM rows"
        if table.db.execute(query).fetchall()[0][0]:
            raise _unclear(table, rest)


def _unclear(table: Table, columns: list[str]) -> InputError:
    return InputError(
        f"{table.file} has {format_list(columns, 12) or 'nothing'} beside its times, and it is not clear "
        "what to count: give --text-column for posts, --topic-column and --count-column for a table of "
        "counts, or --wide if every one of them is a topic"
    )
