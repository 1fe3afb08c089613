"""Where a dump's rows are: in its part until the store has them, and from then on in the store alone.

So a store holds each row once. Before an update moves or overwrites rows, their part gets them back.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import numpy as np

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.runtime.cluster import Shared, run_tasks
from firstsight.storage.files.locations import Location
from firstsight.storage.files.threads import thread_map
from firstsight.storage.matrices.feature_parts import FeaturePart
from firstsight.storage.store.generations import Snapshot
from firstsight.storage.store.manifest import Dump
from firstsight.storage.store.outputs import Output

_VALUES_AT_ONCE = 1 << 22  # about a block of the store, when a whole part is read; a judgement


def part_of(dump: Dump) -> FeaturePart:
    return FeaturePart(**dump.facts["part"])


def first_rows(dumps: Sequence[Dump]) -> dict[FeaturePart, int]:
    """The row at which each part starts in a store of these dumps."""
    parts = [part_of(dump) for dump in dumps if dump.facts and not dump.is_copy]  # pictures have no facts
    return dict(zip(parts, accumulate((part.rows for part in parts), initial=0), strict=False))


@dataclass(frozen=True)
class PartRows:
    """Reads the rows of the parts in `folder`. The store's variable `feature` has them from `starts` on."""

    folder: Location
    feature: Any
    starts: Mapping[FeaturePart, int]

    @classmethod
    def of(cls, output: Output, held: Sequence[Dump]) -> Self:
        feature = Snapshot.read(output.store).open("feature") if held else None
        return cls(output.parts, feature, first_rows(held))

    def read(self, part: FeaturePart, start: int, stop: int) -> Array:
        if part not in self.starts or part.has_rows(self.folder):
            return part.features(self.folder, start, stop)
        return np.asarray(self.feature[self.starts[part] + start : self.starts[part] + stop], part.dtype)

    def pieces(self, part: FeaturePart) -> Iterator[Array]:
        """All of a part's rows, a few MB at a time."""
        step = max(_VALUES_AT_ONCE // part.dims, 1)
        return (self.read(part, start, min(start + step, part.rows)) for start in range(0, part.rows, step))

    def restore_moved(self, dumps: Sequence[Dump]) -> None:
        """Give their rows back to the parts that a store of these dumps does not keep in their place."""
        wanted = first_rows(dumps)
        moved = [part for part, start in self.starts.items() if wanted.get(part) != start]
        shared = Shared(self)
        list(run_tasks([(PartRows._restore, (shared, part)) for part in moved], "Moving features"))

    def _restore(self, part: FeaturePart) -> None:
        if not part.has_rows(self.folder):
            part.write_rows(self.folder, self.pieces(part))

    def drop_stored(self, dumps: Sequence[Dump]) -> None:
        """Once the store of these dumps is published, take the rows that it has out of their parts."""
        files = self.folder.files()
        stored = [part for part in first_rows(dumps) if f"{part.name}/features" in files]
        list(thread_map(lambda part: part.drop_rows(self.folder), stored))
