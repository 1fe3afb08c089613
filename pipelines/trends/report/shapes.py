"""`trends shapes`: the library's past trends, clustered under the shifted distance."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from firstsight.kernels.distances.shifted import best_shifts, shifted_distances
from firstsight.pipelines.runtime.blocks import deliver_whole
from firstsight.pipelines.trends.settings import ShapesSettings
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import PathLike
from firstsight.storage.schemas.trends import MODEL, SHAPES
from firstsight.storage.store.inputs import DatasetLike, Input

_CLUSTER_COUNTS = range(2, 7)  # those tried by default; a chart of more is hard to read
_MAX_TRENDS = 3000  # all their pairwise distances are held in memory
_PEAK_POSTS = 10  # a Poisson count of this size varies by a third; with fewer, chance passes for shape
_LEAST_SMOOTHING, _MOST_SMOOTHING = 3, 1 / 6  # in buckets, and as a share of a curve; judgements


def shapes(model: DatasetLike, out: PathLike | None = None, **options: Any) -> xr.Dataset:
    """Group the model's past trends by the shape of their counts, whatever their volume.

    Args:
        model: A model from `fit`, or its path.
        out: Where to write the shapes.
        options: The fields of `ShapesSettings`.
    """
    settings, source = ShapesSettings.parse(options), Input(model, MODEL)

    def build() -> xr.Dataset:
        return _shapes(source.dataset, settings.clusters)

    return deliver_whole(build, SHAPES, settings.recorded(), source.version(), out, settings.overwrite)


def cluster_curves(
    curves: NDArray[Any], count: int | None = None
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Each curve's cluster, numbered from the largest, and each cluster's most typical curve (medoid).

    Curves may slide by an eighth of their length either way. Ward's linkage joins them, and with no
    `count` the tree is cut where the mean silhouette is highest.
    """
    from scipy.cluster.hierarchy import fcluster, linkage

    squared = shifted_distances(curves, _padded(curves))
    distances = np.sqrt((squared + squared.T) / 2)
    np.fill_diagonal(distances, 0)
    labels = np.zeros(len(curves), np.intp)
    if len(curves) > 1:
        tree = linkage(distances[np.triu_indices(len(curves), 1)], "ward")
        # Cutting by height, not by count, keeps identical curves together.
        heights = np.append(tree[::-1, 2], np.zeros(max(_CLUSTER_COUNTS)))
        cuts = [
            fcluster(tree, heights[n - 1], "distance") - 1 for n in ([count] if count else _CLUSTER_COUNTS)
        ]
        labels = cuts[0] if count else max(cuts, key=lambda cut: _silhouette(distances, cut))
    labels = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]
    members = [np.flatnonzero(labels == cluster) for cluster in range(labels.max() + 1)]
    return labels, np.array([rows[distances[rows][:, rows].sum(axis=1).argmin()] for rows in members])


def _padded(curves: NDArray[Any]) -> NDArray[Any]:
    return np.pad(curves, ((0, 0), (curves.shape[1] // 8,) * 2), "edge")


def _silhouette(distances: NDArray[Any], labels: NDArray[np.intp]) -> float:
    """The mean silhouette, or -1 for a single cluster. scikit-learn's is too slow to import for a run."""
    members = labels[:, None] == np.unique(labels)
    if len(sizes := members.sum(axis=0)) == 1:
        return -1.0
    sums, companions = distances.astype(float) @ members, members @ sizes - 1
    own = sums[members] / np.maximum(companions, 1)
    nearest = np.where(members, np.inf, sums / sizes).min(axis=1)
    larger = np.maximum(own, nearest)
    counts = (companions > 0) & (larger > 0)  # the other curves score 0
    return float(((nearest - own)[counts] / larger[counts]).sum() / len(labels))


def _smoothed(counts: NDArray[Any]) -> NDArray[Any]:
    """Moving sums over the fewest buckets that give the median trend `_PEAK_POSTS` at its peak.

    A gap takes the level before it. Before the data begins, a topic is taken to be at its lowest.
    """
    frame, most = pd.DataFrame(counts.T), max(int(counts.shape[1] * _MOST_SMOOTHING), _LEAST_SMOOTHING)
    frame = frame.ffill().fillna(frame.min()).fillna(0)
    is_whole = not (counts % 1 > 0).any()  # shares and other fractions are no Poisson counts
    for width in range(_LEAST_SMOOTHING, most + 1):
        sums = frame.rolling(width, min_periods=1).mean() * width
        if not is_whole or sums.max().median() >= _PEAK_POSTS:
            break
    return sums.to_numpy().T


def _shapes(model: xr.Dataset, count: int | None) -> xr.Dataset:
    rows = np.flatnonzero(model["label"].values)[:_MAX_TRENDS]
    if count and count > len(rows):
        raise InputError(f"--clusters {count}: the model holds {len(rows)} past trends, so ask for no more")
    trends = model[["reference_count", "reference_start", "topic", "onset"]].isel(reference=rows)
    curves = _smoothed(trends["reference_count"].values)
    curves = curves / np.maximum(curves.max(axis=1, keepdims=True), 1e-300)
    labels, typical = cluster_curves(curves, count)

    padded, steps = _padded(curves), np.arange(curves.shape[1])
    shifts = best_shifts(curves[typical[labels]], padded)[1]
    aligned = np.take_along_axis(padded, shifts[:, None] + steps, axis=1)
    by_cluster = [aligned[labels == cluster] for cluster in range(len(typical))]
    low, median, high = np.stack([np.quantile(own, [0.25, 0.5, 0.75], axis=0) for own in by_cluster], 1)
    starts = (trends["reference_start"].values - trends["onset"].values)[typical]
    values = {
        "cluster": np.arange(len(typical)),
        "from_onset": starts[:, None] + (steps + 1) * np.timedelta64(model.attrs["bin_seconds"], "s"),
        "shape": median,
        "shape_low": low,
        "shape_high": high,
        "members": np.bincount(labels),
        "typical_topic": trends["topic"].values[typical],
        "reference": rows,
        "topic": trends["topic"].values,
        "onset": trends["onset"].values,
        "membership": labels,
    }
    return SHAPES.dataset(values)
