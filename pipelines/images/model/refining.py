"""Refinement: moving each unseen name's prototype to the images that a batch holds of it.

This is soft k-means beside fixed seen prototypes. The model's held-out training images go through it
too, and are subtracted: what is left of a name's images is what the seen classes do not account for.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.model.heads import Scores, log_sum_exp
from firstsight.pipelines.images.model.model import ImageModel, threshold_keeping
from firstsight.pipelines.images.model.prototypes import PrototypeHead
from firstsight.pipelines.images.model.space import View
from firstsight.pipelines.images.samples import class_weights
from firstsight.storage.errors import InputError

log = logging.getLogger(__name__)

_ROUNDS = 12
_TEMPERATURE = 0.05
# A predicted prototype is worth this many images, and this share of a mean class's.
_PRIOR_IMAGES, _PRIOR_SHARE = 2.0, 0.06
_HEAD_START = 0.06  # of a moved prototype, which is noisier than a seen one
_NAME_WEIGHT = 0.2  # of the namers beside a moved prototype
_MOST_TRUST = 0.85
_SIZE_WEIGHT = 0.45  # of a name's share of the batch, as a prior
_DOUBTED, _TRUSTED = 1.0, 3.0  # a name's excess of images, in standard deviations
_UNCLEAR, _CLEAR = 0.06, 0.25  # agreement between names and images
_FIT_QUANTILE = 0.002
_ROWS = 4096


@dataclass(frozen=True)
class RefinedHead(PrototypeHead):
    """The default head, with what a batch showed of the unseen classes.

    Attributes:
        moved: A prototype for each name, from the batch.
        trust: How far each takes the place of the name's own scores: not at all for an absent class.
        clarity: For two names, from 0 if their prototypes might as well be swapped, to 1.
        offset: The threshold of the head before refinement.
        moved_floor: An image with a lower cosine to a moved prototype does not fit it.
    """

    moved: Array
    trust: Array
    clarity: Array
    offset: float
    moved_floor: float

    def weigh(self, view: View) -> Scores:
        return self.reweigh(_Images.of(view, super().weigh(view), self, self.offset), view.seen)

    def reweigh(self, images: "_Images", seen: Array) -> Scores:
        cosines = images.points @ self.moved.T
        scores, rows = images.blend(cosines, self.trust), np.arange(len(cosines))
        novelty = scores.max(axis=1) - images.best
        # Between names that might be swapped, the namers keep the last word.
        first, second = scores.argmax(axis=1), images.names.argmax(axis=1)
        clarity, best, rival = self.clarity[first, second], scores[rows, first], scores[rows, second]
        lead = clarity * (best - rival) + (1 - clarity) * images.names[rows, first]
        scores[rows, second] = np.where(lead > 0, best - lead, best)
        scores[rows, first] = np.where(lead > 0, best, best + lead)
        chosen = scores.argmax(axis=1)
        share = self.trust[chosen] / _MOST_TRUST
        fit = share * (cosines[rows, chosen] - self.moved_floor) + (1 - share) * images.fit
        return Scores(novelty, seen / self.rules.temperature, scores * self.rules.blend.sum(), fit)


class _Images(NamedTuple):
    """What refinement needs of some images. All scores are on the scale of cosines.

    Attributes:
        names: Each name's score less the best one's.
        level: The best name's score, which is above `best` if the image is flagged.
        best: The best cosine to a seen class, whose number is `best_class`.
        rivals: The log of the seen classes' summed weights.
    """

    points: Array
    names: Array
    level: Array
    fit: Array
    best: Array
    best_class: Array
    rivals: Array

    @classmethod
    def of(cls, view: View, scores: Scores, head: PrototypeHead, threshold: float) -> "_Images":
        names = (scores.unseen - scores.unseen.max(axis=1, keepdims=True)) / head.rules.blend.sum()
        best, rivals = view.seen.max(axis=1), log_sum_exp(view.seen / _TEMPERATURE)
        level = best + scores.novelty - threshold
        return cls(view.points, names, level, scores.fit, best, view.seen.argmax(axis=1), rivals)

    def blend(self, cosines: Array, trust: Array | float) -> Array:
        moved = cosines + _HEAD_START + _NAME_WEIGHT * self.names
        scores: Array = trust * moved + (1 - trust) * (self.names + self.level[:, None])
        return scores

    def shares(self, scores: Array) -> Array:
        """How far each image belongs to each name rather than to a seen class."""
        logits = scores / _TEMPERATURE
        shares: Array = np.exp(logits - np.logaddexp(log_sum_exp(logits), self.rivals)[:, None])
        return shares

    def cosines(self, sums: Array, own: Array) -> Array:
        """To each sum of points, after taking out the image's `own` part in it, which would flatter it."""
        products = self.points @ sums.T
        squares = np.square(sums).sum(axis=1) - 2 * own * products + own * own
        cosines: Array = (products - own) / np.sqrt(np.maximum(squares, 1e-6))
        return cosines


