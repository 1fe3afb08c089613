"""Series of unequal lengths, held as (series, channel, time) with NaN after each one's end."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.storage.errors import InputError

Array = NDArray[Any]


def lengths_of(series: Array, place: Callable[[int], str] = "series {}".format) -> NDArray[np.intp]:
    """The steps in each series. One with a gap or an infinite value is refused; `place` names its row."""
    finite = np.isfinite(series)
    if finite.all():
        return np.full(len(series), series.shape[2])
    known = np.asarray(~np.isnan(series).all(axis=1))
    lengths: NDArray[np.intp] = series.shape[2] - known[:, ::-1].argmax(axis=1)
    bad = ~finite.all(axis=1) & (np.arange(series.shape[2]) < lengths[:, None])
    if bad.any():
        row, step = map(int, np.unravel_index(bad.argmax(), bad.shape))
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
