"""One block of a scan: its scores and alerts, of which it keeps those that new counts did not touch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstsight.kernels.trends.bursts import burst_levels
from firstsight.kernels.trends.signals import SILENT
from firstsight.pipelines.trends.counts import TOPIC_STRIDE, Tile, TimeGrid
from firstsight.pipelines.trends.model.model import TrendModel
from firstsight.pipelines.trends.model.voter import FLOOR
from firstsight.pipelines.trends.scan.alerts import alert_rows
from firstsight.pipelines.trends.scan.changes import find_changes
from firstsight.pipelines.trends.scan.checkpoints import Checkpoint
from firstsight.pipelines.trends.scan.explain import explain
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
    return _memory(model) + model.voter.design.window


def score_block(
    model: TrendModel, place: Place, tile: Tile | None, *slabs: Any, stored: StoredBlock | None = None
) -> dict[str, Any]:
    """A block's scores and alerts, reusing those in `stored` that the counts have not changed.

    `tile` describes the counts from `place.applies_from` on, and is None if there is no post among them.
    """
    previous = Checkpoint.read(stored) if stored and stored.exists else None
    pieces = [np.asarray(slab) for slab in slabs]
    firsts, digests = np.full(len(place.topics), place.applies_from), None
    if tile:
        old = previous.digests if previous else None
        firsts, digests = find_changes(tile, pieces, alert_reach(model), f"{place.model} {tile.start}", old)

    shape, tables = (len(place.topics), place.stop - place.start), []
    scores = previous.scores if previous else np.full(shape, np.nan, np.float32)
    if previous and len(previous.alerts):
        row, step = place.locate(previous.alerts)
        tables.append(previous.alerts[step < firsts[row]])
    for first in np.unique(firsts[firsts < place.stop]).tolist():
        if previous:
            scores[firsts == first, first - place.start :] = np.nan
        if tile:
            part = tile.since(first)
            for rows, counts in part.bands(pieces, model.voter.design.window, firsts == first):
                scores[rows, first - place.start :], alerts = _score(model, part, place.topics[rows], counts)
                tables.append(alerts)

    starts, alerts = np.zeros(shape, bool), pd.DataFrame()
    if tables := [table for table in tables if len(table)]:
        row, step = place.locate(alerts := pd.concat(tables, ignore_index=True))
        starts[row, step - place.start] = True
    if stored:
        Checkpoint(scores, alerts, digests).write(stored)
    return {"score": scores, "alert": starts, ROWS: alerts}


def _memory(model: TrendModel) -> int:
    """How many earlier scores decide whether an alert starts."""
    return model.cooldown + model.voter.design.persistence - 1


def _score(
    model: TrendModel, tile: Tile, topics: NDArray[Any], counts: NDArray[Any]
) -> tuple[NDArray[np.float32], pd.DataFrame]:
    """The (row, step) scores of a tile, and the rows of its alerts."""
    first, memory, design = tile.margin, _memory(model), model.voter.design
    scores = _scores(model, counts, tile.known, first)
    # Scores from before the tile matter only to the few rows that are over the threshold soon after.
    if len(early := np.flatnonzero((scores[:, first : first + memory] > model.threshold).any(axis=1))):
        past = counts[:, early, :first].copy(), tile.known[:, :first].copy()
        scores[early, :first] = _scores(model, *past, first - memory)
    row, step = np.nonzero(scores > model.threshold)
    low, high = burst_levels(row * TOPIC_STRIDE + step, scores[row, step], design.persistence, model.cooldown)
    starts = (low == -np.inf) & (high > low) & (step >= first)
    row, step = row[starts], step[starts]
    if not len(row):
        return scores[:, first:], pd.DataFrame()
    wanted = np.zeros(scores.shape, bool)
    wanted[row, step] = True
    stream = model.recipe.stream(counts[0], tile.known[0], wanted, design.window)
    times = tile.clock.times(tile.start + step - first)
    alerts = explain(model, alert_rows(topics[row], times, scores[row, step]), stream)
    return scores[:, first:], alerts


def _scores(model: TrendModel, counts: NDArray[Any], known: NDArray[Any], first: int) -> NDArray[np.float32]:
    """(row, step): the scores from step `first` on."""
    recipe, design = model.recipe, model.voter.design
    states = recipe.triage(counts, known, first, design.window)
    states *= recipe.ages(known[0]) >= design.warm_up
    scores = np.where(states == SILENT, np.float32(np.nan), np.float32(FLOOR))
    voted = design.votes_on(states)
    if voted.any():
        scores[voted] = model.voter.scores(recipe.stream(counts[0], known[0], voted, design.window))
    return scores
