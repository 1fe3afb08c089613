"""Short digests that change whenever what they stand for does."""

import hashlib
import json
from typing import Any

import numpy as np
import xarray as xr

DIGEST_LENGTH = 24  # hex digits: 96 bits


def fingerprint(*values: Any) -> str:
    """A digest of JSON values, arrays and datasets, the same in every process."""
    return hashlib.sha256(_ENCODER.encode(values).encode()).hexdigest()[:DIGEST_LENGTH]


def _as_json(value: Any) -> Any:
    if isinstance(value, xr.Dataset):
        return [value.attrs, {str(name): array.values for name, array in value.variables.items()}]
    array = np.asarray(value)
    if array.dtype.kind in "OTU":
        return (
            np.frompyfunc(str, 1, 1)(array[None]).tolist()[0] if array.dtype.kind == "O" else array.tolist()
        )
    if array.dtype.kind in "Mm":
        array = array.astype(f"{array.dtype.kind}8[ns]")
    return [array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]


_ENCODER = json.JSONEncoder(sort_keys=True, default=_as_json)
