"""The smallest step that uses all of the Zarr engine, and ways to check and to crash it."""

import os
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from firstsight.pipelines.runtime.blocks import deliver
from firstsight.pipelines.runtime.cluster import use_cluster
from firstsight.pipelines.runtime.settings import Settings
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.schemas import Kind, Variable
from firstsight.storage.store.plans import ROWS, Block, Grid, Plan, TableGroup

TABLE = Kind(
    "table",
    "table make",
    {
        "row": Variable(("row",), "label"),
        "value": Variable(("row", "column"), "number", required=True),
        "peak": Variable(("peak",), "a value over 50"),
    },
)
VALUES = np.arange(1, 61).reshape(6, 10)


class Copier:
    """A step that copies an array in 2 x 4 blocks, counts its work, and can fail part of the way."""

    def __init__(self, fail_after=None):
        self.calls, self.fail_after = 0, fail_after

    def compute(self, values, column):
        if self.calls == self.fail_after:
            raise RuntimeError("cut short")
        self.calls += 1
        return {"value": values, ROWS: pd.DataFrame({"peak": values[values > 50], "column": column})}

    def __call__(self, values, out, labels="abcdefgh", setting=1, overwrite=False, **cluster):
        grid = Grid(dict(zip(("row", "column"), values.shape, strict=True)), {"row": 2, "column": 4})
        parts = {key: values[tuple(grid.region(key).values())] for key in grid.keys()}  # noqa: SIM118
        plan = Plan(
            TABLE,
            {"setting": setting},
            TABLE.dataset({"row": list(labels[: len(values)])}),
            grid,
            {"value": np.int64},
            {
                key: Block(fingerprint(part), self.compute, [part, int(key[-1])])
                for key, part in parts.items()
                if part.any()
            },
            TableGroup("peaks", lambda rows: TABLE.dataset({"peak": _in_order(rows)})),
        )
        with use_cluster(Settings(**cluster or {"workers": 1})):
            return deliver(plan, out, overwrite, "Copying")


def _in_order(rows):
    return np.array(rows.sort_values(["column", "peak"])["peak"] if len(rows) else [], int)


def stored(out):
    return xr.open_zarr(out, storage_options={"use_listings_cache": False} if "://" in out else None)


def assert_holds(out, values):
    np.testing.assert_array_equal(stored(out)["value"], values)
    pages = [values[:, start : start + 4] for start in range(0, values.shape[1], 4)]
    peaks = np.concatenate([np.sort(page[page > 50]) for page in pages])
    np.testing.assert_array_equal(xr.open_zarr(out, group="peaks")["peak"], peaks)


def crashes(writes, run):
    """Whether a run is cut short when it may write, remove or move only so often."""

    class Crash(BaseException):
        pass

    def count(path):
        nonlocal writes
        if not path.endswith("lease.json") and (writes := writes - 1) < 0:
            raise Crash

    def crashing(original):
        def call(location, *args):
            if original.__name__ == "remove" or not location.is_local:  # on a disk the others are renames
                count(location.url)
            return original(location, *args)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Crash):
        for name in ("write", "remove", "move", "put_at"):
            patch.setattr(Location, name, crashing(getattr(Location, name)))
        patch.setattr(os, "replace", lambda old, new, rename=os.replace: count(str(new)) or rename(old, new))
        run()
    return writes < 0
