"""A step's input: a store or a dataset, read piece by piece by the workers."""

import uuid
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr
from numpy.typing import NDArray

from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.schemas import Kind
from firstsight.storage.store.attributes import decode_attrs, decoded, portable
from firstsight.storage.store.chunks import (
    as_chunk_type,
    is_in_one_chunk,
    is_long_text,
    read_chunk,
    read_long_text,
)
from firstsight.storage.store.drafts import read_attrs
from firstsight.storage.store.generations import Snapshot
from firstsight.storage.store.ledger import PRIVATE, SUCCESSOR, Ledger
from firstsight.storage.store.plans import Grid

DatasetLike = xr.Dataset | PathLike


def open_store(
    store: Location, group: str | None = None, lazy: bool = True, indexed: bool = True
) -> xr.Dataset:
    """A finished store: as Dask arrays if `lazy`, else as arrays that are read when used.

    Unless it is `indexed`, not even its coordinates are read at once, and nothing can be selected by label.
    """
    if read_attrs(store) is None:
        if not store.exists():
            raise InputError(f"{store}: no such store")
        if (store / PRIVATE).exists():
            raise InputError(f"{store} is not finished: wait for the run that writes it, or run that again")
        if inside := [name for name in store.children() if name.endswith(".zarr")]:
            raise InputError(f"{store} is a folder of stores: name one of them, {format_list(inside, 8)}")
        raise InputError(f"{store} is not a firstsight store: make one with `ingest` first")
    snapshot = Snapshot.read(store) if indexed and group is None else Snapshot(store, {}, {})
    long = _long_indexes(snapshot)
    dataset: xr.Dataset = xr.open_dataset(
        store.zarr_store(),  # type: ignore[arg-type]
        engine="zarr",
        group=group,
        chunks={} if lazy else None,
        cache=False,
        create_default_indexes=indexed,
        drop_variables=list(map(str, long)),
    )
    if long:
        if dataset.attrs.get("fingerprint") != snapshot.attrs.get("fingerprint"):  # a run has just changed it
            return open_store(store, group, lazy, indexed)
        dataset = dataset.assign_coords(long)
    if lazy:
        for variable in dataset.variables.values():
            if variable.dtype == bool and variable.ndim == 1:
                variable.load()  # a byte a row; `where(flags, drop=True)` takes no Dask array
    dataset.encoding["source"] = store.url
    return portable(dataset)


def _long_indexes(snapshot: Snapshot) -> xr.Coordinates:
    """The text labels of long dimensions. xarray and Zarr would take four times as long to read them."""
    found = xr.Coordinates()
    for name, node in snapshot.arrays.items():
        if node.get("dimension_names") == [name] and is_long_text((array := snapshot.open(name)).metadata):
            labels = pd.Index(read_long_text(snapshot.store / name, array.metadata), dtype=object)
            found.update(xr.Coordinates.from_xindex(xr.indexes.PandasIndex(labels, name, array.dtype)))
            found.variables[name].attrs = array.metadata.attributes
    return found


def open_any(given: DatasetLike) -> xr.Dataset:
    """A dataset of any kind, from itself or its path."""
    return decoded(given if isinstance(given, xr.Dataset) else open_store(Location.of(given), lazy=False))


class Slab:
    """A region of a stored variable. `numpy.asarray` reads it, on whichever machine asks.

    Text comes as Python strings.
    """

    def __init__(self, store: Location, array: "zarr.Array[Any]", index: tuple[Any, ...]) -> None:
        self._store, self._array, self._index = store, array, index

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        array, index = self._array, self._index
        if is_in_one_chunk(array.metadata, index):
            return np.asarray(read_chunk(self._store / array.path, array.metadata, index), dtype)
        return np.asarray(as_chunk_type(array.metadata, array[index]), dtype)


class Input:
    """A dataset of one kind. `store` is where it lies, or None if it was made or changed in Python."""

    def __init__(self, given: DatasetLike, kind: Kind, indexed: bool = True) -> None:
        self.store = _source_store(given) if isinstance(given, xr.Dataset) else Location.of(given)
        self.name = str(self.store or f"the {kind.name} dataset")
        self.ledger, dataset = Ledger(), given
        if self.store:
            self.ledger, self.snapshot, dataset = _open_with_ledger(self.store, indexed)
        assert isinstance(dataset, xr.Dataset)
        self.dataset = kind.check(decoded(dataset), self.name)
        self._arrays: dict[str, zarr.Array[Any]] = {}
        if not self.ledger.layout:  # written by other means than ours
            self.store = None

    @cached_property
    def _grid(self) -> Grid:
        return Grid({str(dim): size for dim, size in self.dataset.sizes.items()}, self.ledger.chunks)

    @property
    def chunks(self) -> dict[str, int]:
        """The size of the store's blocks; empty for a dataset that has none."""
        return self.ledger.chunks

    def slab(self, name: str, **region: slice | NDArray[np.intp]) -> Any:
        """Part of a variable, to pass to a task, which reads it with `numpy.asarray`."""
        variable = self.dataset.variables[name]
        index = tuple(region.get(str(dim), slice(None)) for dim in variable.dims)
        if self.store:
            if name not in self._arrays:
                self._arrays[name] = self.snapshot.open(name)
            return Slab(self.store, self._arrays[name], index)
        return variable[index].data if variable.chunks else variable[index]

    def fingerprint(self, **region: slice) -> str:
        """Changes whenever the blocks in the region do; empty if all hold only the fill value.

        A dataset from Python has no record of its blocks, so it is new every time.
        """
        if not self.store:
            return uuid.uuid4().hex
        blocks = self.ledger.blocks
        found = {key: blocks[key] for key in self._grid.keys(**region) if key in blocks}
        return fingerprint(found) if found else ""

    def version(self) -> str:
        """Changes whenever anything in the dataset does."""
        return fingerprint(self.dataset.attrs.get("fingerprint"), self.fingerprint())


def _open_with_ledger(store: Location, indexed: bool) -> tuple[Ledger, Snapshot, xr.Dataset]:
    """A store's ledger, root and dataset, all of one generation, though a run may be replacing it."""
    while True:
        # The ledger is read first: a block that changes from here on looks stale next time, never fresh.
        ledger, snapshot = Ledger.read(store), Snapshot.read(store)
        if ledger.generation != (
            generation := snapshot.generation()
        ):  # a successor's ledger follows its root
            later = map(Ledger.read, (store / SUCCESSOR, store))
            ledger = next((one for one in later if one.layout and one.generation == generation), ledger)
        dataset = open_store(store, lazy=False, indexed=indexed)
        if dataset.attrs.get("fingerprint") == snapshot.attrs.get("fingerprint"):
            return ledger, snapshot, dataset


def _source_store(dataset: xr.Dataset) -> Location | None:
    """The store that a dataset was opened from, if it still is that store, whole and unchanged."""
    source = dataset.encoding.get("source")
    if source is None or read_attrs(store := Location.of(source)) is None:
        return None
    stored = open_store(store)
    same_attrs = decode_attrs(stored.attrs) == decode_attrs(dataset.attrs)
    if stored.variables.keys() != dataset.variables.keys() or not same_attrs:
        return None
    for name, variable in stored.variables.items():
        given = dataset.variables[name]
        if variable.chunks is None:
            if not variable.equals(given):
                return None
        elif given.chunks is None or given.data.name != variable.data.name:
            return None
    return store
