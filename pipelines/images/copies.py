"""Finding near copies, such as the frames of a camera's burst."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.model.examples import Examples

# Two images are near copies within this share of the mean squared distance between images of one class.
# In the CIFAR training files, which have few copies, about 3% of images have a neighbour that close.
_NEAR = 0.3
_VERY_NEAR = 0.15  # for a copy to be left out of a count. More would thin out grocery's small new classes
# The rest are judgements.
_MAX_BURST = 100  # a larger set, or one that is most of its class, is a dense class and is cut at less
_EXACT = 1e-5  # the squared distance between unit vectors that rounding explains
_LINKS = 8  # to each image's nearest neighbours, which bounds the memory
_CHUNK_VALUES = 1 << 23  # distances held at a time


def near_copies(features: Array, classes: Array, limit: float | None = None) -> Array:
    """A number for each image, which it shares with the near copies in its class.

    The features are centred. `limit` is the squared distance between the directions of two near copies.
    """
    points, sets = unit(features), np.arange(len(features))
    limit = _NEAR * _class_spread(features, classes) if limit is None else limit
    order = np.argsort(classes, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(classes[order])) + 1):
        pending, largest = [(members, max(limit, _EXACT))], min(len(members) / 2, _MAX_BURST)
        while pending:
            rows, within = pending.pop()
            parts = _single_linkage(points[rows], within)
            sets[rows] = rows[np.unique(parts, return_index=True)[1]][parts]
            if within > _EXACT:
                too_large = np.flatnonzero(np.bincount(parts) > max(largest, 1))
                pending += [(rows[parts == part], max(within / 2, _EXACT)) for part in too_large]
    return sets


def one_of_each(features: Array, classes: Array, like: Examples) -> Array:
    """The rows that are left when each set of very near copies is cut down to its first.

    The training images `like` tell how far apart the images of one class usually lie.
    """
    return np.unique(near_copies(features, classes, _VERY_NEAR * _class_spread(like.features, like.classes)))


def _class_spread(features: Array, classes: Array) -> float:
    """The mean squared distance between the directions of two images of one class, for the median class."""
    counts = np.bincount(classes)
    members = coo_array((np.ones(len(classes), np.float32), (classes, np.arange(len(classes)))))
    squares = np.square(members @ unit(features)).sum(axis=1)[counts > 1]
    counts = counts[counts > 1]
    return float(np.median(2 - 2 * (squares - counts) / (counts * (counts - 1)))) if len(counts) else 0.0


def linked_sets(count: int, one: Array, other: Array) -> Array:
    """The connected components, numbered from 0, of `count` items with a link from each `one` to `other`."""
    links = coo_array((np.ones(len(one), bool), (one, other)), (count, count))
    return np.asarray(connected_components(links, directed=False)[1])


def _single_linkage(points: Array, within: float) -> Array:
    one, other, step = [], [], max(_CHUNK_VALUES // len(points), 1)
    for start in range(0, len(points), step):
        cosines = points[start : start + step] @ points.T
        near = cosines >= 1 - within / 2
        crowded = np.flatnonzero(near.sum(axis=1) > _LINKS)
        if len(crowded):
            nearest = np.argpartition(-cosines[crowded], _LINKS - 1, axis=1)[:, :_LINKS]
            first = near[crowded].argmax(axis=1)  # which joins any number of exact copies
            near[crowded] = False
            near[crowded[:, None], np.c_[nearest, first]] = True
        rows, columns = np.nonzero(near)
        one.append(start + rows)
        other.append(columns)
    return linked_sets(len(points), np.concatenate(one), np.concatenate(other))
