"""The group `alerts` of a scores store, and the flat rows that blocks keep of it."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from firstsight.pipelines.trends.model.model import Model
from firstsight.pipelines.trends.scan.explain import no_alerts
from firstsight.storage.store.plans import Table


def alert_table(model: Model) -> Table:
    empty = no_alerts(model)

    def dataset(rows: pd.DataFrame) -> xr.Dataset:
        if not len(rows):
            return empty
        rows, variables = rows.sort_values(["time", "topic"]), {}
        for name, like in empty.variables.items():
            values = rows[_columns(str(name), like)].to_numpy().reshape(len(rows), *like.shape[1:])
            variables[name] = like.dims, values.astype(like.dtype), like.attrs
        return xr.Dataset(variables, attrs=empty.attrs)

    return Table("alerts", dataset)


def flat_rows(alerts: xr.Dataset) -> pd.DataFrame:
    """A row for each alert from `explain`. They need no model, so they outlast this one."""
    columns: dict[str, Any] = {}
    for name, variable in alerts.variables.items():
        values = variable.values.astype(object) if variable.dtype.kind == "T" else variable.values
        columns |= dict(zip(_columns(str(name), variable), values.reshape(len(values), -1).T, strict=True))
    return pd.DataFrame(columns)


def _columns(name: str, variable: xr.Variable) -> list[str]:
    return [".".join([name, *map(str, index)]) for index in np.ndindex(variable.shape[1:])]
