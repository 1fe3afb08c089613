"""`trends scan`: every topic's score at every time, and the alerts."""

import logging
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from firstsight.pipelines.runtime.blocks import deliver, write
from firstsight.pipelines.runtime.cluster import Shared, use_cluster
from firstsight.pipelines.runtime.settings import format_duration
from firstsight.pipelines.trends.counts import Counts
from firstsight.pipelines.trends.model.model import TrendModel
from firstsight.pipelines.trends.scan.block import Place, alert_reach, score_block
from firstsight.pipelines.trends.scan.explain import alerts_group
from firstsight.pipelines.trends.settings import ScanOutputSettings
from firstsight.storage.errors import InputError
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import PathLike
from firstsight.storage.schemas.trends import SCORES
from firstsight.storage.store.drafts import continues
from firstsight.storage.store.inputs import DatasetLike, open_store
from firstsight.storage.store.ledger import Ledger
from firstsight.storage.store.outputs import Output, open_output
from firstsight.storage.store.plans import Block, Grid, Plan, TableGroup

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Past:
    """The first buckets of a store, which earlier models scored: a threshold for each."""

    thresholds: NDArray[Any]
    first_model: str
    ledger: Ledger


def scan(counts: DatasetLike, model: DatasetLike, out: PathLike | None = None, **options: Any) -> xr.Dataset:
    """Score each window that has posts, and start an alert where a burst of high scores does.

    Args:
        counts: A counts dataset, or its path.
        model: A model from `fit`, or its path.
        out: Where to write the scores, and the group ``alerts``. With none, the result is lazy.
        options: The fields of `ScanOutputSettings`.
    """
    settings = ScanOutputSettings.parse(options)
    with use_cluster(settings):
        fitted = TrendModel.read(model)
        source = Counts(counts, settings, fitted.bin_seconds)
        _check(source, fitted)
        if out is None:
            return deliver(_plan(source, fitted, settings), out, settings.overwrite, "Scanning")
        with open_output(out, SCORES, settings.overwrite) as output:
            if past := _past(output, fitted, settings):
                if continues(plan := _plan(source, fitted, settings, past), past.ledger):
                    return write(replace(output, overwrite=True), plan, "Scanning")
                output.check_settings(plan.settings)
                log.warning(
                    "%s cannot keep the scores of earlier models, as its first bucket, the order of its "
                    "topics or the size of its blocks changes: this model scores all of it",
                    output.store,
                )
            return write(output, _plan(source, fitted, settings), "Scanning")


def _past(output: Output, model: TrendModel, settings: ScanOutputSettings) -> Past | None:
    """A new model takes over at the store's last bucket, which may still have been filling."""
    if output.attrs is None or (settings.overwrite and not settings.keep_past):
        return None
    attrs, last_model = output.attrs, output.attrs["settings"]["model"]
    is_new = last_model != model.fingerprint()
    if not (settings.keep_past if is_new else "applies_from" in attrs):
        return None
    thresholds = open_store(output.store, lazy=False)["threshold"]
    kept = (thresholds if is_new else thresholds.sel(time=slice(attrs["applies_from"]))).values[:-1]
    return Past(kept, attrs.get("first_model", last_model), Ledger.read(output.store))


def _check(counts: Counts, model: TrendModel) -> None:
    if counts.clock.seconds != model.bin_seconds:
        found, needed = (
            format_duration(timedelta(seconds=s)) for s in (counts.clock.seconds, model.bin_seconds)
        )
        raise InputError(
            f"{counts.name} has buckets of {found}, and the model was fitted on buckets of {needed}: "
            f"ingest with --bin {needed}, or fit a model on these counts"
        )
    if (covered := counts.known.sum()) < (needed_buckets := model.voter.design.warm_up):
        raise InputError(
            f"{counts.name} covers {covered} buckets, which is too little history: the model needs "
            f"{needed_buckets} before its first score. Add earlier data, or fit with a shorter --warm-up"
        )


def _plan(counts: Counts, model: TrendModel, settings: ScanOutputSettings, past: Past | None = None) -> Plan:
    grid = Grid({"topic": len(counts.topics), "time": counts.stop - counts.start}, counts.chunks)
    thresholds, handover = np.full(grid.sizes["time"], model.threshold), {}
    kept = past.thresholds[: len(thresholds)] if past else thresholds[:0]
    thresholds[: len(kept)] = kept
    if past:
        start = counts.clock.times(counts.start + len(kept))
        handover = {"applies_from": str(start), "first_model": past.first_model}
    design, mark = model.voter.design, model.fingerprint()
    times = counts.input.dataset["time"].values[counts.start : counts.stop]
    frame = SCORES.dataset(
        {"topic": counts.topics, "time": times, "threshold": thresholds},
        bin_seconds=model.bin_seconds,
        threshold=model.threshold,
        window=design.window,
        persistence=design.persistence,
        cooldown=model.cooldown,
        **handover,
    )
    blocks, settled = _blocks(counts, model, mark, grid, len(kept), past.ledger if past else Ledger())
    recorded = {name: value for name, value in settings.recorded().items() if name != "keep_past"}
    return Plan(
        SCORES,
        recorded | {"model": mark},
        frame,
        grid,
        {"score": np.float32, "alert": np.bool_},
        blocks,
        TableGroup("alerts", partial(alerts_group, model)),
        incremental=True,
        kept_blocks=settled,
        base_settings=recorded | {"model": past.first_model} if past else None,
    )


def _blocks(
    counts: Counts, model: TrendModel, mark: str, grid: Grid, kept: int, ledger: Ledger
) -> tuple[dict[str, Block], set[str]]:
    """The blocks to score after the first `kept` buckets, and those that lie wholly within them."""
    shared, reach, blocks = Shared(model), alert_reach(model), {}
    whole = kept - kept % grid.chunks["time"]
    over = [key for key in grid.keys(time=slice(whole)) if key in ledger.blocks]
    settled = set(filter(ledger.is_sure, over))
    for key in [*(key for key in over if key not in settled), *grid.keys(time=slice(whole, None))]:
        topics, times = (grid.region(key)[dim] for dim in ("topic", "time"))
        start, stop, first = (
            counts.start + step for step in (times.start, times.stop, max(kept, times.start))
        )
        margin = reach + model.recipe.look_back
        found = first < stop and counts.tile(topics, slice(first, stop), margin, reach, model.recipe.cycles)
        if found or (start < first and key in ledger.blocks):
            tile, slabs, inputs = found or (None, [], "")
            place = Place(counts.topics[topics], counts.clock, start, stop, first, mark)
            blocks[key] = Block(fingerprint(inputs, mark, first), score_block, (shared, place, tile, *slabs))
    return blocks, settled
