"""Between a model's dataclasses and the variables of its dataset, in this format version and earlier ones."""

from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, get_args

import numpy as np
import xarray as xr

from firstsight.pipelines.images.model.head import BEST_NAME_TEXT


def flatten(holder: Any) -> Mapping[str, Any]:
    """The fields of a dataclass and of those within it, apart from any that is None."""
    values: dict[str, Any] = {}
    for name, value in vars(holder).items():
        if value is not None:
            values |= flatten(value) if is_dataclass(value) else {name: value}
    return values


def unflatten(holder: Any, stored: Mapping[str, Any], **values: Any) -> Any:
    """The inverse of `flatten`: an instance of the dataclass `holder`, or None if its fields are missing."""
    for field in fields(holder):
        inner = [kind for kind in get_args(field.type) or [field.type] if is_dataclass(kind)]
        if inner and field.name not in values:
            values[field.name] = unflatten(inner[0], stored)
        elif field.name in stored:
            values[field.name] = stored[field.name]
        elif field.name not in values and field.default is MISSING:
            return None
    return holder(**values)


def stored_values(dataset: xr.Dataset) -> dict[str, Any]:
    """A model dataset's variables, as arrays and plain numbers."""
    arrays = {str(name): variable.values for name, variable in dataset.variables.items()}
    return {name: array if array.ndim else array.item() for name, array in arrays.items()}


def upgraded(dataset: xr.Dataset) -> dict[str, Any]:
    """As `stored_values`, with the default head of format version 1 expressed in today's variables.

    That head scored seen classes by their prototypes alone, which gives the same labels as before. Three of
    its five name scorers are gone. They behaved like ConSE, which takes their weights.
    """
    values = stored_values(dataset)
    if "temperature" in values:
        blend, gate = values["blend"], values["gate_weight"]
        values["seen_blend"] = np.array([1 / values["temperature"], 0, 0, 0], np.float32)
        values["name_blend"] = np.array([blend[0], blend[1:].sum(), 0], np.float32)
        values["gate_weight"] = np.pad(gate, (0, BEST_NAME_TEXT + 1 - len(gate)))
        values["is_fixed"] = bool(dataset.attrs.get("settings", {}).get("keep_seen"))
    return values
