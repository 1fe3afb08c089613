"""Turning what callers pass into the arrays that kernels take."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]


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


def alike(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Two results of `as_floats`, in the wider of their types."""
    if first.dtype == second.dtype:
        return first, second
    return as_floats(first, "", np.float64), as_floats(second, "", np.float64)


def check_shapes(first: tuple[int, ...], references: tuple[int, ...], name: str, window: int | None) -> int:
    """The window, if series of these shapes can be compared. By default it is the length of the first."""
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
    """Both as (n, channel, time), in one type."""
    a, b = alike(as_floats(first, name), as_floats(references, "references"))
    check_shapes(a.shape, b.shape, name, window)
    refuse_infinite(b, "references", nan_allowed=True)
    return a if a.ndim == 3 else a[:, None], b if b.ndim == 3 else b[:, None]


def as_classes(labels: ArrayLike, count: int) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The sorted classes, and each reference's place among them."""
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
    """Raise if there is a value that has no distance, and name its row."""
    with np.errstate(all="ignore"):
        if math.isfinite(np.vdot(values, values)):  # the quickest pass over them that there is
            return
    bad = np.isinf(values) if nan_allowed else ~np.isfinite(values)
    if bad.any():
        at = np.unravel_index(np.argmax(bad), values.shape)
        raise ValueError(f"{name} must be finite, but row {at[0]} holds {values[at]}")
