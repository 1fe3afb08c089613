"""Refinement: moving each unseen name's prototype to the images that a batch holds of that class.

This is soft k-means, with the seen prototypes fixed. The model's sample of training images is clustered too,
and subtracted, so that each name moves only towards images that the seen classes do not account for.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from firstsight.pipelines.images.arrays import Array, concat_columns, row_chunks, unit
from firstsight.pipelines.images.estimation import out_of_fold
from firstsight.pipelines.images.model.decisions import Scores
from firstsight.pipelines.images.model.head import NO_NAME_FLOOR, PrototypeHead
from firstsight.pipelines.images.model.model import ImageModel, threshold_keeping
from firstsight.pipelines.images.model.profile import moments
from firstsight.pipelines.images.model.prototypes import Projection
from firstsight.pipelines.images.samples import class_weights
from firstsight.storage.errors import InputError

log = logging.getLogger(__name__)

# Chosen on the training files of CIFAR-10 and CIFAR-100.
_ROUNDS, _TEMPERATURE = 12, 0.05  # of soft k-means
_PRIOR_IMAGES, _PRIOR_SHARE = 2.0, 0.06  # a predicted prototype counts as these images and share of a class
_MOVED_BONUS = 0.06  # added to the cosine to a moved prototype, which is noisier than a seen one
_SCORER_WEIGHT = 0.2  # of the zero-shot scorers beside that cosine
_MAX_TRUST = 0.85  # the most weight that a moved prototype gets against its name's unrefined score
_SIZE_WEIGHT = 0.45  # of a name's share of the batch, as a prior
_EVEN_SHARE = 0.1  # of that prior is spread evenly over the names
_TRUST_RAMP = (2.0, 4.0)  # trust grows from none to full as a name's excess of images has these z-scores
_AGREEMENT_RAMP = (0.06, 0.25)  # likewise for `_clarity`; two names were seen to swap at up to 0.08
_MIDPOINT_QUANTILE = 0.7  # of seen images' novelty, above which soft k-means starts an image as novel
_MIN_LOGITS = 12.0  # per unit of cosine, which the names' logits have when prototypes alone give them
_MATCHED_QUANTILES = (0.5, 0.9)  # of seen images' novelty, which refinement leaves where they were
_SAME_CLASS_RAMP = (0.2, 0.4)  # of cosines, over which `_distinctness` falls
_FLOOR_QUANTILE = 0.002  # of seen images' best cosines; a lower cosine does not fit a moved prototype


class _Scale(NamedTuple):
    """How the model's scores are brought to the scale of cosines."""

    logits: float  # of the names, per unit of cosine
    novelty: float  # likewise
    midpoint: float  # the novelty at which the best name and the best seen class score the same


class _Unrefined(NamedTuple):
    """Images and their scores before refinement, which are all on the scale of cosines."""

    points: Array
    name_gaps: Array  # each name's score less the best name's
    best_name_score: Array  # above `best_cosine` if the image is more novel than the midpoint
    name_fit: Array
    best_class: Array
    best_cosine: Array
    seen_logit: Array  # stands for all the seen classes together in soft k-means

    @classmethod
    def of(cls, images: Projection, scores: Scores, scale: _Scale) -> Self:
        gaps = (scores.unseen - scores.unseen.max(axis=1, keepdims=True)) / scale.logits
        best = images.best_cosine
        # The log of the sum of exponentials, by way of the best class's probability, which is quicker.
        seen_logit = best / _TEMPERATURE - np.log(softmax(images.seen_cosines / _TEMPERATURE, 1).max(axis=1))
        best_name_score = best + (scores.novelty - scale.midpoint) / scale.novelty
        return cls(images.points, gaps, best_name_score, scores.name_fit, images.best_class, best, seen_logit)

    def refined_scores(self, moved_cosines: Array, trust: Array | float) -> Array:
        moved = moved_cosines + _MOVED_BONUS + _SCORER_WEIGHT * self.name_gaps
        return np.asarray(trust * moved + (1 - trust) * (self.name_gaps + self.best_name_score[:, None]))

    def memberships(self, scores: Array) -> Array:
        """The probability that each image belongs to each name rather than to a seen class."""
        return np.asarray(softmax(np.c_[scores / _TEMPERATURE, self.seen_logit], axis=1)[:, :-1])

    def leave_one_out_cosines(self, sums: Array, own_weights: Array) -> Array:
        """Each image's cosine to each weighted sum of points, with its own part in that sum taken out."""
        products = self.points @ sums.T
        squares = np.square(sums).sum(axis=1) - 2 * own_weights * products + own_weights * own_weights
        return np.asarray((products - own_weights) / np.sqrt(np.maximum(squares, 1e-6)))


