"""Which scores of a block new counts can have changed.

The counts that a block reads are digested by row and by step. A score depends only on its own row's past, so
a row whose digest is the old one keeps all its scores. Any other row keeps those before the first step whose
digest differs.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array

from firstsight.pipelines.trends.scan.checkpoints import Digests
from firstsight.pipelines.trends.tiles import TOPIC_STRIDE, Cells


class CellHashes:
    """A hash of each cell of some rows. The digest of several cells is the sum of their hashes."""

    def __init__(self, cells: Cells, rows: int) -> None:
        hashes = hash_array(cells.index)
        for column in cells.columns.values():
            for values in np.atleast_2d(column.T):
                hashes = hash_array(hashes + values.astype(float).view(np.uint64))
        self._cells, self._hashes, self._rows = cells, hashes, rows
        self._running, self._of_all_rows = np.append(np.uint64(0), hashes.cumsum()), self._by_step(rows)

    def digests(self, steps: slice, mark: str) -> Digests:
        """Those of the steps that a block reads. `mark` is a fingerprint of all else that it depends on."""
        own = slice(steps.start - self._cells.origin, steps.stop - self._cells.origin)
        by_row, by_step = self._by_row(self._rows, steps.start, steps.stop), self._of_all_rows[own]
        return {"by_row": by_row, "by_step": by_step, "known": self._cells.known[own], "mark": np.array(mark)}

    def first_changes(self, steps: slice, new: Digests, old: Digests | None) -> NDArray[np.intp]:
        """For each row, the first of these steps at which it may differ from what gave the `old` digests."""
        firsts = np.full(self._rows, steps.start)
        if not old or old["mark"] != new["mark"]:
            return firsts
        rows, count = len(old["by_row"]), len(old["by_step"])
        if rows <= self._rows and count <= len(new["by_step"]):
            by_step = self._of_all_rows if rows == self._rows else self._by_step(rows)
            everywhere = _first(new["known"][:count] != old["known"])
            somewhere = _first(by_step[steps.start - self._cells.origin :][:count] != old["by_step"])
            has_changed = self._by_row(rows, steps.start, steps.start + count) != old["by_row"]
            firsts[:rows] += np.where(has_changed, min(somewhere, everywhere), everywhere)
        return firsts

    def _by_row(self, rows: int, start: int, stop: int) -> NDArray[np.uint64]:
        ends = self._cells.index.searchsorted(np.add.outer(np.arange(rows) * TOPIC_STRIDE, [start, stop]))
        return np.asarray(self._running[ends[:, 1]] - self._running[ends[:, 0]])

    def _by_step(self, rows: int) -> NDArray[np.uint64]:
        cells, sums = self._cells, np.zeros(len(self._cells.known), np.uint64)
        stop = cells.index.searchsorted(rows * TOPIC_STRIDE)
        np.add.at(sums, cells.step[:stop] - cells.origin, self._hashes[:stop])
        return sums


def _first(differs: NDArray[Any]) -> int:
    return int(differs.argmax()) if differs.any() else len(differs)
