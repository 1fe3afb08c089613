"""Keeping the scores and alerts that earlier models gave, when a new model takes over a store.

The buckets before the store's ``applies_from`` are never scored again, as their models may be gone. If the
store's blocks or axes have to change, those scores are first copied into the new arrangement, by label.

Scores are kept in the same way when retention has dropped the counts that they looked back on.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from firstsight.pipelines.runtime.blocks import write
from firstsight.pipelines.trends.scan.checkpoints import encode_checkpoint, sparse_scores
from firstsight.pipelines.trends.scan.scanner import Scanner
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.schemas.trends import SCORES
from firstsight.storage.store.inputs import Input
from firstsight.storage.store.layouts import continues, layout
from firstsight.storage.store.ledger import Ledger, encode_rows, read_rows
from firstsight.storage.store.outputs import Output
from firstsight.storage.store.plans import ROWS, STATE, Block, Grid, Plan

log = logging.getLogger(__name__)

# In format version 1 the columns of the alerts, with their NumPy kinds, were part of a store's layout.
_V1_COLUMNS = {
    "id": "T",
    "topic": "T",
    "time": "M",
    "score": "f",
    "probability": "f",
    "time_to_onset": "m",
    "time_to_onset_low": "m",
    "time_to_onset_high": "m",
    "novelty": "f",
}
_V1_NEIGHBOR_COLUMNS = {"reference": "i", "topic": "T", "onset": "M", "shift": "i", "share": "f"}
_V1_NEIGHBORS = 5  # at most

_LATE = np.timedelta64(1, "D")  # a judgement: how far back late posts are still scored, right after a drop


def with_all_blocks(plan: Plan, scanner: Scanner) -> Plan:
    """The plan of a scan in which one model scores every bucket."""
    return _with_blocks(plan, scanner, 0, Ledger())


def write_scores(output: Output, plan: Plan, scanner: Scanner, keep_past: bool) -> xr.Dataset:
    """Write a scan whose `plan` has no blocks yet, and leave to earlier models the buckets they scored."""
    if not _has_past(output, plan, keep_past):
        return write(output, with_all_blocks(_knowing_version_1(plan), scanner), "Scanning")
    old = Input(output.store.url, SCORES)
    last_model = old.dataset.attrs["settings"]["model"]
    output.check_settings({**plan.settings, "model": last_model})
    if not _shares_buckets(old.dataset, plan.frame):
        output.check_settings(plan.settings)
        log.warning("%s has none of these buckets: this model scores all of them", output.store)
        return write(output, with_all_blocks(plan, scanner), "Scanning")

    # A new model takes over at the store's last bucket, which may still have been filling.
    times, is_new = plan.frame["time"].values, last_model != plan.settings["model"]
    last = old.dataset["time"].values[-1]
    start = last if is_new else np.datetime64(old.dataset.attrs.get("applies_from", times[0]))
    if _has_dropped(old.dataset.attrs, plan):
        needs_dropped = np.datetime64(plan.frame.attrs["dropped_before"]) + scanner.margin * _bucket(
            plan.frame
        )
        start = max(start, min(max(needs_dropped, last - _LATE), last))
    if start > times[-1]:  # a stray time had stretched the axis, and no model has scored what came since
        start = _last_scored(old, times[-1])
    kept = int(np.searchsorted(times, start))
    first_model = old.dataset.attrs.get("first_model", last_model)
    frame = _with_old_values(plan.frame, old.dataset, kept).assign_attrs(
        applies_from=str(times[kept].astype("M8[s]")), first_model=first_model
    )
    plan = _knowing_version_1(
        replace(plan, frame=frame, base_settings={**plan.settings, "model": first_model})
    )
    output = replace(output, overwrite=True)
    if not continues(plan, Ledger.read(output.store)):
        write(output, _rearranged(old, plan, scanner, output), "Keeping earlier scores")
    return write(output, _with_blocks(plan, scanner, kept, Ledger.read(output.store)), "Scanning")


def _has_past(output: Output, plan: Plan, keep_past: bool) -> bool:
    if output.attrs is None:
        return False
    if output.attrs["settings"]["model"] != plan.settings["model"]:
        return keep_past
    is_kept = "applies_from" in output.attrs and (keep_past or not output.overwrite)
    return is_kept or _has_dropped(output.attrs, plan)


def _has_dropped(old: Mapping[str, Any], plan: Plan) -> bool:
    """Whether retention has dropped counts since the store with these attributes was scanned."""
    return bool(plan.frame.attrs.get("dropped_before", "") > old.get("dropped_before", ""))


def _shares_buckets(old: xr.Dataset, new: xr.Dataset) -> bool:
    same_size = old.attrs["bin_seconds"] == new.attrs["bin_seconds"]
    return bool(same_size and new.indexes["time"].isin(old.indexes["time"]).any())


def _last_scored(old: Input, end: np.datetime64) -> np.datetime64:
    """The last bucket up to `end` in which some topic has a score, or else the first."""
    times, last = old.dataset["time"].values, 0
    grid = Grid({"topic": old.dataset.sizes["topic"], "time": int((times <= end).sum())}, old.chunks)
    regions = [grid.region(key) for key in grid.keys() if key in old.ledger.blocks]  # noqa: SIM118
    for region in sorted(regions, key=lambda region: -region["time"].start):
        if region["time"].stop - 1 > last:
            scored = np.flatnonzero(~np.isnan(np.asarray(old.slab("score", **region))).all(axis=0))
            last = max([last, *(region["time"].start + scored[-1:])])
    return np.datetime64(times[last])


def _with_old_values(frame: xr.Dataset, old: xr.Dataset, kept: int) -> xr.Dataset:
    """The frame, with what the store says of its first `kept` buckets, such as their thresholds."""
    first = round((frame["time"].values[0] - old["time"].values[0]) / _bucket(frame))
    steps, frame = np.clip(first + np.arange(kept), 0, old.sizes["time"] - 1), frame.copy()
    for name, variable in frame.data_vars.items():
        if variable.dims == ("time",) and name in old:
            frame[name] = variable.copy(data=np.concatenate([old[name].values[steps], variable[kept:]]))
    return frame


def _bucket(frame: xr.Dataset) -> np.timedelta64:
    return np.timedelta64(frame.attrs["bin_seconds"], "s")


def _knowing_version_1(plan: Plan) -> Plan:
    """The plan, with the layouts that format version 1 gave the same store."""
    flat = [(name, kind, (0,)) for name, kind in _V1_COLUMNS.items()]
    layouts = [
        layout(
            plan, *flat, *((f"neighbor_{name}", kind, (0, n)) for name, kind in _V1_NEIGHBOR_COLUMNS.items())
        )
        for n in range(_V1_NEIGHBORS + 1)
    ]
    return replace(plan, former_layouts=layouts)


def _with_blocks(plan: Plan, scanner: Scanner, kept: int, ledger: Ledger) -> Plan:
    """The plan, with the blocks to score after the first `kept` buckets, and those that lie within them."""
    grid, blocks = plan.grid, {}
    whole = kept - kept % grid.chunks["time"]
    over = [key for key in grid.keys(time=slice(whole)) if key in ledger.blocks]
    settled = set(filter(ledger.is_sure, over))
    for key in [*(key for key in over if key not in settled), *grid.keys(time=slice(whole, None))]:
        start = grid.region(key)["time"].start
        if block := scanner.block(key, kept, start < kept and key in ledger.blocks):
            blocks[key] = block
    return replace(plan, blocks=blocks, kept_blocks=settled, runs=scanner.runs(kept))


def _rearranged(old: Input, plan: Plan, scanner: Scanner, output: Output) -> Plan:
    """A plan that copies the store, as far as it goes, into the blocks and onto the axes of `plan`."""
    stored, ledger = old.dataset, Ledger.read(output.store)
    ledger.collect(output.store)
    frame = plan.frame.sel(time=slice(stored["time"].values[-1]))
    frame = _with_old_values(frame, stored, frame.sizes["time"])
    frame.attrs = {name: value for name, value in stored.attrs.items() if name != "fingerprint"}
    grid = Grid({dim: frame.sizes[dim] for dim in plan.grid.sizes}, plan.grid.chunks)
    old_rows, old_steps = _positions(stored, frame["topic"].values, frame["time"].values)
    since = plan.frame.attrs.get("dropped_before")
    alerts = _alerts_by_block(read_rows(output.store, ledger.pages), frame, grid, output, since)
    names, version, blocks = [name for name in plan.blocked if name in stored], old.version(), {}
    for key in grid.keys():  # noqa: SIM118
        region = grid.region(key)
        rows, steps = old_rows[region["topic"]], old_steps[region["time"]]
        if (rows < 0).all() or (steps < 0).all():
            continue
        # Each drop moves the blocks' edges, and copying all that old blocks touch would soon fill the grid.
        if since and key not in alerts and not scanner.block(key, 0, False):
            continue
        found, span = rows[rows >= 0], slice(int(steps[steps >= 0][0]), int(steps[-1]) + 1)
        if old.fingerprint(topic=slice(found.min(), found.max() + 1), time=span):
            slabs = {name: (old.slab(name, topic=found, time=span), plan.fill(name)) for name in names}
            work = (key, slabs, rows >= 0, steps >= 0, alerts.get(key, pd.DataFrame()))
            blocks[key] = Block(fingerprint(version, rows, steps), _copy_block, work)
    return replace(plan, settings=stored.attrs["settings"], frame=frame, grid=grid, blocks=blocks)


def _positions(dataset: xr.Dataset, topics: Any, times: Any) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each topic and each time is on the dataset's axes, or -1. A store has its topics as text."""
    own, wanted = (
        pd.Index(list(map(str, np.asarray(names, object)))) for names in (dataset["topic"].values, topics)
    )
    return own.get_indexer(wanted), dataset.indexes["time"].get_indexer(times)


