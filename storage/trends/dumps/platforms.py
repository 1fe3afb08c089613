"""Dumps as the platforms' own APIs give them, reshaped into plain tables of posts or counts."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from firstsight.storage.errors import InputError
from firstsight.storage.tables.sql import identifier
from firstsight.storage.tables.table import Table
from firstsight.storage.trends.dumps.api_answers import IS_EVENT, error_keys, error_sql

INLINE_TAGS = "tags in the text"
"""A column with the platform's list of the hashtags in a text. Where it is empty, the text is searched."""
MORE_TAGS = "more tags"
"""A column with tags that a post has whether or not its text shows them."""
GLOBAL_ID = "id on the platform"
"""The column of ids, where no two posts of the platform share one."""


@dataclass(frozen=True)
class Platform:
    """One platform's JSON, which `matches` recognises from an object.

    Attributes:
        keys: The keys to read, with their DuckDB types. The other attributes are SQL over them.
        select: The columns of the plain table.
        is_blank: Whether an object holds no post. It may then be an error.
        is_event: Whether an object that is no error is something other than a post. By default, `is_blank`.
        page: The key of the list of rows, if one object holds many.
    """

    matches: Callable[[dict[str, Any]], bool]
    keys: Mapping[str, str]
    select: str
    is_blank: str
    is_event: str | None = None
    page: str | None = None


def _text(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, "VARCHAR")


def _page(entry: dict[str, Any]) -> dict[str, Any]:
    """The first row of a Twitter v2 page."""
    data = entry.get("data")
    return data[0] if isinstance(data, list) and data and isinstance(data[0], dict) else {}


def _struct(keys: Mapping[str, str]) -> str:
    return f"STRUCT({', '.join(f'{identifier(key)} {kind}' for key, kind in keys.items())})"


def _row(columns: Mapping[str, str]) -> str:
    """SQL for a struct, which `unnest` turns into these columns."""
    return "{" + ", ".join(f"{identifier(name)}: {value}" for name, value in columns.items()) + "}"


# Lists of tags are read as JSON of any shape, since other apps' records use the same keys in other ways.
_RECORD = "STRUCT(text VARCHAR, langs VARCHAR, tags JSON, facets JSON)"
_COMMIT = _text("operation", "collection", "rkey") | {"record": _RECORD}
_FRAME = _COMMIT | _text("did", "time", "witnessedAt")

# A retweet's own text is cut short, so the original's is used wherever the dump has it.
_V1_TEXT = _text("text", "full_text") | {"extended_tweet": "STRUCT(full_text VARCHAR)"}
_V1_KEYS = (
    _text("id", "id_str", "created_at", "lang")
    | _V1_TEXT
    | {
        "user": "STRUCT(id VARCHAR, id_str VARCHAR, screen_name VARCHAR)",
        "retweeted_status": _struct(_V1_TEXT),
        "entities": "JSON",
    }
)
_V1_MARKS = {"id_str", "retweeted_status", "extended_tweet"}
_V1_EVENTS = ("delete", "limit", "scrub_geo", "status_withheld", "user_withheld", "disconnect", "warning")
_V2_TEXT = _text("id", "text") | {"note_tweet": "STRUCT(text VARCHAR)"}
_V2_KEYS = (
    _text("created_at", "author_id", "lang")
    | _V2_TEXT
    | {
        "referenced_tweets": f"{_struct(_text('type') | _V2_TEXT)}[]",
        "entities": "JSON",
    }
)
_V2_INCLUDES = f"STRUCT(tweets {_struct(_V2_TEXT)}[])"
_RETWEETED = "list_filter({}referenced_tweets, lambda link: link.type = 'retweeted')[1]"
_TOOT = _text("content", "language", "url") | {"tags": "JSON"}

LONG_TEXT_KEYS = {key: _V1_KEYS[key] for key in ("full_text", "extended_tweet", "retweeted_status")} | {
    key: _V2_KEYS[key] for key in ("note_tweet", "referenced_tweets")
}
"""The keys that only retweets and long tweets have. `LONG_TEXT_SQL` gives the whole text from them."""


def _v1_texts(post: str) -> str:
    keys = ("extended_tweet.full_text", "full_text", "text")
    return ", ".join(post + whose + key for whose in ("retweeted_status.", "") for key in keys)


def _v2_texts(original: str, post: str) -> str:
    return f"{original}.note_tweet.text, {original}.text, {post}note_tweet.text"


LONG_TEXT_SQL = f"coalesce({_v2_texts(_RETWEETED.format(''), '')}, {_v1_texts('')})"


def may_be_cut_sql(text: str) -> str:
    """SQL for whether a tweet's own text has an ellipsis. Its list of tags may then end in part of one."""
    return f"(contains({text}, '…') OR contains({text}, '...'))"


