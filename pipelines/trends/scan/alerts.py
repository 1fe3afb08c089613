"""The alerts of a scan, as a table."""

from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from firstsight.pipelines.runtime.settings import parse_moment
from firstsight.pipelines.trends.stories.rows import story_id
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.schemas.trends import ALERTS, SCORES
from firstsight.storage.store.inputs import DatasetLike, Input, open_store

_ID_LENGTH = 16


def alerts(scores: DatasetLike, since: Any = None) -> pd.DataFrame:
    """A row for each alert, oldest first. Each ``neighbor_*`` column holds arrays, best vote first.

    Scores that were never written to a store, or were changed since, give only id, story, topic, time and
    score. Where no stories are stored, each alert is a story of its own.
    With `since`, a time in UTC or how long before the end (1h), earlier alerts are not read.
    """
    source = Input(scores, SCORES)
    start = start_time(source.dataset, since)
    if source.store:
        group = open_store(source.store, "alerts", lazy=False)
        group = group.isel(alert=slice(np.searchsorted(group["time"].values, start), None)).load()
        # A store of format version 1 lacks some variables, which are then unknown.
        table = pd.DataFrame(
            {name: _column(group[name].values) if name in group else np.nan for name in ALERTS.variables}
        )
        return table if "story" in group else table.assign(story=table["id"].map(story_id))
    dataset = source.dataset
    alert, score = dataset["alert"].data, dataset["score"].data
    if dataset["alert"].chunks:
        import dask.array as da

        places, values = da.compute(da.flatnonzero(alert), score[alert])
    else:
        places, values = np.flatnonzero(alert), np.asarray(score)[alert]
    topic, time = np.divmod(places, dataset.sizes["time"])
    table = alert_rows(dataset["topic"].values[topic], dataset["time"].values[time], values)
    table.insert(1, "story", table["id"].map(story_id))
    return table[table["time"] >= start].sort_values(["time", "topic"], ignore_index=True)


def alert_rows(topics: NDArray[Any], times: NDArray[Any], scores: NDArray[Any]) -> pd.DataFrame:
    """What is known of alerts without their model."""
    names, times = [str(topic) for topic in topics], times.astype("M8[s]")
    ids = [fingerprint(name, str(time))[:_ID_LENGTH] for name, time in zip(names, times, strict=True)]
    return pd.DataFrame({"id": ids, "topic": names, "time": times.astype("M8[ns]"), "score": scores})


def start_time(scores: xr.Dataset, since: Any) -> np.datetime64:
    """The time that `since` stands for; with None, the first of the scores."""
    times = scores["time"].values
    start = times[0] if since is None else parse_moment(since)
    if isinstance(start, timedelta):
        start = (times[-1] + pd.Timedelta(seconds=scores.attrs["bin_seconds"])).to_pydatetime() - start
    return np.datetime64(start, "us")


def _column(values: NDArray[Any]) -> Any:
    values = values.astype(object) if values.dtype.kind == "T" else values
    return pd.Series(list(values), dtype=object) if values.ndim > 1 else values