@dataclass(frozen=True)
class RefinedHead(PrototypeHead):
    """The default head, with what a batch showed of the unseen classes."""

    moved: Array  # a prototype for each name, from the batch
    trust: Array  # the weight of each against the name's unrefined score: 0 for a class that is absent
    clarity: Array  # for each pair of names: from 0 if their moved prototypes might be swapped, to 1
    scale: _Scale
    moved_floor: float  # an image with a lower cosine to a moved prototype does not fit it
    novelty_line: tuple[float, float] = (1, 0)  # gives seen images the novelty that they had before

    def score(self, images: Projection) -> Scores:
        plain = super().score(images)
        novelty, unseen, name_fit = self.rescore(_Unrefined.of(images, plain, self.scale))
        return Scores(self.novelty_line[0] * novelty + self.novelty_line[1], plain.seen, unseen, name_fit)

    def rescore(self, images: _Unrefined) -> tuple[Array, Array, Array]:
        """The images' novelty, their logits for the unseen names, and how well the best name fits."""
        cosines = images.points @ self.moved.T
        scores, rows = images.refined_scores(cosines, self.trust), np.arange(len(cosines))
        novelty = scores.max(axis=1) - images.best_cosine
        # Where refinement changes the best name, the new one wins only as far as the two cannot be swapped.
        new, old = scores.argmax(axis=1), images.name_gaps.argmax(axis=1)
        clarity, best = self.clarity[new, old], scores[rows, new]
        lead = clarity * (best - scores[rows, old]) + (1 - clarity) * images.name_gaps[rows, new]
        scores[rows, old] = np.where(lead > 0, best - lead, best)
        scores[rows, new] = np.where(lead > 0, best, best + lead)
        chosen = scores.argmax(axis=1)
        share = self.trust[chosen] / _MAX_TRUST
        name_fit = share * (cosines[rows, chosen] - self.moved_floor) + (1 - share) * images.name_fit
        return novelty, scores * self.scale.logits, name_fit


def check_refinable(model: ImageModel) -> None:
    model.require_training_sample("--refine")
    if not len(model.unseen_class):
        raise InputError(
            "--refine improves the unseen names, and the model has none: fit it with --unseen, "
            "or look for new classes with `images discover`"
        )


def refine(model: ImageModel, features: Array) -> ImageModel:
    """The model, adapted to the batch of which `features` is a sample."""
    check_refinable(model)
    head, examples = model.require_training_sample("--refine")
    assert model.profile is not None
    assert model.sample_novelty is not None
    held = list(out_of_fold(head.space, examples))
    usual = model.sample_novelty[np.concatenate([rows for rows, _ in held])]
    spread = moments(np.concatenate([images.best_cosine for _, images in held]))[1]
    scale = _Scale(
        max(float(head.weights.name_blend.sum()), _MIN_LOGITS),
        model.profile.novelty_deviation / spread,
        float(np.quantile(usual, _MIDPOINT_QUANTILE)),
    )

    def gather(parts: Iterable[tuple[Projection, Scores]]) -> _Unrefined:
        return _Unrefined(*concat_columns(_Unrefined.of(*part, scale) for part in parts))

    projected = (head.space.project(model.standardise(rows)) for rows in row_chunks(features))
    batch = gather((images, head.score(images)) for images in projected)
    known = gather((x, head.score(x)._replace(novelty=model.sample_novelty[rows])) for rows, x in held)
    weights, _ = class_weights(
        (batch.best_class, batch.best_cosine), (known.best_class, known.best_cosine), len(model.seen_class)
    )
    predicted = head.scorers.zero_shot.prototype_map.T @ head.space.seen_prototype
    sums, moved, z_scores = _soft_k_means(batch, known, weights[known.best_class], predicted)

    trust = (np.interp(z_scores, _TRUST_RAMP, (0, _MAX_TRUST)) * _distinctness(sums)).astype(np.float32)
    log.info("Refined %s of %s names: the batch shows too little of any other", (trust > 0).sum(), len(trust))
    if not trust.any():
        return model
    has_floor = head.weights.name_floor != NO_NAME_FLOOR
    floor = float(np.quantile(known.best_cosine, _FLOOR_QUANTILE)) if has_floor else NO_NAME_FLOOR
    clarity = _clarity(unit(sums), predicted) * np.minimum.outer(trust, trust) / _MAX_TRUST
    refined = RefinedHead(
        **vars(head), moved=moved, trust=trust, clarity=clarity, scale=scale, moved_floor=floor
    )
    novelty = refined.rescore(known)[0]
    before, after = (np.quantile(values, _MATCHED_QUANTILES).tolist() for values in (usual, novelty))
    slope = (before[1] - before[0]) / max(after[1] - after[0], 1e-6)
    line = slope, before[0] - slope * after[0]
    threshold = threshold_keeping(line[0] * novelty + line[1], model.keep_seen)
    return replace(model, head=replace(refined, novelty_line=line), threshold=threshold)


