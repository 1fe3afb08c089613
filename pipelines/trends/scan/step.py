"""`trends scan`: every topic's score at every time, and the alerts."""

import logging
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
import xarray as xr

from firstsight.pipelines.runtime.blocks import deliver
from firstsight.pipelines.runtime.cluster import use_cluster
from firstsight.pipelines.runtime.settings import format_duration, spell_seconds
from firstsight.pipelines.trends.counts import Counts
from firstsight.pipelines.trends.model.model import TrendModel
from firstsight.pipelines.trends.scan.explain import alerts_group
from firstsight.pipelines.trends.scan.past import with_all_blocks, write_scores
from firstsight.pipelines.trends.scan.scanner import Scanner
from firstsight.pipelines.trends.settings import ScanOutputSettings, ScanSettings
from firstsight.pipelines.trends.stories.archive import Archive
from firstsight.pipelines.trends.stories.update import StoryWriter
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import PathLike
from firstsight.storage.schemas.trends import SCORES
from firstsight.storage.store.inputs import DatasetLike
from firstsight.storage.store.outputs import Output, open_output
from firstsight.storage.store.plans import Grid, Plan, TableGroup

log = logging.getLogger(__name__)


def scan(counts: DatasetLike, model: DatasetLike, out: PathLike | None = None, **options: Any) -> xr.Dataset:
    """Score each window that has posts, and start an alert where a burst of high scores does.

    Args:
        counts: A counts dataset, or its path.
        model: A model from `fit`, or its path.
        out: Where to write the scores, and the groups ``alerts`` and ``stories``.
            With none, the result is lazy.
        options: The fields of `ScanOutputSettings`.
    """
    settings = ScanOutputSettings.parse(options)
    with use_cluster(settings):
        fitted = TrendModel.read(model)
        source = Counts(counts, settings, fitted.bin_seconds)
        _check(source, fitted)
        plan = _plan(source, fitted, settings)
        scanner = Scanner(source, fitted, plan.grid)
        if out is None:
            return deliver(with_all_blocks(plan, scanner), out, settings.overwrite, "Scanning")
        with open_output(out, SCORES, settings.overwrite) as output:
            stories = StoryWriter(
                output.store, Archive(source), _keeps_examples(settings, output), alerts_group
            )
            table = TableGroup("alerts", alerts_group, ["stories"], stories.tables)
            plan = replace(plan, frame=plan.frame.assign_attrs(stories.attrs), table=table)
            scores = write_scores(output, plan, scanner, settings.keep_past)
            stories.commit()
            return scores


def _keeps_examples(settings: ScanOutputSettings, output: Output) -> bool:
    """A store that was told to keep no text keeps none, until it is told otherwise."""
    is_given = "examples" in settings.model_fields_set
    return settings.examples if is_given else bool((output.attrs or {}).get("examples", True))


def _check(counts: Counts, model: TrendModel) -> None:
    if counts.clock.seconds != model.bin_seconds:
        found, needed = (
            format_duration(timedelta(seconds=s)) for s in (counts.clock.seconds, model.bin_seconds)
        )
        raise InputError(
            f"{counts.name} has buckets of {found}, and the model was fitted on buckets of {needed}: "
            f"ingest with --bin {needed}, or fit a model on these counts"
        )
    if model.config.authors and not counts.has_authors:
        raise InputError(
            f"{counts.name} has no authors, and the model was fitted on counts that do: ingest dumps that "
            "name them, with --author-column if need be, or fit a model on these counts"
        )
    if (covered := counts.known.sum()) < (needed_buckets := model.warm_up):
        more = "Ingest with a longer --keep" if counts.dropped_before else "Add earlier data"
        raise InputError(
            f"{counts.name} covers {covered} buckets, which is too little history: the model needs "
            f"{needed_buckets} before its first score. {more}, or fit with a shorter --warm-up"
        )
    if counts.dropped_before and counts.stop < model.look_back:
        log.warning(
            "%s keeps less than the %s that the model looks back, so new scores may be less exact: "
            "ingest with a longer --keep, or fit a model on these counts",
            counts.name,
            spell_seconds(model.look_back * model.bin_seconds),
        )


def _plan(counts: Counts, model: TrendModel, settings: ScanOutputSettings) -> Plan:
    """All of the scan's plan but its blocks and tables."""
    grid = Grid({"topic": len(counts.topics), "time": counts.stop - counts.start}, counts.chunks)
    times = counts.input.dataset["time"].values[counts.start : counts.stop]
    frame = SCORES.dataset(
        {"topic": counts.topics, "time": times, "threshold": np.full(len(times), model.threshold)},
        bin_seconds=model.bin_seconds,
        threshold=model.threshold,
        window=model.window,
        horizon=model.horizon,
        persistence=model.persistence,
        cooldown=model.cooldown,
        **({"dropped_before": counts.dropped_before} if counts.dropped_before else {}),
    )
    recorded = {
        name: value for name, value in settings.recorded().items() if name in ScanSettings.model_fields
    }
    return Plan(
        SCORES,
        recorded | {"model": model.fingerprint()},
        frame,
        grid,
        {"score": np.float32, "alert": np.bool_},
    )
