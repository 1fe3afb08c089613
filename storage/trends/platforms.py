"""Dumps as the platforms' own APIs give them, reshaped into plain tables of posts or counts."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from firstsight.storage.tables.sql import identifier
from firstsight.storage.tables.table import Table

IS_EVENT = "not a post"
"""A column that is true in the rows for likes, deletions and other events."""


@dataclass(frozen=True)
class _Platform:
    """One platform's JSON, which `matches` recognises from an object.

    `select` and `is_event` are SQL over the `keys`, which map to DuckDB types. If `paged`, one object holds
    many rows.
    """

    matches: Callable[[dict[str, Any]], bool]
    keys: Mapping[str, str]
    select: str
    is_event: str = "false"
    paged: bool = False


def _text(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, "VARCHAR")


def _page(entry: dict[str, Any]) -> dict[str, Any]:
    """The first row of a Twitter v2 page."""
    data = entry.get("data")
    return data[0] if isinstance(data, list) and data and isinstance(data[0], dict) else {}


_RECORD = "STRUCT(text VARCHAR, langs VARCHAR)"
_COMMIT = f"STRUCT(operation VARCHAR, collection VARCHAR, rkey VARCHAR, record {_RECORD})"
_TWEET_LINK = "'https://x.com/i/status/' || "
# A retweet's own text is cut short, so the original's is used wherever the dump has it.
_V1_TEXT = "text VARCHAR, full_text VARCHAR, extended_tweet STRUCT(full_text VARCHAR)"
_V1_KEYS = _text("id", "id_str", "created_at", "text", "full_text", "lang") | {
    "user": "STRUCT(id VARCHAR, id_str VARCHAR, screen_name VARCHAR)",
    "extended_tweet": "STRUCT(full_text VARCHAR)",
    "retweeted_status": f"STRUCT({_V1_TEXT})",
}
_V1_MARKS = {"id_str", "retweeted_status", "extended_tweet"}
_V1_EVENTS = ("delete", "limit", "scrub_geo", "status_withheld", "user_withheld", "disconnect", "warning")
_V2_NOTE = "STRUCT(text VARCHAR)"
_V2_LINKS = f"STRUCT(type VARCHAR, id VARCHAR, text VARCHAR, note_tweet {_V2_NOTE})[]"
_V2_POST = (
    f"STRUCT(id VARCHAR, created_at VARCHAR, text VARCHAR, note_tweet {_V2_NOTE}, "
    f"referenced_tweets {_V2_LINKS}, author_id VARCHAR, lang VARCHAR)"
)
_V2_INCLUDES = f"STRUCT(tweets {_V2_POST}[])"


def _v1_post(post: str) -> str:
    keys = ("extended_tweet.full_text", "full_text", "text")
    text = ", ".join(post + whose + key for whose in ("retweeted_status.", "") for key in keys)
    known_as = f"coalesce({post}id_str, {post}id)"
    author = ", ".join(f'{post}"user".{key}' for key in ("id_str", "id", "screen_name"))
    return f"""{{'created_at': {post}created_at, 'id': {known_as}, 'text': coalesce({text}),
        'author': coalesce({author}), 'language': {post}lang, 'link': {_TWEET_LINK}{known_as}}}"""


def _retweeted(links: str) -> str:
    return f"list_filter({links}, lambda link: link.type = 'retweeted')[1]"


def _v2_post(post: str) -> str:
    link = _retweeted(f"{post}.referenced_tweets")
    original = f"list_filter(includes.tweets, lambda other: other.id = {link}.id)[1]"
    text = f"coalesce({original}.note_tweet.text, {original}.text, {post}.note_tweet.text, {post}.text)"
    return f"""{{'created_at': {post}.created_at, 'id': {post}.id, 'text': {text},
        'author': {post}.author_id, 'language': {post}.lang, 'link': {_TWEET_LINK}{post}.id}}"""


_PLATFORMS = (
    _Platform(  # Bluesky Jetstream. A post's own createdAt is whatever its author's app claims.
        lambda entry: {"did", "time_us"} <= entry.keys(),
        _text("did", "time_us") | {"commit": _COMMIT},
        """time_us, did || '/' || "commit".rkey AS id, "commit".record.text AS text, did AS author,
            "commit".record.langs AS language,
            'https://bsky.app/profile/' || did || '/post/' || "commit".rkey AS link""",
        """("commit".operation = 'create' AND "commit".collection = 'app.bsky.feed.post') IS NOT TRUE""",
    ),
    _Platform(  # Twitter v2 counts
        lambda entry: "tweet_count" in _page(entry),
        {"data": "STRUCT(start VARCHAR, tweet_count VARCHAR)[]"},
        "unnest(data, recursive := true)",
        paged=True,
    ),
    _Platform(  # Twitter v2 pages
        lambda entry: "text" in _page(entry),
        {"data": f"{_V2_POST}[]", "includes": _V2_INCLUDES},
        f"unnest(list_transform(data, lambda post: {_v2_post('post')}), recursive := true)",
        paged=True,
    ),
    _Platform(  # Twitter v2 stream
        lambda entry: isinstance(entry.get("data"), dict) and "text" in entry["data"],
        {"data": _V2_POST, "includes": _V2_INCLUDES},
        f"unnest({_v2_post('data')})",
        "data IS NULL",
    ),
    _Platform(  # Twitter v2, flattened
        lambda entry: "created_at" in entry and bool({"referenced_tweets", "note_tweet"} & entry.keys()),
        _text("id", "created_at", "text", "author_id", "lang")
        | {"note_tweet": _V2_NOTE, "referenced_tweets": _V2_LINKS},
        f"""created_at, id, coalesce({_retweeted("referenced_tweets")}.note_tweet.text,
            {_retweeted("referenced_tweets")}.text, note_tweet.text, text) AS text,
            author_id AS author, lang AS language, {_TWEET_LINK}id AS link""",
    ),
    _Platform(  # Twitter v1.1 search
        lambda entry: {"statuses", "search_metadata"} <= entry.keys(),
        {"statuses": f"STRUCT({', '.join(map(' '.join, _V1_KEYS.items()))})[]"},
        f"unnest(list_transform(statuses, lambda post: {_v1_post('post.')}), recursive := true)",
        paged=True,
    ),
    _Platform(  # Twitter v1.1
        lambda entry: (
            ("created_at" in entry and bool(_V1_MARKS & entry.keys()))
            or (len(entry) == 1 and next(iter(entry)) in _V1_EVENTS)
        ),
        _V1_KEYS,
        f"unnest({_v1_post('')})",
        "coalesce(created_at, id_str, id, text, full_text) IS NULL",
    ),
    _Platform(  # Mastodon. Its text is HTML, with markup between a # and its word.
        lambda entry: (
            {"created_at", "content"} <= entry.keys() and bool({"account", "reblog"} & entry.keys())
        ),
        _text("id", "created_at", "content", "language", "url")
        | {
            "reblog": "STRUCT(content VARCHAR, language VARCHAR, url VARCHAR)",
            "account": "STRUCT(url VARCHAR, acct VARCHAR, id VARCHAR)",  # only the URL is the same everywhere
        },
        """created_at, id, regexp_replace(regexp_replace(
            coalesce(reblog.content, content), '</?span[^>]*>', '', 'g'), '<[^>]*>', ' ', 'g') AS text,
            coalesce(account.url, account.acct, account.id) AS author,
            coalesce(reblog.language, language) AS language, coalesce(reblog.url, url) AS link""",
        "coalesce(created_at, content) IS NULL",
    ),
)


def unwrap(table: Table, also: Collection[str]) -> None:
    """If the table is a platform's dump, make it a plain one. It keeps the columns that `also` names."""
    platform = next((p for p in _PLATFORMS if any(map(p.matches, table.objects))), None)
    if platform:
        kept = {name: table.types[name] for name in also if name in table.types and not platform.paged}
        table.declare(kept | dict(platform.keys))
        columns = [platform.select, f"{platform.is_event} AS {identifier(IS_EVENT)}", *map(identifier, kept)]
        table.reshape(", ".join(columns), keeps_rows=not platform.paged)
