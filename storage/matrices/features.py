"""Reading a dump of image features, a piece at a time, with the ids and labels inside it."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location
from firstsight.storage.matrices.arrays import Arrays, Stored, holds_arrays, open_arrays
from firstsight.storage.matrices.feature_columns import (
    FEATURES,
    IDS,
    LABELS,
    choose_columns,
    has_header,
    refuse_summary_row,
)
from firstsight.storage.matrices.labels import column_text
from firstsight.storage.tables.columns import find_column
from firstsight.storage.tables.numbers import number_columns, number_lists
from firstsight.storage.tables.table import Table, scan_table
from firstsight.storage.trends.topics import as_names

T = TypeVar("T")

MOST_DIMS = 8192
_BATCH_ROWS = 2048
_PIECE = 1 << 21  # numbers


@dataclass(frozen=True)
class Layout:
    """The columns or arrays that the user named. With `aside`, ids and labels may be in another file."""

    features: str | None = None
    ids: str | None = None
    labels: str | None = None
    aside: bool = False

    def find(self, names: Sequence[str], file: Location) -> tuple[str | None, str | None]:
        """Which of the names hold the ids and the labels."""

        def one(usual: Sequence[str], given: str | None, option: str) -> str | None:
            if given and self.aside:
                usual, given = [given, *usual], None
            return find_column(names, usual, file, given, option, required=False)

        return one(IDS, self.ids, "--id-column"), one(LABELS, self.labels, "--label-column")


class Piece(NamedTuple):
    """Some rows of a dump. `columns` are the features' names, if only their order ties them to others."""

    features: NDArray[Any]
    ids: NDArray[Any] | None
    labels: NDArray[Any] | None
    columns: Sequence[str] = ()


Pieces = Iterator[Piece]


def scan_features(file: Location, layout: Layout, work: Callable[[Pieces], T]) -> T:
    """`work` on the dump's pieces, which it may have to start over. Bad values are refused at the end."""
    if holds_arrays(file):
        with open_arrays(file) as arrays:
            pieces = _array_pieces(arrays, file, layout)
            return work(_checked(pieces, file, lambda rows: (f"row {row + 1}" for row in rows)))

    def scan(table: Table) -> T:
        pieces = _table_pieces(table, layout)
        return work(_checked(pieces, file, lambda rows: (place for place, _ in table.locate(rows))))

    return scan_table(file, scan, header=has_header(file))


def unfinite_rows(features: NDArray[Any]) -> NDArray[np.intp]:
    return np.flatnonzero(~np.isfinite(features).all(axis=1))


def unfinite_error(where: object, places: Collection[object], count: int | None = None) -> InputError:
    more = f" and {count - len(places):,} more" if count and count > len(places) else ""
    return InputError(
        f"{where}: features are NaN, infinite or missing in {', '.join(map(str, places))}{more}: "
        "mend or delete those rows"
    )


def _checked(pieces: Pieces, file: Location, places: Callable[[list[int]], Iterator[str]]) -> Pieces:
    rows = count = 0
    first: list[tuple[int, str]] = []
    for piece in pieces:
        if not 0 < (dims := piece.features.shape[1]) <= MOST_DIMS:
            raise InputError(
                f"{file} has {dims:,} features per image, and the limit is 1 to {MOST_DIMS:,}: "
                "check that each row is an image, or reduce the features"
            )
        bad = unfinite_rows(piece.features)
        for at in bad[: 5 - len(first)]:
            first.append((rows + int(at), "" if piece.ids is None else f' (id "{piece.ids[at]}")'))
        if piece.ids is not None and len(blank := np.flatnonzero(piece.ids == "")):
            raise InputError(f"{file} {next(places([rows + int(blank[0])]))}: the id is empty: give one")
        rows, count = rows + len(piece.features), count + len(bad)
        if not count:
            yield piece
    if count:
        found = places([row for row, _ in first])
        raise unfinite_error(
            file, [place + name for place, (_, name) in zip(found, first, strict=True)], count
        )
    if not rows:
        raise InputError(f"{file} holds no images: fetch it again, or leave it out")


