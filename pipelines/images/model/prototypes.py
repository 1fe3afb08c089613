"""The default head: a nearest-class-mean classifier in a whitened space, with a blend of zero-shot scorers.

The fields of these dataclasses are variables of the model dataset, and are described in its schema.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.model.decisions import Scores

NO_NAME_FLOOR = -2.0  # below every cosine, so that every name fits
_CONSE_TEMPERATURE = 0.1  # chosen on the CIFAR training files


class Projection(NamedTuple):
    """Images as they lie in a `Space`."""

    points: Array  # whitened and scaled to length 1
    cosines: Array  # to the prototype of each class that the model was fitted on
    seen_cosines: Array  # the same for every seen class, with the prototypes that `extend` added
    best_class: Array  # the seen class with the highest cosine
    best_cosine: Array
    novelty_features: Array  # minus the two best cosines, the best class's typical cosine, and log length

    def conse_weights(self) -> Array:
        """The class probabilities by which ConSE, the convex combination of embeddings, mixes seen names."""
        return np.asarray(softmax(self.cosines / _CONSE_TEMPERATURE, axis=1))


@dataclass(frozen=True)
class Space:
    """A whitening of the features, and the prototypes that images are compared with by cosine."""

    shrinkage: float
    whitening: Array
    seen_prototype: Array
    typical_cosine: Array
    taught_prototype: Array | None = None
    taught_class: Array | None = None

    def project(self, features: Array) -> Projection:
        whitened = unit(features) @ self.whitening
        lengths = np.maximum(np.sqrt(np.einsum("ij,ij->i", whitened, whitened)), 1e-3)
        points = whitened / lengths[:, None]
        seen = cosines = points @ self.seen_prototype.T
        typical = self.typical_cosine
        if self.taught_prototype is not None and self.taught_class is not None:
            more = max(int(self.taught_class.max()) + 1 - len(typical), 0)
            seen = np.pad(cosines, ((0, 0), (0, more)), constant_values=-1)
            typical = np.pad(typical, (0, more), mode="mean")
            np.maximum.at(seen.T, self.taught_class, self.taught_prototype @ points.T)
        rows, best, others = np.arange(len(seen)), seen.argmax(axis=1), seen.copy()
        others[rows, best] = -1
        novelty_features = [-seen[rows, best], -others.max(axis=1), typical[best], np.log(lengths)]
        return Projection(points, cosines, seen, best, seen[rows, best], np.stack(novelty_features, axis=1))


@dataclass(frozen=True)
class ZeroShotScorers:
    """Five ways to score an image against the name of a class that has no images.

    Each ends in a matrix with a column for each name, so that no embedding has to be formed.
    """

    prototype_map: Array
    conse_map: Array
    centred_map: Array
    ridge_map: Array
    net_weight: Array
    net_bias: Array
    net_map: Array
    net_offset: Array

    def score(self, images: Projection) -> list[Array]:
        """Shape (image, name) from each of: predicted prototypes, ConSE, centred ConSE, ridge and the net."""
        conse_weights = images.conse_weights()
        return [
            images.cosines @ self.prototype_map,
            conse_weights @ self.conse_map,
            conse_weights @ self.centred_map,
            images.points @ self.ridge_map + self.conse_map.mean(axis=0),
            np.tanh(images.points @ self.net_weight + self.net_bias) @ self.net_map + self.net_offset,
        ]


@dataclass(frozen=True)
class ScoreWeights:
    """How cosines, novelty features and the zero-shot scorers' results are combined into `Scores`."""

    temperature: float
    blend: Array
    gate_weight: Array
    name_floor: float

    def combine(self, images: Projection, by_scorer: list[Array]) -> Scores:
        unseen, features = blend_scorers(images, by_scorer, self.blend)
        fit = features[:, -1] - self.name_floor if unseen.shape[1] else np.full(len(unseen), -1, np.float32)
        return Scores(features @ self.gate_weight, images.seen_cosines / self.temperature, unseen, fit)


def blend_scorers(images: Projection, by_scorer: list[Array], blend: Array) -> tuple[Array, Array]:
    """The names' logits, and the novelty features with one more: the cosine to the best name's prototype."""
    unseen = np.asarray(sum(weight * scores for weight, scores in zip(blend, by_scorer, strict=True)))
    if not unseen.shape[1]:
        return unseen, np.pad(images.novelty_features, ((0, 0), (0, 1)))
    name_cosine = np.take_along_axis(by_scorer[0], unseen.argmax(axis=1)[:, None], 1)
    return unseen, np.hstack([images.novelty_features, name_cosine])


@dataclass(frozen=True)
class PrototypeHead:
    space: Space
    class_map: Array
    scorers: ZeroShotScorers
    weights: ScoreWeights

    def score(self, features: Array, seen_vectors: Array, unseen_vectors: Array) -> tuple[Array, Scores]:
        images = self.space.project(features)
        return self.embed(images.points, seen_vectors), self.score_projected(images)

    def score_projected(self, images: Projection) -> Scores:
        return self.weights.combine(images, self.scorers.score(images))

    def embed(self, points: Array, seen_vectors: Array) -> Array:
        """Map whitened points to the space of the name vectors."""
        fitted = seen_vectors[: self.class_map.shape[1]]
        middle = fitted.mean(axis=0)
        embedding: Array = np.linalg.multi_dot([points, self.class_map, fitted - middle])
        embedding += middle
        return embedding