def _soft_k_means(batch: _Unrefined, known: _Unrefined, weights: Array, predicted: Array) -> list[Array]:
    """For each name: the sum of its excess points, its moved prototype, and the z-score of its excess.

    The excess is what the name gets of the batch, less what it gets of the `known` training images, each of
    which counts as `weights` images of the batch. `predicted` has the prototypes that the names suggest.
    """
    weights = weights.astype(np.float32)
    scores, known_scores = (images.name_gaps + images.best_name_score[:, None] for images in (batch, known))
    for _ in range(_ROUNDS):
        shares, known_shares = batch.memberships(scores), known.memberships(known_scores)
        # The training images stand for as many seen images as the names leave over.
        left, known_left = len(shares) - shares.sum(), weights @ (1 - known_shares.sum(axis=1))
        known_shares *= (weights * min(left / max(known_left, 1e-6), len(shares) / weights.sum()))[:, None]
        sums = shares.T @ batch.points - known_shares.T @ known.points
        excess = shares.sum(axis=0) - known_shares.sum(axis=0)
        sizes = np.maximum(excess, 1)
        prior = _SIZE_WEIGHT * _TEMPERATURE * np.log((1 - _EVEN_SHARE) * sizes / sizes.mean() + _EVEN_SHARE)
        moved = sums + (_PRIOR_IMAGES + _PRIOR_SHARE * float(sizes.mean())) * predicted
        scores = batch.refined_scores(batch.leave_one_out_cosines(moved, shares), _MAX_TRUST) + prior
        known_cosines = known.leave_one_out_cosines(moved, -known_shares)
        known_scores = known.refined_scores(known_cosines, _MAX_TRUST) + prior
    variance = np.square(shares).sum(axis=0) + np.square(known_shares).sum(axis=0) + 1
    return [sums, unit(moved), excess / np.sqrt(variance)]


def _distinctness(sums: Array) -> Array:
    """For each name: 1, or down to 0 as its images look like those of another name that has more of them.

    Two such names have split one class between them, so the smaller has not found its own.
    """
    lengths = np.linalg.norm(sums, axis=1)
    cosines = np.where(lengths > lengths[:, None], unit(sums) @ unit(sums).T, -1)
    return np.asarray(np.interp(cosines.max(axis=1), _SAME_CLASS_RAMP, (1, 0)))


def _clarity(found: Array, predicted: Array) -> Array:
    """For each pair of names, the weight of their moved prototypes in choosing between them, from 0 to 1.

    It grows with the agreement: the cosine between the difference of the two prototypes that were `found`
    in the batch and the difference of the two that were `predicted` from the names.
    """

    def difference_products(one: Array, other: Array) -> Array:
        products = one @ other.T
        return np.asarray(np.diag(products)[:, None] + np.diag(products) - products - products.T)

    apart, expected = (np.sqrt(np.maximum(difference_products(x, x), 1e-9)) for x in (found, predicted))
    share = np.interp(difference_products(found, predicted) / (apart * expected), _AGREEMENT_RAMP, (0, 1))
    # Moved prototypes that lie farther apart must not outvote the names for that alone.
    scaled = share * np.minimum(expected / apart, 1)
    return np.asarray(scaled / (scaled + 1 - share), np.float32)
