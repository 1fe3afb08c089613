"""One block of a scan: its scores and alerts, of which it keeps those that new counts did not touch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstsight.kernels.trends.bursts import burst_starts
from firstsight.pipelines.trends.model.model import TrendModel
from firstsight.pipelines.trends.scan.alerts import alert_rows
from firstsight.pipelines.trends.scan.changes import find_changes
from firstsight.pipelines.trends.scan.checkpoints import Checkpoint
from firstsight.pipelines.trends.scan.explain import explain
from firstsight.pipelines.trends.tiles import TOPIC_STRIDE, Cells, Tile, TimeGrid
from firstsight.storage.store.drafts import StoredBlock
from firstsight.storage.store.plans import ROWS


@dataclass(frozen=True)
class Place:
    """A block's topics and steps. Steps before `applies_from` keep what an earlier model gave them."""

    topics: NDArray[Any]
    clock: TimeGrid
    start: int
    stop: int
    applies_from: int
    model: str

    def locate(self, alerts: pd.DataFrame) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Each alert's row in the block, and its step."""
        rows = pd.Index(list(map(str, self.topics))).get_indexer(pd.Index(alerts["topic"]))
        return rows, self.clock.steps(alerts["time"]).astype(np.intp)


def alert_reach(model: TrendModel) -> int:
    """How many earlier buckets are in the windows that decide whether an alert starts."""
    return _memory(model) + (model.window if model.paper else 1)


def score_block(
    model: TrendModel, place: Place, tile: Tile | None, *slabs: Any, stored: StoredBlock | None = None
) -> dict[str, Any]:
    """A block's scores and alerts, reusing those in `stored` that the counts have not changed.

    `tile` describes the counts from `place.applies_from` on, and is None if there is no post among them.
    """
    previous = Checkpoint.read(stored) if stored and stored.exists else None
    cells = tile.read(slabs) if tile else None
    firsts, digests = np.full(len(place.topics), place.applies_from), None
    if tile and cells:
        firsts, digests = find_changes(
            tile, cells, f"{place.model} {tile.start}", previous.digests if previous else None
        )

    shape, tables = (len(place.topics), place.stop - place.start), []
    scores = previous.scores if previous else np.full(shape, np.nan, np.float32)
    if previous and len(previous.alerts):
        row, step = place.locate(previous.alerts)
        tables.append(previous.alerts[step < firsts[row]])
    for first in np.unique(firsts[firsts < place.stop]).tolist():
        if previous:
            scores[firsts == first, first - place.start :] = np.nan
        if cells:
            active = cells.between(first - alert_reach(model), place.stop) // TOPIC_STRIDE
            for band in cells.of_topics(active[firsts[active] == first]).bands():
                keys, found, alerts = _score(model, place, band, first)
                scores[keys // TOPIC_STRIDE, keys % TOPIC_STRIDE - place.start] = found
                tables.append(alerts)

    starts, alerts = np.zeros(shape, bool), pd.DataFrame()
    if tables := [table for table in tables if len(table)]:
        row, step = place.locate(alerts := pd.concat(tables, ignore_index=True))
        starts[row, step - place.start] = True
    rows = Checkpoint(scores, alerts, digests).write(stored) if stored else alerts
    return {"score": scores, "alert": starts, ROWS: rows}


def _memory(model: TrendModel) -> int:
    """How many earlier scores decide whether an alert starts."""
    return model.cooldown + model.persistence - 1


def _score(
    model: TrendModel, place: Place, cells: Cells, first: int
) -> tuple[NDArray[np.int64], NDArray[np.float32], pd.DataFrame]:
    """The flat indices and scores of the windows from step `first` on, and the rows of their alerts."""
    names, memory = np.array([str(name) for name in place.topics], object), _memory(model)
    keys, scores = model.scores(cells, first, place.stop, names, place.clock)
    over = keys[scores > model.threshold]
    # Scores from before `first` matter only to the few topics that are over the threshold soon after it.
    early = cells.of_topics(over[over % TOPIC_STRIDE < first + memory] // TOPIC_STRIDE)
    before, earlier = model.scores(early, max(first - memory, 0), first, names, place.clock)
    over = np.union1d(over, before[earlier > model.threshold])
    starts = over[burst_starts(over, np.ones(len(over), np.float32), model.persistence, model.cooldown)[0]]
    starts = starts[starts % TOPIC_STRIDE >= first]
    if not len(starts):
        return keys, scores, pd.DataFrame()
    row, step = np.divmod(starts, TOPIC_STRIDE)
    alerts = alert_rows(names[row], place.clock.times(step), scores[keys.searchsorted(starts)])
    return keys, scores, explain(model, alerts, cells, starts)
