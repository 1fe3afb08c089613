"""Attributes that netCDF can hold too, so that plain xarray can save any store with `to_netcdf`.

netCDF has text and numbers, but no mappings, truth values or nulls. So a store has a truth value as 0 or 1,
and all else as JSON text. Its attribute `json_attributes` names the attributes that are stored in these ways.
"""

import json
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

_NAMES = "json_attributes"


class JsonDict(dict[str, Any]):
    """A dict that `to_netcdf` saves as JSON text. The netCDF libraries ask NumPy for an attribute's value."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(json.dumps(self).encode(), dtype)


# xarray checks attributes against a fixed list of types, and this is the only one that a dict can join.
Number.register(JsonDict)


def encode_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes as a store has them: text and numbers alone.

    >>> encode_attrs({"window": 16, "mild": True, "settings": {"seed": 0}})
    {'window': 16, 'mild': 1, 'settings': '{"seed": 0}', 'json_attributes': 'mild settings'}
    """
    values = decode_attrs(attrs)
    changed = {
        name: int(value) if isinstance(value, bool) else json.dumps(value)
        for name, value in values.items()
        if isinstance(value, bool | dict | list | tuple | None)
    }
    return values | changed | ({_NAMES: " ".join(changed)} if changed else {})


def decode_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """The inverse of `encode_attrs`. Attributes that were not encoded, as in format version 1, stay so."""
    names, values = attrs.get(_NAMES, "").split(), {}
    for name, value in attrs.items():
        value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value  # from netCDF
        if name in names and isinstance(value, str | int):
            value = json.loads(value) if isinstance(value, str) else bool(value)
        values[name] = dict(value) if isinstance(value, JsonDict) else value
    values.pop(_NAMES, None)
    return values


def portable(dataset: xr.Dataset) -> xr.Dataset:
    """The dataset as a step returns it: fit for `to_netcdf`, with its mappings and lists still such."""
    values = decode_attrs(dataset.attrs)
    lists = [name for name, value in values.items() if isinstance(value, list | tuple)]
    mappings = {name: JsonDict(value) for name, value in values.items() if isinstance(value, dict)}
    rest = encode_attrs({name: value for name, value in values.items() if name not in lists})
    return _with_attrs(dataset, values | rest | mappings)


def decoded(dataset: xr.Dataset) -> xr.Dataset:
    """The dataset as a step reads it, with plain mappings, lists and truth values for attributes."""
    return _with_attrs(dataset, decode_attrs(dataset.attrs))


def _with_attrs(dataset: xr.Dataset, attrs: dict[str, Any]) -> xr.Dataset:
    copy = dataset.copy()
    copy.attrs = attrs
    return copy
