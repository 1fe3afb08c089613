"""A vector for each class name, from word vectors or a table of attributes."""

import difflib
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.images.word_files import Entry, word_entries
from firstsight.storage.matrices.arrays import Arrays, holds_arrays
from firstsight.storage.matrices.class_names import name_key, name_words
from firstsight.storage.matrices.labels import CLASS_NAMES
from firstsight.storage.matrices.reader import column_text, scan_matrix
from firstsight.storage.tables.columns import find_column, require_column
from firstsight.storage.tables.numbers import read_numbers
from firstsight.storage.tables.table import Table, read_table

Words = PathLike | Mapping[Any, Any]

_TABLE = re.compile(r"(?i)\.(csv|tsv|parquet|jsonl|ndjson|json)(\.\w+)?$")
_NAMES = ("class", "class_name", "name", "names", "label", "word", "words", "token", "category")
_VECTORS = ("vectors", "vector", "att", "attributes", "embeddings", "embedding")
_DESCRIPTIONS = ("description", "descriptions", "text", "caption", "prompt")
_MAX_CANDIDATES = 20_000  # words to consider, as vector files list the common ones first; a judgement
_MAX_SUGGESTED = 50  # missing names that get suggestions, which are slow to find; a judgement


def class_vectors(words: Words, names: Sequence[str]) -> NDArray[np.float64]:
    """Shape (name, dim): the vector of the whole name in any spelling, or else the mean of its words'."""
    found = _look_up(words, names)
    if missing := [name for name in names if name not in found]:
        _refuse_uris(words)
        raise InputError(
            f"{_where(words)}: no vector for {_with_suggestions(missing, words)}. "
            "Rename the classes, or add their vectors"
        )
    matrix = _matrix([found[name] for name in names], words)
    if bad := [name for name, usable in zip(names, _is_usable(matrix), strict=True) if not usable]:
        raise InputError(
            f"{_where(words)}: the vector of {format_list(bad, 50)} is all zeros, or has gaps: "
            "give a real one"
        )
    return matrix


def without_vectors(words: Words, names: Sequence[str]) -> list[str]:
    """Those of the names for which `class_vectors` would find no vector."""
    found = _look_up(words, names)
    return [name for name in names if name not in found]


def vocabulary_vectors(words: Words, wanted: Sequence[str] | None) -> tuple[list[str], NDArray[np.float64]]:
    """Those of the wanted words that have a vector, or else the file's first ones; and their vectors."""
    if wanted is None:
        first = itertools.islice(_entries(words, lambda _: True), _MAX_CANDIDATES)
        found = {token: [np.asarray(vector(), np.float64)] for token, vector in first}
    elif not (found := _look_up(words, wanted)):
        raise InputError(
            f"{_where(words)}: no vector for any word of the vocabulary, such as {format_list(wanted, 3)}"
        )
    matrix = _matrix(list(found.values()), words)
    usable = _is_usable(matrix)
    return list(itertools.compress(found, usable)), matrix[usable]


def read_descriptions(file: Location) -> dict[str, str]:
    """From a table with a column of class names and one of descriptions."""
    table = read_table(file)
    columns = (require_column(table.column_names, usual, file) for usual in (_NAMES, _DESCRIPTIONS))
    found: dict[str, str] = {}
    for name, text in zip(*(column_text(table, column, file).tolist() for column in columns), strict=True):
        if text and found.setdefault(name_key(name), text) != text:
            raise InputError(f'{file} has different rows for "{name}": keep one')
    if not found:
        raise InputError(f"{file} has no descriptions: give a row of class and description for each")
    return found


def _refuse_uris(words: Words) -> None:
    """ConceptNet Numberbatch's multilingual file names each word by a URI, which no class name matches."""
    for token, _ in itertools.islice(_entries(words, lambda _: True), 1):
        if re.match(r"/c/[a-z]{2,3}/", token):
            raise InputError(
                f'{_where(words)} has ConceptNet URIs such as "{token}" in place of words: give the file for '
                'one language, such as numberbatch-en, or keep the lines that start "/c/en/" and cut that off'
            )


def _where(words: Words) -> str:
    return "the word vectors" if isinstance(words, Mapping) else str(Location.of(words))


