"""Which scores of a block new counts can have changed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array

from firstsight.pipelines.trends.scan.checkpoints import Digests
from firstsight.pipelines.trends.tiles import Cells, Tile


def find_changes(
    tile: Tile, cells: Cells, mark: str, old: Digests | None
) -> tuple[NDArray[np.intp], Digests]:
    """For each row, the first step that must be scored; and the digests to save for the next scan.

    The counts are digested by row and by step. A score depends only on its own row's past, so a row whose
    digest equals the `old` one keeps all its scores. Any other row keeps those before the first step whose
    digest differs. `mark` is a fingerprint of all else that the scores depend on.
    """
    rows, steps, step = len(tile.topics), len(tile.known), cells.step - tile.origin
    hashes = hash_array(cells.index)
    for column in cells.columns.values():
        for values in np.atleast_2d(column.T):
            hashes = hash_array(hashes + values.astype(float).view(np.uint64))
    by_row, by_step = _sums(hashes, cells.topic, rows), _sums(hashes, step, steps)
    digests = {"by_row": by_row, "by_step": by_step, "known": tile.known, "mark": np.array(mark)}

    firsts = np.zeros(rows, np.intp)
    if old and old["mark"] == mark and len(old["by_row"]) <= rows and len(old["by_step"]) <= steps:
        old_rows, old_steps = len(old["by_row"]), len(old["by_step"])
        before = (cells.topic < old_rows) & (step < old_steps)
        firsts[:old_rows] = everywhere = _first(tile.known[:old_steps] != old["known"])
        changed = np.flatnonzero(_sums(hashes[before], cells.topic[before], old_rows) != old["by_row"])
        firsts[changed] = min(
            _first(_sums(hashes[before], step[before], old_steps) != old["by_step"]), everywhere
        )
    return np.maximum(tile.origin + firsts, tile.start), digests


def _sums(hashes: NDArray[np.uint64], groups: NDArray[Any], count: int) -> NDArray[np.uint64]:
    sums = np.zeros(count, np.uint64)
    np.add.at(sums, groups, hashes)
    return sums


def _first(differs: NDArray[np.bool_]) -> int:
    return int(differs.argmax()) if differs.any() else len(differs)
