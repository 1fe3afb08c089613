"""A vector for each class name, from word vectors or a table of attributes."""

import difflib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.storage.arrays import holds_arrays, open_arrays
from firstsight.storage.class_names import name_key, name_words
from firstsight.storage.errors import InputError, some
from firstsight.storage.feature_columns import filled_columns
from firstsight.storage.labels import CLASS_NAMES, column_text
from firstsight.storage.locations import Location, PathLike
from firstsight.storage.numbers import number_columns, number_lists
from firstsight.storage.tables import Table, find_column, scan_table
from firstsight.storage.word_files import Entry, word_entries

Words = PathLike | Mapping[Any, Any]

_TABLE = re.compile(r"(?i)\.(csv|tsv|parquet|jsonl|ndjson|json)(\.\w+)?$")
_NAMES = ("class", "class_name", "name", "names", "label", "word", "words", "token", "category")
_VECTORS = ("vectors", "vector", "att", "attributes", "embeddings", "embedding")
_MOST_CANDIDATES = 20_000  # per initial; vector files list the common words first
_MOST_SUGGESTED = 50


def class_vectors(words: Words, names: Sequence[str]) -> NDArray[np.float64]:
    """Shape (name, dim): the vector of the whole name in any spelling, or else the mean of its words'."""
    where = "the word vectors" if isinstance(words, Mapping) else str(Location.of(words))
    keys = {key for name in names for key in (*_whole_keys(name), *name_key(name).split())}
    firsts = {key.partition(" ")[0] for key in keys}
    spellings: dict[str, dict[str, Callable[[], NDArray[Any]]]] = {}
    for token, vector in _entries(words, lambda start: name_key(start).partition(" ")[0] in firsts):
        if (key := name_key(token)) in keys:
            spellings.setdefault(key, {}).setdefault(token, vector)

    def look_up(name: str) -> NDArray[Any] | None:
        for found in filter(None, map(spellings.get, _whole_keys(name))):
            best = next(token for token in (name, name.lower(), *found) if token in found)
            return np.asarray(found[best](), np.float64)
        return None

    vectors, missing = [], []
    for name in names:
        parts = [whole] if (whole := look_up(name)) is not None else list(map(look_up, name_words(name)))
        known = [part for part in parts if part is not None]
        if known and len(known) == len(parts):
            vectors.append(known)
        else:
            missing.append(name)
    if missing:
        raise InputError(
            f"{where}: no vector for {_with_suggestions(missing, words)}. "
            "Rename the classes, or add their vectors"
        )
    if len(shapes := {part.shape for parts in vectors for part in parts}) > 1 or len(min(shapes)) != 1:
        raise InputError(
            f"{where}: vectors have shapes {some(sorted(shapes))}: give flat lists of one length"
        )
    matrix = np.array([np.mean(parts, axis=0) for parts in vectors])
    if void := [
        n for n, row in zip(names, matrix, strict=True) if not (np.isfinite(row).all() and row.any())
    ]:
        raise InputError(
            f"{where}: the vector of {some(void, 50)} is all zeros, or has gaps: give a real one"
        )
    return matrix


def _whole_keys(name: str) -> tuple[str, str]:
    return name_key(name), name_key(name).replace(" ", "")


def _with_suggestions(missing: Sequence[str], words: Words) -> str:
    """Reads the vocabulary again, which is cheaper than keeping it every time."""
    hinted = {name: name_key(name) for name in missing[:_MOST_SUGGESTED]}
    pools: dict[str, list[str]] = {word[0]: [] for key in hinted.values() for word in key.split()}
    for token, _ in _entries(words, lambda start: start[:1].casefold() in pools):
        if len(pool := pools.get(token[:1].casefold(), [])) < _MOST_CANDIDATES:
            pool.append(token)

    def describe(name: str) -> str:
        parts = hinted.get(name, "").split()
        pool = {token.casefold(): token for word in parts for token in pools[word[0]]}
        close = [*(word for word in parts if word in pool), *difflib.get_close_matches(" ".join(parts), pool)]
        hints = [pool[key] for key in dict.fromkeys(close)][:3]
        return f'"{name}" (close: {some(hints)})' if hints else f'"{name}"'

    return ", ".join(map(describe, missing))


def _entries(words: Words, starts: Callable[[str], bool]) -> Iterator[Entry]:
    if isinstance(words, Mapping):
        return ((str(name), partial(np.asarray, vector)) for name, vector in words.items())
    file = Location.of(words)
    if holds_arrays(file):
        names, vectors = _array_attributes(file)
    elif _TABLE.search(file.name):
        names, vectors = scan_table(file, _table_attributes)
    else:
        return word_entries(file, starts)
    first: dict[str, NDArray[Any]] = {}
    for name, vector in zip(names, vectors, strict=True):
        if not np.array_equal(first.setdefault(name, vector), vector, equal_nan=True):
            raise InputError(f'{file} has different rows for "{name}": keep one')
    return _entries(first, starts)


def _array_attributes(file: Location) -> tuple[NDArray[Any], NDArray[Any]]:
    with open_arrays(file) as arrays:
        members = arrays.members
        if not (names := find_column(list(members), (CLASS_NAMES, *_NAMES), file, required=False)) or not (
            vectors := find_column(list(members), _VECTORS, file, required=False)
        ):
            raise InputError(f'{file} holds {some(members)}: class vectors need arrays "names" and "vectors"')
        text, matrix = members[names]().text(str(file)), members[vectors]().read(...)
    matrix = matrix.T if names == CLASS_NAMES else matrix
    if matrix.ndim != 2 or len(matrix) != len(text):
        raise InputError(
            f'{file} has {len(text)} names and "{vectors}" of shape {matrix.shape}: give a row each'
        )
    return text, matrix


def _table_attributes(table: Table) -> tuple[NDArray[Any], NDArray[Any]]:
    """A row per class: its name, in a column of a usual name or else the first, and its numbers."""
    name = find_column(table.columns, _NAMES, table.file, required=False) or table.columns[0]
    counters = ("id", "index", "class_id", "Unnamed: 0", "column0")
    columns = [
        c for c in filled_columns(table) if c != name and not find_column([c], counters, "", required=False)
    ]
    batches = table.rows.to_arrow_table().combine_chunks().to_batches()
    if not columns or not batches:
        raise InputError(
            f"{table.file} has no attributes: give a header, then a row of name and numbers per class"
        )
    if len(columns) == 1:
        vectors = number_lists(batches[0], columns[0], table.place, None)
    else:
        vectors = number_columns(batches[0], columns, table.place)
    return column_text(batches[0], name, table.file), vectors
