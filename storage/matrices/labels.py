"""Labels and ids that come in a file of their own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location
from firstsight.storage.matrices.arrays import NPY_NAME, array_text, holds_arrays, open_arrays
from firstsight.storage.matrices.class_names import TEXT, tidy_labels
from firstsight.storage.matrices.features import IDS
from firstsight.storage.matrices.hugging_face import label_names, named_labels
from firstsight.storage.matrices.reader import HEADER_WORDS, LABELS, Rows, column_text
from firstsight.storage.tables.columns import find_column, require_column
from firstsight.storage.tables.sql import identifier
from firstsight.storage.tables.table import Table, scan_table
from firstsight.storage.tables.text import as_names

CLASS_NAMES = "allclasses_names"
"""The array that marks an ``att_splits.mat`` of Xian, Lampert, Schiele and Akata."""


@dataclass(frozen=True)
class Benchmark:
    """From an ``att_splits.mat``: the name of each class number, and the rows to take, counted from 0."""

    file: str
    names: NDArray[Any]
    rows: NDArray[Any] | None

    def select(self, batches: Iterator[Rows], dump: Location) -> Iterator[Rows]:
        """The rows to take from a dump, with class names in place of its class numbers."""
        cure = "name the benchmark's own files"
        numbers, count = set(np.arange(1, len(self.names) + 1).astype(TEXT)), 0
        for batch in batches:
            if batch.labels is None or not set(batch.labels) <= numbers:
                raise InputError(
                    f"{dump} needs labels from 1 to {len(numbers)} to go with {self.file}: {cure}"
                )
            positions = np.arange(count, count := count + len(batch.values))
            kept = slice(None) if self.rows is None else np.isin(positions, self.rows)
            ids = None if batch.ids is None else batch.ids[kept]
            labels = self.names[batch.labels[kept].astype(int) - 1]
            yield batch._replace(values=batch.values[kept], ids=ids, labels=labels)
        if self.rows is not None and (last := self.rows[-1] + 1) > count:
            raise InputError(f"{self.file} names image {last:,}, and {dump} has {count:,}: {cure}")


def read_benchmark(file: Location | None, splits: Sequence[str]) -> Benchmark | None:
    """The given splits of an ``att_splits.mat``, or None if `file` is anything else."""
    if file and file.name.lower().endswith(".mat"):
        with open_arrays(file) as arrays:
            if CLASS_NAMES in arrays:
                known = [name.removesuffix("_loc") for name in arrays if name.endswith("_loc")]
                if unknown := [split for split in splits if split not in known]:
                    raise InputError(
                        f"{file} has no split {format_list(unknown)}: choose from {format_list(known, 9)}"
                    )
                rows = [arrays[f"{split}_loc"]().read(...).ravel().astype(int) - 1 for split in splits]
                names = arrays[CLASS_NAMES]().text(str(file))
                return Benchmark(str(file), names, np.unique(np.concatenate(rows)) if rows else None)
    if splits:
        raise InputError("--split needs a benchmark's list of splits: pass --labels att_splits.mat")
    return None


def read_labels(
    file: Location, id_column: str | None, label_column: str | None, count: int | None = None
) -> tuple[NDArray[Any] | None, NDArray[Any]]:
    """The ids, if the file has any, and the labels. `count` is how many are expected, if that is known."""
    id_names = [id_column] if id_column else IDS
    return _read_column(file, LABELS, label_column, "--label-column", id_names, count)


def read_ids(file: Location, id_column: str | None) -> NDArray[Any]:
    return _read_column(file, IDS, id_column, "--id-column")[1]


def read_groups(
    file: Location, id_column: str | None, column: str
) -> tuple[NDArray[Any] | None, NDArray[Any]]:
    """The ids, if the file has any, and the groups of `--group-column`."""
    return _read_column(file, LABELS, column, "--group-column", [id_column] if id_column else IDS)


def has_column(file: Location, names: Sequence[str]) -> bool:
    """Whether a table or a file of arrays has one of these names."""
    if holds_arrays(file):
        with open_arrays(file) as arrays:
            return find_column(list(arrays), names, file) is not None

    def look(table: Table) -> bool:
        table.declare_all_keys()
        return find_column(table.columns, names, file) is not None

    return scan_table(file, look, header_words=HEADER_WORDS)


def _read_column(
    file: Location,
    usual: Sequence[str],
    given: str | None,
    option: str,
    id_names: Sequence[str] = (),
    count: int | None = None,
) -> tuple[NDArray[Any] | None, NDArray[Any]]:
    """Any ids under one of `id_names`, and the wanted column, which may be a bare list with no name."""
    if holds_arrays(file):
        with open_arrays(file) as arrays:
            names = list(arrays)
            name = names[0] if len(names) == 1 else require_column(names, usual, file, given, option)
            ids = find_column(names, id_names, file) if len(names) > 1 else None
            wanted = arrays[name]().text(f"{file}" if name == NPY_NAME else f'{file}: "{name}"')
            return array_text(arrays, ids, file), tidy_labels(wanted) if usual is LABELS else wanted

    def read(table: Table) -> tuple[NDArray[Any] | None, NDArray[Any]] | None:
        table.declare_all_keys()
        names = table.columns
        if not table.has_header or len(names) == 1:
            name, ids = names[0], None
            if table.dialect and table.has_header and not find_column(names, [given or "", *usual], file):
                return None
        else:
            name, ids = require_column(names, usual, file, given, option), find_column(names, id_names, file)
        cells = table.rows.select(", ".join(map(identifier, {name, ids or name}))).to_arrow_table()
        if usual is not LABELS:
            return None, column_text(cells, name, file)
        is_one_short = table.dialect and table.has_header and names == [name] and len(cells) + 1 == count
        if is_one_short and name in table.sample(name):
            return None  # what passed for a header is the first label, as in a list of y and n
        labels = named_labels(column_text(cells, name, file, as_names), label_names(table, name), file)
        return column_text(cells, ids, file) if ids else None, labels

    found = scan_table(file, read, header_words=HEADER_WORDS)
    found = found or scan_table(file, read, header=False, header_words=HEADER_WORDS)
    assert found
    return found
