"""The space in which the default head compares images with class means, and how images look in it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.model.heads import FOLDS, Examples

_FEW_IMAGES = 5  # a class's own figure counts as much as the mean of all when it has this many
_LEAST_TYPICAL = 0.3


class View(NamedTuple):
    """Some images in a space.

    Attributes:
        points: Their whitened directions.
        cosines: To the prototype of each fitted class.
        seen: The same for every seen class, taking in the prototypes that were taught later.
        signs: Signs of novelty that need no names: minus the best and second cosines, the cosine that is
            typical of the best class, and the log of the whitened length.
    """

    points: Array
    cosines: Array
    seen: Array
    signs: Array


@dataclass(frozen=True)
class Space:
    """Its fields are variables of the model dataset, and are described there."""

    shrinkage: float
    whitening: Array
    seen_prototype: Array
    typical_cosine: Array
    taught_prototype: Array | None = None
    taught_class: Array | None = None

    def view(self, features: Array) -> View:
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
        signs = [-seen[rows, best], -others.max(axis=1), typical[best], np.log(lengths)]
        return View(points, cosines, seen, np.stack(signs, axis=1))

    def teach(self, means: Array, counts: Array, classes: Array) -> Self:
        """With one more prototype for each mean of `counts` whitened directions.

        The mean of a few images is part noise, which lowers its cosines to the rest of its class. Each
        prototype is lengthened to make up for that.
        """
        shared = max(float(self.typical_cosine.mean()), _LEAST_TYPICAL) ** 2
        prototypes = (unit(means) * np.sqrt(1 + (1 / shared - 1) / counts)[:, None]).astype(np.float32)
        if self.taught_prototype is not None and self.taught_class is not None:
            prototypes = np.vstack([self.taught_prototype, prototypes])
            classes = np.concatenate([self.taught_class, classes])
        return replace(self, taught_prototype=prototypes, taught_class=classes)

    def held_out(self, examples: Examples) -> Iterator[tuple[Examples, View]]:
        """Each fifth of the examples, as it looks in a space like this one that was fitted on the rest."""
        for fitted, held in map(examples.split, range(FOLDS)):
            if len(held.classes):
                space = Moments(fitted).space(self.shrinkage)
                space = replace(space, taught_prototype=self.taught_prototype, taught_class=self.taught_class)
                yield held, space.view(held.features)


class Moments:
    """The class means of some images' directions, and the principal axes of what varies within classes."""

    def __init__(self, examples: Examples) -> None:
        directions = unit(examples.features)
        self._counts = np.maximum(np.bincount(examples.classes, minlength=len(examples.seen_vectors)), 1)
        self._means = examples.class_sums(directions) / self._counts[:, None].astype(np.float32)
        directions -= self._means[examples.classes]
        variances, axes = np.linalg.eigh((directions.T @ directions).astype(np.float64))
        self._variances, self._axes = np.maximum(variances, 0) / len(directions), axes.astype(np.float32)

    def whitening(self, shrinkage: float) -> Array:
        """Symmetric, so that spaces fitted on different images have nearly the same axes."""
        matrix: Array = (self._axes * self._stretches(shrinkage).astype(np.float32)) @ self._axes.T
        return matrix

    def space(self, shrinkage: float) -> Space:
        whitening = self.whitening(shrinkage)
        means, counts = self._means @ whitening, self._counts
        noise = float(self._variances @ self._stretches(shrinkage) ** 2)
        signal = np.maximum(np.square(means).sum(axis=1) - noise / np.maximum(counts - 1, 1), 1e-12)
        own = np.sqrt(signal / (signal + noise))
        typical = (counts * own + _FEW_IMAGES * own.mean()) / (counts + _FEW_IMAGES)
        return Space(shrinkage, whitening, unit(means), typical.astype(np.float32))

    def _stretches(self, shrinkage: float) -> Array:
        relative = self._variances / (self._variances.mean() or 1)
        stretches: Array = ((1 - shrinkage) * relative + shrinkage) ** -0.5
        return stretches
