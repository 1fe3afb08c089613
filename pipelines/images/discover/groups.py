"""Finding the places where a batch has more images than the training images predict.

The batch and the model's training images are pooled. Balls are grown in the pool with no regard to which
side an image is from, so that with nothing new, each holds its fair share of both. The balls whose share
of the batch is least likely are the groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from firstsight.kernels.images.rings import ring_sums
from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.model.heads import Examples
from firstsight.pipelines.images.model.model import ImageModel
from firstsight.pipelines.images.model.space import Moments, Space
from firstsight.pipelines.images.samples import class_weights

_SHRINKAGE = 0.5
_SEEDS = 256
_NEIGHBORS = (12, 12, 32, 128, 512)  # of each step that moves a centre; those after the first give balls
_SEEN_PENALTY = 0.6  # an image that is close to a seen class has to be that much closer to a centre
_RINGS = 50
_LEAST_RATIO, _FEWEST_IMAGES = 2.0, 4
# In minus log10 of a ball's chance. A batch holds something new if its first, second or third group
# reaches these. Weaker ones are then listed too.
_NEW, _LISTED = (5.8, 4.7, 4.2), 3.5
_MOST_BALLS = 400
_SAME_GROUP, _SAME_AS_FITTED, _SAME_AS_TAUGHT = 0.72, 0.92, 0.7  # cosines between means
_TWO_CLUMPS, _JUDGED, _POWER_STEPS = 0.87, 128, 5
_ROWS = 4096


@dataclass(frozen=True)
class Balls:
    """Regions of the pool's space, and the group of each. An image in several goes to the nearest."""

    whitening: Array
    usual: float
    centers: Array
    rings: Array
    groups: Array

    def members(self, standard: Array, best: Array) -> Array:
        """The group of each image, or -1, from its features and its best cosine to a seen class."""
        rings = _rings(self.centers @ unit(unit(standard) @ self.whitening).T, best - self.usual)
        rings[rings > self.rings[:, None]] = _RINGS
        return np.where(rings.min(axis=0) < _RINGS, self.groups[rings.argmin(axis=0)], -1)


class Group(NamedTuple):
    """Rows of the sample, how many training data predicts, and minus log10 of the chance of so many."""

    rows: Array
    expected: float
    surprise: float
    balls: tuple[tuple[Array, int], ...]


def find_groups(model: ImageModel, standard: Array) -> tuple[list[Group], Balls]:
    """The groups in a sample of a batch that no seen class explains, and the regions that hold them."""
    head, examples = model.remembered("discover")
    blocks = np.split(standard, range(_ROWS, len(standard), _ROWS))
    batch = _joined([_best(head.space.view(block).seen) for block in blocks])
    features, *known = _joined(
        [(held.features, *_best(view.seen)) for held, view in head.space.held_out(examples)]
    )
    classes, best = _joined([batch, known])
    weights, doubt = class_weights((batch[0], batch[1]), (known[0], known[1]), len(model.seen_class))

    pool = np.vstack([standard, features])
    whitening = Moments(Examples(pool, classes, classes, model.seen_vector, model.unseen_vector)).whitening(
        _SHRINKAGE
    )
    pool, usual = unit(unit(pool) @ whitening), float(np.median(known[1]))
    centers, rings = _grow(pool, len(standard), best - usual)
    found = _pick(centers, rings, pool[: len(standard)], weights[classes], 1 + doubt[classes])

    groups = _merge(found, head.space, standard)
    surprises = sorted((group.surprise for group in groups), reverse=True)
    if not any(surprise >= needed for surprise, needed in zip(surprises, _NEW, strict=False)):
        groups = []
    # Balls that were dropped still claim their images.
    number = {id(ball): at for at, group in enumerate(groups) for ball in group.balls}
    balls = [group.balls[0] for group in found]
    return groups, Balls(
        whitening,
        usual,
        np.array([center for center, _ in balls]),
        np.array([ring for _, ring in balls]),
        np.array([number.get(id(ball), -1) for ball in balls]),
    )


def _best(cosines: Array) -> tuple[Array, Array]:
    return cosines.argmax(axis=1), cosines.max(axis=1)


def _joined(parts: Sequence[Sequence[Array]]) -> list[Array]:
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _rings(cosines: Array, familiarity: Array) -> Array:
    """Distances in steps, up to `_RINGS` for an image that is outside every ball round the centre."""
    rings: Array = np.clip((1 - cosines + _SEEN_PENALTY * familiarity) * _RINGS, 0, _RINGS).astype(np.uint8)
    return rings


