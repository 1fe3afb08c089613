"""The default head: cosines to class means, and a blend of namers for the classes that have no images."""

from dataclasses import dataclass

import numpy as np

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.model.heads import Scores
from firstsight.pipelines.images.model.namers import Namers
from firstsight.pipelines.images.model.space import Space, View


@dataclass(frozen=True)
class Rules:
    """How evidence is weighed. Its fields are variables of the model dataset, and are described there."""

    temperature: float
    blend: Array
    gate_weight: Array
    name_floor: float

    def weigh(self, view: View, named: list[Array]) -> Scores:
        """From a view and its scores by each namer."""
        unseen, signs = blended(view, named, self.blend)
        fit = signs[:, -1] - self.name_floor if unseen.shape[1] else np.full(len(signs), -1, np.float32)
        return Scores(signs @ self.gate_weight, view.seen / self.temperature, unseen, fit)


def blended(view: View, named: list[Array], blend: Array) -> tuple[Array, Array]:
    """The logits of the names, and the view's signs followed by the cosine to the best name's prototype."""
    unseen = np.zeros_like(named[0])
    for weight, scores in zip(blend, named, strict=True):
        unseen += weight * scores
    if not unseen.shape[1]:
        return unseen, np.pad(view.signs, ((0, 0), (0, 1)))
    return unseen, np.hstack([view.signs, np.take_along_axis(named[0], unseen.argmax(axis=1)[:, None], 1)])


@dataclass(frozen=True)
class PrototypeHead:
    space: Space
    class_map: Array
    namers: Namers
    rules: Rules

    def score(self, features: Array, seen_vectors: Array, unseen_vectors: Array) -> tuple[Array, Scores]:
        view = self.space.view(features)
        return self.embed(view.points, seen_vectors), self.weigh(view)

    def weigh(self, view: View) -> Scores:
        return self.rules.weigh(view, self.namers.scores(view))

    def embed(self, points: Array, seen_vectors: Array) -> Array:
        fitted = seen_vectors[: self.class_map.shape[1]]
        middle = fitted.mean(axis=0)
        embedding: Array = np.linalg.multi_dot([points, self.class_map, fitted - middle])
        embedding += middle
        return embedding
