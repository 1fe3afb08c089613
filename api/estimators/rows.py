"""Applying a fitted estimator to NumPy, Dask or xarray rows, and returning the same kind of array."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from dask.base import is_dask_collection
from dask.delayed import delayed
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted, validate_data

from firstsight.storage.matrices.axes import Axes, labels_for

FLOATS = (np.float64, np.float32, np.float16)

Step = Callable[[Any, Any], NDArray[Any]]


def map_rows(estimator: Any, function: Step, rows: Any, dim: str = "", check: Step | None = None) -> Any:
    """``function(estimator, check(estimator, rows))``, block by block if the rows are a Dask array.

    The default `check` is scikit-learn's, which requires as many columns as in training.
    `dim` names the result's second axis, if it has one. One called "class" is labelled by `classes_`.
    """
    check_is_fitted(estimator)
    if isinstance(rows, xr.DataArray):
        rows = estimator.axes_.arrange(rows)
        values, first = map_rows(estimator, function, rows.data, check=check), rows.dims[0]
        coords = {name: coord for name, coord in rows.coords.items() if coord.dims == (first,)}
        classes = {dim: estimator.classes_} if dim == "class" else {}
        return xr.DataArray(values, coords | classes, (first, dim)[: values.ndim])
    check = check or _as_in_training
    if not is_dask_array(rows):
        return function(estimator, check(estimator, rows))
    empty = function(estimator, check(estimator, np.zeros((1, *rows.shape[1:]), rows.dtype)))[:0]
    return rows.rechunk(dict.fromkeys(range(1, rows.ndim), -1)).map_blocks(
        _on_block,
        delayed(estimator, traverse=False),
        check,
        function,
        empty,
        chunks=(rows.chunks[0], *empty.shape[1:]),
        drop_axis=list(range(empty.ndim, rows.ndim)),
        meta=empty,
    )


def learn_axes(estimator: Any, rows: Any, labels: Any = None, is_series: bool = False) -> tuple[Any, Any]:
    """The training rows and labels in order. Later xarray inputs are matched to them, by `axes_`."""
    rows, estimator.axes_ = Axes(is_series).learn(rows)
    return rows, labels_for(rows, labels)


def is_dask_array(rows: Any) -> bool:
    return is_dask_collection(rows) and hasattr(rows, "rechunk")


def _as_in_training(estimator: Any, rows: Any) -> Any:
    return validate_data(estimator, rows, reset=False, dtype=FLOATS)


def _on_block(rows: NDArray[Any], estimator: Any, check: Step, function: Step, empty: NDArray[Any]) -> Any:
    return function(estimator, check(estimator, rows)) if len(rows) else empty