def _tweet(post: str, known_as: str, text: str, author: str, own_text: str, tag: str) -> str:
    tags = f"json_extract_string({post}entities, '$.hashtags[*].{tag}')"
    return _row(
        {
            "created_at": f"{post}created_at",
            GLOBAL_ID: known_as,
            "text": text,
            MORE_TAGS: f"CASE WHEN NOT {may_be_cut_sql(own_text)} THEN {tags} END",
            "author": author,
            "language": f"{post}lang",
            "link": f"'https://x.com/i/status/' || {known_as}",
        }
    )


def _v1_post(post: str) -> str:
    known_as, own_text = f"coalesce({post}id_str, {post}id)", f"coalesce({post}full_text, {post}text)"
    author = ", ".join(f'{post}"user".{key}' for key in ("id_str", "id", "screen_name"))
    return _tweet(post, known_as, f"coalesce({_v1_texts(post)})", f"coalesce({author})", own_text, "text")


def _v2_post(post: str) -> str:
    """A flattened post, which has no prefix, holds the one that it retweets. Others refer to the includes."""
    original = _RETWEETED.format(post)
    if post:
        original = f"list_filter(includes.tweets, lambda other: other.id = {original}.id)[1]"
    text = f"coalesce({_v2_texts(original, post)}, {post}text)"
    return _tweet(post, f"{post}id", text, f"{post}author_id", f"{post}text", "tag")


def _bluesky_post(time: str, did: str, rkey: str, record: str) -> str:
    """A post's own createdAt is whatever its author's app claims, so `time` is when a server saw it."""
    columns = {
        "time": time,
        GLOBAL_ID: f"{did} || '/' || {rkey}",
        "text": f"{record}.text",
        INLINE_TAGS: f"json_extract_string({record}.facets, '$[*].features[*].tag')",
        MORE_TAGS: f"json_extract_string({record}.tags, '$[*]')",
        "author": did,
        "language": f"{record}.langs",
        "link": f"'https://bsky.app/profile/' || {did} || '/post/' || {rkey}",
    }
    return f"unnest({_row(columns)})"


def _is_not_new_post(commit: str) -> str:
    return f"({commit}operation = 'create' AND {commit}collection = 'app.bsky.feed.post') IS NOT TRUE"


def _jetstream_v2(matches: Callable[[dict[str, Any]], bool], keys: Mapping[str, str], at: str) -> Platform:
    select = _bluesky_post(f"coalesce({at}witnessedAt, {at}time)", f"{at}did", f"{at}rkey", f"{at}record")
    return Platform(matches, keys, select, f"{at}did IS NULL", _is_not_new_post(at))


def _is_frame(entry: object) -> bool:
    return isinstance(entry, dict) and {"did", "seq", "time"} <= entry.keys()


