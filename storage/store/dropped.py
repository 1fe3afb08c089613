"""The dumps of which a store has dropped every row, so that they are not read again.

A year of five-minute dumps makes 100,000 of them. They are therefore kept out of the manifest, in a record
that holds little, seldom changes, and is read only by ingest.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa

from firstsight.storage.files.locations import Location
from firstsight.storage.files.parquet import from_parquet, to_parquet
from firstsight.storage.store.manifest import Dump, stamps
from firstsight.storage.store.outputs import Output

_RECORD = "dropped.parquet"


@dataclass(frozen=True)
class DroppedDumps:
    """`stamps` and `digests` are by path. `stored` is the record that has just these, if there is one."""

    stamps: Mapping[str, str] = field(default_factory=dict)
    digests: Mapping[str, str] = field(default_factory=dict)
    stored: bytes | None = None

    @classmethod
    def of(cls, output: Output) -> Self:
        if not (content := output.record(_RECORD)):
            return cls()
        paths, *columns = (column.to_numpy().tolist() for column in from_parquet(content).columns)
        paths = list(map(os.fsdecode, paths))  # a name need not be UTF-8
        found, digests = (dict(zip(paths, column, strict=True)) for column in columns)
        return cls(found, digests, content)

    def plus(self, dumps: Iterable[Dump]) -> Self:
        """With those of the dumps that still have their path."""
        if not (added := [dump for dump in dumps if dump.stamp]):
            return self
        return type(self)(
            {**self.stamps, **{dump.path: dump.stamp for dump in added}},
            {**self.digests, **{dump.path: dump.digest for dump in added}},
        )

    def still_there(self) -> Self:
        """Without those whose file has gone or changed."""
        now = stamps(list(map(Location, self.stamps)))
        kept = {file.url: stamp for file, stamp in now.items() if stamp and stamp == self.stamps[file.url]}
        return type(self)(kept, {path: self.digests[path] for path in kept})

    def as_records(self) -> dict[str, bytes]:
        """For `Plan.records`."""
        if self.stored:
            return {_RECORD: self.stored}
        columns = {
            "path": pa.array(map(os.fsencode, self.stamps), pa.binary()),
            "stamp": pa.array(self.stamps.values(), pa.string()),
            "digest": pa.array(map(self.digests.get, self.stamps), pa.string()),
        }
        return {_RECORD: to_parquet(pa.table(columns), use_dictionary=False)}
