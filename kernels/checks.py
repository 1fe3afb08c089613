"""Input checks, and conversion to the arrays that kernels take."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]


def result_type(*dtypes: np.dtype[Any]) -> type[np.floating[Any]]:
    """float32 where that loses nothing, else float64."""
    return np.float32 if all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in dtypes) else np.float64


def as_floats(values: ArrayLike, name: str, dtype: type | None = None) -> Floats:
    """A contiguous, read-only view, of `result_type` by default.

    Always read-only, because numba compiles a kernel again for each kind of array that it meets.
    """
    array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{name} must be real numbers, not {array.dtype}")
    view: Floats = np.ascontiguousarray(array, dtype or result_type(array.dtype)).view()
    view.flags.writeable = False
    return view


def as_float_pair(first: ArrayLike, references: ArrayLike, name: str = "queries") -> tuple[Floats, Floats]:
    """`as_floats` for both, in the wider of their types. Errors call the first by `name`."""
    a, b = as_floats(first, name), as_floats(references, "references")
    if a.dtype == b.dtype:
        return a, b
    return as_floats(a, name, np.float64), as_floats(b, "references", np.float64)


def with_channels(series: Any) -> Any:
    """A NumPy or Dask array of series as (n, channel, time): (n, time) gains one channel."""
    return series if series.ndim == 3 else series[:, None]


def check_shapes(first: tuple[int, ...], references: tuple[int, ...], name: str, window: int | None) -> int:
    """Check that series of these shapes can be compared. Returns `window`, by default the first's length."""
    for label, shape in ((name, first), ("references", references)):
        if len(shape) not in (2, 3) or 0 in shape[1:]:
            raise ValueError(f"{label} must have the shape (n, time) or (n, channel, time), not {shape}")
    channels = math.prod(first[1:-1]), math.prod(references[1:-1])
    if channels[0] != channels[1]:
        raise ValueError(
            f"{name} have {channels[0]} channels and references {channels[1]}: give both the same"
        )
    if window is None:
        window = first[-1]
    elif not isinstance(window, int | np.integer) or window < 1:
        raise ValueError(f"window must be a whole number of steps, at least 1, not {window!r}")
    for label, shape in ((name, first), ("references", references)):
        if shape[-1] < window:
            raise ValueError(f"{label} have {shape[-1]} steps, fewer than the window of {window}")
    return int(window)


def as_series(
    first: ArrayLike, references: ArrayLike, name: str = "queries", window: int | None = None
) -> tuple[Floats, Floats]:
    """Checked queries (or streams) and references, both as (n, channel, time) and in one type."""
    a, b = as_float_pair(first, references, name)
    check_shapes(a.shape, b.shape, name, window)
    refuse_infinite(b, "references", nan_allowed=True)
    return with_channels(a), with_channels(b)


def as_classes(labels: ArrayLike, count: int) -> tuple[NDArray[Any], Indices]:
    """The sorted classes, and each reference's index into them."""
    labels = np.asarray(labels)
    if labels.shape != (count,):
        raise ValueError(f"labels have the shape {labels.shape}: give one for each of the {count} references")
    if count == 0:
        raise ValueError("there are no references to vote")
    if (labels != labels).any():
        raise ValueError(f"reference {np.argmax(labels != labels)} has no label")
    return np.unique(labels, return_inverse=True)


def check_gamma(gamma: float) -> float:
    if not 0 <= gamma < math.inf:
        raise ValueError(f"gamma must be finite and not negative, not {gamma}")
    return float(gamma)


def refuse_infinite(values: Floats, name: str, nan_allowed: bool = False) -> None:
    """Raise on an infinite value, or on NaN unless that is allowed, and name its row."""
    with np.errstate(all="ignore"):
        if math.isfinite(np.vdot(values, values)):  # one BLAS pass clears the usual case
            return
    bad = np.isinf(values) if nan_allowed else ~np.isfinite(values)
    if bad.any():
        at = np.unravel_index(np.argmax(bad), values.shape)
        raise ValueError(f"{name} must be finite, but row {at[0]} holds {values[at]}")
