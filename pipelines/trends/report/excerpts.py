"""The counts and scores around each of many alerts, read block by block."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstsight.pipelines.runtime.cluster import Task, check_visible, run_tasks
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.store.inputs import Input

_CHUNKS = {"topic": 2048, "time": 512}  # the size of a read where the dataset has no chunks of its own


def excerpts(
    source: Input, name: str, alerts: pd.DataFrame, offsets: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Shape (alert, offset): a variable at `offsets` buckets from each alert, NaN where there is no data."""
    check_visible(source.store)
    dataset, chunks = source.dataset, _CHUNKS | source.chunks
    rows = pd.Index(dataset["topic"].values.astype(object)).get_indexer(pd.Index(alerts["topic"]))
    steps = dataset.get_index("time").get_indexer(pd.Index(alerts["time"]))
    if (missing := (rows < 0) | (steps < 0)).any():
        raise InputError(
            f"{source.name} lacks the alerts on {format_list(list(alerts['topic'][missing]))}: "
            "name the counts that were scanned"
        )
    wanted = steps[:, None] + offsets
    inside = np.clip(wanted, 0, dataset.sizes["time"] - 1)
    blocks = pd.DataFrame({"topic": rows // chunks["topic"], "time": steps // chunks["time"]})
    groups = list(blocks.groupby(["topic", "time"]).indices.values())
    tasks: list[Task] = []
    for group in groups:
        row, step = rows[group, None], inside[group]
        topics, times = slice(row.min(), row.max() + 1), slice(step.min(), step.max() + 1)
        tasks.append(
            (_pick, (source.slab(name, topic=topics, time=times), row - row.min(), step - step.min()))
        )
    values = np.empty(wanted.shape)
    for group, picked in zip(groups, run_tasks(tasks, "Reading around alerts"), strict=True):
        values[group] = picked
    covered = dataset["covered"].values[inside].astype(bool) if "covered" in dataset else True
    return np.where((wanted == inside) & covered, values, np.nan)


def _pick(slab: Any, rows: NDArray[np.intp], steps: NDArray[np.intp]) -> Any:
    return np.asarray(slab)[rows, steps]
