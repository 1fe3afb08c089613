"""Reading a dump of image features as a matrix, with the ids and labels inside it."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location
from firstsight.storage.matrices import reader
from firstsight.storage.matrices.arrays import Arrays, array_text, in_memory
from firstsight.storage.matrices.hugging_face import path_field
from firstsight.storage.matrices.reader import BATCH_ROWS, LABELS, Rows
from firstsight.storage.matrices.ts_files import is_ts_file, ts_rows
from firstsight.storage.tables.columns import find_column, require_column
from firstsight.storage.tables.table import Table

log = logging.getLogger(__name__)
T = TypeVar("T")

MAX_DIMS = 8192  # a judgement: wider rows suggest raw pixels, or a matrix that is transposed

# Usual names of columns and arrays, in order of preference.
FEATURES = (
    *("features", "feature", "embeddings", "embedding", "vectors", "vector"),
    *("feats", "feat", "emb", "image_embeds", "x", "data"),
)
IDS = (
    *("id", "ids", "image_id", "image_ids", "img_id", "image", "image_name", "image_path", "image_files"),
    *("filename", "filenames", "filepath", "file", "files", "path", "paths", "key", "keys", "url", "img"),
)
_NUMBERED = re.compile(r"(.*?)(\d+)")


@dataclass(frozen=True)
class ColumnOptions:
    """The columns or arrays that the user named. `aside` means that another file has ids or labels."""

    features: str | None = None
    ids: str | None = None
    labels: str | None = None
    aside: bool = False
    groups: str | None = None

    def find(self, names: Sequence[str], file: Location) -> tuple[str | None, str | None]:
        """Which of the names hold the ids and the labels."""

        def one(usual: Sequence[str], given: str | None, option: str) -> str | None:
            if given and self.aside:
                usual, given = [given, *usual], None
            return find_column(names, usual, file, given, option)

        return one(IDS, self.ids, "--id-column"), one(LABELS, self.labels, "--label-column")

    def without_groups(self, names: Sequence[str], file: Location) -> list[str]:
        """The names less that of the groups, which are read apart and are no feature."""
        groups = find_column(names, [self.groups], file) if self.groups else None
        return [name for name in names if name != groups]


def scan_features(file: Location, options: ColumnOptions, work: Callable[[Iterator[Rows]], T]) -> T:
    """Call `work` on the dump's batches, perhaps twice. NaN and infinities are refused at the end."""

    def from_rows(batches: Iterator[Rows]) -> T:
        return work(_checked(batches, file, lambda rows: (f"row {row + 1}" for row in rows)))

    def from_table(table: Table) -> T:
        batches = _table_rows(table, options)
        return work(_checked(batches, file, lambda rows: (place for place, _ in table.locate(rows))))

    if is_ts_file(file):
        return from_rows(ts_rows(file))
    return reader.scan_matrix(file, lambda arrays: from_rows(_array_rows(arrays, file, options)), from_table)


def nonfinite_rows(features: NDArray[Any]) -> NDArray[np.intp]:
    return np.flatnonzero(~np.isfinite(features).all(axis=1))


def nonfinite_error(where: object, places: Collection[object], count: int | None = None) -> InputError:
    more = f" and {count - len(places):,} more" if count and count > len(places) else ""
    return InputError(
        f"{where}: features are NaN, infinite or missing in {', '.join(map(str, places))}{more}: "
        "mend or delete those rows"
    )


def _checked(
    batches: Iterable[Rows], file: Location, locate: Callable[[list[int]], Iterator[str]]
) -> Iterator[Rows]:
    """The batches as floats, up to the first with a bad value. The rest are read to count the bad rows."""
    start = bad_count = 0
    shown: dict[int, str] = {}
    for rows in batches:
        size = min(rows.values.itemsize, 8) if rows.values.dtype.kind == "f" else 4
        values = np.ascontiguousarray(rows.values, f"f{size}").reshape(len(rows.values), -1)
        if not 0 < values.shape[1] <= MAX_DIMS:
            raise InputError(
                f"{file} has {values.shape[1]:,} features per image, and the limit is 1 to {MAX_DIMS:,}: "
                "check that each row is an image, or reduce the features"
            )
        bad = nonfinite_rows(values)
        for at in bad[: 5 - len(shown)]:
            shown[start + int(at)] = "" if rows.ids is None else f' (id "{rows.ids[at]}")'
        if rows.ids is not None and len(blank := np.flatnonzero(rows.ids == "")):
            raise InputError(f"{rows.place(int(blank[0]))}: the id is empty: give one")
        start, bad_count = start + len(values), bad_count + len(bad)
        if not bad_count:
            yield rows._replace(values=values)
    if bad_count:
        places = zip(locate(list(shown)), shown.values(), strict=True)
        raise nonfinite_error(file, [place + name for place, name in places], bad_count)
    if not start:
        raise InputError(f"{file} holds no images: fetch it again, or leave it out")


