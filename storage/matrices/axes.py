"""Matching xarray inputs by name: which dimension is which, and which channel or feature is which.

Arrays without labels pass through unchanged, as do those whose names say nothing.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Self

import pandas as pd
import xarray as xr

from firstsight.storage.errors import InputError, format_list

# The usual names of each role, in lower case and singular.
_ROWS = {"n", "row", "id", "series", "instance", "case", "query", "reference", "stream", "image", "point"}
_STEPS = {
    "time",
    "t",
    "step",
    "timestep",
    "time_step",
    "timepoint",
    "timestamp",
    "date",
    "datetime",
    "bucket",
}
_CHANNELS = {"channel", "variable", "feature", "component", "dim", "dimension", "band", "sensor", "signal"}
# As the last dimension these are steps too, as in the (time, window) of a rolling window.
_LAST_STEPS = {"window", "window_dim", "lag", "offset", "shift", "hour", "minute", "second"}


@dataclass(frozen=True)
class Axes:
    """What is known of the references, or of the training rows, against which other arrays are matched.

    Attributes:
        is_series: Whether arrays are (n, time) or (n, channel, time), rather than points of (n, feature).
        roles: "row", "column" (a channel or feature) or "step", by the dimension's name.
        columns: The labels of the channels or features, if they have any.
    """

    is_series: bool
    roles: dict[Hashable, str] = field(default_factory=dict)
    columns: pd.Index | None = None

    def learn(self, array: Any) -> tuple[Any, Self]:
        """The array in order, and the axes that later arrays are to match."""
        array = self.arrange(array)
        if not (roles := self._roles_of(array)):
            return array, type(self)(self.is_series)
        dims = dict(zip(roles, array.dims, strict=True))
        # xarray numbers dimensions that were given no name.
        named = {dim: role for role, dim in dims.items() if not str(dim).startswith("dim_")}
        return array, type(self)(self.is_series, named, array.indexes.get(dims.get("column")))

    def arrange(self, array: Any) -> Any:
        """The array with its dimensions in the order that kernels take, and its columns in that of these."""
        if not (roles := self._roles_of(array)):
            return array
        dims: dict[str, Hashable] = {}
        for find in (self._by_usual_name, self._by_shared_name, self._by_labels, self._by_position):
            for role in reversed(roles):
                free = [dim for dim in array.dims if dim not in dims.values()]
                if role not in dims and (found := [dim for dim in free if find(array, dim, role)]):
                    dims[role] = found[-1]
        array = array.transpose(*(dims[role] for role in roles))
        if self.columns is None or "column" not in dims:
            return array
        noun = "channels" if self.is_series else "features"
        return _in_order(
            array, dims["column"], self.columns, f"the {noun}", "those that they are compared with"
        )

    def _roles_of(self, array: Any) -> tuple[str, ...]:
        """Empty for an array with no names, or of a shape that the kernels refuse."""
        if not isinstance(array, xr.DataArray):
            return ()
        if self.is_series:
            return {2: ("row", "step"), 3: ("row", "column", "step")}.get(array.ndim, ())
        return ("row", "column") if array.ndim == 2 else ()

    def _by_usual_name(self, array: xr.DataArray, dim: Hashable, role: str) -> bool:
        if role == "step":
            return _is_among(dim, _STEPS | _LAST_STEPS if dim == array.dims[-1] else _STEPS)
        if role == "column":
            return _is_among(dim, _CHANNELS)
        return _is_among(dim, _ROWS | {"topic" if self.is_series else "sample"})

    def _by_shared_name(self, array: xr.DataArray, dim: Hashable, role: str) -> bool:
        return self.roles.get(dim) == role

    def _by_labels(self, array: xr.DataArray, dim: Hashable, role: str) -> bool:
        """Times are the steps where the last dimension has names for labels, and so cannot be."""
        if role == "step":
            return array[dim].dtype.kind in "Mm" and array[array.dims[-1]].dtype.kind in "OTU"
        labels = array.indexes.get(dim)
        return role == "column" and _is_text(labels) and _is_permutation(labels, self.columns)

    def _by_position(self, array: xr.DataArray, dim: Hashable, role: str) -> bool:
        return True


def matched(first: Any, references: Any, is_series: bool = True) -> tuple[Any, Any]:
    """Two arrays that are to be compared, both in the order that kernels take."""
    axes = Axes(is_series)
    if all(isinstance(array, xr.DataArray) and array.ndim == 2 for array in (first, references)):
        # Where they share one name, in different places, it is the dimension along which they are compared.
        shared = [dim for dim in first.dims if dim in references.dims]
        if len(shared) == 1 and first.dims.index(shared[0]) != references.dims.index(shared[0]):
            axes = Axes(is_series, {shared[0]: "step" if is_series else "column"})
    references, axes = axes.learn(references)
    return axes.arrange(first), references


def labels_for(rows: Any, labels: Any) -> Any:
    """The labels in the order of the rows, if both are indexed by the same dimension."""
    if not (isinstance(rows, xr.DataArray) and isinstance(labels, xr.DataArray)):
        return labels
    dim = rows.dims[0]
    if labels.dims != (dim,) or dim not in rows.indexes:
        return labels
    return _in_order(labels, dim, rows.indexes[dim], "the ids of the labels", "those of the rows")


def _in_order(array: xr.DataArray, dim: Hashable, wanted: pd.Index, own: str, other: str) -> xr.DataArray:
    found = array.indexes.get(dim)
    if found is None or found.equals(wanted):
        return array
    if _is_permutation(found, wanted):
        return array.isel({dim: found.get_indexer(wanted)})
    if _is_text(found) and _is_text(wanted):  # numbers and times may merely say where a window was cut
        raise InputError(
            f"{own} are {format_list(found.tolist())}, and {other} {format_list(wanted.tolist())}: "
            f'select or rename along "{dim}" so that they agree'
        )
    return array


def _is_among(dim: Hashable, names: set[str]) -> bool:
    return (name := str(dim).lower()) in names or name.removesuffix("s") in names


def _is_text(labels: pd.Index | None) -> bool:
    return labels is not None and labels.inferred_type == "string"


def _is_permutation(found: pd.Index | None, wanted: pd.Index | None) -> bool:
    if found is None or wanted is None:
        return False
    return len(found) == len(wanted) and found.is_unique and set(found) == set(wanted)
