"""The default head: cosines to class means, with those of unseen classes predicted from their names."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from firstsight.pipelines.images.heads import FOLDS, Array, Examples, Scores, log_softmax, ridge, unit

_TEMPERATURES = np.geomspace(0.01, 0.5, 18)
_LINEAR_DECAY, _KERNEL_DECAY = 1.5, 0.2
_LOCALITY = 3.0  # how much more a seen class tells about an unseen one when the two are alike


class Recipe(NamedTuple):
    """The settings of the head.

    Attributes:
        shrinkage: How far the within-class covariance is pulled towards a sphere, from 0 to 1.
        visual: How far names are compared by their expected looks rather than as words, from 0 to 1.
        unseen_weight: Of the best unseen cosine in the novelty.
    """

    shrinkage: float = 0.5
    visual: float = 0.4
    unseen_weight: float = 0.6


@dataclass(frozen=True)
class PrototypeHead:
    """Its fields are variables of the model dataset, and are described there."""

    whitening: Array
    seen_prototype: Array
    unseen_prototype: Array
    unseen_weight: float
    temperature: float
    class_map: Array

    def score(self, features: Array, seen_vectors: Array, unseen_vectors: Array) -> Scores:
        points = unit(features @ self.whitening)
        seen, unseen = points @ self.seen_prototype.T, points @ self.unseen_prototype.T
        middle = seen_vectors.mean(axis=0)
        embedding = np.linalg.multi_dot([points, self.class_map, seen_vectors - middle])
        embedding += middle
        return Scores(
            embedding,
            novelty(seen, unseen, self.unseen_weight),
            seen / self.temperature,
            unseen / self.temperature,
        )


class Moments:
    """The class sums of some images' directions, and the principal axes of what varies within classes."""

    def __init__(self, examples: Examples) -> None:
        directions = unit(examples.features)
        self._sums = examples.class_sums(directions)
        directions -= (self._sums / np.bincount(examples.classes)[:, None].astype(np.float32))[
            examples.classes
        ]
        variances, self._axes = np.linalg.eigh((directions.T @ directions).astype(np.float64))
        self._variances = variances / (variances.mean() or 1)

    def whiten(self, shrinkage: float) -> tuple[Array, Array]:
        """The whitening matrix, and the seen prototypes in its space."""
        whitening = (self._axes / np.sqrt((1 - shrinkage) * self._variances + shrinkage)).astype(np.float32)
        return whitening, unit(self._sums @ whitening)


def predict_prototypes(prototypes: Array, examples: Examples, visual: float) -> Array:
    """Kernel ridge regression from names to centred prototypes, evaluated at the unseen names.

    Names that are close need not look alike. So the kernel also compares the looks that a first, linear
    regression expects of two names, which drops what the seen classes show to have no bearing on looks.
    """
    if not len(examples.unseen_vectors):
        return prototypes[:0]
    seen, targets = len(prototypes), prototypes - prototypes.mean(axis=0)

    def regress(similarities: Array, decay: float) -> Array:
        weights = np.linalg.solve(similarities[:seen] + decay * np.eye(seen), targets)
        return unit(similarities @ weights.astype(np.float32))

    names = np.vstack([examples.seen_vectors, examples.unseen_vectors])
    names = unit(names - examples.seen_vectors.mean(axis=0))
    by_name = names @ names[:seen].T
    looks = regress(by_name, _LINEAR_DECAY)
    cosines = (1 - visual) * by_name + visual * (looks @ looks[:seen].T)
    return regress(np.exp(_LOCALITY * (cosines - 1)), _KERNEL_DECAY)[seen:]


def novelty(seen: Array, unseen: Array, unseen_weight: float) -> Array:
    """From cosines of shape (image, class). With no unseen class, it is minus the best seen cosine."""
    scores: Array = (unseen_weight * unseen.max(axis=1) if unseen.shape[1] else 0) - seen.max(axis=1)
    return scores


def fit_prototypes(examples: Examples, recipe: Recipe) -> tuple[PrototypeHead, Array, float]:
    """The head, the novelty of each image when it was held out, and the log odds per unit of novelty."""

    def prototypes(part: Examples) -> tuple[Array, Array, Array]:
        whitening, seen = Moments(part).whiten(recipe.shrinkage)
        return whitening, seen, predict_prototypes(seen, part, recipe.visual)

    held_novelty, losses = [], np.zeros(len(_TEMPERATURES))
    for fitted, held in map(examples.split, range(FOLDS)):
        whitening, seen, unseen = prototypes(fitted)
        points = unit(held.features @ whitening)
        cosines, truth = points @ seen.T, (np.arange(len(points)), held.classes)
        held_novelty.append(novelty(cosines, points @ unseen.T, recipe.unseen_weight))
        losses -= [log_softmax(cosines / float(t))[truth].sum() for t in _TEMPERATURES]
    temperature = float(_TEMPERATURES[losses.argmin()])

    whitening, seen, unseen = prototypes(examples)
    points = unit(examples.features @ whitening)
    # A tenth of the mean variance along an axis, since the points have length 1.
    class_map = ridge(points, examples.class_sums(points).T, 0.1 / points.shape[1])
    head = PrototypeHead(whitening, seen, unseen, recipe.unseen_weight, temperature, class_map)
    return head, np.concatenate(held_novelty), 1 / temperature
