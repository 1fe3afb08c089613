"""What a dump holds, judged by its columns: posts, or counts in a long or a wide table."""

import logging
import re
from dataclasses import dataclass, field

from firstsight.storage.errors import InputError, format_list
from firstsight.storage.tables.columns import find_column
from firstsight.storage.tables.sql import identifier
from firstsight.storage.tables.table import Table
from firstsight.storage.trends.column_names import (
    CHANNEL_NAMES,
    COUNT_NAMES,
    ID_NAMES,
    TAG_LIST_NAMES,
    TEXT_NAMES,
    TOPIC_NAMES,
    WHOLE_TEXT_NAMES,
)
from firstsight.storage.trends.dumps.api_answers import IS_EVENT
from firstsight.storage.trends.dumps.authors import AUTHOR_NAMES
from firstsight.storage.trends.dumps.json_dumps import open_json
from firstsight.storage.trends.dumps.platforms import GLOBAL_ID, may_be_cut_sql
from firstsight.storage.trends.dumps.read_options import ReadOptions
from firstsight.storage.trends.dumps.time_columns import (
    dated_columns,
    refuse_missing_header,
    time_column,
    unpivot_dates,
)

log = logging.getLogger(__name__)

MAX_WIDE_TOPICS = 10_000  # a judgement: the query that reads a wide table grows with its columns

NO_COUNT = ("", "na", "n/a", "#n/a", "nan", "null", "none", "undefined", "-")
"""How a wide table may write that a topic has no count, in lower case."""
BELOW_ONE = "< ?1"
"""The pattern of Google Trends' cell for a value between 0 and 1."""

_UNNAMED = r"column\d+|Unnamed: \d+|__index_level_\d+__"
_FLAG_NAME = r"(?i:(is\W?)?partial)|(?i:is|has)[_.]\w+|([Ii]s|[Hh]as)[A-Z][a-z]\w*"
_FLAG_CELLS = (*NO_COUNT, "0", "1", "0.0", "1.0", "t", "f", "y", "n", "yes", "no")
_SUFFIXES = r"(?i)(\.(csv|tsv|txt|jsonl?|ndjson|parquet|pq|gz|gzip|zstd?|bz2|xz)([.-][\d-]+)?)+$"


@dataclass(frozen=True)
class PostColumns:
    """A table with a row for each post. The topics are in the column `topic`, or else come from `text`.

    `tags` is a column that lists each post's hashtags, which are added to those of its text.
    """

    time: str
    text: str | None
    topic: str | None
    id: str | None
    author: str | None = None
    channel: str | None = None
    tags: str | None = None


@dataclass(frozen=True)
class CountColumns:
    """A table of counts. A long one has a `topic` column. Otherwise `names` gives each column's topic.

    With `has_others`, further columns may tell apart the rows of one topic and time, as regions do.
    With `is_pivot`, a cell may be empty.
    """

    time: str
    counts: list[str]
    topic: str | None = None
    names: list[str] = field(default_factory=list)
    named_by_file: bool = False
    has_others: bool = False
    is_pivot: bool = False


def recognise(table: Table, reading: ReadOptions) -> PostColumns | CountColumns | None:
    """Reshape the table into plain rows, and say what they are. None for JSON with empty pages only."""
    if table.format.startswith("json") and not open_json(table, reading):
        return None
    if table.dialect and not table.has_header:
        table.reshape(", ".join(f'{name} AS "{at}"' for at, name in enumerate(table.columns, 1)))
    refuse_missing_header(table)
    _ignore(table, reading)
    if not reading.time_column and (dated := dated_columns(table)):
        return _by_dates(table, dated, reading)
    time, named = (
        time_column(table, reading.time_column, reading.clock, reading.wide),
        reading.named_columns(),
    )
    # A column with no name is an index that a data frame left, or comes from a separator at the line's end.
    rest = [
        name for name in table.columns if name not in (time, IS_EVENT) and not re.fullmatch(_UNNAMED, name)
    ]
    if reading.wide:
        return _wide(table, time, _without_flags(table, rest))

    def find(role: str, usual: tuple[str, ...]) -> str | None:
        given = getattr(reading, f"{role}_column")
        free = table.columns if given else [name for name in rest if name not in named]
        return find_column(free, usual, table.file, given, f"--{role}-column")

    topic, text, count = find("topic", TOPIC_NAMES), find("text", TEXT_NAMES), find("count", COUNT_NAMES)
    post = (
        find("id", (GLOBAL_ID, *_post_uris(table), *ID_NAMES)),
        find("author", AUTHOR_NAMES),
        table.find(CHANNEL_NAMES),
    )
    # Beside a text, a number such as views describes the post, unless it is plainly a topic's count.
    is_plain = reading.count_column or (topic and count and count.casefold() == "count")
    if text and (reading.text_column or not is_plain):
        tags = _tag_lists(table)
        if not reading.text_column:
            _prefer_whole_text(table, text, None if reading.topic_column else tags)
        return PostColumns(time, text, topic if reading.topic_column else None, *post, tags)
    rest = _without_flags(table, rest)
    others = [name for name in rest if name not in (topic, count, post[0]) and name.casefold() != "end"]
    if topic and count:
        return CountColumns(time, [count], topic, has_others=bool(others))
    if topic and (reading.topic_column or set(others) <= set(post)):
        return PostColumns(time, None, topic, *post)
    if count and not post[0] and (reading.count_column or not others):
        _refuse_repeats(table, time, rest, others)
        return CountColumns(time, [count], names=[re.sub(_SUFFIXES, "", table.file.name)], named_by_file=True)
    if rest and table.has_header and not (topic or count or post[0]) and not _text_columns(table, rest):
        _refuse_repeats(table, time, rest, others[1:])
        return _wide(table, time, rest)
    if not (topic or count) and (tags := table.find(TAG_LIST_NAMES)) and _text_columns(table, [tags]):
        return PostColumns(time, None, tags, *post)
    raise _unclear(table, rest)


