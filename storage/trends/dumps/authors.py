"""Who wrote each post in a table, and in which language."""

from collections.abc import Sequence

from firstsight.storage.errors import InputError, format_list
from firstsight.storage.tables.sql import identifier, literal
from firstsight.storage.tables.table import Table

AUTHOR_NAMES = (
    *("author_id", "user_id_str", "user_id", "account_id", "author_did", "did", "sender_id", "from_id"),
    *("author", "username", "screen_name", "user_screen_name", "author_username", "author_handle", "handle"),
    *("user", "account", "acct", "author_name", "sender", "from_user", "by", "outlet", "publisher"),
)
"""The usual names of the column. Ids come first, because a name can change."""

_LANGUAGE_NAMES = ("language", "lang", "langs", "languages", "language_code", "tweet_language")
_IN_OBJECT = ("id_str", "id", "did", "username", "screen_name", "handle", "acct", "name")
_NOBODY = ("na", "n/a", "nan", "null", "none", "[deleted]", "[removed]", "anonymous", "unknown", "-")
# ISO 639's codes for undetermined and for no language, and its private range, which X uses for bare links.
_NO_LANGUAGE = "und|zxx|mis|mul|q[a-t][a-z]|nan|null|none|unknown|"


def author_sql(table: Table, column: str | None) -> str:
    """SQL for each post's author in one spelling, or null if it is unknown."""
    if column is None:
        return "NULL::VARCHAR"
    is_struct = table.types[column].startswith("STRUCT")
    cell = f"to_json({identifier(column)})::VARCHAR" if is_struct else table.text(column)
    if is_struct or any(value.startswith('{"') for value in table.sample(column)):
        keys = ", ".join(f"json_extract_string({cell}, '{key}')" for key in _IN_OBJECT)
        cell = f"CASE WHEN prefix({cell}, '{{') AND json_valid({cell}) THEN coalesce({keys}) ELSE {cell} END"
    name = f"lower(trim({cell}, ' @'))"
    # A data frame with a missing id writes the others as floats.
    return f"CASE WHEN suffix({name}, '.0') THEN {name}[:-3] WHEN {name} NOT IN {_NOBODY} THEN {name} END"


def other_language_sql(table: Table, wanted: Sequence[str]) -> str:
    """SQL for whether a post is marked with languages, none of which is wanted. ``en-GB`` is ``en``."""
    if (column := table.find(_LANGUAGE_NAMES)) is None:
        raise InputError(
            f'{table.file} has no "language" or "lang" column, only {format_list(table.columns, 12)}: '
            "add one, or leave out --language"
        )
    codes = rf"regexp_extract_all(lower({table.text(column)}), '([a-z]+)[-\w]*', 1)"
    named = f"list_filter({codes}, lambda code: NOT regexp_full_match(code, '{_NO_LANGUAGE}'))"
    is_wanted = f"list_has_any({codes}, [{', '.join(map(literal, wanted))}])"
    return f"coalesce(len({named}) > 0 AND NOT {is_wanted}, false)"
