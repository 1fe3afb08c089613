"""How a dataset is laid out in Zarr, so that plain xarray opens it."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.codecs import BloscCodec
from zarr.storage import MemoryStore

from firstsight.storage.plans import Plan

_FRAME_CHUNK = 65_536  # values; fixed, so that a variable keeps its chunks as it grows
_TIME = {"units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian"}
_DURATION = {"units": "seconds", "dtype": "timedelta64[ns]"}


def blocked_arrays(plan: Plan, group: zarr.Group | None = None) -> dict[str, Any]:
    """The metadata of each variable that blocks fill in, created in `group` if one is given."""
    group = zarr.create_group(MemoryStore()) if group is None else group
    return {
        name: group.create_array(
            name,
            shape=plan.shape(name),
            chunks=plan.chunks(name),
            dtype=plan.dtype(name),
            fill_value=plan.fill(name)[()],
            compressors=BloscCodec(cname="lz4"),
            dimension_names=plan.kind.variables[name].dims,
            attributes={"description": plan.kind.variables[name].description},
        ).metadata
        for name in plan.blocked
    }


def frame_files(plan: Plan, attrs: Mapping[str, Any], groups: Mapping[str, xr.Dataset]) -> dict[str, bytes]:
    """Every file of the store but the blocks' chunks, by path."""
    files: dict[str, Any] = {}
    root = zarr.create_group(MemoryStore(files), attributes=dict(attrs))
    blocked_arrays(plan, root)
    _add_variables(root, plan.frame)
    for name, dataset in groups.items():
        _add_variables(root.create_group(name, attributes=dataset.attrs), dataset)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        for path in [*groups, None]:
            zarr.consolidate_metadata(root.store, path)
    return {path: buffer.to_bytes() for path, buffer in files.items()}


def _add_variables(group: zarr.Group, dataset: xr.Dataset) -> None:
    for name, variable in dataset.variables.items():
        values, attrs = variable.values, dict(variable.attrs)
        if values.dtype.kind in "OU":
            values = values.astype(np.dtypes.StringDType())
        elif values.dtype.kind in "Mm":
            attrs |= _TIME if values.dtype.kind == "M" else _DURATION
            values = values.astype(f"{values.dtype.kind}8[s]").astype(np.int64)  # xarray reads NaT back
        row = [max(size, 1) for size in values.shape[1:]]
        group.create_array(
            str(name),
            shape=values.shape,
            chunks=(max(_FRAME_CHUNK // math.prod(row), 1), *row)[: values.ndim],
            dtype=values.dtype,
            dimension_names=[str(dim) for dim in variable.dims],
            attributes=attrs,
            config={"write_empty_chunks": True},  # an update must cover the old chunk
        )[...] = values
