"""Applying a fitted estimator to NumPy, Dask or xarray rows, and answering in kind."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from dask.base import is_dask_collection
from dask.delayed import delayed
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted, validate_data

FLOATS = (np.float64, np.float32, np.float16)


def map_rows(
    estimator: Any, function: Callable[[Any, NDArray[Any]], NDArray[Any]], rows: Any, dim: str = ""
) -> Any:
    """``function(estimator, rows)`` on checked rows. `dim` names the result's second axis, if it has one."""
    check_is_fitted(estimator)
    if isinstance(rows, xr.DataArray):
        values, first = map_rows(estimator, function, rows.data), rows.dims[0]
        coords = {name: coord for name, coord in rows.coords.items() if coord.dims == (first,)}
        return xr.DataArray(values, coords, (first, dim)[: values.ndim])
    if not is_dask_array(rows):
        return _apply(estimator, function, rows)
    example = _apply(estimator, function, np.zeros((1, *rows.shape[1:]), np.float32))
    return rows.rechunk({1: -1}).map_blocks(
        _apply_to_block,
        delayed(estimator, traverse=False),
        function,
        example[:0],
        chunks=(rows.chunks[0], *example.shape[1:]),
        drop_axis=[1] if example.ndim == 1 else [],
        meta=example[:0],
    )


def is_dask_array(rows: Any) -> bool:
    return is_dask_collection(rows) and hasattr(rows, "rechunk")


def _apply(estimator: Any, function: Callable[[Any, NDArray[Any]], NDArray[Any]], rows: Any) -> NDArray[Any]:
    return function(estimator, validate_data(estimator, rows, reset=False, dtype=FLOATS))


def _apply_to_block(rows: NDArray[Any], estimator: Any, function: Any, empty: NDArray[Any]) -> NDArray[Any]:
    return _apply(estimator, function, rows) if len(rows) else empty
