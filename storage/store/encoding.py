"""How a dataset is laid out in Zarr, so that plain xarray opens it."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
import zarr
from numpy.typing import NDArray
from zarr.storage import MemoryStore

from firstsight.storage.files.locations import Location
from firstsight.storage.store.attributes import encode_attrs
from firstsight.storage.store.chunks import encode_chunk, first_chunk_key, is_python_text
from firstsight.storage.store.generations import Snapshot, chunk_format
from firstsight.storage.store.plans import Plan

TABLE_CHUNK = 8192  # rows. A judgement: an update rewrites at least the last chunk

_FRAME_CHUNK = 65_536  # values. A judgement, but fixed, so that a variable keeps its chunks as it grows
_TIME = {"units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian"}
_DURATION = {"units": "seconds", "dtype": "timedelta64[ns]"}
# xarray opens text that can be missing as Python strings, which it can mask and merge. Otherwise it keeps
# NumPy's variable-width strings, which it cannot. U+FFFF is no character, so no real text equals it.
_TEXT: dict[str, Any] = {"missing_value": "\uffff"}


@dataclass(frozen=True)
class Tail:
    """The rows to write into the table group `name`, from row `start` on. The store has the earlier ones."""

    store: Location
    name: str
    start: int
    rows: xr.Dataset


def blocked_arrays(plan: Plan, generation: int, group: zarr.Group | None = None) -> dict[str, Any]:
    """The metadata of each variable that blocks fill in, created in `group` if one is given."""
    group = zarr.create_group(MemoryStore()) if group is None else group
    return {
        name: group.create_array(
            name,
            shape=plan.shape(name),
            chunks=plan.chunks(name),
            dtype=plan.dtype(name),
            fill_value=plan.fill(name)[()],
            dimension_names=plan.kind.variables[name].dims,
            attributes={"description": plan.kind.variables[name].description}
            | (_TEXT if plan.dtype(name).kind == "T" else {}),
            **chunk_format(generation, "blosc", by_bits=name == "feature"),
        ).metadata
        for name in plan.blocked
    }


def frame_files(
    plan: Plan, attrs: Mapping[str, Any], generation: int, tails: Sequence[Tail], live: Snapshot
) -> dict[str, bytes]:
    """The store's files by path, except the chunks that blocks write and the tables' unchanged chunks.

    `live` is the store that readers see now, which these files update or succeed.
    """
    files: dict[str, Any] = {}
    chunks: dict[str, bytes] = {}
    root = zarr.create_group(MemoryStore(files), attributes=_group_attrs(attrs, plan.frame))
    blocked_arrays(plan, generation, root)
    for name, variable in plan.frame.variables.items():
        values = variable.values
        if variable.ndim == 1 and is_python_text(values):  # such as a million ids, which Zarr converts twice
            array, _ = _create(root, str(name), variable[:0], generation, before=len(values))
            for start in range(0, len(values), _FRAME_CHUNK):
                key = first_chunk_key(array.metadata, (slice(start, None),))
                chunks[f"{name}/{key}"] = encode_chunk(array.metadata, values[start : start + _FRAME_CHUNK])
        else:
            array, values = _create(root, str(name), variable, generation)
            array[...] = values
    for tail in tails:
        _add_tail(
            root.create_group(tail.name, attributes=_group_attrs(tail.rows.attrs, tail.rows)), tail, live
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        for path in [*(tail.name for tail in tails), None]:
            zarr.consolidate_metadata(root.store, path)
    return {path: buffer.to_bytes() for path, buffer in files.items()} | chunks


def _group_attrs(attrs: Mapping[str, Any], dataset: xr.Dataset) -> dict[str, Any]:
    """The attributes as they are stored. From `coordinates`, xarray learns which variables are such."""
    coordinates = " ".join(str(name) for name in dataset.coords if name not in dataset.dims)
    return encode_attrs(attrs) | ({"coordinates": coordinates} if coordinates else {})


def _add_tail(group: zarr.Group, tail: Tail, live: Snapshot) -> None:
    """Rewrite the table's last chunks; or all of it, as a new generation, if a row would change its place."""
    if _keeps_rows(tail, live):
        first, generation = tail.start - tail.start % TABLE_CHUNK, live.generation(tail.name) or 0
    else:
        first, generation = 0, live.next_generation(tail.name)
    for name, variable in tail.rows.variables.items():
        array, values = _create(group, str(name), variable, generation, tail.start, TABLE_CHUNK)
        if first < tail.start:  # these rows are sound even if a crash has torn what follows
            values = np.concatenate([live.open(array.path)[first : tail.start], values])
        if len(values):
            array[first:] = values


def _keeps_rows(tail: Tail, live: Snapshot) -> bool:
    """Whether the live table keeps its columns, and each row its place. The first column names a row."""
    columns = {f"{tail.name}/{name}": _as_stored(column) for name, column in tail.rows.variables.items()}
    if tail.store != live.store or columns.keys() != set(live.columns(tail.name)):
        return False
    arrays = {path: live.open(path) for path in columns}
    if any(
        (arrays[p].dtype, arrays[p].shape[1:]) != (new.dtype, new.shape[1:]) for p, new in columns.items()
    ):
        return False
    names = next(iter(columns))
    old = np.asarray(arrays[names][tail.start :])
    return np.array_equal(old, columns[names][: len(old)])


def _as_stored(variable: xr.Variable) -> NDArray[Any]:
    values = variable.values
    if values.dtype.kind in "OTU":
        return values.astype(np.dtypes.StringDType())
    if values.dtype.kind in "Mm":
        return values.astype(f"{values.dtype.kind}8[s]").astype(np.int64)  # xarray reads NaT back
    return values


def _create(
    group: zarr.Group, name: str, variable: xr.Variable, generation: int, before: int = 0, chunk: int = 0
) -> tuple["zarr.Array[Any]", NDArray[Any]]:
    """An array with room for a variable after `before` other rows, and the values as they are stored."""
    values, attrs = _as_stored(variable), dict(variable.attrs)
    if values.dtype.kind == "T":
        attrs |= {} if variable.dims == (name,) else _TEXT
    elif variable.dtype.kind in "Mm":
        attrs |= _TIME if variable.dtype.kind == "M" else _DURATION
    row = [max(size, 1) for size in values.shape[1:]]
    array = group.create_array(
        name,
        shape=(before + len(values), *values.shape[1:]) if before else values.shape,
        chunks=(chunk or max(_FRAME_CHUNK // math.prod(row), 1), *row)[: values.ndim],
        dtype=values.dtype,
        dimension_names=[str(dim) for dim in variable.dims],
        attributes=attrs,
        config={"write_empty_chunks": True},  # an update must cover the old chunk
        **chunk_format(generation, "zstd"),
    )
    return array, values
