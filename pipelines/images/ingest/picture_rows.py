"""Where a picture's features are: in a part until the store has them, and from then on in the store alone.

So a store holds them once. Before an update moves or overwrites rows, their parts are written again.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.runtime.cluster import Shared, run_tasks
from firstsight.storage.files.locations import Location
from firstsight.storage.images.picture_parts import Entry, part_features, write_part
from firstsight.storage.store.generations import Snapshot
from firstsight.storage.store.outputs import Output

_PARTS_PER_TASK = 128  # about a block of the store; a judgement


class PictureRows:
    """Reads features from the parts in `folder`, or else from the store's variable `feature`."""

    def __init__(self, folder: Location, feature: Any) -> None:
        self._folder, self._feature = folder, feature

    def read(self, names: Array, rows: Array, stored_rows: Array) -> Array:
        """For each picture: its row of the store, or if that is -1, row ``rows[i]`` of part ``names[i]``."""
        in_part = stored_rows < 0
        pieces = [part_features(self._folder, names[in_part], rows[in_part])] if in_part.any() else []
        pieces += [] if in_part.all() else [self._feature.oindex[stored_rows[~in_part]]]
        return np.asarray(np.concatenate(pieces)[np.argsort(np.argsort(~in_part, kind="stable"))])

    def restore(self, parts: Sequence[Sequence[tuple[int, Entry]]]) -> None:
        """Write parts from the store, given each one's entries with their rows there."""
        features = iter(self._feature.oindex[np.array([row for part in parts for row, _ in part])])
        for part in parts:
            write_part(self._folder, [entry for _, entry in part], [next(features) for _ in part])


def prepare_rows(output: Output, held: Sequence[Entry], wanted: Sequence[Entry]) -> tuple[Shared, Array]:
    """Make it safe to turn a store of the pictures `held` into one of those `wanted`, even if that fails.

    Gives a `PictureRows`, and for each wanted picture the row of the store to read it from, or -1.
    """
    source = Shared(PictureRows(output.parts, Snapshot.read(output.store).open("feature") if held else None))
    written, stored = set(output.parts.children()), defaultdict[str, dict[int, tuple[int, Entry]]](dict)
    moved = set()
    for row, (old, new) in enumerate(zip_longest(held, wanted)):
        if old and old.part not in written:
            stored[old.part].setdefault(old.row, (row, old))  # copies of a picture share their features
            if not new or (new.part, new.row) != (old.part, old.row):
                moved.add(old.part)
    parts = [list(stored.pop(name).values()) for name in list(stored) if name in moved]
    groups = (parts[start : start + _PARTS_PER_TASK] for start in range(0, len(parts), _PARTS_PER_TASK))
    list(run_tasks([(PictureRows.restore, (source, Shared(group))) for group in groups], "Moving features"))
    return source, np.array([stored[new.part][new.row][0] if new.part in stored else -1 for new in wanted])
