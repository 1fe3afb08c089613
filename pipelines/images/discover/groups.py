"""Finding regions where a batch has more images than the training images predict, with a scan statistic.

The batch and the model's training images are pooled. Candidate regions are balls around dense places, found
without regard to where an image came from, so that with nothing new each holds its fair share of both.
A binomial test of the batch's share gives each region's surprise: minus log10 of its p-value.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from firstsight.kernels.images.rings import ring_sums
from firstsight.pipelines.images.arrays import Array, concat_columns, row_chunks, unit
from firstsight.pipelines.images.copies import one_of_each
from firstsight.pipelines.images.estimation import ClassStatistics, out_of_fold
from firstsight.pipelines.images.model.examples import Examples
from firstsight.pipelines.images.model.model import ImageModel
from firstsight.pipelines.images.model.prototypes import Space
from firstsight.pipelines.images.samples import class_weights

# Chosen on the training files of CIFAR-10 and CIFAR-100.
_SHRINKAGE = 0.5  # of the covariance that whitens the pool
_SEEDS = 256  # images that the centres start from
_NEIGHBORS = (12, 12, 32, 128, 512)  # averaged in each mean-shift step; all but the first give centres
_SEEN_PENALTY = 0.6  # an image that is close to a seen class has to be that much closer to a centre
_RINGS = 50  # radii that are tried around each centre
_MIN_RATIO, _MIN_IMAGES = 2.0, 4  # a region needs this many times the expected images, and this many in all
_NEW_SURPRISES = (5.8, 4.7, 4.2)  # a batch holds something new if its first, second or third group has these
_MIN_SURPRISE = 3.5  # weaker groups are then listed too, down to this
_SAME_GROUP, _SAME_AS_FITTED, _SAME_AS_TAUGHT = 0.72, 0.92, 0.7  # the least cosines between such means
_TWO_CLUSTERS = 0.87  # variance explained by a cut between two clusters; one Gaussian gives about 0.64
_MAX_REGIONS, _SPLIT_IMAGES, _POWER_ITERATIONS = 400, 128, 5  # judgements, which bound the time


@dataclass(frozen=True)
class Regions:
    """The balls that the scan picked, in the pool's whitened space."""

    whitening: Array
    median_cosine: float  # of the batch's seen images to their best class
    centers: Array
    radii: Array  # in rings
    groups: Array  # the group of each, or -1 for one that was dropped, which still claims its images

    def assign(self, standard: Array, best_cosine: Array) -> Array:
        """Each image's group, or -1. An image in several regions goes to the one with the nearest centre."""
        points = unit(unit(standard) @ self.whitening)
        rings = _rings(self.centers @ points.T, best_cosine - self.median_cosine)
        rings[rings > self.radii[:, None]] = _RINGS
        return np.where(rings.min(axis=0) < _RINGS, self.groups[rings.argmin(axis=0)], -1)


class Group(NamedTuple):
    rows: Array  # of the batch's sample
    expected: float  # how many rows the training images predict
    surprise: float


def find_groups(model: ImageModel, standard: Array, has_drifted: bool) -> tuple[list[Group], Regions]:
    """The groups that no seen class explains in a standardised sample of a batch, and where they lie.

    If the batch has drifted, its images count as familiar by its own median cosine, not the training set's.
    """
    head, examples = model.require_training_sample("discover")
    projected = map(head.space.project, row_chunks(standard))
    batch = concat_columns((images.best_class, images.best_cosine) for images in projected)
    rows, *known = concat_columns(
        (held, images.best_class, images.best_cosine) for held, images in out_of_fold(head.space, examples)
    )
    # The test takes images to be independent, which near copies are not.
    once = one_of_each(examples.features[rows], examples.classes[rows], examples)
    features, known = examples.features[rows[once]], [values[once] for values in known]
    median = float(np.median(known[1]))
    fall = max(median - float(np.median(batch[1])), 0) if has_drifted else 0.0
    batch[1] += fall
    weights, error = class_weights(batch, known, len(model.seen_class))
    classes, best_cosine = concat_columns([batch, known])

    pool = Examples(
        np.vstack([standard, features]), classes, classes, classes, model.seen_vector, model.unseen_vector
    )
    whitening = ClassStatistics(pool).space(_SHRINKAGE).whitening
    points = unit(unit(pool.features) @ whitening)
    del pool  # as large as the points
    centers, rings = _mean_shift(points, len(standard), best_cosine - median)
    found, (picked, radii) = _scan(rings, points[: len(standard)], weights[classes], 1 + error[classes])

    groups, numbers = _merge(found, head.space, standard)
    surprises = sorted((group.surprise for group in groups), reverse=True)
    if not any(surprise >= needed for surprise, needed in zip(surprises, _NEW_SURPRISES, strict=False)):
        groups, numbers[:] = [], -1
    return groups, Regions(whitening, median - fall, centers[picked], radii, numbers)


def _rings(cosines: Array, familiarity: Array) -> Array:
    """Cosine distances in steps, with a penalty for familiar images. `_RINGS` is outside every region."""
    rings: Array = np.clip((1 - cosines + _SEEN_PENALTY * familiarity) * _RINGS, 0, _RINGS).astype(np.uint8)
    return rings


