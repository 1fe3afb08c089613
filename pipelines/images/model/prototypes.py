"""The whitened space of the default head, in which each seen class has a prototype.

The fields of `Space` are variables of the model dataset, and are described in its schema.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from firstsight.pipelines.images.arrays import Array, unit

_CONSE_TEMPERATURE = 0.1  # chosen on the CIFAR training files
_MIN_TYPICAL_COSINE = 0.3  # a judgement, which bounds how far the mean of a few images is lengthened


class Projection(NamedTuple):
    """Images as they lie in a `Space`."""

    features: Array  # as they were given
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
        cosines = points @ self.seen_prototype.T
        seen = self.with_taught(cosines, points)
        typical = np.pad(self.typical_cosine, (0, seen.shape[1] - cosines.shape[1]), mode="mean")
        rows, best, others = np.arange(len(seen)), seen.argmax(axis=1), seen.copy()
        others[rows, best] = -1
        signs = np.stack([-seen[rows, best], -others.max(axis=1), typical[best], np.log(lengths)], axis=1)
        return Projection(features, points, cosines, seen, best, seen[rows, best], signs)

    def lengthened(self, directions: Array, images: Array) -> Array:
        """The unit means of so many images, lengthened until their cosines are those of means of many more.

        The mean of a few images is partly noise, which lowers its cosines to the rest of its class.
        """
        signal = max(float(self.typical_cosine.mean()), _MIN_TYPICAL_COSINE) ** 2
        return np.asarray(directions * np.sqrt(1 + (1 / signal - 1) / images)[:, None], np.float32)

    def with_taught(self, scores: Array, points: Array, slope: float = 1, intercept: float = 0) -> Array:
        """Scores of the fitted classes, with those of the prototypes that `extend` added.

        An added prototype has only its cosine, which the given line brings to the scale of the scores.
        """
        if self.taught_prototype is None or self.taught_class is None:
            return scores
        more = max(int(self.taught_class.max()) + 1 - scores.shape[1], 0)
        scores = np.pad(scores, ((0, 0), (0, more)), constant_values=intercept - slope)
        np.maximum.at(scores.T, self.taught_class, slope * self.taught_prototype @ points.T + intercept)
        return scores
