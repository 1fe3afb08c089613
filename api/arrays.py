"""The kernels, for NumPy, Dask and xarray arrays alike: the same kind comes back.

The dimensions and channels of xarray inputs are matched by name, and those of others by position.
"""

import sys
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def shifted_distances(queries: ArrayLike, references: ArrayLike) -> Any:
    """The least squared distance from each query to any equally long window of each reference.

    Series are (n, time) or (n, channel, time); distances add over channels. NaN in a reference means
    unknown: windows that touch it do not count, and a reference with no whole window is infinitely far.

    Returns:
        (query, reference), each within 0.1% of float64 brute force. float32 if both inputs are float32
        or float16 and that can hold it, else float64.

    >>> shifted_distances([[1, 2]], [[0, 1, 2], [5, 3, 3]]).tolist()
    [[0.0, 5.0]]
    """
    queries, references, _ = _by_name(queries, references)
    result = _run("distances.shifted", "shifted_distances", queries, references)
    if not _any_labelled(queries, references):
        return result
    return _labelled(result, "distance", query=_labels(queries), reference=_labels(references))


def shifted_votes(queries: ArrayLike, references: ArrayLike, labels: ArrayLike, gamma: float = 1.0) -> Any:
    """Each class's vote on each query: the log of its references' sum of ``exp(-gamma * distance)``.

    The distances are those of `shifted_distances`, and are never all held at once.

    Args:
        labels: The class of each reference.
        gamma: How quickly a reference's weight falls with its distance (γ).

    Returns:
        (query, class), with the classes sorted.

    >>> shifted_votes([[1, 2]], [[0, 1, 2], [5, 3, 3]], ["up", "down"], gamma=2).tolist()
    [[-10.0, 0.0]]
    """
    queries, references, labels = _by_name(queries, references, labels)
    result = _run("distances.shifted", "shifted_votes", queries, references, labels, gamma)
    if not _any_labelled(queries, references):
        return result
    return _labelled(result, "vote", query=_labels(queries), **{"class": np.unique(labels)})


def scan_votes(
    streams: ArrayLike, references: ArrayLike, labels: ArrayLike, window: int, gamma: float = 1.0
) -> Any:
    """`shifted_votes` for every window of each stream, at a cost that hardly grows with the window.

    Args:
        window: The steps that are compared (T).

    Returns:
        (stream, steps - window + 1, class). A window that holds NaN is not scored, and gives NaN. With
        xarray, each window has the label of its last step.

    >>> scan_votes([[1, 2, 4]], [[0, 1, 2], [5, 3, 3]], ["up", "down"], window=2).tolist()
    [[[-5.0, 0.0], [-2.0, -5.0]]]
    """
    streams, references, labels = _by_name(streams, references, labels)
    result = _run("distances.shifted", "scan_votes", streams, references, labels, window, gamma)
    if not _any_labelled(streams, references):
        return result
    times = _labels(streams, axis=-1)
    ends = None if times is None else times[window - 1 :]
    return _labelled(result, "vote", stream=_labels(streams), time=ends, **{"class": np.unique(labels)})


def nearest_neighbors(queries: ArrayLike, references: ArrayLike, k: int = 1) -> tuple[Any, Any]:
    """The exact `k` nearest references of each query. Both are (n, dim).

    Returns:
        Euclidean distances and row numbers, each (query, k), nearest first. Ties go to the lower row.

    >>> [part.tolist() for part in nearest_neighbors([[0, 0]], [[3, 4], [0, 1], [9, 9]], k=2)]
    [[[1.0, 5.0]], [[1, 0]]]
    """
    queries, references, _ = _by_name(queries, references, is_series=False)
    distances, indices = _run("neighbors.nearest", "nearest_neighbors", queries, references, k)
    if not _any_labelled(queries, references):
        return distances, indices
    axes = {"query": _labels(queries), "neighbor": None}
    return _labelled(distances, "distance", **axes), _labelled(indices, "index", **axes)


def _is(value: Any, module: str, name: str) -> bool:
    """`isinstance` without the import: nobody holds an array of a library that is not loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _any_labelled(*arrays: Any) -> bool:
    return any(_is(array, "xarray", "DataArray") for array in arrays)


def _by_name(first: Any, references: Any, labels: Any = (), is_series: bool = True) -> tuple[Any, Any, Any]:
    """The arguments, with the dimensions, channels and labels of xarray inputs put in order."""
    if _any_labelled(first, references):
        from firstsight.storage.matrices.axes import labels_for, matched

        first, references = matched(first, references, is_series)
        labels = labels_for(references, labels)
    if (array := np.asarray(labels)).dtype.kind in "OUS":  # the kernels check numbers, without pandas
        from firstsight.storage.matrices.class_names import every_label

        array = every_label(labels)
    return first, references, array


def _run(module: str, name: str, first: Any, references: Any, *args: Any) -> Any:
    """Call the kernel in `module`, or its tiled twin for Dask arrays. Only the one in use is imported."""
    arrays = [array.data if _any_labelled(array) else array for array in (first, references)]
    if not any(_is(array, "dask.array", "Array") for array in arrays):
        return getattr(import_module(f"firstsight.kernels.{module}"), name)(*arrays, *args)
    arrays = [array if _is(array, "dask.array", "Array") else np.asanyarray(array) for array in arrays]
    return getattr(import_module("firstsight.pipelines.series.tiling"), name)(*arrays, *args)


def _labels(array: Any, axis: int = 0) -> Any:
    if _any_labelled(array) and array.dims[axis] in array.coords:
        return array[array.dims[axis]].values
    return None


def _labelled(values: Any, name: str, **axes: Any) -> Any:
    coords = {dim: labels for dim, labels in axes.items() if labels is not None}
    return sys.modules["xarray"].DataArray(values, coords, list(axes), name)
