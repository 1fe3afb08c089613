"""Labels and ids that come in a file of their own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location
from firstsight.storage.matrices.arrays import SOLE, holds_arrays, open_arrays
from firstsight.storage.matrices.class_names import TEXT, as_text
from firstsight.storage.matrices.feature_columns import IDS, LABELS
from firstsight.storage.tables.columns import find_column
from firstsight.storage.tables.table import read_table
from firstsight.storage.trends.topics import as_names

CLASS_NAMES = "allclasses_names"
"""The array that marks an ``att_splits.mat`` of Xian, Lampert, Schiele and Akata."""

_SHORT = 128  # bytes


@dataclass(frozen=True)
class Benchmark:
    """From an ``att_splits.mat``: the name of each class number, and the rows to take, counted from 0."""

    file: str
    names: NDArray[Any]
    rows: NDArray[Any] | None

    def name(self, numbers: NDArray[Any] | None, dump: Location) -> NDArray[Any]:
        known = np.arange(1, len(self.names) + 1).astype(TEXT)
        if numbers is None or not set(numbers) <= set(known):
            raise InputError(
                f"{dump} needs labels from 1 to {len(known)} to go with {self.file}: "
                "name the benchmark's own files"
            )
        names: NDArray[Any] = self.names[numbers.astype(int) - 1]
        return names


def read_benchmark(file: Location | None, splits: Sequence[str]) -> Benchmark | None:
    """None for any other file."""
    if file and file.name.lower().endswith(".mat"):
        with open_arrays(file) as arrays:
            members = arrays.members
            if CLASS_NAMES in members:
                known = [name.removesuffix("_loc") for name in members if name.endswith("_loc")]
                if unknown := [split for split in splits if split not in known]:
                    raise InputError(
                        f"{file} has no split {format_list(unknown)}: choose from {format_list(known, 9)}"
                    )
                rows = [members[f"{split}_loc"]().read(...).ravel().astype(int) - 1 for split in splits]
                names = members[CLASS_NAMES]().text(str(file))
                return Benchmark(str(file), names, np.unique(np.concatenate(rows)) if rows else None)
    if splits:
        raise InputError("--split needs a benchmark's list of splits: pass --labels att_splits.mat")
    return None


def read_labels(
    file: Location, id_column: str | None, label_column: str | None
) -> tuple[NDArray[Any] | None, NDArray[Any]]:
    """The ids, if the file has any, and the labels."""
    found = _read(file, [(LABELS, label_column, "--label-column"), (IDS, id_column, "--id-column")])
    return (found[1] if len(found) > 1 else None), found[0]


def read_ids(file: Location, id_column: str | None) -> NDArray[Any]:
    return _read(file, [(IDS, id_column, "--id-column")])[0]


def column_text(
    table: Any, column: str, file: Location, tidy: Callable[[Any], Any] = pc.utf8_trim_whitespace
) -> NDArray[Any]:
    """A column of labels or ids, from an Arrow table or batch."""
    values = table.column(column)
    if pa.types.is_nested(values.type):
        raise InputError(f'{file}: "{column}" holds {values.type}: give one name or number per image')
    if pa.types.is_floating(values.type) or pa.types.is_binary(values.type):
        return as_text(values.to_numpy(zero_copy_only=False), f'{file}: "{column}"')
    text = tidy(values.cast(pa.string()).fill_null(""))
    # Going by bytes of one width is five times as quick as making a Python string of each.
    if 0 < (width := pc.max(pc.binary_length(text)).as_py() or 0) <= _SHORT:
        padded = pc.ascii_rpad(
            text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text, width, "\0"
        )
        return np.frombuffer(padded.buffers()[2], f"S{width}", len(text)).astype(TEXT)
    return np.asarray(text.to_numpy(zero_copy_only=False), TEXT)


def _read(file: Location, wanted: Sequence[tuple[Sequence[str], str | None, str]]) -> list[NDArray[Any]]:
    """The first wanted column, which may be a bare list, and any of the others that the file has."""

    def choose(names: Sequence[str]) -> list[str]:
        (usual, given, option), *others = wanted
        first = find_column(names, usual, file, given, option)
        rest = (
            find_column(names, [given] if given else usual, file, required=False)
            for usual, given, _ in others
        )
        return [first, *filter(None, rest)]

    if holds_arrays(file):
        with open_arrays(file) as arrays:
            names = list(arrays.members)
            chosen = names if len(names) == 1 else choose(names)
            return [arrays.members[n]().text(f"{file}" if n == SOLE else f'{file}: "{n}"') for n in chosen]
    table = read_table(file)
    usual, given, _ = wanted[0]
    # An id may be a file's name, so its accents keep their form.
    tidy = as_names if usual is LABELS else pc.utf8_trim_whitespace
    if table.num_columns == 1 and not find_column(
        table.column_names, [given or "", *usual], file, required=False
    ):
        table = read_table(file, header=False)
        return [column_text(table, table.column_names[0], file, tidy)]
    first, *others = choose(table.column_names)
    return [column_text(table, first, file, tidy), *(column_text(table, name, file) for name in others)]
