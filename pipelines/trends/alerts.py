"""The table of alerts: what each one means, and which past trends it looks like."""

from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from firstsight.kernels.shifted import best_shifts
from firstsight.pipelines.trends.model import Model
from firstsight.pipelines.trends.settings import parse_moment
from firstsight.pipelines.trends.signals import Stream
from firstsight.storage.fingerprints import fingerprint
from firstsight.storage.inputs import DatasetLike, Input, open_store
from firstsight.storage.schemas.trends import ALERTS, SCORES

NEIGHBORS = 5

_ID_LENGTH = 16
_BATCH = 2048  # alerts whose distances to the whole library are held at once


def alerts(scores: DatasetLike, since: Any = None) -> pd.DataFrame:
    """A row for each alert, oldest first. Each ``neighbor_*`` column holds arrays, best vote first.

    Scores that were never written to a store, or were changed since, give only id, topic, time and score.
    With `since`, a time in UTC or how long before the end (1h), earlier alerts are not read.
    """
    source = Input(scores, SCORES)
    start = _start(source.dataset, since)
    if source.store:
        group = open_store(source.store, "alerts", lazy=False)
        group = group.isel(alert=slice(np.searchsorted(group["time"].values, start), None)).load()
        return pd.DataFrame({name: _column(group[name].values) for name in ALERTS.variables})
    dataset = source.dataset
    alert, score = dataset["alert"].data, dataset["score"].data
    if dataset["alert"].chunks:
        import dask.array as da

        places, values = da.compute(da.flatnonzero(alert), score[alert])
    else:
        places, values = np.flatnonzero(alert), np.asarray(score)[alert]
    topic, time = np.divmod(places, dataset.sizes["time"])
    table = _table(dataset["topic"].values[topic], dataset["time"].values[time], values)
    return table[table["time"] >= start].sort_values(["time", "topic"], ignore_index=True)


def explain(
    model: Model, stream: Stream, topics: NDArray[Any], times: NDArray[Any], scores: NDArray[Any]
) -> pd.DataFrame:
    """The rows for alerts at the stream's windows."""
    parts = [_neighbors(model, stream, slice(at, at + _BATCH)) for at in range(0, len(scores), _BATCH)]
    return pd.concat([_table(topics, times, scores), pd.concat(parts, ignore_index=True)], axis=1)


def alert_groups(model: Model, rows: pd.DataFrame) -> dict[str, xr.Dataset]:
    """The group of all blocks' rows."""
    rows = rows.sort_values(["time", "topic"]) if len(rows) else rows

    def column(name: str, dtype: Any) -> NDArray[Any]:
        return np.array(rows.get(name, []), dtype)

    def by_neighbor(name: str, dtype: Any) -> NDArray[Any]:
        return np.column_stack([column(f"{name}_{rank}", dtype) for rank in range(_neighbor_count(model))])

    calibration, references = model.calibration, by_neighbor("reference", np.int64)
    excess = column("score", float) - model.threshold
    low, median, high = (
        np.round(calibration.wait(excess) * model.bin_seconds).astype("m8[s]").astype("m8[ns]")
    )
    values = {
        "id": column("id", object),
        "topic": column("topic", object),
        "time": column("time", "M8[ns]"),
        "score": column("score", np.float32),
        "probability": calibration.probability(excess),
        "time_to_onset": median,
        "time_to_onset_low": low,
        "time_to_onset_high": high,
        "novelty": calibration.novelty(column("nearest", float)),
        "neighbor_reference": references,
        "neighbor_topic": model.topics[references],
        "neighbor_onset": model.onsets[references],
        "neighbor_shift": by_neighbor("shift", np.int64),
        "neighbor_share": by_neighbor("share", float),
    }
    return {"alerts": ALERTS.dataset(values)}


def _start(scores: xr.Dataset, since: Any) -> np.datetime64:
    times = scores["time"].values
    start = times[0] if since is None else parse_moment(since)
    if isinstance(start, timedelta):
        start = (times[-1] + pd.Timedelta(seconds=scores.attrs["bin_seconds"])).to_pydatetime() - start
    return np.datetime64(start, "us")


def _column(values: NDArray[Any]) -> Any:
    values = values.astype(object) if values.dtype.kind == "T" else values
    return pd.Series(list(values), dtype=object) if values.ndim > 1 else values


def _table(topics: NDArray[Any], times: NDArray[Any], scores: NDArray[Any]) -> pd.DataFrame:
    names, times = [str(topic) for topic in topics], times.astype("M8[s]")
    ids = [fingerprint(name, str(time))[:_ID_LENGTH] for name, time in zip(names, times, strict=True)]
    return pd.DataFrame({"id": ids, "topic": names, "time": times.astype("M8[ns]"), "score": scores})


def _neighbor_count(model: Model) -> int:
    return min(NEIGHBORS, int(model.voter.labels.sum()))


def _neighbors(model: Model, stream: Stream, windows: slice) -> pd.DataFrame:
    voter = model.voter
    queries, distances = voter.distances(stream, windows)
    nearest = distances.min(axis=1)
    votes = np.exp(-voter.design.gamma * (distances - nearest[:, None]).astype(float))
    ranked = np.argsort(np.where(voter.labels, distances, np.inf), axis=1, kind="stable")
    columns = {"nearest": nearest}
    for rank, references in enumerate(ranked[:, : _neighbor_count(model)].T):
        columns[f"reference_{rank}"] = references
        columns[f"shift_{rank}"] = best_shifts(queries, voter.references[references])[1]
        columns[f"share_{rank}"] = votes[np.arange(len(votes)), references] / votes.sum(axis=1)
    return pd.DataFrame(columns)
