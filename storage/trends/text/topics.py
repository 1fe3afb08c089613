"""Folding the case and Unicode form of topics, and finding a watchlist's words in posts."""

import unicodedata
from collections.abc import Callable, Sequence

import pyarrow as pa

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.files.staging import read_lines
from firstsight.storage.tables.sql import Database, literal

MAX_WATCHED = 20_000  # a judgement: each entry gets a row in the counts store

URL = r"(?i:https?://|www\.|\w\.[a-z]{2,}/)[!-~\pL\pM\pN]*"
# In scripts that are written without spaces, a word may start at any letter.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\x{30FC}"
_TOKEN = rf"[{_UNSPACED}]|(?:[^\PL{_UNSPACED}]|[\pM\p{{Nd}}_])+|\S"


def fold(text: str) -> str:
    """One spelling for all cases and Unicode forms.

    >>> fold("Stra\\u00dfe") == fold("STRASSE")
    True
    """
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    # Turkish capital İ folds to i with a second dot. The selector only asks for an emoji's look.
    return folded.replace("i\u0307", "i").replace("\ufe0f", "")


def fold_typed(name: str) -> str:
    """A topic as someone has typed it, as it is stored.

    >>> fold_typed(" #\\u0130stanbul")
    'istanbul'
    """
    return fold(name).strip().lstrip("#")


def watched_sql(
    db: Database, text: str, watchlist: Sequence[str], restore: Callable[[pa.Array], pa.Array]
) -> str:
    """SQL for the list of the words and phrases that a text holds whole, outside URLs.

    `restore` undoes what an export did to the texts. It is applied to the phrases too.
    """
    _register_fold(db)
    db.create_function(
        "restored", lambda texts: restore(texts.combine_chunks()), ["VARCHAR"], "VARCHAR", type="arrow"
    )  # type: ignore
    by_start: dict[str, list[tuple[list[str], str]]] = {}
    query = f"SELECT {_tokens('restored(phrase)')}, phrase FROM (SELECT unnest(?) AS phrase)"
    for tokens, phrase in db.execute(query, [list(watchlist)]).fetchall():
        if tokens:  # markup such as <br> is taken out of every text, and so is never found
            by_start.setdefault(tokens[0], []).append((tokens, phrase))

    def found(tokens: list[str]) -> list[str]:
        starts = ((at, entry) for at, token in enumerate(tokens) for entry in by_start.get(token, ()))
        return list({phrase for at, (words, phrase) in starts if tokens[at : at + len(words)] == words})

    def watched(texts: pa.ChunkedArray) -> pa.Array:
        return pa.array([found(tokens) for tokens in texts.to_pylist()], pa.list_(pa.string()))

    db.create_function("watched", watched, ["VARCHAR[]"], "VARCHAR[]", type="arrow")  # type: ignore
    plain = f"regexp_replace(restored({text}), {literal(URL)}, ' ', 'g')"
    return f"watched(list_transform([{plain}], lambda plain: {_tokens('plain')})[1])"  # restores it once


def read_watchlist(file: Location) -> tuple[str, ...]:
    """The folded words and phrases in a text file, one a line."""
    lines = read_lines(file, "--watchlist names a file with a word or phrase on each line")
    phrases = {" ".join(fold(line).split()) for line in lines} - {""}
    if not 0 < len(phrases) <= MAX_WATCHED:
        raise InputError(f"{file} holds {len(phrases):,} words or phrases: list from 1 to {MAX_WATCHED:,}")
    return tuple(sorted(phrases))


def _tokens(text: str) -> str:
    return f"regexp_extract_all({_folded(text)}, '{_TOKEN}')"


def _folded(text: str) -> str:
    return f"CASE WHEN strlen({text}) = length({text}) THEN lower({text}) ELSE fold({text}) END"


def _register_fold(db: Database) -> None:
    def fold_all(texts: pa.ChunkedArray) -> pa.Array:
        coded = texts.combine_chunks().dictionary_encode()
        return pa.array(map(fold, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)

    db.create_function("fold", fold_all, ["VARCHAR"], "VARCHAR", type="arrow")  # type: ignore
