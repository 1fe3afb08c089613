"""What each alert means, and which past trends it looks like."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from firstsight.kernels.distances.shifted import best_shifts
from firstsight.pipelines.trends.model.model import Model
from firstsight.pipelines.trends.model.signals import Stream
from firstsight.storage.schemas.trends import ALERTS

_NEIGHBORS = 5
_BATCH = 2048  # alerts whose distances to the whole library are held at once


class _Neighbors(NamedTuple):
    """`nearest` is each alert's least distance to any reference. The rest are (alert, neighbor)."""

    nearest: NDArray[Any]
    references: NDArray[np.int64]
    shifts: NDArray[np.int64]
    shares: NDArray[np.float64]


def explain(model: Model, alerts: pd.DataFrame, stream: Stream) -> xr.Dataset:
    """The dataset of some `alert_rows`, which are at the stream's windows."""
    parts = [_neighbors(model, stream, slice(at, at + _BATCH)) for at in range(0, len(alerts), _BATCH)]
    return _dataset(model, alerts, _Neighbors(*map(np.concatenate, zip(*parts, strict=True))))


def no_alerts(model: Model) -> xr.Dataset:
    """The variables, types and shapes that `explain` gives."""
    none = np.empty((0, _neighbor_count(model)), np.int64)
    rows = pd.DataFrame(columns=["id", "topic", "time", "score"])
    return _dataset(model, rows, _Neighbors(np.empty(0), none, none, none.astype(float)))


def _dataset(model: Model, alerts: pd.DataFrame, neighbors: _Neighbors) -> xr.Dataset:
    calibration, excess = model.calibration, alerts["score"].to_numpy(float) - model.threshold
    waits = np.round(calibration.wait(excess) * model.bin_seconds)
    low, median, high = waits.astype("m8[s]").astype("m8[ns]")
    values = {
        "id": alerts["id"].to_numpy(object),
        "topic": alerts["topic"].to_numpy(object),
        "time": alerts["time"].to_numpy("M8[ns]"),
        "score": alerts["score"].to_numpy(np.float32),
        "probability": calibration.probability(excess),
        "time_to_onset": median,
        "time_to_onset_low": low,
        "time_to_onset_high": high,
        "novelty": calibration.novelty(neighbors.nearest.astype(float)),
        "neighbor_reference": neighbors.references,
        "neighbor_topic": model.topics[neighbors.references],
        "neighbor_onset": model.onsets[neighbors.references],
        "neighbor_shift": neighbors.shifts,
        "neighbor_share": neighbors.shares,
    }
    return ALERTS.dataset(values)


def _neighbor_count(model: Model) -> int:
    return min(_NEIGHBORS, int(model.voter.labels.sum()))


def _neighbors(model: Model, stream: Stream, windows: slice) -> _Neighbors:
    voter = model.voter
    queries, distances = voter.distances(stream, windows)
    nearest = distances.min(axis=1)
    votes = np.exp(-voter.design.gamma * (distances - nearest[:, None]).astype(float))
    ranked = np.argsort(np.where(voter.labels, distances, np.inf), axis=1, kind="stable")
    best = ranked[:, : _neighbor_count(model)]
    shifts = np.column_stack([best_shifts(queries, voter.references[rank])[1] for rank in best.T])
    shares = np.take_along_axis(votes, best, axis=1) / votes.sum(axis=1, keepdims=True)
    return _Neighbors(nearest, best, shifts.astype(np.int64), shares)
