"""`show`: what a store holds, and its alerts or labels as rows."""

from datetime import timedelta
from typing import Any

import pandas as pd

from firstsight.pipelines.images.report.summaries import cluster_rows
from firstsight.pipelines.reports.short_list import short_list
from firstsight.pipelines.runtime.settings import format_duration
from firstsight.pipelines.show_settings import ShowSettings
from firstsight.storage.errors import InputError
from firstsight.storage.store.inputs import DatasetLike, open_any

# The dimension that a kind's rows lie along, and the column that ranks them.
_ROWS = {
    "scores": ("alert", "forecast"),
    "predictions": ("image", "novelty"),
    "image clusters": ("cluster", "excess"),
    "features": ("image", None),
    "trend model": ("reference", None),
    "trend shapes": ("reference", None),
    "counts": ("topic", None),
    "series labels": ("series", None),
}
# Attributes that `describe` gives a line of their own, or leaves out.
_HIDDEN_ATTRS = {"kind", "bin_seconds", "format_version", "fingerprint", "settings", "signals", "calibration"}
_HIDDEN_ATTRS |= {"stories"}


def describe(store: DatasetLike) -> str:
    """A few lines on what a store holds."""
    dataset = open_any(store)
    sizes = ", ".join(f"{dim} {size:,}" for dim, size in dataset.sizes.items())
    lines = [f"{dataset.attrs.get('kind', 'dataset')}: {sizes}"]
    if "time" in dataset.dims and "bin_seconds" in dataset.attrs:
        first, last = (pd.Timestamp(time) for time in dataset["time"].values[[0, -1]])
        size = format_duration(timedelta(seconds=dataset.attrs["bin_seconds"]))
        lines.append(f"  buckets of {size}, from {first} to {last} UTC")
    lines.append(f"  variables: {', '.join(map(str, dataset.data_vars))}")
    facts = {name: value for name, value in dataset.attrs.items() if name not in _HIDDEN_ATTRS}
    groups = {name: value for name, value in facts.items() if isinstance(value, dict)}
    groups["settings"] = dataset.attrs.get("settings", {})
    groups["facts"] = {name: value for name, value in facts.items() if name not in groups}
    for name, group in groups.items():
        if pairs := [f"{key} {_format(value)}" for key, value in group.items() if value not in (None, [])]:
            lines.append(f"  {name}: {', '.join(pairs)}")
    return "\n".join(lines)


def show(store: DatasetLike, **options: Any) -> pd.DataFrame:
    """The store's rows: alerts for scores, images for features and predictions, and so on.

    The options are the fields of `ShowSettings`. With ``top``, the rows come ranked.
    """
    settings, dataset = ShowSettings.parse(options), open_any(store)
    kind = dataset.attrs.get("kind")
    dim, rank = _ROWS.get(str(kind), (None, None))
    if settings.since and kind != "scores":
        raise InputError(f"--since picks alerts, and this store holds {kind}: name a store of scores")
    if kind == "scores":
        from firstsight.pipelines.trends.scan.alerts import alerts

        rows = alerts(store, settings.since)
        if "neighbor_topic" in rows:
            rows["looks_like"] = rows["neighbor_topic"].str[0]
        rows = rows.loc[:, ~rows.columns.str.startswith("neighbor_")]
        if settings.top:  # alerts from format version 1 have no forecast
            rows, rank = rows.sort_values("score", ascending=False), rank if rank in rows else None
    elif kind == "image clusters":
        rows = cluster_rows(dataset)
    else:
        columns = {name: array.values for name, array in dataset.variables.items() if array.dims == (dim,)}
        rows = pd.DataFrame(
            {name: v.astype(object) if v.dtype.kind == "T" else v for name, v in columns.items()}
        )
        rows = rows[sorted(rows.columns, key=lambda name: (name != dim, str(name)))]

    return short_list(rows, settings, rank)


def list_stories(scores: DatasetLike, most: int, **options: Any) -> str:
    """The stories with the largest forecasts as text: `most` of them, unless the options have ``top``.

    A story is left out if all its alerts are muted.
    """
    from firstsight.pipelines.trends.scan.stories import stories
    from firstsight.pipelines.trends.stories.listing import as_list

    settings, attrs = ShowSettings.parse(options), open_any(scores).attrs
    rows = stories(scores, settings.since).sort_values(["forecast", "score"], ascending=False)
    if settings.mute or settings.mute_file:
        rows = rows[rows["id"].isin(show(scores, **options | {"top": None})["story"])]
    if not len(rows):
        return "No stories."
    horizon = timedelta(seconds=attrs["bin_seconds"] * attrs.get("horizon", 0))
    text, left = as_list(rows.head(top := settings.top or most), horizon), len(rows) - top
    return text + f"\n\n... and {left:,} more: use --top or --since, or --format csv for every alert" * (
        left > 0
    )


def _format(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