def check_refinable(model: ImageModel) -> None:
    model.remembered("--refine")
    if not len(model.unseen_class):
        raise InputError(
            "--refine improves the unseen names, and the model has none: fit it with --unseen, "
            "or look for new classes with `images discover`"
        )


def refine(model: ImageModel, features: Array, keep_seen: float | None = None) -> ImageModel:
    """The model as it labels the batch of which `features` is a sample.

    With `keep_seen`, the threshold again keeps that share of seen images seen.
    """
    check_refinable(model)
    head, examples = model.remembered("--refine")

    def gathered(views: Iterable[View]) -> _Images:
        parts = [_Images.of(view, head.weigh(view), head, model.threshold) for view in views]
        return _Images(*map(np.concatenate, zip(*parts, strict=True)))

    blocks = np.split(features, range(_ROWS, len(features), _ROWS))
    batch = gathered(head.space.view(model.standard(block)) for block in blocks)
    known = gathered(view for _, view in head.space.held_out(examples))
    sides = ((images.best_class, images.best) for images in (batch, known))
    weights = class_weights(next(sides), next(sides), len(model.seen_class))[0][known.best_class]
    predicted = head.namers.prototype_map.T @ head.space.seen_prototype
    sums, moved, deviations = _k_means(batch, known, weights.astype(np.float32), predicted)

    trust = np.clip((deviations - _DOUBTED) / (_TRUSTED - _DOUBTED), 0, 1).astype(np.float32)
    log.info("Refined %s of %s names: the batch shows too little of any other", (trust > 0).sum(), len(trust))
    if not trust.any():
        return model
    clarity = _clarity(unit(sums), predicted)
    floor = float(np.quantile(known.best, _FIT_QUANTILE)) if head.rules.name_floor > -1 else -2.0
    refined = RefinedHead(
        **vars(head),
        moved=moved,
        trust=_MOST_TRUST * trust,
        clarity=clarity,
        offset=model.threshold,
        moved_floor=floor,
    )
    threshold = threshold_keeping(refined.reweigh(known, known.best).novelty, keep_seen) if keep_seen else 0.0
    return replace(model, head=refined, threshold=threshold)


def _k_means(batch: _Images, known: _Images, weights: Array, predicted: Array) -> tuple[Array, ...]:
    """For each name: the sum of its excess points, its prototype, and the excess in standard deviations."""
    scores, known_scores = (images.names + images.level[:, None] for images in (batch, known))
    for _ in range(_ROUNDS):
        shares, known_shares = batch.shares(scores), known.shares(known_scores)
        # The training images stand for as many seen images as the names leave over.
        left, known_left = len(shares) - shares.sum(), weights @ (1 - known_shares.sum(axis=1))
        known_shares *= (weights * min(left / max(known_left, 1e-6), len(shares) / weights.sum()))[:, None]
        sums = shares.T @ batch.points - known_shares.T @ known.points
        excess = shares.sum(axis=0) - known_shares.sum(axis=0)
        sizes = np.maximum(excess, 1)
        prior = _SIZE_WEIGHT * _TEMPERATURE * np.log(0.9 * sizes / sizes.mean() + 0.1)
        anchored = sums + (_PRIOR_IMAGES + _PRIOR_SHARE * float(sizes.mean())) * predicted
        scores = batch.blend(batch.cosines(anchored, shares), _MOST_TRUST) + prior
        known_scores = known.blend(known.cosines(anchored, -known_shares), _MOST_TRUST) + prior
    return (
        sums,
        unit(anchored),
        excess / np.sqrt(np.square(shares).sum(axis=0) + np.square(known_shares).sum(axis=0) + 1),
    )


def _clarity(found: Array, predicted: Array) -> Array:
    """For two names, the weight of their moved prototypes in choosing between them, from 0 to 1.

    It grows with the cosine between how their images differ and how the names foretold that they would.
    """

    def differences(one: Array, other: Array) -> Array:
        products = one @ other.T
        own = np.diag(products)
        return np.asarray(own[:, None] + own - products - products.T)

    apart, foretold = (np.sqrt(np.maximum(differences(side, side), 1e-9)) for side in (found, predicted))
    agreement = differences(found, predicted) / (apart * foretold)
    share = np.clip((agreement - _UNCLEAR) / (_CLEAR - _UNCLEAR), 0, 1)
    # Moved prototypes that lie farther apart must not outvote the names for that alone.
    scaled = share * np.minimum(foretold / apart, 1)
    clarity: Array = scaled / (scaled + 1 - share)
    return clarity
