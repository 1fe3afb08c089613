"""The counts around each of many alerts, read block by block."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstsight.pipelines.runtime.cluster import Task, check_visible, run_tasks
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.store.inputs import Input

_CHUNKS = {"topic": 2048, "time": 512}  # the size of a read where the dataset has no chunks of its own


def excerpts(source: Input, alerts: pd.DataFrame, spans: NDArray[np.intp]) -> NDArray[np.float64]:
    """Shape (alert, span): the posts in each (start, stop) of buckets, counted from the alert's end.

    A span is NaN if none of its buckets is covered.
    """
    check_visible(source.store)
    dataset, chunks = source.dataset, _CHUNKS | source.chunks
    rows = pd.Index(list(map(str, dataset["topic"].values))).get_indexer(pd.Index(alerts["topic"]))
    steps = dataset.get_index("time").get_indexer(pd.Index(alerts["time"]))
    if (missing := (rows < 0) | (steps < 0)).any():
        raise InputError(
            f"{source.name} lacks the alerts on {format_list(list(alerts['topic'][missing]))}: "
            "name the counts that were scanned"
        )
    edges = np.clip(steps[:, None, None] + 1 + spans, 0, size := dataset.sizes["time"])
    blocks = pd.DataFrame({"topic": rows // chunks["topic"], "time": steps // chunks["time"]})
    groups = list(blocks.groupby(["topic", "time"]).indices.values())
    tasks: list[Task] = []
    for group in groups:
        row, edge = rows[group], edges[group]
        topics, times = slice(row.min(), row.max() + 1), slice(edge.min(), edge.max())
        slab = source.slab("count", topic=topics, time=times)
        tasks.append((_sums, (slab, row - row.min(), edge - edge.min())))
    values = np.empty(edges.shape[:2])
    for group, sums in zip(groups, run_tasks(tasks, "Reading around alerts"), strict=True):
        values[group] = sums
    covered = dataset["covered"].values if "covered" in dataset else np.ones(size)
    return np.where(np.diff(np.append(0, covered.cumsum())[edges])[..., 0] > 0, values, np.nan)


def _sums(slab: Any, rows: NDArray[np.intp], edges: NDArray[np.intp]) -> Any:
    needed, row = np.unique(rows, return_inverse=True)
    totals = np.pad(np.nancumsum(np.asarray(slab)[needed], axis=1, dtype=float), ((0, 0), (1, 0)))
    return np.diff(totals[row[:, None, None], edges])[..., 0].round(9)
