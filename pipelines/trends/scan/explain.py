"""What each alert means, and which past trends it looks like.

Blocks give their alerts as flat rows, in which the third of an alert's neighbours has columns such as
``neighbor_topic.2``. The rows need no model to be read, so they outlast the one that raised them.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from firstsight.kernels.distances.shifted import best_shifts
from firstsight.pipelines.trends.model.model import TrendModel
from firstsight.pipelines.trends.model.signals import Stream
from firstsight.storage.schemas.trends import ALERTS

_NEIGHBORS = 5  # past trends that an alert names; a chart has room for no more
_BATCH = 2048  # alerts whose distances to the whole library are held at once
_TYPES = {
    **dict.fromkeys(ALERTS.variables, "float64"),
    **dict.fromkeys(["id", "topic", "neighbor_topic"], "object"),
    **dict.fromkeys(["time", "neighbor_onset"], "M8[ns]"),
    **dict.fromkeys(["time_to_onset", "time_to_onset_low", "time_to_onset_high"], "m8[ns]"),
    **dict.fromkeys(["neighbor_reference", "neighbor_shift"], "int64"),
    "score": "float32",
}


def explain(model: TrendModel, alerts: pd.DataFrame, stream: Stream) -> pd.DataFrame:
    """Add the columns that explain some `alert_rows`, which are at the stream's windows."""
    parts = [_neighbors(model, stream, slice(at, at + _BATCH)) for at in range(0, len(alerts), _BATCH)]
    nearest, references, shifts, shares = map(np.concatenate, zip(*parts, strict=True))
    calibration, excess = model.calibration, alerts["score"].to_numpy(float) - model.threshold
    low, median, high = (
        np.round(calibration.wait(excess) * model.bin_seconds).astype("m8[s]").astype("m8[ns]")
    )
    neighbors = {
        "reference": references,
        "topic": model.topics[references],
        "onset": model.onsets[references],
        "shift": shifts,
        "share": shares,
    }
    return alerts.assign(
        probability=calibration.probability(excess),
        time_to_onset=median,
        time_to_onset_low=low,
        time_to_onset_high=high,
        novelty=calibration.novelty(nearest.astype(float)),
        **{f"neighbor_{name}.{at}": v for name, values in neighbors.items() for at, v in enumerate(values.T)},
    )


def alerts_group(model: TrendModel, rows: pd.DataFrame) -> xr.Dataset:
    """The group ``alerts`` of a scores store, from flat rows."""
    rows, values = rows.sort_values(["time", "topic"]) if len(rows) else rows, {}
    for name, variable in ALERTS.variables.items():
        columns = [f"{name}.{at}" for at in range(_neighbor_count(model))] if variable.dims[1:] else [name]
        table = rows.reindex(columns=columns).to_numpy().astype(_TYPES[name])
        values[name] = table if variable.dims[1:] else table[:, 0]
    return ALERTS.dataset(values)


def _neighbor_count(model: TrendModel) -> int:
    return min(_NEIGHBORS, int(model.voter.labels.sum()))


def _neighbors(model: TrendModel, stream: Stream, windows: slice) -> tuple[NDArray[Any], ...]:
    """Each window's least distance to any reference, and its nearest trends, with shifts and shares."""
    voter = model.voter
    queries, distances = voter.distances(stream, windows)
    nearest = distances.min(axis=1)
    votes = np.exp(-voter.design.gamma * (distances - nearest[:, None]).astype(float))
    ranked = np.argsort(np.where(voter.labels, distances, np.inf), axis=1, kind="stable")
    best = ranked[:, : _neighbor_count(model)]
    shifts = np.column_stack([best_shifts(queries, voter.references[rank])[1] for rank in best.T])
    shares = np.take_along_axis(votes, best, axis=1) / votes.sum(axis=1, keepdims=True)
    return nearest, best, shifts.astype(np.int64), shares
