"""`show`: what a store holds, and its stories, alerts or labels."""

from datetime import timedelta
from typing import Any

import pandas as pd
import xarray as xr

from firstsight.pipelines.images.report.summaries import cluster_rows
from firstsight.pipelines.reports.short_list import short_list
from firstsight.pipelines.runtime.settings import format_duration
from firstsight.pipelines.show_settings import ShowSettings
from firstsight.pipelines.trends.stories.listing import as_list, counted
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.schemas.trends import COUNTS
from firstsight.storage.store.drafts import read_attrs
from firstsight.storage.store.inputs import DatasetLike, Input, open_any
from firstsight.storage.trends.stored.cells import StoredCells

# The dimension that a kind's rows lie along, and the column that ranks them.
_ROWS = {
    "predictions": ("image", "novelty"),
    "features": ("image", None),
    "trend model": ("reference", None),
    "trend shapes": ("reference", None),
    "series labels": ("series", None),
}
# What the first line counts in each kind. Its other dimensions are details.
_COUNTED = {
    "counts": {"topic": "topic"},
    "scores": {"topic": "topic"},
    "trend model": {"reference": "past example", "example": "voting window"},
    "trend shapes": {"cluster": "shape", "reference": "past trend"},
    "backtest": {"detector": "detector"},
    "features": {"image": "image", "dim": "feature"},
    "image model": {"seen_class": "seen class", "unseen_class": "unseen class"},
    "predictions": {"image": "image"},
    "image clusters": {"cluster": "new group"},
}
# The columns that a terminal lists unless it is asked for details. Other kinds list them all.
_MAIN_COLUMNS = {
    "trend model": ("topic", "onset", "label"),
    "predictions": ("image", "batch", "label", "true_label", "confidence", "is_novel", "novelty"),
    "image clusters": ("cluster", "cluster_id", "size", "nearest_class", "words", "examples"),
}
_RESULTS = ("scores", "predictions")  # the store that stands for a run's folder
# Attributes that `describe` gives a line of their own, or leaves out.
_HIDDEN_ATTRS = {"kind", "bin_seconds", "format_version", "fingerprint", "settings", "signals", "calibration"}
_HIDDEN_ATTRS |= {"stories"}


def main_store(given: DatasetLike) -> DatasetLike:
    """The scores or predictions of a run's folder. Anything else is returned as it is."""
    if isinstance(given, xr.Dataset) or read_attrs(folder := Location.of(given)) is not None:
        return given
    stores = (folder / f"{name}.zarr" for name in _RESULTS)
    return next((store.url for store in stores if read_attrs(store) is not None), given)


def describe(store: DatasetLike, details: bool = True) -> str:
    """A few lines on what a store holds. The `details` are its variables, settings and other attributes."""
    dataset = open_any(main_store(store))
    kind = dataset.attrs.get("kind", "dataset")
    details = details or kind not in _COUNTED
    if details:
        sizes = [f"{dim} {size:,}" for dim, size in dataset.sizes.items()]
    else:
        sizes = [counted(n, noun) for dim, noun in _COUNTED[kind].items() if (n := dataset.sizes.get(dim))]
    lines = [f"{kind}: {', '.join(sizes) or 'empty'}"]
    if "time" in dataset.dims and "bin_seconds" in dataset.attrs:
        first, last = (pd.Timestamp(time) for time in dataset["time"].values[[0, -1]])
        size = format_duration(timedelta(seconds=dataset.attrs["bin_seconds"]))
        lines.append(f"buckets of {size}, from {first} to {last} UTC")
    return "\n  ".join(lines + (_details(dataset) if details else []))


def _details(dataset: xr.Dataset) -> list[str]:
    lines = [f"variables: {', '.join(map(str, dataset.data_vars))}"]
    facts = {name: value for name, value in dataset.attrs.items() if name not in _HIDDEN_ATTRS}
    groups = {name: value for name, value in facts.items() if isinstance(value, dict)}
    groups["settings"] = dataset.attrs.get("settings", {})
    groups["facts"] = {name: value for name, value in facts.items() if name not in groups}
    for name, group in groups.items():
        if pairs := [f"{key} {_format(value)}" for key, value in group.items() if value not in (None, [])]:
            lines.append(f"{name}: {', '.join(pairs)}")
    return lines


def _format(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def show(store: DatasetLike, **options: Any) -> pd.DataFrame:
    """The store's rows: alerts for scores, topics with their posts for counts, images for predictions.

    A run's folder stands for its scores or predictions. The options are the fields of `ShowSettings`.
    With ``top``, the rows come ranked.
    """
    store = main_store(store)
    settings, dataset = ShowSettings.parse(options), open_any(store)
    kind = dataset.attrs.get("kind")
    if settings.since and kind != "scores":
        raise InputError(f"--since picks alerts, and this store holds {kind}: name a store of scores")
    if kind == "scores":
        return _alerts(store, settings)
    if kind == "counts":
        posts = StoredCells(Input(store, COUNTS)).totals()
        rows = pd.DataFrame({"topic": dataset["topic"].values.astype(object), "posts": posts})
        return short_list(rows, settings, "posts")
    if kind == "image clusters":
        return short_list(cluster_rows(dataset), settings, "excess")
    dim, rank = _ROWS.get(str(kind), (None, None))
    columns = {name: array.values for name, array in dataset.variables.items() if array.dims == (dim,)}
    rows = pd.DataFrame({name: v.astype(object) if v.dtype.kind == "T" else v for name, v in columns.items()})
    return short_list(rows[sorted(rows.columns, key=lambda name: (name != dim, str(name)))], settings, rank)


def main_columns(rows: pd.DataFrame, kind: str) -> pd.DataFrame:
    """The columns of `show` that most readers want."""
    return rows[[name for name in _MAIN_COLUMNS.get(kind, rows.columns) if name in rows]]


def _alerts(scores: DatasetLike, settings: ShowSettings) -> pd.DataFrame:
    from firstsight.pipelines.trends.scan.alerts import alerts

    rows = alerts(scores, settings.since)
    if "neighbor_topic" in rows:
        rows["looks_like"] = rows["neighbor_topic"].str[0]
    rows = rows.loc[:, ~rows.columns.str.startswith("neighbor_")]
    if settings.top:  # alerts from format version 1 have no forecast
        rows = rows.sort_values("score", ascending=False, kind="stable")
    return short_list(rows, settings, "forecast" if "forecast" in rows else None)


def list_stories(scores: DatasetLike, most: int, **options: Any) -> str:
    """The stories with the largest forecasts as text: `most` of them, unless the options have ``top``.

    A story is left out if all its alerts are muted.
    """
    from firstsight.pipelines.trends.scan.stories import stories

    settings, attrs = ShowSettings.parse(options), open_any(scores).attrs
    rows = stories(scores, settings.since).sort_values(["forecast", "score"], ascending=False)
    if settings.mute or settings.mute_file:
        rows = rows[rows["id"].isin(show(scores, **options | {"top": None})["story"])]
    if not len(rows):
        return "No stories."
    horizon = timedelta(seconds=attrs["bin_seconds"] * attrs.get("horizon", 0))
    text, left = as_list(rows.head(top := settings.top or most), horizon), len(rows) - top
    more = f"\n\n... and {left:,} more: use --top or --since, or --format csv for every alert"
    return text + more * (left > 0)
