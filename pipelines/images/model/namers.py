"""Ways to score an image against a name that has no images, and their blend."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.model.heads import Examples, ridge, softmax
from firstsight.pipelines.images.model.networks import fit_two_layers
from firstsight.pipelines.images.model.space import Space, View

NAMERS = ("prototypes", "conse", "centred conse", "ridge", "net")

_LINEAR_DECAY, _KERNEL_DECAY = 1.5, 0.2
_LOCALITY = 3.0  # how much more a seen class tells about an unseen one when the two are alike
_VISUAL = 0.6  # how far names are compared by their expected looks rather than as words
_CONSE_TEMPERATURE = 0.1
_WORDS = 8192  # at a time
_NET_IMAGES, _NET_AXES, _NET_UNITS, _NET_STEPS = 1200, 48, 48, 25


@dataclass(frozen=True)
class Namers:
    """Each namer ends in a matrix with a column per name, so that no embedding has to be formed.

    Its fields are variables of the model dataset, and are described there.
    """

    prototype_map: Array
    conse_map: Array
    centred_map: Array
    ridge_map: Array
    net_weight: Array
    net_bias: Array
    net_map: Array
    net_offset: Array

    @classmethod
    def fit(cls, space: Space, examples: Examples, class_map: Array) -> Self:
        seen, names = examples.seen_vectors, examples.unseen_vectors
        middle = seen.mean(axis=0)
        return cls(
            prototype_map(space.seen_prototype, seen, names),
            seen @ names.T,
            unit(seen - middle) @ unit(names - middle).T,
            class_map @ ((seen - middle) @ names.T),
            *_fit_net(space, examples),
        )

    def scores(self, view: View) -> list[Array]:
        """Of shape (image, name) for each of `NAMERS`. The first are cosines."""
        shares = softmax(view.cosines / _CONSE_TEMPERATURE)
        return [
            view.cosines @ self.prototype_map,
            shares @ self.conse_map,
            shares @ self.centred_map,
            view.points @ self.ridge_map + self.conse_map.mean(axis=0),
            np.tanh(view.points @ self.net_weight + self.net_bias) @ self.net_map + self.net_offset,
        ]


def fit_class_map(space: Space, examples: Examples) -> Array:
    """Ridge regression from whitened directions to classes, and so to any mix of name vectors."""
    points = unit(examples.features @ space.whitening)
    # A tenth of the mean variance along an axis, since the points have length 1.
    return ridge(points, examples.class_sums(points).T, 0.1 / points.shape[1])


def prototype_map(prototypes: Array, seen_vectors: Array, names: Array) -> Array:
    """Shape (seen class, name): the mix of seen prototypes that is each name's unit prototype.

    This is kernel ridge regression from names to centred prototypes. Names that are close need not look
    alike. So the kernel also compares the looks that a first, linear regression expects of two names,
    which drops what the seen classes show to have no bearing on looks.
    """
    seen, targets = len(prototypes), prototypes - prototypes.mean(axis=0)
    if not len(names):
        return np.zeros((seen, 0), np.float32)

    def solve(similarities: Array, decay: float, values: Array) -> Array:
        return np.linalg.solve(similarities[:seen] + decay * np.eye(seen), values).astype(np.float32)

    centred = unit(np.vstack([seen_vectors, names]) - seen_vectors.mean(axis=0))
    by_name = centred @ centred[:seen].T
    looks = unit(by_name @ solve(by_name, _LINEAR_DECAY, targets))
    kernel = np.exp(_LOCALITY * ((1 - _VISUAL) * by_name + _VISUAL * (looks @ looks[:seen].T) - 1))
    mix = solve(kernel, _KERNEL_DECAY, kernel[seen:].T)
    mix -= mix.mean(axis=0)
    scaled: Array = mix / np.maximum(np.linalg.norm(mix.T @ prototypes, axis=1), 1e-6)
    return scaled


def word_scores(space: Space, groups: Sequence[View], seen_vectors: Array, words: Array) -> Array:
    """Shape (group, word), for a vocabulary that is mostly beside the point.

    A predicted prototype tells close words apart, but is noise for a word far from every seen class.
    ConSE keeps such words down.
    """
    cosines = np.stack([view.cosines.mean(axis=0) for view in groups])
    shares = np.stack([softmax(view.cosines / _CONSE_TEMPERATURE).mean(axis=0) for view in groups])
    looks = [
        cosines @ prototype_map(space.seen_prototype, seen_vectors, some)
        for some in np.split(words, range(_WORDS, len(words), _WORDS))
    ]
    scores: Array = np.hstack(looks) + unit(shares @ seen_vectors) @ words.T
    return scores


def _fit_net(space: Space, examples: Examples) -> list[Array]:
    """The paper's net, kept small by working between the leading axes of the prototypes and of the names."""
    seen, names = examples.seen_vectors, examples.unseen_vectors
    if not len(names):
        return [np.zeros(shape, np.float32) for shape in ((len(space.whitening), 0), (0,), (0, 0), (0,))]
    rows = np.argsort(examples.ranks, kind="stable")[: max(_NET_IMAGES, 2 * len(seen))]
    middle = seen.mean(axis=0)
    looks, meanings = (
        np.linalg.svd(matrix, full_matrices=False)[2][:_NET_AXES]
        for matrix in (space.seen_prototype, seen - middle)
    )
    inputs = unit(examples.features[rows] @ space.whitening) @ looks.T
    targets = ((seen - middle) @ meanings.T)[examples.classes[rows]]
    spread, size = (
        max(float(inputs.std()), 1e-6),
        max(float(np.linalg.norm(targets)) / len(rows) ** 0.5, 1e-6),
    )
    first, first_bias, last, last_bias = fit_two_layers(
        inputs / spread, targets / size, _NET_UNITS, _NET_STEPS
    )
    to_names = size * meanings @ names.T
    return [looks.T @ first / spread, first_bias, last @ to_names, last_bias @ to_names + names @ middle]