def _array_pieces(arrays: Arrays, file: Location, layout: Layout) -> Pieces:
    members = arrays.members
    sides = layout.find(list(members), file)
    rest = [name for name in members if name not in sides]
    name = find_column(rest, FEATURES, file, layout.features, "--feature-column", required=len(rest) != 1)
    features = members[name or rest[0]]()
    ids, labels = (members[side]().text(f'{file}: "{side}"') if side else None for side in sides)
    counts = {side: len(text) for side, text in zip(sides, (ids, labels), strict=True) if text is not None}

    shape = features.shape
    if len(shape) == 1 and features.dtype.kind == "f":
        vector = features.read(...)[None]
        features = Stored(vector.shape, vector.dtype, vector.__getitem__)
    elif not features.is_numeric or len(shape) < 2 or sum(size != 1 for size in shape[1:]) > 1:
        raise InputError(
            f"{file} holds {features.dtype.name} of shape {shape}, not numbers of shape (image, feature): "
            "pass labels with --labels and ids with --ids, and save pictures as files in folders"
        )
    elif arrays.is_matlab and set(counts.values()) == {shape[1]} and shape[0] != shape[1]:
        features = features.transposed()  # a column per image, as MATLAB users often have it
    rows, dims = features.shape[0], math.prod(features.shape[1:])
    for side, count in counts.items():
        if count != rows:
            raise InputError(
                f'{file} has {rows:,} rows of features and {count:,} in "{side}": give one per row'
            )
    step = max(_PIECE // max(dims, 1), 1)
    for part in (slice(start, min(start + step, rows)) for start in range(0, rows, step)):
        values = features.read(part).reshape(part.stop - part.start, dims)
        yield Piece(
            _floats(values), None if ids is None else ids[part], None if labels is None else labels[part]
        )


def _table_pieces(table: Table, layout: Layout) -> Pieces:
    if None in layout.find(table.columns, table.file):  # JSON may leave a key out of its first objects
        table.declare_all_keys()
    ids, labels = layout.find(table.columns, table.file)
    ids, columns, guessed = choose_columns(table, layout.features, ids, labels)
    start, width, own_ids = 0, None, None
    for batch in _batches(table, [*columns, *filter(None, (ids, labels))]):

        def place(row: int, start: int = start) -> str:
            return table.place(start + row)

        if len(columns) == 1:
            values = number_lists(batch, columns[0], place, width)
        else:
            values = number_columns(batch, columns, place)
        if guessed and not start and not layout.features:
            _refuse_counters(values, columns, table.file)
        if table.format != "parquet":
            with np.errstate(over="ignore"):  # refused as infinite
                values = values.astype(np.float32)
        own_ids = column_text(batch, ids, table.file) if ids else None
        own_labels = column_text(batch, labels, table.file, as_names) if labels else None
        yield Piece(_floats(values), own_ids, own_labels, columns if guessed else ())
        start, width = start + len(values), values.shape[1]
    if table.dialect:
        refuse_summary_row(own_ids, table, start - 1)


def _batches(table: Table, columns: list[str]) -> Iterator[Any]:
    """Arrow reads Parquet a page at a time. DuckDB holds a row group, which may be a million images."""
    if table.format != "parquet":
        yield from table.batches(_BATCH_ROWS)
        return
    try:
        with pq.ParquetFile(table.path, buffer_size=1 << 16, pre_buffer=False) as file:
            yield from file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False)
    except (OSError, ValueError) as error:
        raise table.explain(error) from None


def _refuse_counters(values: NDArray[Any], columns: Sequence[str], file: Location) -> None:
    """A column of whole numbers among fractions is more likely a label or an index than a feature."""
    whole = (values == np.round(values)).all(axis=0)
    suspects = list(itertools.compress(columns, whole & (values != values[0]).any(axis=0)))
    if suspects and 2 * whole.sum() < len(whole):
        raise InputError(
            f"{file}: {format_list(suspects)} holds whole numbers, unlike the other features: name it with "
            "--label-column or --id-column, or pass --feature-column '*' if it is a feature"
        )


def _floats(values: NDArray[Any]) -> NDArray[Any]:
    size = min(values.dtype.itemsize, 8) if values.dtype.kind == "f" else 4
    return np.ascontiguousarray(values, f"f{size}")
