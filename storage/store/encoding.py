"""How a dataset is laid out in Zarr, so that plain xarray opens it."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
import zarr
from numpy.typing import NDArray
from zarr.abc.store import Store
from zarr.codecs import BloscCodec
from zarr.storage import MemoryStore, StorePath

from firstsight.storage.files.locations import Location
from firstsight.storage.store.attributes import encode_attrs
from firstsight.storage.store.plans import Plan

TABLE_CHUNK = 8192  # rows. A judgement: an update rewrites at least the last chunk

_FRAME_CHUNK = 65_536  # values. A judgement, but fixed, so that a variable keeps its chunks as it grows
_TIME = {"units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian"}
_DURATION = {"units": "seconds", "dtype": "timedelta64[ns]"}
# xarray opens text that can be missing as Python strings, which it can mask and merge. Otherwise it keeps
# NumPy's variable-width strings, which it cannot. U+FFFF is no character, so no real text equals it.
_TEXT = {"missing_value": "\uffff"}


@dataclass(frozen=True)
class Tail:
    """The rows to write into the table group `name`, from row `start` on. The store has the earlier ones."""

    store: Location
    name: str
    start: int
    rows: xr.Dataset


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
            attributes={"description": plan.kind.variables[name].description}
            | (_TEXT if plan.dtype(name).kind == "T" else {}),
        ).metadata
        for name in plan.blocked
    }


def open_array(store: Store, path: str, metadata: Any) -> "zarr.Array[Any]":
    """Open an array with the given metadata, which need not have been written to the store yet."""
    return zarr.Array(zarr.AsyncArray(metadata, StorePath(store, path)))


def frame_files(plan: Plan, attrs: Mapping[str, Any], tail: Tail | None) -> dict[str, bytes]:
    """The store's files by path, except the chunks that blocks write and the table's unchanged chunks."""
    files: dict[str, Any] = {}
    root = zarr.create_group(MemoryStore(files), attributes=_group_attrs(attrs, plan.frame))
    blocked_arrays(plan, root)
    for name, variable in plan.frame.variables.items():
        array, values = _create(root, str(name), variable, 0)
        array[...] = values
    if tail:
        _add_tail(root.create_group(tail.name, attributes=_group_attrs(tail.rows.attrs, tail.rows)), tail)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        for path in [tail.name, None] if tail else [None]:
            zarr.consolidate_metadata(root.store, path)
    return {path: buffer.to_bytes() for path, buffer in files.items()}


def _group_attrs(attrs: Mapping[str, Any], dataset: xr.Dataset) -> dict[str, Any]:
    """The attributes as they are stored. From `coordinates`, xarray learns which variables are such."""
    coordinates = " ".join(str(name) for name in dataset.coords if name not in dataset.dims)
    return encode_attrs(attrs) | ({"coordinates": coordinates} if coordinates else {})


def _add_tail(group: zarr.Group, tail: Tail) -> None:
    first, store = tail.start - tail.start % TABLE_CHUNK, tail.store.zarr_store()
    for name, variable in tail.rows.variables.items():
        array, values = _create(group, str(name), variable, tail.start, TABLE_CHUNK)
        if len(values):
            # These rows share a chunk with the tail. They are sound even if a crash has torn what follows.
            before = open_array(store, array.path, array.metadata)[first : tail.start]
            array[first:] = np.concatenate([before, values])


def _create(
    group: zarr.Group, name: str, variable: xr.Variable, before: int, chunk: int = 0
) -> tuple["zarr.Array[Any]", NDArray[Any]]:
    """An array with room for a variable after `before` other rows, and the values as they are stored."""
    values, attrs = variable.values, dict(variable.attrs)
    if values.dtype.kind in "OTU":
        attrs |= {} if variable.dims == (name,) else _TEXT
        values = values.astype(np.dtypes.StringDType())
    elif values.dtype.kind in "Mm":
        attrs |= _TIME if values.dtype.kind == "M" else _DURATION
        values = values.astype(f"{values.dtype.kind}8[s]").astype(np.int64)  # xarray reads NaT back
    row = [max(size, 1) for size in values.shape[1:]]
    array = group.create_array(
        name,
        shape=(before + len(values), *values.shape[1:]) if before else values.shape,
        chunks=(chunk or max(_FRAME_CHUNK // math.prod(row), 1), *row)[: values.ndim],
        dtype=values.dtype,
        dimension_names=[str(dim) for dim in variable.dims],
        attributes=attrs,
        config={"write_empty_chunks": True},  # an update must cover the old chunk
    )
    return array, values