def _alerts_by_block(
    alerts: pd.DataFrame, frame: xr.Dataset, grid: Grid, output: Output, since: str | None
) -> dict[str, pd.DataFrame]:
    """Those from before `since` are left to retention."""
    if len(alerts) and since:
        alerts = alerts[alerts["time"] >= np.datetime64(since)]
    if alerts.empty:
        return {}
    rows, steps = _positions(frame, alerts["topic"], alerts["time"])
    if not (inside := (rows >= 0) & (steps >= 0)).all():
        log.warning(
            "%s drops %s earlier alerts, of topics or times that are no longer scanned",
            output.store,
            (~inside).sum(),
        )
    index = {"topic": rows[inside], "time": steps[inside]}
    groups = alerts[inside].drop(columns="block").groupby([index[d] // n for d, n in grid.chunks.items()])
    return {".".join(map(str, key)): table for key, table in groups}


def _copy_block(
    key: str,
    slabs: Mapping[str, tuple[Any, NDArray[Any]]],
    rows: NDArray[np.bool_],
    steps: NDArray[np.bool_],
    alerts: pd.DataFrame,
) -> dict[str, Any]:
    """A block with each variable's slab in the given rows and steps, and its fill value elsewhere."""
    values = {}
    for name, (slab, fill) in slabs.items():
        values[name] = np.full((len(rows), len(steps)), fill)
        values[name][np.ix_(rows, steps)] = np.asarray(slab)
    encoded = encode_rows(key, alerts)
    return {**values, ROWS: encoded, STATE: encode_checkpoint(sparse_scores(values["score"]), encoded, None)}