_TWITTER_COUNTS = Platform(
    lambda entry: "tweet_count" in _page(entry),
    {"data": "STRUCT(start VARCHAR, tweet_count VARCHAR)[]", "__twarc": "STRUCT(url VARCHAR)"},
    """unnest(data, max_depth := 2),
        url_decode(replace(regexp_extract(__twarc.url, '(?:^|[?&])query=([^&]*)', 1), '+', ' ')) AS topic""",
    "data IS NULL",
    page="data",
)
_PLATFORMS = (
    Platform(  # Bluesky Jetstream v1
        lambda entry: {"did", "time_us"} <= entry.keys(),
        _text("did", "time_us") | {"commit": _struct(_COMMIT)},
        _bluesky_post("time_us", "did", '"commit".rkey', '"commit".record'),
        "did IS NULL",
        _is_not_new_post('"commit".'),
    ),
    _jetstream_v2(lambda entry: _is_frame(entry.get("payload")), {"payload": _struct(_FRAME)}, "payload."),
    _jetstream_v2(_is_frame, _FRAME, ""),
    Platform(  # Bluesky's views of posts, from searches and feeds
        lambda entry: {"uri", "record", "indexedAt"} <= entry.keys(),
        _text("uri", "indexedAt") | {"record": _RECORD},
        _bluesky_post("indexedAt", "split_part(uri, '/', 3)", "split_part(uri, '/', 5)", "record"),
        "uri IS NULL",
    ),
    _TWITTER_COUNTS,
    Platform(  # Twitter v2 pages
        lambda entry: _is_tweet(_page(entry)),
        {"data": f"{_struct(_V2_KEYS)}[]", "includes": _V2_INCLUDES},
        f"unnest(list_transform(data, lambda post: {_v2_post('post.')}), max_depth := 2)",
        "data IS NULL",
        page="data",
    ),
    Platform(  # Twitter v2 stream
        lambda entry: _is_tweet(entry.get("data")),
        {"data": _struct(_V2_KEYS), "includes": _V2_INCLUDES},
        f"unnest({_v2_post('data.')})",
        "data IS NULL",
    ),
    Platform(  # Twitter v2, flattened
        lambda entry: "created_at" in entry and bool({"referenced_tweets", "note_tweet"} & entry.keys()),
        _V2_KEYS,
        f"unnest({_v2_post('')})",
        "created_at IS NULL",
        "false",
    ),
    Platform(  # Twitter v1.1 search
        lambda entry: {"statuses", "search_metadata"} <= entry.keys(),
        {"statuses": f"{_struct(_V1_KEYS)}[]"},
        f"unnest(list_transform(statuses, lambda post: {_v1_post('post.')}), max_depth := 2)",
        "statuses IS NULL",
        page="statuses",
    ),
    Platform(  # Twitter v1.1
        lambda entry: (
            ("created_at" in entry and bool(_V1_MARKS & entry.keys()))
            or (len(entry) == 1 and next(iter(entry)) in _V1_EVENTS)
        ),
        _V1_KEYS,
        f"unnest({_v1_post('')})",
        "coalesce(created_at, id_str, id, text, full_text) IS NULL",
    ),
    Platform(  # Mastodon. An id is one server's.
        lambda entry: (
            {"created_at", "content"} <= entry.keys() and bool({"account", "reblog"} & entry.keys())
        ),
        _text("id", "uri", "created_at")
        | _TOOT
        | {
            "reblog": _struct(_TOOT),
            "account": "STRUCT(url VARCHAR, acct VARCHAR, id VARCHAR)",  # only the URL is the same everywhere
        },
        f"""created_at, if(contains(uri, ':'), uri, id) AS id, coalesce(reblog.content, content) AS text,
            json_extract_string(coalesce(reblog.tags, tags), '$[*].name') AS {identifier(INLINE_TAGS)},
            coalesce(account.url, account.acct, account.id) AS author,
            coalesce(reblog.language, language) AS language, coalesce(reblog.url, url) AS link""",
        "coalesce(created_at, content) IS NULL",
    ),
    Platform(  # Telegram's exports. A text with links or tags is a list of strings and objects.
        lambda entry: {"date", "type"} <= entry.keys() and bool({"date_unixtime", "from_id"} & entry.keys()),
        _text("id", "type", "date", "date_unixtime", "from_id", "text"),
        """coalesce(date_unixtime, date) AS time, id, from_id AS author,
            CASE WHEN prefix(text, '[') AND json_valid(text)
            THEN array_to_string(list_transform(
                json_extract(text, '$[*]'), lambda piece: coalesce(piece ->> 'text', piece ->> '$')), '')
            ELSE text END AS text""",
        "type IS NULL",
        "type IS DISTINCT FROM 'message'",
    ),
)


def _is_tweet(entry: object) -> bool:
    """Twitter v2 leaves out the time unless it is asked for, which makes a clear error later."""
    return (
        isinstance(entry, dict)
        and "text" in entry
        and ("created_at" in entry or "edit_history_tweet_ids" in entry)
    )


def find_platform(objects: Sequence[dict[str, Any]]) -> Platform | None:
    return next((platform for platform in _PLATFORMS if any(map(platform.matches, objects))), None)


def unwrap(table: Table, platform: Platform, also: Collection[str]) -> None:
    """Make a plain table of a platform's dump. It keeps the columns that `also` names."""
    kept = {name: table.types[name] for name in also if name in table.types and not platform.page}
    keys = kept | dict(platform.keys)
    table.declare(keys | error_keys(keys))
    is_error, event = f"({platform.is_blank}) AND {error_sql()}", identifier(IS_EVENT)
    flag = f"CASE WHEN {is_error} THEN NULL ELSE {platform.is_event or platform.is_blank} END AS {event}"
    # An error takes the place of a page, and needs a row to stand in.
    page = f"REPLACE (if({is_error}, [NULL], {platform.page}) AS {platform.page})" if platform.page else ""
    table.reshape(f"* {page}, {flag}")
    table.reshape(", ".join([platform.select, event, *map(identifier, kept)]), keeps_rows=not platform.page)
    if platform is _TWITTER_COUNTS:
        _name_queries(table)


def _name_queries(table: Table) -> None:
    """The counts of several queries go by the queries, which twarc records. Those of one go by the file."""
    query = """SELECT count(DISTINCT topic), count(*) - count(DISTINCT (topic, start)) FROM rows
        WHERE start IS NOT NULL"""
    queries, repeats = table.db.execute(query).fetchall()[0]
    if repeats:
        raise InputError(
            f"{table.file} has several counts for the same time, and nothing tells their queries apart: "
            "save each answer in a file that is named after its query"
        )
    if queries < 2:
        table.reshape("* EXCLUDE topic")
