"""Importing this compiles or loads the kernels of fit and scan, so that no timed run has to."""

import sys
from pathlib import Path

import dask
import numpy as np
import xarray as xr

from firstsight import trends

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.history import make_history

# In memory and on one thread, so that the process can be forked afterwards.
_rows, _onsets = make_history(2, topics=20)
_table = _rows.pivot(index="topic", columns="time", values="count").fillna(0).astype(np.int32)
_counts = xr.Dataset({"count": xr.DataArray(_table), "total": xr.DataArray(_table.sum())})
with dask.config.set(scheduler="sync"):
    trends.scan(_counts, trends.fit(_counts, _onsets)).compute()
