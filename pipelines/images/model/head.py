"""The default head: several scores of each class, blended by weights that cross-validation chose.

The fields of these dataclasses are variables of the model dataset, and are described in its schema.
"""

from dataclasses import dataclass
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from firstsight.pipelines.images.arrays import Array, row_max, unit
from firstsight.pipelines.images.model.decisions import Scores
from firstsight.pipelines.images.model.prototypes import Projection, Space

NO_NAME_FLOOR = -2.0  # below every cosine, so that every name fits
# The scorers of a seen class, and those of an unseen name. A model need not have them all.
PROTOTYPE, LINEAR, NEIGHBOR, SEEN_TEXT = SEEN_SCORERS = range(4)
PREDICTED, CONSE, NAME_TEXT = NAME_SCORERS = range(3)
# The columns of `ScorerOutputs.novelty_features` that follow the four of a `Projection`.
NAME_COSINE, BEST_LINEAR, BEST_NEIGHBOR, BEST_SEEN_TEXT, BEST_NAME_TEXT = range(4, 9)


class ScorerOutputs(NamedTuple):
    """What the scorers make of some images."""

    seen: dict[int, Array]  # shape (image, seen class), by scorer
    names: dict[int, Array]  # shape (image, unseen name), by scorer
    geometry: Array  # the novelty features of the images' `Projection`

    def novelty_features(self, name_logits: Array) -> Array:
        """Shape (image, sign). Each rises with novelty, and is 0 if its scorer is missing."""
        features = np.pad(self.geometry, ((0, 0), (0, BEST_NAME_TEXT + 1 - NAME_COSINE)))
        for column, scorer in (BEST_LINEAR, LINEAR), (BEST_NEIGHBOR, NEIGHBOR), (BEST_SEEN_TEXT, SEEN_TEXT):
            if scorer in self.seen:
                features[:, column] = -row_max(self.seen[scorer])
        if name_logits.shape[1]:
            best = np.arange(len(features)), name_logits.argmax(axis=1)
            for column, scorer in (NAME_COSINE, PREDICTED), (BEST_NAME_TEXT, NAME_TEXT):
                if scorer in self.names:
                    features[:, column] = self.names[scorer][best]
        return features


def blend(by_scorer: dict[int, Array], weights: Array) -> Array:
    """The weighted sum of the scorers' results, which are logits."""
    return np.asarray(reduce(iadd, (weights[scorer] * scores for scorer, scores in by_scorer.items())))


@dataclass(frozen=True)
class SeenScorers:
    """A logistic regression and a nearest-neighbour search on whitened points, where they earn a place."""

    linear_weight: Array | None = None
    linear_bias: Array | None = None
    exemplar: Array | None = None
    exemplar_class: Array | None = None  # in ascending order, and with every class

    @property
    def kinds(self) -> set[int]:
        parts = {LINEAR: self.linear_weight, NEIGHBOR: self.exemplar}
        return {scorer for scorer, part in parts.items() if part is not None}

    def score(self, points: Array) -> dict[int, Array]:
        scores = {}
        if self.linear_weight is not None:
            scores[LINEAR] = points @ self.linear_weight + self.linear_bias
        if self.exemplar is not None and self.exemplar_class is not None:
            starts = np.flatnonzero(np.diff(self.exemplar_class, prepend=-1))
            scores[NEIGHBOR] = np.maximum.reduceat(points @ self.exemplar.T, starts, axis=1)
        return scores


@dataclass(frozen=True)
class ZeroShotScorers:
    """Ways to score an image against a name, with no images of its class.

    They are a prototype that is predicted from the name, ConSE, and, if features and names come from a
    paired image-text encoder, the cosine between the two.
    """

    prototype_map: Array
    conse_map: Array
    text_map: Array | None = None
    text_origin: Array | None = None

    def score(self, images: Projection) -> tuple[dict[int, Array], dict[int, Array]]:
        """The scores of the fitted classes and of the unseen names, by scorer."""
        names = {PREDICTED: images.cosines @ self.prototype_map}
        if self.conse_map.size:
            names[CONSE] = images.conse_weights() @ self.conse_map
        if self.text_map is None:
            return {}, names
        logits = unit(images.features - self.text_origin) @ self.text_map
        seen, names[NAME_TEXT] = np.split(logits, [len(self.prototype_map)], axis=1)
        return {SEEN_TEXT: seen}, names


@dataclass(frozen=True)
class Scorers:
    """All that is fitted on the images themselves, and so is fitted again in each fold."""

    space: Space
    seen: SeenScorers
    zero_shot: ZeroShotScorers
    taught_line: Array | None = None

    def score(self, images: Projection) -> ScorerOutputs:
        seen, names = self.zero_shot.score(images)
        seen |= self.seen.score(images.points)
        if self.taught_line is not None:
            seen = {
                k: self.space.with_taught(v, images.points, *self.taught_line[k]) for k, v in seen.items()
            }
        return ScorerOutputs({PROTOTYPE: images.seen_cosines} | seen, names, images.novelty_features)


@dataclass(frozen=True)
class ScoreWeights:
    """How `ScorerOutputs` is combined into `Scores`."""

    seen_blend: Array
    name_blend: Array
    gate_weight: Array
    name_floor: float
    outlier_line: Array | None = None

    def combine(self, evidence: ScorerOutputs) -> Scores:
        unseen = blend(evidence.names, self.name_blend)
        features = evidence.novelty_features(unseen)
        fit = features[:, NAME_COSINE] - self.name_floor if unseen.shape[1] else -np.ones_like(features[:, 0])
        return Scores(self.novelty(features), blend(evidence.seen, self.seen_blend), unseen, fit)

    def novelty(self, features: Array) -> Array:
        """The weighted sum of novelty features. An image far from every prototype is novel regardless."""
        novelty: Array = features @ self.gate_weight
        if self.outlier_line is None:
            return novelty
        return np.asarray(np.maximum(novelty, self.outlier_line[0] * features[:, 0] + self.outlier_line[1]))


@dataclass(frozen=True)
class PrototypeHead:
    scorers: Scorers
    class_map: Array
    weights: ScoreWeights

    @property
    def space(self) -> Space:
        return self.scorers.space

    def score(self, images: Projection) -> Scores:
        return self.weights.combine(self.scorers.score(images))

    def embed(self, points: Array, seen_vectors: Array, out: Array | None = None) -> Array:
        """Map whitened points to the space of the name vectors."""
        fitted = seen_vectors[: self.class_map.shape[1]]
        middle = fitted.mean(axis=0)
        embedding: Array = np.linalg.multi_dot([points, self.class_map, fitted - middle], out=out)
        embedding += middle
        return embedding