def _array_rows(arrays: Arrays, file: Location, options: ColumnOptions) -> Iterator[Rows]:
    named = options.find(list(arrays), file)
    rest = options.without_groups([name for name in arrays if name not in named], file)
    usual = rest if len(rest) == 1 else FEATURES
    features = arrays[require_column(rest, usual, file, options.features, "--feature-column")]()
    ids, labels = (array_text(arrays, name, file) for name in named)
    counts = {name: len(text) for name, text in zip(named, (ids, labels), strict=True) if text is not None}

    shape = features.shape
    if len(shape) == 1 and features.dtype.kind == "f":
        features = in_memory(features.read(...)[None])
    elif not features.is_numeric or len(shape) < 2 or sum(size != 1 for size in shape[1:]) > 1:
        raise InputError(
            f"{file} holds {features.dtype.name} of shape {shape}, not numbers of shape (image, feature): "
            "pass labels with --labels and ids with --ids, and save pictures as files in folders"
        )
    elif features.is_matlab and set(counts.values()) == {shape[1]} and shape[0] != shape[1]:
        features = features.transposed()  # a column per image, as MATLAB users often have it
    for name, count in counts.items():
        if count != (rows := features.shape[0]):
            raise InputError(
                f'{file} has {rows:,} rows of features and {count:,} in "{name}": give one per row'
            )
    return reader.array_rows(features, ids, labels, file)


def _table_rows(table: Table, options: ColumnOptions) -> Iterator[Rows]:
    reader.refuse_skipped_row(table, "a row of features", "mend or delete the line")
    if None in options.find(table.columns, table.file):  # JSON may leave a key out of its first objects
        table.declare_all_keys()
    ids, labels = options.find(table.columns, table.file)
    ids, rest = reader.value_columns(table, ids, labels)
    columns, is_guess = _feature_columns(table, options.without_groups(rest, table.file), options.features)
    field = path_field(table, ids) if ids else None
    batches = _arrow_batches(table, [*columns, *filter(None, (field, labels))])
    ids = ids if field else None
    for number, rows in enumerate(reader.table_rows(table, batches, columns, ids, labels)):
        if is_guess and not number and not options.features:
            _refuse_counters(rows.values, columns, table.file)
        with np.errstate(over="ignore"):  # refused as infinite
            values = rows.values if table.format == "parquet" else rows.values.astype(np.float32)
        yield rows._replace(values=values, columns=columns if is_guess else ())


def _feature_columns(table: Table, rest: list[str], given: str | None) -> tuple[list[str], bool]:
    """Which of the `rest` hold the features, and whether they were taken for want of a better clue."""
    if given and given not in rest and (matches := [c for c in rest if fnmatchcase(c, given)]):
        return _numbered(matches) if len(_numbered(matches)) == len(matches) else matches, False
    lists = [column for column in rest if table.types[column].endswith("]")]
    find = require_column if len(lists) > 1 else find_column
    named = find(rest, FEATURES, table.file, given, "--feature-column")
    # Two separators tell a list in a cell from one number, as in a table of x, y and z.
    if named and (given or named in lists or re.search(r"[\[ ]|,.*,", "".join(table.sample(named)[:1]))):
        return [named], False
    if lists:
        return lists[:1], False
    if not rest:
        raise InputError(
            f"{table.file} has no features, only {format_list(table.columns)}: pass it with --labels"
        )
    numbered = _numbered(rest)
    has_unnamed = "column0" in rest or rest[-1] == f"column{len(table.filled_columns()) - 1}"
    if 2 * len(numbered) <= len(rest) or has_unnamed:
        return rest, len(rest) > 1
    if ignored := sorted(set(rest) - set(numbered)):
        log.warning(
            "%s: the features are %s; ignored %s", table.file, format_list(numbered, 2), format_list(ignored)
        )
    return numbered, False


def _numbered(columns: list[str]) -> list[str]:
    """The columns that belong to a series such as f0, f1, f2, each series in the order of its numbers."""
    parts = {column: match.groups() for column in columns if (match := _NUMBERED.fullmatch(column))}
    stems = [stem for stem, count in Counter(stem for stem, _ in parts.values()).items() if count > 1]
    series = [column for column, (stem, _) in parts.items() if stem in stems]
    return sorted(series, key=lambda column: (stems.index(parts[column][0]), int(parts[column][1])))


def _arrow_batches(table: Table, columns: list[str]) -> Iterator[Any]:
    """Arrow reads Parquet a page at a time. DuckDB holds a row group, which may be a million images."""
    if table.format != "parquet":
        yield from table.batches(BATCH_ROWS)
        return
    try:
        with pq.ParquetFile(table.path, buffer_size=1 << 16, pre_buffer=False) as file:
            yield from file.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)
    except (OSError, ValueError) as error:
        raise table.explain(error) from None


def _refuse_counters(values: NDArray[Any], columns: Sequence[str], file: Location) -> None:
    varies = (values != values[0]).any(axis=0)
    if suspects := list(itertools.compress(columns, reader.odd_integer_columns(values) & varies)):
        raise InputError(
            f"{file}: {format_list(suspects)} holds whole numbers, unlike the other features: name it with "
            "--label-column or --id-column, or pass --feature-column '*' if it is a feature"
        )
