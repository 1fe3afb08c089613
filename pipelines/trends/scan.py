"""`trends scan`: every topic's score at every time, and the alerts."""

from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from firstsight.kernels.bursts import burst_levels
from firstsight.kernels.signals import MILD, SILENT, UNUSUAL
from firstsight.pipelines.blocks import deliver
from firstsight.pipelines.cluster import Shared, use_cluster
from firstsight.pipelines.settings import format_duration
from firstsight.pipelines.trends.alerts import alert_groups, explain
from firstsight.pipelines.trends.counts import Counts, Tile
from firstsight.pipelines.trends.model import Model
from firstsight.pipelines.trends.outcomes import APART
from firstsight.pipelines.trends.settings import ScanSettings
from firstsight.pipelines.trends.voter import FLOOR
from firstsight.storage.errors import InputError
from firstsight.storage.inputs import DatasetLike
from firstsight.storage.locations import PathLike
from firstsight.storage.plans import ROWS, Block, Grid, Plan
from firstsight.storage.schemas.trends import SCORES


def scan(counts: DatasetLike, model: DatasetLike, out: PathLike | None = None, **options: Any) -> xr.Dataset:
    """Score each window that has posts, and start an alert where a burst of high scores does.

    Args:
        counts: A counts dataset, or its path.
        model: A model from `fit`, or its path.
        out: Where to write the scores, and the group ``alerts``. With none, the result is lazy.
        options: The fields of `ScanSettings`.
    """
    settings = ScanSettings.parse(options)
    with use_cluster(settings):
        fitted = Model.read(model)
        plan = _plan(Counts(counts, settings, fitted.bin_seconds), fitted, settings)
        return deliver(plan, out, settings.overwrite, "Scanning")


def _plan(counts: Counts, model: Model, settings: ScanSettings) -> Plan:
    design = model.voter.design
    if counts.clock.seconds != model.bin_seconds:
        found, needed = (
            format_duration(timedelta(seconds=s)) for s in (counts.clock.seconds, model.bin_seconds)
        )
        raise InputError(
            f"{counts.name} has buckets of {found}, and the model was fitted on buckets of {needed}: "
            f"ingest with --bin {needed}, or fit a model on these counts"
        )
    if (covered := counts.known.sum()) < design.warm_up:
        raise InputError(
            f"{counts.name} covers {covered} buckets, which is too little history: the model needs "
            f"{design.warm_up} before its first score. Add earlier data, or fit with a shorter --warm-up"
        )
    grid = Grid({"topic": len(counts.topics), "time": counts.stop - counts.start}, counts.chunks)
    shared, blocks, reach = Shared(model), {}, _reach(model)
    for key in grid.keys():  # noqa: SIM118
        topics, times = (grid.region(key)[dim] for dim in ("topic", "time"))
        steps = slice(times.start + counts.start, times.stop + counts.start)
        if found_tile := counts.tile(
            topics, steps, reach + model.recipe.look_back, reach, model.recipe.cycles
        ):
            tile, slabs, mark = found_tile
            blocks[key] = Block(mark, _score_block, (shared, tile, counts.topics[topics], *slabs))
    frame = SCORES.dataset(
        {"topic": counts.topics, "time": counts.input.dataset["time"].values[counts.start : counts.stop]},
        bin_seconds=model.bin_seconds,
        threshold=model.threshold,
        window=design.window,
        persistence=design.persistence,
        cooldown=model.cooldown,
    )
    recorded = settings.recorded() | {"model": model.fingerprint()}
    blocked = {"score": np.float32, "alert": np.bool_}
    return Plan(SCORES, recorded, frame, grid, blocked, blocks, partial(alert_groups, model))


def _memory(model: Model) -> int:
    """How many earlier scores decide whether an alert starts."""
    return model.cooldown + model.voter.design.persistence - 1


def _reach(model: Model) -> int:
    return _memory(model) + model.voter.design.window


def _score_block(model: Model, tile: Tile, topics: NDArray[Any], *slabs: Any) -> dict[str, Any]:
    rows, counts = tile.read(slabs, _reach(model))
    if not len(rows):
        return {}
    first, memory, design = tile.margin, _memory(model), model.voter.design
    scores = _scores(model, counts, tile.known, first)
    # Scores from before the block matter only to the few rows that are over the threshold soon after.
    if len(early := np.flatnonzero((scores[:, first : first + memory] > model.threshold).any(axis=1))):
        past = counts[:, early, :first].copy(), tile.known[:, :first].copy()
        scores[early, :first] = _scores(model, *past, first - memory)
    row, step = np.nonzero(scores > model.threshold)
    low, high = burst_levels(row * APART + step, scores[row, step], design.persistence, model.cooldown)
    starts = (low == -np.inf) & (high > low) & (step >= first)
    row, step = row[starts], step[starts]

    shape = len(topics), tile.stop - tile.start
    block: dict[str, Any] = {"score": np.full(shape, np.nan, np.float32), "alert": np.zeros(shape, bool)}
    block["score"][rows] = scores[:, first:]
    block["alert"][rows[row], step - first] = True
    if len(row):
        wanted = np.zeros(scores.shape, bool)
        wanted[row, step] = True
        stream = model.recipe.stream(counts[0], tile.known[0], wanted, design.window)
        times = tile.clock.times(tile.start + step - first)
        block[ROWS] = explain(model, stream, topics[rows[row]], times, scores[row, step])
    return block


def _scores(model: Model, counts: NDArray[Any], known: NDArray[Any], first: int) -> NDArray[np.float32]:
    """(row, step): the scores from step `first` on."""
    recipe, design = model.recipe, model.voter.design
    states = recipe.triage(counts, known, first, design.window)
    states *= recipe.ages(known[0]) >= design.warm_up
    scores = np.where(states == SILENT, np.float32(np.nan), np.float32(FLOOR))
    voted = states >= (MILD if design.mild else UNUSUAL)
    if voted.any():
        scores[voted] = model.voter.scores(recipe.stream(counts[0], known[0], voted, design.window))
    return scores
