"""A run of blocks in a scan: its scores and alerts, of which it keeps those that new counts did not touch."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstsight.kernels.trends.bursts import burst_starts
from firstsight.pipelines.trends.model.model import TrendModel
from firstsight.pipelines.trends.scan.alerts import alert_rows
from firstsight.pipelines.trends.scan.changes import CellHashes
from firstsight.pipelines.trends.scan.checkpoints import Checkpoint, Digests, encode_checkpoint
from firstsight.pipelines.trends.scan.explain import explain
from firstsight.pipelines.trends.tiles import TOPIC_STRIDE, Cells, Tile, TimeGrid
from firstsight.storage.store.drafts import StoredBlock
from firstsight.storage.store.ledger import as_table, encode_rows
from firstsight.storage.store.plans import ROWS, STATE, Sparse


class Place:
    """Where a run lies. It is no dataclass, or Dask would search through it.

    Attributes:
        blocks: The steps of each block, by key.
        scored: The steps to score. Earlier ones keep what an earlier model gave them.
        margin: How many earlier steps decide an alert.
        model: The model's fingerprint.
    """

    def __init__(
        self,
        topics: NDArray[Any],
        clock: TimeGrid,
        blocks: Mapping[str, slice],
        scored: slice,
        margin: int,
        model: str,
    ) -> None:
        self._topics, self.clock, self.blocks, self.scored = topics, clock, blocks, scored
        self.margin, self.model = margin, model

    @cached_property
    def names(self) -> NDArray[Any]:
        return np.array([str(name) for name in self._topics], object)

    def locate(self, alerts: pd.DataFrame) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Each alert's row in the run, and its step."""
        if not len(alerts):
            return np.empty(0, np.intp), np.empty(0, np.intp)
        rows = pd.Index(self.names).get_indexer(pd.Index(alerts["topic"]))
        return rows, self.clock.steps(alerts["time"]).astype(np.intp)


def alert_reach(model: TrendModel) -> int:
    """How many earlier buckets are in the windows that decide whether an alert starts."""
    return _memory(model) + (model.window if model.paper else 1)


def score_run(
    model: TrendModel, place: Place, tile: Tile | None, *slabs: Any, stored: Sequence[StoredBlock | None] = ()
) -> Iterator[dict[str, Any]]:
    """Each block's scores and alerts, reusing those in `stored` that the counts have not changed.

    `tile` describes the counts of the steps to score, and is None if there is no post among them.
    """
    previous = {key: Checkpoint.read(old) for key, old in zip(place.blocks, stored, strict=False) if old}
    cells = tile.read(slabs) if tile else None
    firsts, digests = _changes(place, cells if stored else None, previous)

    keys, scores, tables = [np.empty(0, np.int64)], [np.empty(0, np.float32)], []
    for key, old in previous.items():
        row, step = old.scores.at[0], old.scores.at[1] + place.blocks[key].start
        keys.append((row * TOPIC_STRIDE + step)[step < firsts[row]])
        scores.append(old.scores.values[step < firsts[row]])
        row, step = place.locate(old.alerts)
        tables.append(old.alerts[step < firsts[row]])
    for first in np.unique(firsts[firsts < place.scored.stop]).tolist():
        if cells:
            active = cells.between(first - alert_reach(model), place.scored.stop) // TOPIC_STRIDE
            for band in cells.of_topics(active[firsts[active] == first]).bands():
                band_keys, band_scores, alerts = _score(model, place, band, first)
                keys.append(band_keys)
                scores.append(band_scores)
                tables.append(alerts)
    alerts = pd.concat([table for table in tables if len(table)] or [pd.DataFrame()], ignore_index=True)
    return _by_block(place, np.concatenate(keys), np.concatenate(scores), alerts, digests)


def _changes(
    place: Place, cells: Cells | None, previous: Mapping[str, Checkpoint]
) -> tuple[NDArray[np.intp], dict[str, Digests]]:
    """For each row, the first step that must be scored; and each block's digests, for the next scan."""
    if not cells:
        return np.full(len(place.names), place.scored.start), {}
    firsts, digests = np.full(len(place.names), max(place.scored.start, place.scored.stop)), {}
    hashes = CellHashes(cells, len(place.names))
    for key, steps in place.blocks.items():
        if (start := max(steps.start, place.scored.start)) < steps.stop:
            read = slice(max(start - place.margin, 0), steps.stop)
            digests[key] = hashes.digests(read, f"{place.model} {start}")
            old = previous[key].digests if key in previous else None
            changed = np.maximum(hashes.first_changes(read, digests[key], old), start)
            np.minimum(firsts, changed, out=firsts, where=changed < steps.stop)
    return firsts, digests


def _by_block(
    place: Place,
    keys: NDArray[np.int64],
    scores: NDArray[np.float32],
    alerts: pd.DataFrame,
    digests: Mapping[str, Digests],
) -> Iterator[dict[str, Any]]:
    def within(steps: slice, row: NDArray[Any], step: NDArray[Any], values: NDArray[Any]) -> Sparse:
        at = np.flatnonzero((step >= steps.start) & (step < steps.stop))
        return Sparse((row[at], step[at] - steps.start), values[at])

    alerts = alerts.sort_values(["time", "topic"]) if len(alerts) else alerts
    scored, alerted, table = np.divmod(keys, TOPIC_STRIDE), place.locate(alerts), as_table(alerts)
    for key, steps in place.blocks.items():
        own, starts = within(steps, *scored, scores), within(steps, *alerted, np.ones(len(alerts), bool))
        rows = encode_rows(key, table[slice(*alerted[1].searchsorted([steps.start, steps.stop]))])
        state = encode_checkpoint(own, rows, digests.get(key))
        yield {"score": own, "alert": starts, ROWS: rows, STATE: state}


def _memory(model: TrendModel) -> int:
    """How many earlier scores decide whether an alert starts."""
    return model.cooldown + model.persistence - 1


def _score(
    model: TrendModel, place: Place, cells: Cells, first: int
) -> tuple[NDArray[np.int64], NDArray[np.float32], pd.DataFrame]:
    """The flat indices and scores of the windows from step `first` on, and the rows of their alerts."""
    names, memory = place.names, _memory(model)
    keys, scores = model.scores(cells, first, place.scored.stop, names, place.clock)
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
