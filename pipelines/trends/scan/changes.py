"""Which scores of a block new counts can have changed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.trends.digests import add_digests
from firstsight.kernels.trends.signals import RECENT
from firstsight.pipelines.trends.counts import Tile
from firstsight.pipelines.trends.scan.checkpoints import Digests


def find_changes(
    tile: Tile, pieces: list[NDArray[Any]], reach: int, mark: str, old: Digests | None
) -> tuple[NDArray[np.intp], Digests]:
    """For each row, the first step that must be scored; and the digests to save for the next scan.

    The counts are digested by row and by step. A score depends only on its own row's past, so a row whose
    digest equals the `old` one keeps all its scores. Any other row keeps those before the first step whose
    digest differs. `mark` is a fingerprint of all else that the scores depend on.
    """
    rows, steps = len(pieces[0]), tile.known.shape[1]
    if not old or old["mark"] != mark or len(old["by_row"]) > rows or len(old["by_step"]) > steps:
        old = {
            "by_row": np.zeros(0, np.uint64),
            "by_step": np.zeros(0, np.uint64),
            "known": tile.known[:, :0],
        }
    old_rows, old_steps = len(old["by_row"]), len(old["by_step"])
    by_row, by_step = np.zeros((2, rows), np.uint64), np.zeros((2, steps), np.uint64)
    for offset, piece in zip(tile.offsets, pieces, strict=True):
        counts = np.ascontiguousarray(piece, np.int32 if piece.dtype == np.int32 else np.float64)
        for season, lag in enumerate(tile.lags):
            shift, first = offset - (tile.start - tile.margin - lag), tile.margin - reach - RECENT
            add_digests(
                counts, shift, max(first, 0) if lag else 0, season, old_rows, old_steps, by_row, by_step
            )

    firsts = np.zeros(rows, np.intp)
    firsts[:old_rows] = everywhere = _first((tile.known[:, :old_steps] != old["known"]).any(axis=0))
    changed = np.flatnonzero(by_row[0, :old_rows] != old["by_row"])
    firsts[changed] = min(_first(by_step[0, :old_steps] != old["by_step"]), everywhere)
    digests = {"by_row": by_row.sum(axis=0), "by_step": by_step.sum(axis=0), "known": tile.known}
    return tile.start + np.maximum(firsts - tile.margin, 0), digests | {"mark": np.array(mark)}


def _first(differs: NDArray[np.bool_]) -> int:
    return int(differs.argmax()) if differs.any() else len(differs)
