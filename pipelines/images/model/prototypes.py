"""The whitened space of the default head, in which each seen class has a prototype.

The fields of `Space` are variables of the model dataset, and are described in its schema.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from firstsight.pipelines.images.arrays import Array, relative_odds, row_lengths, row_max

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
        odds, total = relative_odds(self.cosines / _CONSE_TEMPERATURE)
        return np.divide(odds, total[:, None], out=odds)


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
        points, before = features @ self.whitening, row_lengths(features)
        before[before == 0] = 1
        lengths = np.maximum(row_lengths(points) / before, 1e-3)  # of the features' directions, once whitened
        points /= (before * lengths)[:, None]
        cosines = points @ self.seen_prototype.T
        seen = self.with_taught(cosines, points)
        typical = np.append(self.typical_cosine, self.typical_cosine.mean())  # the last is for added classes
        rows, best, others = np.arange(len(seen)), seen.argmax(axis=1), seen.copy()
        others[rows, best] = -1
        signs = [-seen[rows, best], -row_max(others), typical.take(best, mode="clip"), np.log(lengths)]
        return Projection(features, points, cosines, seen, best, -signs[0], np.stack(signs, axis=1))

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
