"""The inputs of the series steps, from files or arrays, cut into equal parts that workers can read."""

import io
import math
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from firstsight.kernels.checks import as_floats
from firstsight.pipelines.runtime.blocks import deliver, write
from firstsight.pipelines.runtime.cluster import check_visible, run_tasks, use_cluster
from firstsight.pipelines.runtime.intake import distinct_files
from firstsight.pipelines.runtime.settings import Settings
from firstsight.pipelines.series.lengths import lengths_of
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.matrices.class_names import TEXT
from firstsight.storage.matrices.reader import Rows
from firstsight.storage.matrices.series import LabelHints, scan_series
from firstsight.storage.schemas import Kind
from firstsight.storage.store.manifest import sweep_parts
from firstsight.storage.store.outputs import open_output
from firstsight.storage.store.plans import Plan

_MAX_PART_ROWS = 2048  # the distances between two parts then take 16 MB of float32
_MAX_PART_VALUES = 1 << 23  # 64 MB of float64, for long series; a judgement

SeriesPart = tuple[str, Any]
"""A fingerprint, and what a task passes to `part_values`."""


@dataclass(frozen=True)
class SeriesSet:
    """One input of a step. `labels` are its series' ids, and `classes` their class labels, if any."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    labels: NDArray[Any]
    parts: list[SeriesPart]
    classes: NDArray[Any] | None = None  # empty text for a series that has none

    @property
    def rows(self) -> int:
        """The number of series in each part but the last."""
        return min(_part_rows(self.shape), self.shape[0])


class _Progress(NamedTuple):
    """What has been read so far. `rest` holds the series that do not yet fill a part.

    It is immutable, so that a file can be read again from its start.
    """

    rows: int = 0
    parts: tuple[SeriesPart, ...] = ()
    ids: tuple[Any, ...] = ()
    classes: tuple[Any, ...] = ()
    rest: NDArray[Any] | None = None


def as_series_set(given: Any, name: str, hints: LabelHints, folder: Location | None) -> SeriesSet:
    """Cut files or an array into parts. Those of files go to `folder`, or stay in memory if it is None."""
    if isinstance(given, str | os.PathLike):
        files = distinct_files(given)
        check_visible(*files)
        read = partial(_read, files, name, hints, folder)
        inputs: list[SeriesSet] = list(run_tasks([(read, ())], f"Reading {name}"))
        return inputs[0]
    labelled = isinstance(given, xr.DataArray)
    values = _as_numbers(given.data if labelled else given, name)
    if values.ndim not in (2, 3) or not len(values):
        raise InputError(f"{name} must have the shape (n, time) or (n, channel, time), not {values.shape}")
    rows = _part_rows(values.shape)
    batches = (values[start : start + rows] for start in range(0, len(values), rows))
    parts = [(uuid.uuid4().hex if hasattr(part, "dask") else fingerprint(part), part) for part in batches]
    labels = given[given.dims[0]].values if labelled else np.arange(len(values))
    return SeriesSet(values.shape, values.dtype, labels, parts)


def deliver_with_parts(
    plan: Callable[[Location | None], tuple[Plan, Sequence[SeriesSet]]],
    kind: Kind,
    settings: Settings,
    out: PathLike | None,
    description: str,
) -> xr.Dataset:
    """Compute ``plan(folder)``, which keeps the parts of its inputs in that folder of the output store."""
    with use_cluster(settings):
        if out is None:
            return deliver(plan(None)[0], None, False, "")
        with open_output(out, kind, settings.overwrite) as output:
            output.check_settings(settings.recorded())
            check_visible(output)
            planned, inputs = plan(output.parts)
            result = write(output, planned, description)
            sweep_parts(output, {digest for one in inputs for digest, _ in one.parts})
            return result


def part_values(part: Any) -> Any:
    return np.load(io.BytesIO(part.content())) if isinstance(part, Location) else part


def _as_numbers(given: Any, name: str) -> Any:
    """A Dask array as it is, and anything else as NumPy's numbers, with NaN for a masked value."""
    if hasattr(given, "dask"):
        return given
    try:
        values = np.asanyarray(given)
    except ValueError:
        raise InputError(f"{name} have unequal lengths: pad the short ones with NaN") from None
    if values.dtype.kind not in "fiub":
        raise InputError(f"{name} must be real numbers, not {values.dtype}")
    return as_floats(values, name) if np.ma.isMaskedArray(values) else np.asarray(values)


def _part_rows(shape: tuple[int, ...]) -> int:
    return max(min(_MAX_PART_ROWS, _MAX_PART_VALUES // max(math.prod(shape[1:]), 1)), 1)


def _read(files: list[Location], name: str, hints: LabelHints, folder: Location | None) -> SeriesSet:
    progress = _Progress()
    for file in files:
        progress = scan_series(file, hints, partial(_cut, progress, file, name, folder))
    count, parts, ids, classes, rest = progress
    if rest is None or not count:
        raise InputError(f"{files[0]} holds no series: fetch it again")
    labels: NDArray[Any] = np.arange(count)
    if all(some_ids is not None for some_ids in ids):
        labels = np.concatenate(ids).astype(object)
        if (repeated := pd.Index(labels).duplicated()).any():
            raise InputError(f"the {name} repeat the id {format_list(labels[repeated])}: give each its own")
    last = [_save_part(rest, folder)] if len(rest) else []
    known = np.concatenate(classes)
    return SeriesSet(
        (count, *rest.shape[1:]), rest.dtype, labels, [*parts, *last], known if (known != "").any() else None
    )


def _cut(
    progress: _Progress, file: Location, name: str, folder: Location | None, batches: Iterator[Rows]
) -> _Progress:
    count, parts, ids, classes, rest = progress
    for values, names, labels, place, _ in batches:
        _check(values, name, place)
        classes = (*classes, np.full(len(values), "", TEXT) if labels is None else labels)
        if rest is not None and rest.shape[1:] != values.shape[1:]:
            raise InputError(
                f"{file} has series of (channels, steps) {values.shape[1:]}, and the files before it "
                f"{rest.shape[1:]}: give all the same, padding short ones with empty cells"
            )
        count, ids = count + len(values), (*ids, names)
        rest = values if rest is None else np.concatenate([rest, values])
        while len(rest) >= (size := _part_rows(values.shape)):
            parts, rest = (*parts, _save_part(rest[:size], folder)), rest[size:]
    return _Progress(count, parts, ids, classes, rest)


def _check(values: NDArray[Any], name: str, place: Callable[[int], str]) -> None:
    """Queries may have no gaps, references may have them anywhere, and other series only at their ends."""
    if name not in ("queries", "references"):
        lengths_of(values, place)
        return
    bad = ~np.isfinite(values) if name == "queries" else np.isinf(values)
    if len(rows := np.flatnonzero(bad.any(axis=(1, 2)))):
        fault = "a missing or infinite value" if name == "queries" else "an infinite value"
        raise InputError(f"{place(int(rows[0]))} has {fault}, which {name} may not: mend or delete it")


def _save_part(values: NDArray[Any], folder: Location | None) -> SeriesPart:
    digest, content = fingerprint(values), io.BytesIO()
    if folder and not (folder / digest).exists():
        np.save(content, values)
        (folder / digest).write(content.getvalue())
    return digest, folder / digest if folder else values
