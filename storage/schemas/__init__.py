"""What each kind of dataset holds. The modules beside this one declare the kinds, a job each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from firstsight.storage.errors import InputError, format_list

FORMAT_VERSION = 2


def portable_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which values are given to xarray.

    It cannot mask or merge NumPy's variable-width strings, and netCDF has no float16.
    """
    return np.dtype(object if dtype.kind in "TU" else np.float32 if dtype == np.float16 else dtype)


@dataclass(frozen=True)
class Variable:
    """One variable of a dataset. `fill` is its value wherever no block was written.

    A `coordinate` describes the dataset and not its rows. xarray's `where` leaves it alone, and would
    otherwise repeat it for every row.
    """

    dims: tuple[str, ...]
    description: str
    fill: float | str = 0
    required: bool = False
    coordinate: bool = False
    was_scalar: bool = False  # in an earlier format version, whose stores are still read


@dataclass(frozen=True)
class Kind:
    """A kind of dataset: its name, the command that makes it, and its variables."""

    name: str
    command: str
    variables: Mapping[str, Variable] = field(repr=False)

    def dataset(self, values: Mapping[str, Any], **attrs: Any) -> xr.Dataset:
        """Label plain arrays with this kind's dimensions and descriptions."""
        variables = {
            name: (self.variables[name].dims, value, {"description": self.variables[name].description})
            for name, value in values.items()
        }
        dataset = xr.Dataset(variables, attrs={"kind": self.name, "format_version": FORMAT_VERSION, **attrs})
        converted = {
            name: array.astype(dtype)
            for name, array in dataset.variables.items()
            if name not in dataset.dims and (dtype := portable_dtype(array.dtype)) != array.dtype
        }
        coordinates = [name for name in values if self.variables[name].coordinate]
        return dataset.assign(converted).set_coords(coordinates)

    def check_attrs(self, attrs: Mapping[str, Any], where: object) -> None:
        """Refuse another kind of dataset, or one from a later release."""
        if attrs.get("kind", self.name) != self.name:
            raise InputError(
                f"{where} holds {attrs['kind']}, not {self.name}: "
                f"name a store from `firstsight {self.command}`"
            )
        if attrs.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise InputError(
                f"{where} has format version {attrs['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade firstsight"
            )

    def check(self, dataset: xr.Dataset, where: object) -> xr.Dataset:
        """The dataset with its dimensions in our order, if it can serve as this kind."""
        self.check_attrs(dataset.attrs, where)
        missing = [name for name, spec in self.variables.items() if spec.required and name not in dataset]
        if missing:
            raise InputError(
                f"{where} lacks {format_list(missing)}: make it with `firstsight {self.command}`"
            )
        for name in self.variables.keys() & dataset.variables.keys():
            dims, found = self.variables[name].dims, dataset[name].dims
            if not found and self.variables[name].was_scalar:
                continue
            if set(found) != set(dims):
                raise InputError(f'{where}: "{name}" has dimensions {found}, and needs {dims}')
            if found != dims:
                dataset = dataset.assign({name: dataset[name].transpose(*dims)})
        return dataset