def _look_up(words: Words, names: Sequence[str]) -> dict[str, list[NDArray[Any]]]:
    """For each name that has them, its own vector or those of all its words."""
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

    vectors = {}
    for name in names:
        parts = [whole] if (whole := look_up(name)) is not None else list(map(look_up, name_words(name)))
        known = [part for part in parts if part is not None]
        if known and len(known) == len(parts):
            vectors[name] = known
    return vectors


def _matrix(vectors: Sequence[Sequence[NDArray[Any]]], words: Words) -> NDArray[np.float64]:
    if len(shapes := {part.shape for parts in vectors for part in parts}) > 1 or len(min(shapes)) != 1:
        raise InputError(
            f"{_where(words)}: vectors have shapes {format_list(sorted(shapes))}: "
            "give flat lists of one length"
        )
    return np.array([sum(parts) / len(parts) for parts in vectors])


def _is_usable(matrix: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.isfinite(matrix).all(axis=1) & matrix.any(axis=1))


def _whole_keys(name: str) -> tuple[str, str]:
    return name_key(name), name_key(name).replace(" ", "")


def _with_suggestions(missing: Sequence[str], words: Words) -> str:
    """The missing names, each with similar words. Only this error needs the vocabulary, so it is reread."""
    hinted = {name: name_key(name) for name in missing[:_MAX_SUGGESTED]}
    pools: dict[str, list[str]] = {word[0]: [] for key in hinted.values() for word in key.split()}
    for token, _ in _entries(words, lambda start: start[:1].casefold() in pools):
        if len(pool := pools.get(token[:1].casefold(), [])) < _MAX_CANDIDATES:
            pool.append(token)

    def describe(name: str) -> str:
        parts = hinted.get(name, "").split()
        pool = {token.casefold(): token for word in parts for token in pools[word[0]]}
        close = [*(word for word in parts if word in pool), *difflib.get_close_matches(" ".join(parts), pool)]
        hints = [pool[key] for key in dict.fromkeys(close)][:3]
        return f'"{name}" (close: {format_list(hints)})' if hints else f'"{name}"'

    return ", ".join(map(describe, missing))


def _entries(words: Words, starts: Callable[[str], bool]) -> Iterator[Entry]:
    if isinstance(words, Mapping):
        return ((str(name), partial(np.asarray, vector)) for name, vector in words.items())
    file = Location.of(words)
    if not (holds_arrays(file) or _TABLE.search(file.name)):
        return word_entries(file, starts)
    names, vectors = scan_matrix(file, partial(_array_attributes, file), _table_attributes)
    first: dict[str, NDArray[Any]] = {}
    for name, vector in zip(names, vectors, strict=True):
        if not np.array_equal(first.setdefault(name, vector), vector, equal_nan=True):
            raise InputError(f'{file} has different rows for "{name}": keep one')
    return _entries(first, starts)


def _array_attributes(file: Location, arrays: Arrays) -> tuple[NDArray[Any], NDArray[Any]]:
    names, vectors = (find_column(list(arrays), usual, file) for usual in ((CLASS_NAMES, *_NAMES), _VECTORS))
    if not (names and vectors):
        raise InputError(
            f'{file} holds {format_list(arrays)}: class vectors need arrays "names" and "vectors"'
        )
    text, matrix = arrays[names]().text(str(file)), arrays[vectors]().read(...)
    matrix = matrix.T if names == CLASS_NAMES else matrix
    if matrix.ndim != 2 or len(matrix) != len(text):
        raise InputError(
            f'{file} has {len(text)} names and "{vectors}" of shape {matrix.shape}: give a row each'
        )
    return text, matrix


def _table_attributes(table: Table) -> tuple[NDArray[Any], NDArray[Any]]:
    """A row per class: its name, in a column of a usual name or else the first, and its numbers."""
    name = table.find(_NAMES) or table.columns[0]
    counters = ("id", "index", "class_id", "Unnamed: 0", "column0")
    columns = [c for c in table.filled_columns() if c != name and not find_column([c], counters, table.file)]
    batches = table.rows.to_arrow_table().combine_chunks().to_batches()
    if not columns or not batches:
        raise InputError(
            f"{table.file} has no attributes: give a header, then a row of name and numbers per class"
        )
    return column_text(batches[0], name, table.file), read_numbers(batches[0], columns, table.place)