def _mean_shift(pool: Array, batch: int, familiarity: Array) -> tuple[Array, Array]:
    """Centres that move from the batch's less familiar images to dense places, and the pool's rings by each.

    The first `batch` points are the batch's. Familiarity is the best seen cosine less its usual value.
    """
    ranks = np.unique((np.linspace(0, 1, _SEEDS) ** 1.5 * (batch // 2)).astype(int))
    cosines = pool[np.argsort(familiarity[:batch], kind="stable")[ranks]] @ pool.T
    centers, rings = [], []
    for count in _NEIGHBORS:
        count = min(count, max(len(pool) // 4, 1))
        nearest = (np.argpartition(_SEEN_PENALTY / 2 * familiarity - row, count)[:count] for row in cosines)
        centers.append(unit(np.stack([pool[rows].sum(axis=0) for rows in nearest])))
        cosines = centers[-1] @ pool.T
        rings.append(_rings(cosines, familiarity))
    return np.vstack(centers[1:]), np.vstack(rings[1:])


def _scan(rings: Array, points: Array, weights: Array, slack: Array) -> tuple[list[Group], Array]:
    """Take the most surprising region, then the most surprising among the images left, and so on.

    Also gives their centres' numbers and their radii. `points` are the batch's, which come first in the
    pool. One training image stands for `weights` of them, or at most `slack` times that many.
    """
    batch, mixed = len(points), np.zeros((len(rings), _RINGS), bool)
    is_batch, free = np.arange(len(weights)) < batch, np.ones(len(weights), bool)
    most = weights * slack
    values = np.c_[is_batch, ~is_batch, weights * ~is_batch, most * ~is_batch, most * is_batch]
    sums = ring_sums(rings, np.flatnonzero(free), values, _RINGS)
    groups, picked = list[Group](), []
    while len(groups) < _MAX_REGIONS:
        for center, radius, expected, surprise in _ranked_regions(sums.cumsum(axis=1), mixed):
            if mixed[center, radius]:
                continue
            inside = np.flatnonzero(free & (rings[center] <= radius))
            rows = inside[inside < batch]
            if not _is_two_clusters(points[rows[:_SPLIT_IMAGES]]):
                groups.append(Group(rows, expected, surprise))
                break
            mixed[center, radius:] = True
        else:
            break
        picked.append((center, radius))
        free[inside] = False
        sums -= ring_sums(rings, inside, values, _RINGS)
    return groups, np.array(picked, int).reshape(-1, 2).T


def _ranked_regions(totals: Array, skipped: Array) -> Iterator[tuple[int, int, float, float]]:
    """Each significant region's centre, radius, expected count and surprise, the most surprising first."""
    found, _, expected, _, _ = np.moveaxis(totals, 2, 0)
    centers, radii = np.nonzero((found >= _MIN_IMAGES) & (found >= _MIN_RATIO * expected) & ~skipped)
    found, known, expected, most_expected, batch_weight = totals[centers, radii].T
    # With nothing new, a region's image is from the batch with these odds. One more training image, with
    # the mean weight of the batch's, keeps them defined. The seed is from the batch by choice.
    odds = (most_expected + batch_weight / found) / (known + 1)
    surprise = -np.log10(np.maximum(betainc(found - 1, known + 1, odds / (1 + odds)), 1e-300))
    # Among regions whose p-values underflow, the largest excess comes first.
    order = np.lexsort((found - expected, surprise))[::-1]
    order = order[surprise[order] >= _MIN_SURPRISE]
    return zip(centers[order], radii[order], expected[order], surprise[order], strict=True)


def _is_two_clusters(points: Array) -> bool:
    """Whether the points part in two along their first principal axis, as two new classes would.

    A region that holds both is more surprising than either, so surprise alone would not keep them apart.
    """
    centred = points - points.mean(axis=0)
    scores = centred @ centred[np.square(centred).sum(axis=1).argmax()]
    for _ in range(_POWER_ITERATIONS):
        scores = centred @ unit((scores @ centred)[None])[0]
    side = scores > (scores.max() + scores.min()) / 2
    if min(side.sum(), (~side).sum()) < _MIN_IMAGES:
        return False
    explained = side.var() * (scores[side].mean() - scores[~side].mean()) ** 2 / scores.var()
    return bool(
        explained > _TWO_CLUSTERS
        and mean_direction(points[side]) @ mean_direction(points[~side]) < _SAME_GROUP
    )


def _merge(found: list[Group], space: Space, standard: Array) -> tuple[list[Group], Array]:
    """Join regions with alike means, and drop those like a seen class. Also gives each one's group, or -1."""
    groups, numbers = list[Group](), np.full(len(found), -1)
    means = np.zeros((0, len(space.whitening)), np.float32)
    taught = means if space.taught_prototype is None else space.taught_prototype
    for region, group in enumerate(found):
        mean = mean_direction(space.project(standard[group.rows]).points)
        if (space.seen_prototype @ mean >= _SAME_AS_FITTED).any() or (taught @ mean >= _SAME_AS_TAUGHT).any():
            continue
        if (cosines := means @ mean).max(initial=0) < _SAME_GROUP:
            numbers[region], means = len(groups), np.vstack([means, mean])
            groups.append(group)
        else:
            numbers[region] = number = int(cosines.argmax())
            first = groups[number]
            rows, expected = np.concatenate([first.rows, group.rows]), first.expected + group.expected
            groups[number] = Group(rows, expected, max(first.surprise, group.surprise))
    return groups, numbers


def mean_direction(points: Array) -> Array:
    """The mean of unit points, scaled so that its cosines are about those of a mean of many more."""
    total, count = points.sum(axis=0), len(points)
    pair_cosine = max((float(total @ total) - count) / (count * (count - 1)), 0.05)
    return np.asarray(total / count / pair_cosine**0.5)
