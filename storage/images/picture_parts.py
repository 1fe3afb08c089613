"""What a store keeps of its pictures: a table of them, and parts that hold features on their way into it."""

import uuid
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from firstsight.storage.files.locations import Location
from firstsight.storage.files.parquet import from_parquet, to_parquet
from firstsight.storage.files.threads import thread_map
from firstsight.storage.store.manifest import FileRecord, Manifest, Problem
from firstsight.storage.store.outputs import Output


@dataclass(slots=True)
class Entry(FileRecord):
    """A picture in the manifest. Unless it has a `problem`, a `row` of a `part` identifies its features.

    Attributes:
        folder_label: The class that its folder gives it.
        given_label: The class from a table of labels, which wins.
        group: From `--group-column` of that table.
    """

    part: str = ""
    row: int = 0
    id: str = ""
    batch: str = ""
    folder_label: str = ""
    given_label: str = ""
    group: str = ""


_COLUMNS = [column.name for column in fields(Entry)]


@dataclass
class Catalogue:
    """A store's entries by path, in row order, with its encoder, feature length and `--folders`.

    `held` are the pictures in the store's rows before this run, without their ids and labels.
    """

    entries: dict[str, Entry]
    encoder: str = ""
    dims: int = 0
    folders: str = ""
    problems: list[Problem] = field(default_factory=list)
    held: list[Entry] = field(default_factory=list)

    @classmethod
    def read(cls, output: Output) -> Self:
        old = Manifest.of(output, Entry)
        rows = (one for one in old.files if one.part and not one.problem)
        held = [Entry(one.path, one.stamp, one.size, one.digest, "", one.part, one.row) for one in rows]
        if output.overwrite:
            return cls({}, held=held)
        entries = {entry.path: entry for entry in old.files}
        return cls(entries, *old.facts, problems=old.problems, held=held)  # type: ignore[misc]

    def as_records(self) -> dict[str, bytes]:
        facts = [self.encoder, self.dims, self.folders]
        return Manifest(list(self.entries.values()), self.problems, facts).as_records()


def in_new_part(entries: Sequence[Entry], tag: str) -> list[Entry]:
    """The entries as the rows of a new part, which is named after the encoder's `tag`."""
    name = f"{tag}-{uuid.uuid4().hex}.parquet"
    return [replace(entry, part=name, row=row) for row, entry in enumerate(entries)]


def write_part(parts: Location, entries: Sequence[Entry], features: Iterable[NDArray[np.float32]]) -> None:
    """Write the part that the entries name. It need not have all its rows."""
    rows = pa.array([row.tobytes() for row in features], pa.binary())
    (parts / entries[0].part).write(to_parquet(_table(entries).append_column("features", rows)))


def stray_entries(parts: Location, tag: str, used: Collection[str]) -> list[Entry]:
    """The entries in this encoder's parts that are not `used`, such as those of an interrupted run."""
    names = [n for n in parts.children() if n.startswith(tag) and n.endswith(".parquet") and n not in used]
    found = thread_map(lambda name: _entries(_read(parts / name)), names)
    return [entry for entries in found for entry in entries]


def part_features(parts: Location, names: NDArray[Any], rows: NDArray[Any]) -> NDArray[np.float32]:
    """Shape (picture, dim): for each picture, row ``rows[i]`` of the part ``names[i]``."""
    distinct = sorted(set(names.tolist()))
    held = {
        name: dict(zip(table["row"].to_pylist(), table["features"].to_pylist(), strict=True))
        for name, table in zip(distinct, thread_map(lambda name: _read(parts / name), distinct), strict=True)
    }
    content = b"".join(held[name][row] for name, row in zip(names.tolist(), rows.tolist(), strict=True))
    return np.frombuffer(content, np.float32).reshape(len(rows), -1)


def _table(entries: Collection[Entry]) -> Any:
    return pa.table({name: [getattr(entry, name) for entry in entries] for name in _COLUMNS})


def _entries(table: Any) -> list[Entry]:
    stored = [name for name in _COLUMNS if name in table.column_names]  # older parts lack the last ones
    return [Entry(*row) for row in zip(*(table[name].to_pylist() for name in stored), strict=True)]


def _read(file: Location) -> Any:
    return from_parquet(file.content())
