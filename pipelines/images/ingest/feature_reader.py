"""Reading dumps of features for the manifest, and telling which continue or correct others."""

from bisect import bisect_right
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.ingest.part_rows import PartRows, part_of
from firstsight.pipelines.runtime.lineage import DumpReader
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.matrices.feature_parts import FeaturePart, Names, make_part
from firstsight.storage.matrices.features import ColumnOptions
from firstsight.storage.matrices.labels import Benchmark
from firstsight.storage.store.manifest import Dump


@dataclass(frozen=True)
class FeatureReader(DumpReader):
    """Reads dumps of features into parts.

    A dump's facts are its part, the folder that holds its ids and labels, and a fingerprint of its first row.
    """

    parts: PartRows
    columns: ColumnOptions
    benchmark: Benchmark | None

    @property
    def folder(self) -> Location:
        return self.parts.folder

    @property
    def options(self) -> Any:
        return vars(self.columns), self.benchmark and (self.benchmark.names, self.benchmark.rows)

    def read(self, file: Location, key: str, threads: int) -> dict[str, Any]:
        part = make_part(file, key, self.columns, self.benchmark, self.folder)
        return {"part": asdict(part), "names": part.name, "opening": self._first_row(part)}

    def upgraded(self, dump: Dump) -> Dump:
        """The dump, with what format version 1 did not record."""
        if "opening" in dump.facts:
            return dump
        return replace(dump, facts=dump.facts | {"opening": self._first_row(part_of(dump))})

    def names(self, dump: Dump) -> Names:
        return Names.read(self.folder / dump.facts["names"])

    def opening(self, dump: Dump) -> Hashable:
        return str(dump.facts["opening"])

    def repeats(self, old: Dump, new: Dump) -> bool:
        if part_of(old).rows > part_of(new).rows or self.shares_ids(old, new) is False:
            return False
        return all(a == b for a, b in zip(self._rows(old), self._rows(new), strict=False))

    def corrects(self, old: Dump, new: Dump) -> bool:
        """Where a dump has no ids, an image is known by its features."""
        if (shared := self.shares_ids(old, new)) is not None:
            return shared
        return not set(map(hash, self._rows(old))).isdisjoint(map(hash, self._rows(new)))

    def shares_ids(self, old: Dump, new: Dump) -> bool | None:
        """None if either has no ids."""
        before, after = self.names(old).ids, self.names(new).ids
        return (
            None if before is None or after is None else not set(before.tolist()).isdisjoint(after.tolist())
        )

    def check(self, dumps: Sequence[Dump]) -> None:
        if dumps:
            common_dims(dumps)
        if named := [(dump, ids) for dump in dumps if (ids := self.names(dump).ids) is not None]:
            check_unique(
                np.concatenate([ids for _, ids in named]).astype(object), [dump for dump, _ in named]
            )

    def _first_row(self, part: FeaturePart) -> str:
        return fingerprint(self.parts.read(part, 0, 1).astype(np.float32))

    def _rows(self, dump: Dump) -> Iterator[bytes]:
        for values in self.parts.pieces(part_of(dump)):
            yield from (row.tobytes() for row in values.astype(np.float32))


def common_dims(dumps: Sequence[Dump]) -> int:
    parts: Mapping[str, FeaturePart] = {
        str(dump.file) + " as it was" * (not dump.stamp): part_of(dump) for dump in dumps
    }
    (first_file, first), *_ = parts.items()
    if odd := {file: part.dims for file, part in parts.items() if part.dims != first.dims}:
        raise InputError(
            f"the rows of {format_list(odd)} have {format_list(sorted(set(odd.values())))} features, and "
            f"those of {first_file} have {first.dims}: make them with one encoder, or ingest them into "
            "separate stores"
        )
    if len(orders := {part.columns: file for file, part in parts.items() if part.columns}) > 1:
        raise InputError(
            f"{format_list(orders.values())} have different feature columns, or another order: "
            "make them alike"
        )
    return first.dims


def check_unique(ids: Array, dumps: Sequence[Dump]) -> None:
    """`ids` are those of the dumps, end to end."""
    index = pd.Index(ids, dtype=object)
    if index.is_unique:
        return
    starts = list(accumulate((part_of(dump).rows for dump in dumps), initial=0))

    def place(row: int) -> str:
        at = bisect_right(starts, row) - 1
        return f"{dumps[at].file} row {row - starts[at] + 1}"

    repeated = index[index.duplicated()].unique()
    shown = [
        f'"{name}" ({" and ".join(map(place, np.flatnonzero(ids == name)[:2]))})' for name in repeated[:3]
    ]
    more = f" and {len(repeated) - 3:,} more" if len(repeated) > 3 else ""
    raise InputError(
        f"ids are repeated: {', '.join(shown)}{more}. Give each image its own id, or drop the copies"
    )