def _grow(pool: Array, batch: int, familiarity: Array) -> tuple[Array, Array]:
    """Centres that start at the batch's less familiar images and move to dense places; and their rings."""
    places = np.unique((np.linspace(0, 1, _SEEDS) ** 1.5 * (batch // 2)).astype(int))
    cosines = pool[np.argsort(familiarity[:batch], kind="stable")[places]] @ pool.T
    centers, rings = [], []
    for count in _NEIGHBORS:
        count = min(count, max(len(pool) // 4, 1))
        nearest = (np.argpartition(_SEEN_PENALTY / 2 * familiarity - row, count)[:count] for row in cosines)
        centers.append(unit(np.stack([pool[rows].sum(axis=0) for rows in nearest])))
        cosines = centers[-1] @ pool.T
        rings.append(_rings(cosines, familiarity))
    return np.vstack(centers[1:]), np.vstack(rings[1:])


def _pick(centers: Array, rings: Array, points: Array, weights: Array, slack: Array) -> list[Group]:
    """The most surprising ball, then the most surprising among the images that are left, and so on."""
    from scipy.special import betainc

    batch, mixed = len(points), np.zeros((len(centers), _RINGS), bool)
    is_batch, free = np.arange(len(weights)) < batch, np.ones(len(weights), bool)
    values = np.c_[
        is_batch, ~is_batch, weights * ~is_batch, weights * slack * ~is_batch, weights * slack * is_batch
    ]
    sums, groups = ring_sums(rings, np.flatnonzero(free), values, _RINGS), list[Group]()
    while len(groups) < _MOST_BALLS:
        found, known, expected, most, own = np.moveaxis(sums.cumsum(axis=1), 2, 0)
        able = (found >= _FEWEST_IMAGES) & (found >= _LEAST_RATIO * expected) & ~mixed
        if not able.any():
            break
        # With nothing new, a ball's image is from the batch with these odds. One more training image, with
        # the mean weight of the batch's, keeps them defined. The seed is from the batch by choice.
        odds = (most[able] + own[able] / found[able]) / (known[able] + 1)
        chance = betainc(found[able] - 1, known[able] + 1, odds / (1 + odds))
        surprise = -np.log10(np.maximum(chance, 1e-300))
        # Of balls too surprising for a float, the one with the most excess.
        order = np.lexsort(((found - expected)[able], surprise))[::-1]
        order = order[surprise[order] >= _LISTED]
        for best, (center, ring) in zip(order, np.argwhere(able)[order], strict=True):  # noqa: B007
            if not mixed[center, ring]:
                rows = np.flatnonzero(free[:batch] & (rings[center, :batch] <= ring))
                if not _is_mixed(points[rows[:_JUDGED]]):
                    break
                mixed[center, ring:] = True
        else:
            break
        taken = np.flatnonzero(free & (rings[center] <= ring))
        ball = (centers[center], int(ring))
        groups.append(
            Group(taken[taken < batch], float(expected[center, ring]), float(surprise[best]), (ball,))
        )
        free[taken] = False
        sums -= ring_sums(rings, taken, values, _RINGS)
    return groups


def _is_mixed(points: Array) -> bool:
    """Whether these are two distinct clumps. Surprise alone favours a ball of two new classes."""
    centred = points - points.mean(axis=0)
    scores = centred @ centred[np.square(centred).sum(axis=1).argmax()]
    for _ in range(_POWER_STEPS):
        scores = centred @ unit((scores @ centred)[None])[0]
    side = scores > (scores.max() + scores.min()) / 2
    if min(side.sum(), (~side).sum()) < _FEWEST_IMAGES:
        return False
    # Cutting one bell-shaped clump in two explains about 0.64 of its variance along the cut.
    explained = side.var() * (scores[side].mean() - scores[~side].mean()) ** 2 / scores.var()
    return bool(
        explained > _TWO_CLUMPS and _direction(points[side]) @ _direction(points[~side]) < _SAME_GROUP
    )


def _merge(found: list[Group], space: Space, standard: Array) -> list[Group]:
    """Join a group's fringe to it, and drop what is only more of a seen class."""
    groups: list[Group] = []
    means = np.zeros((0, len(space.whitening)), np.float32)
    taught = means if space.taught_prototype is None else space.taught_prototype
    for group in found:
        mean = _direction(space.view(standard[group.rows]).points)
        if (space.seen_prototype @ mean >= _SAME_AS_FITTED).any() or (taught @ mean >= _SAME_AS_TAUGHT).any():
            continue
        if (cosines := means @ mean).max(initial=0) < _SAME_GROUP:
            groups.append(group)
            means = np.vstack([means, mean])
        else:
            first = groups[at := int(cosines.argmax())]
            rows, expected = np.concatenate([first.rows, group.rows]), first.expected + group.expected
            groups[at] = Group(rows, expected, max(first.surprise, group.surprise), first.balls + group.balls)
    return groups


def _direction(points: Array) -> Array:
    """The mean of unit points, scaled so that its cosines are about those of a mean of many more."""
    total, count = points.sum(axis=0), len(points)
    between = max((float(total @ total) - count) / (count * (count - 1)), 0.05)
    return np.asarray(total / count / between**0.5)