def _ignore(table: Table, reading: ReadOptions) -> None:
    """Leave out the columns of --ignore-columns. Not every file needs to have them."""
    found = {name: table.find([name, *[GLOBAL_ID] * (name == "id")]) for name in reading.ignore_columns}
    if missing := [name for name, column in found.items() if column is None]:
        log.warning("%s has no column %s to ignore", table.file, format_list(missing))
    if ignored := {column for column in found.values() if column}:
        if len(ignored) == len(table.columns):
            raise InputError(f"--ignore-columns leaves nothing of {table.file}: name fewer columns")
        table.reshape(f"* EXCLUDE ({', '.join(map(identifier, ignored))})")


def _by_dates(table: Table, dated: list[str], reading: ReadOptions) -> CountColumns:
    """A table with a row for each topic, and a column for each time."""
    rest = [name for name in table.columns if name not in {*dated, IS_EVENT}]
    topic = find_column(rest, TOPIC_NAMES, table.file, reading.topic_column, "--topic-column")
    names = [topic] if topic else _text_columns(table, rest) or rest
    if len(names) != 1:
        raise InputError(
            f"{table.file} has times for columns, and {format_list(names, 12) or 'nothing'} beside them: "
            "name the column of topics with --topic-column"
        )
    unpivot_dates(table, dated, names[0])
    return CountColumns("time", ["count"], "topic", has_others=len(rest) > 1, is_pivot=True)


def _post_uris(table: Table) -> list[str]:
    """The column with federated posts' own addresses, if any. Their ids differ from server to server."""
    pattern = r"https?://.+/(statuses|notes|objects)/.+"
    column = table.find(["uri"])
    return [column] if column and any(re.fullmatch(pattern, uri) for uri in table.sample(column)) else []


def _tag_lists(table: Table) -> str | None:
    """The column of lists of hashtags, if any. One of that name may also hold their number, or a flag."""
    column = table.find(["hashtags", "entities.hashtags"])
    cells = _head(table, [column])[column] if column else []
    return column if all(cell.startswith(("[", "{", "#", "c(")) for cell in cells) else None


def _prefer_whole_text(table: Table, text: str, tags: str | None) -> None:
    """Fill the column `text` from the longest form that each row has: only some have a full_text.

    Where that takes the place of a text that was cut, the list in the column `tags` goes too.
    """
    whole = [column for name in WHOLE_TEXT_NAMES if (column := table.find([name]))]
    if len(forms := dict.fromkeys([*whole, text, table.find(["text"]) or text])) > 1:
        *longer, last = map(table.text, forms)
        cells = ", ".join(f"CASE WHEN {cell} NOT IN ('', 'NA') THEN {cell} END" for cell in longer)
        columns = f"coalesce({cells}, {last}) AS {identifier(text)}"
        if tags:
            is_replaced = f"{may_be_cut_sql(last)} AND coalesce({cells}) <> {last}"
            columns += f", if({is_replaced}, NULL, {identifier(tags)}) AS {identifier(tags)}"
        table.reshape(f"* REPLACE ({columns})")


def _wide(table: Table, time: str, columns: list[str]) -> CountColumns:
    if not 0 < len(columns) <= MAX_WIDE_TOPICS:
        raise InputError(
            f"{table.file} has {len(columns):,} columns of topics, and a wide table may have from 1 to "
            f"{MAX_WIDE_TOPICS:,}: save it with the columns time, topic, count"
        )
    return CountColumns(time, columns, names=columns, is_pivot=True)


def _head(table: Table, columns: list[str]) -> dict[str, list[str]]:
    """The first cells of each column that are not empty, in lower case."""
    cells = table.rows.limit(50).to_arrow_table().select(columns).to_pydict()
    words = {
        name: [str(cell).strip().lower() for cell in cells[name] if cell is not None] for name in columns
    }
    return {name: [word for word in words[name] if word not in NO_COUNT] for name in columns}


def _text_columns(table: Table, columns: list[str]) -> list[str]:
    """The columns most of whose first cells are not numbers. Any others' words become bad cells later."""
    number = re.compile(rf"[-+\d.,e'\s]+|{BELOW_ONE}")
    head = _head(table, columns)
    return [
        name for name, cells in head.items() if 2 * sum(map(bool, map(number.fullmatch, cells))) < len(cells)
    ]


def _without_flags(table: Table, columns: list[str]) -> list[str]:
    """The columns less those of true and false, such as the isPartial of Google Trends.

    A quiet topic also has only 0 and 1, so a flag that is written in that way must be named like one.
    """

    def is_flag(name: str, head: list[str]) -> bool:
        if head and set(head) <= {"true", "false"}:
            return True
        others = f"FROM rows WHERE lower(trim({table.text(name)})) NOT IN {_FLAG_CELLS} LIMIT 1"
        return bool(re.fullmatch(_FLAG_NAME, name)) and not table.db.execute(others).fetchall()

    return [name for name, head in _head(table, columns).items() if not is_flag(name, head)]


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
        "counts, or --wide if they are topics, with --ignore-columns for any that are not"
    )
