"""A story's row: what its alerts alone say of it, and how rows are stored."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.schemas.stories import MAX_EXAMPLES, STORIES

_ID_LENGTH = 12  # hex digits. An alert's id has 16, so the two are never alike
_TEXTS = ("id", "title", "topics", "lead_alert")
_OF_LEAD = ("posts", "authors", "usual", "forecast", "forecast_low", "forecast_high")
_EXAMPLES: dict[str, tuple[Any, Any]] = {
    "example_text": ("", object),
    "example_time": ("NaT", "M8[ns]"),
    "example_link": ("", object),
}


def story_id(alert: str) -> str:
    """The id of a story that starts with the alert of this id."""
    return fingerprint("story", alert)[:_ID_LENGTH]


def summarise(alerts: pd.DataFrame) -> pd.DataFrame:
    """A row for each ``story`` of these alerts, with its leading alert's sizes and no examples."""
    alerts = alerts.assign(**{name: np.nan for name in (*_OF_LEAD, "probability") if name not in alerts})
    ranked = alerts.sort_values(["forecast", "score", "time", "topic"], ascending=[False, False, True, True])
    groups, lead = ranked.groupby("story"), ranked.drop_duplicates("story").set_index("story")
    topics = ranked.drop_duplicates(["story", "topic"]).groupby("story")["topic"].agg(", ".join)
    rows = lead[list(_OF_LEAD)].astype(float)
    rows = rows.assign(time=groups["time"].min(), last_alert=groups["time"].max(), alerts=groups.size())
    rows = rows.assign(title=topics, topics=topics, lead_alert=lead["id"], texts=np.nan)
    rows = rows.assign(probability=groups["probability"].max(), score=groups["score"].max())
    for name, (_, dtype) in _EXAMPLES.items():
        rows[name] = pd.Series([np.empty(0, dtype)] * len(rows), rows.index, object)
    return rows.reset_index(names="id").sort_values(["time", "id"], ignore_index=True)[
        list(STORIES.variables)
    ]


def as_dataset(rows: pd.DataFrame) -> xr.Dataset:
    """The rows as the store's group holds them."""
    types = dict.fromkeys(_TEXTS, "O") | {"time": "M8[ns]", "last_alert": "M8[ns]", "alerts": "int64"}
    values = {
        name: rows[name].to_numpy(types.get(name, "float64"))
        for name in STORIES.variables
        if name not in _EXAMPLES
    }
    for name, (fill, dtype) in _EXAMPLES.items():
        values[name] = np.full((len(rows), MAX_EXAMPLES), fill, dtype)
        for padded, examples in zip(values[name], rows[name], strict=True):
            padded[: len(examples)] = examples
    return STORIES.dataset(values)


def from_dataset(group: xr.Dataset) -> pd.DataFrame:
    """The inverse of `as_dataset`."""
    columns: dict[str, Any] = {name: group[name].values for name in STORIES.variables}
    has_example = ~np.isnat(columns["example_time"])
    for name in _EXAMPLES:
        examples = [row[used] for row, used in zip(columns[name], has_example, strict=True)]
        columns[name] = pd.Series(examples, dtype=object)
    return pd.DataFrame(columns)
