"""Series of unequal lengths, held as (series, channel, time) with NaN after each one's end."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.storage.errors import InputError

Array = NDArray[Any]

MAX_VALUE = 1e150  # its square, summed over a series, still fits float64


def lengths_of(series: Array, place: Callable[[int], str] = "series {}".format) -> NDArray[np.intp]:
    """The steps in each series. One with a gap or a value past `MAX_VALUE` is refused; `place` names it."""
    if float(series.min(initial=0)) >= -MAX_VALUE and float(series.max(initial=0)) <= MAX_VALUE:  # so no NaN
        return np.full(len(series), series.shape[2])
    usable = np.abs(series) <= np.float64(MAX_VALUE)
    known = np.asarray(~np.isnan(series).all(axis=1))
    lengths: NDArray[np.intp] = series.shape[2] - known[:, ::-1].argmax(axis=1)
    bad = ~usable.all(axis=1) & (np.arange(series.shape[2]) < lengths[:, None])
    if bad.any():
        row, step = map(int, np.unravel_index(bad.argmax(), bad.shape))
        if MAX_VALUE < (size := float(np.abs(series[row, :, step]).max())) < np.inf:
            raise InputError(
                f"{place(row)} reaches {size:g} at step {step + 1}, too much to square: scale it down"
            )
        fault = "an infinite value" if np.isinf(series[row, :, step]).any() else "NaN or an empty cell"
        raise InputError(
            f"{place(row)} has {fault} at step {step + 1}: fill it in. "
            "Values may be missing only after the end of a series"
        )
    return lengths


def by_length(lengths: Array, max_rows: int) -> Iterator[tuple[Array, int]]:
    """Groups of at most `max_rows` rows that share a length, and that length."""
    for length in np.unique(lengths).tolist():
        rows = np.flatnonzero(lengths == length)
        for start in range(0, len(rows), max_rows):
            yield rows[start : start + max_rows], length
