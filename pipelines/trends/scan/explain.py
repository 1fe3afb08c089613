"""What each alert means: its size so far, what is likely to follow, and which past trends it looks like.

Blocks give their alerts as flat rows, in which the third of an alert's neighbours has columns such as
``neighbor_topic.2``. The rows need no model to be read, so they outlast the one that raised them.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy.special import expit

from firstsight.pipelines.trends.model.library import NO_TREND, Neighbors, Windows
from firstsight.pipelines.trends.model.model import TrendModel
from firstsight.pipelines.trends.tiles import TOPIC_STRIDE, Cells
from firstsight.storage.schemas.trends import ALERTS, AUTHOR_SPANS

_NAMED_TRENDS = 5  # past trends that an alert names; a chart has room for no more
_WAIT_TRENDS = 30  # the nearest trends, whose waits give an alert's; a judgement
_LEVELS = [0.1, 0.5, 0.9]
_BATCH = 1024  # alerts whose distances to every past trend are held at once

# Each variable's value where a row lacks it, which also gives its type. Any other is a float, and NaN.
_MISSING: dict[str, NDArray[Any]] = {
    **dict.fromkeys(["id", "story", "topic", "neighbor_topic"], np.array("", object)),
    **dict.fromkeys(["time", "neighbor_onset"], np.array("NaT", "M8[ns]")),
    **dict.fromkeys(["time_to_onset", "time_to_onset_low", "time_to_onset_high"], np.array("NaT", "m8[ns]")),
    "neighbor_reference": np.array(NO_TREND),
    "neighbor_shift": np.array(0),
    "score": np.array(np.nan, np.float32),
}


def explain(model: TrendModel, alerts: pd.DataFrame, cells: Cells, keys: NDArray[Any]) -> pd.DataFrame:
    """Add the columns that explain some `alert_rows`, which are at these rising flat indices of the cells."""
    cells, metric = cells.of_topics(keys // TOPIC_STRIDE), model.scorer.metric
    points = metric.points(model.config.signals(cells, keys, metric.rows))
    windows = Windows(points, alerts["topic"].to_numpy(object), alerts["time"].to_numpy("M8[s]"))
    excess = alerts["score"].to_numpy(float) - model.threshold
    batches = (slice(at, at + _BATCH) for at in range(0, len(keys), _BATCH))
    found = pd.concat(
        [_ask_library(model, windows.take(at), excess[at]) for at in batches], ignore_index=True
    )
    return pd.concat([alerts, found], axis=1).assign(**_sizes(model, cells, keys))


def alerts_group(rows: pd.DataFrame) -> xr.Dataset:
    """The group ``alerts`` of a scores store, from flat rows. Old rows may lack some columns."""
    rows, values = rows.sort_values(["time", "topic"]) if len(rows) else rows, {}
    for name, variable in ALERTS.variables.items():
        missing = _MISSING.get(name, np.array(np.nan))
        columns = [f"{name}.{at}" for at in range(_NAMED_TRENDS)] if variable.dims[1:] else [name]
        table = np.full((len(rows), len(columns)), missing)
        for at, column in enumerate(columns):
            if column in rows:
                present = rows[column].notna().to_numpy()
                table[present, at] = rows[column].to_numpy()[present]
        values[name] = table if variable.dims[1:] else table[:, 0]
    return ALERTS.dataset(values)


def _sizes(model: TrendModel, cells: Cells, keys: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """What the topics had in the last horizon, and what they usually have."""
    horizon, authors = model.horizon, np.full(len(keys), np.nan)
    if model.config.authors:
        spans = np.less_equal(AUTHOR_SPANS, horizon)
        distinct = model.config.distinct_authors(cells, keys)[spans].max(axis=0, initial=1)
        # In a store that has authors only for some dumps, the others' cells have no recent authors.
        is_known = cells.columns["recent_authors"][cells.index.searchsorted(keys, "right") - 1].any(axis=1)
        authors[is_known] = np.maximum(distinct, cells.sums(keys, horizon, "authors"))[is_known]
    usual = horizon * cells.usual(keys - horizon, model.config.baseline)
    return {"posts": cells.sums(keys, horizon), "authors": authors, "usual": usual}


def _ask_library(model: TrendModel, windows: Windows, excess: NDArray[Any]) -> pd.DataFrame:
    library, calibration = model.scorer.library, model.calibration
    neighbors, (distances, rows) = library.neighbors(windows), library.nearest_of_each_trend(windows)
    low, median, high = (
        np.expm1(np.maximum(library.forecast(windows, neighbors, _LEVELS), 0)) * model.config.unit
    )
    waits = _waits(library.lead[rows], distances)
    soonest, wait, latest = np.round(waits * model.bin_seconds).astype("m8[s]").astype("m8[ns]")
    # Laplace's rule of succession: the neighbours stand for only so many bursts, which bounds the certainty.
    chance, bursts = (
        expit(calibration.offset + calibration.slope * np.arcsinh(excess)),
        library.bursts(neighbors),
    )
    named = _past_trends(model, windows, neighbors, distances, rows)
    return pd.DataFrame(
        {
            "forecast": median,
            "forecast_low": low,
            "forecast_high": high,
            "probability": (bursts * chance + 1) / (bursts + 2),
            "time_to_onset": wait,
            "time_to_onset_low": soonest,
            "time_to_onset_high": latest,
            "novelty": neighbors.nearest / (neighbors.nearest + calibration.far),
            **{f"neighbor_{name}.{at}": v for name, table in named.items() for at, v in enumerate(table.T)},
        }
    )


def _waits(leads: NDArray[Any], distances: NDArray[Any]) -> NDArray[np.float64]:
    """(level, alert): the buckets that the nearest trends took to their onsets, from (alert, trend) arrays.

    The trends of an alert's own burst are infinitely far, and are left out. With no others, it is NaN.
    """
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :_WAIT_TRENDS]
    leads = np.maximum(np.take_along_axis(leads, nearest, axis=1), 0)
    sizes = np.minimum(np.isfinite(distances).sum(axis=1), _WAIT_TRENDS)
    waits = np.full((len(_LEVELS), len(sizes)), np.nan)
    for size in np.setdiff1d(sizes, [0]):
        waits[:, sizes == size] = np.quantile(leads[sizes == size, :size], _LEVELS, axis=1, method="weibull")
    return waits


def _past_trends(
    model: TrendModel, windows: Windows, neighbors: Neighbors, distances: NDArray[Any], rows: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    """The nearest trends that had begun by each alert's time, as (alert, neighbor). There may be few."""
    library, references = model.scorer.library, model.references
    trends, is_trend = library.trend[rows[0]], references.trend != NO_TREND
    reference = pd.Index(references.trend[is_trend]).get_indexer(pd.Index(trends))
    is_past = (reference >= 0) & (references.onsets[reference] <= windows.times[:, None])
    distances = np.where(is_past, distances, np.inf)
    best = np.argsort(distances, axis=1, kind="stable")[:, :_NAMED_TRENDS]
    found, reference = np.isfinite(np.take_along_axis(distances, best, axis=1)), reference[best]

    matched = library.windows.times[np.take_along_axis(rows, best, axis=1)]
    before_end = (references.ends[reference] - matched) // np.timedelta64(model.bin_seconds, "s")
    votes = neighbors.weights[:, None] * (library.trend[neighbors.rows][:, None] == trends[best][..., None])
    columns = {
        "reference": reference,
        "topic": references.topics[reference],
        "onset": references.onsets[reference].astype("M8[ns]"),
        "shift": model.history - model.window - before_end,
        "share": votes.sum(axis=2) / np.maximum(neighbors.weights.sum(axis=1, keepdims=True), 1e-300),
    }
    return {
        name: np.where(found, table, _MISSING.get(f"neighbor_{name}", 0.0)) for name, table in columns.items()
    }
