"""Fitting the zero-shot scorers, which score images against the names of classes that have no images."""

import numpy as np

from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.estimation import fit_prototype_map
from firstsight.pipelines.images.fit.networks import fit_two_layers, ridge, rms_length
from firstsight.pipelines.images.model.examples import Examples
from firstsight.pipelines.images.model.prototypes import Space, ZeroShotScorers

# Chosen on the training files of CIFAR-10 and CIFAR-100.
_CLASS_MAP_DECAY = 0.1  # as a share of the mean variance along an axis
_NET_IMAGES, _NET_AXES, _NET_UNITS, _NET_STEPS = 1200, 48, 48, 25  # small, since every fold fits a net


def fit_scorers(space: Space, examples: Examples, class_map: Array) -> ZeroShotScorers:
    seen, names = examples.seen_vectors, examples.unseen_vectors
    middle = seen.mean(axis=0)
    return ZeroShotScorers(
        fit_prototype_map(space.seen_prototype, seen, names),
        seen @ names.T,
        unit(seen - middle) @ unit(names - middle).T,
        class_map @ ((seen - middle) @ names.T),
        *_fit_net(space, examples),
    )


def fit_class_map(space: Space, examples: Examples) -> Array:
    """Ridge regression from whitened points to one-hot classes, and so to any mix of name vectors."""
    points = unit(examples.features @ space.whitening)
    return ridge(points, examples.class_sums(points).T, _CLASS_MAP_DECAY / points.shape[1])


def _fit_net(space: Space, examples: Examples) -> list[Array]:
    """The paper's network, kept small by mapping between the principal axes of prototypes and of names."""
    seen, names = examples.seen_vectors, examples.unseen_vectors
    if not len(names):
        return [np.zeros(shape, np.float32) for shape in ((len(space.whitening), 0), (0,), (0, 0), (0,))]
    rows = np.argsort(examples.ranks, kind="stable")[: max(_NET_IMAGES, 2 * len(seen))]
    middle = seen.mean(axis=0)
    image_axes = np.linalg.svd(space.seen_prototype, full_matrices=False).Vh[:_NET_AXES]
    name_axes = np.linalg.svd(seen - middle, full_matrices=False).Vh[:_NET_AXES]
    inputs = unit(examples.features[rows] @ space.whitening) @ image_axes.T
    targets = ((seen - middle) @ name_axes.T)[examples.classes[rows]]
    spread, size = max(float(inputs.std()), 1e-6), rms_length(targets)
    first, bias, last, last_bias = fit_two_layers(inputs / spread, targets / size, _NET_UNITS, _NET_STEPS)
    to_names = size * name_axes @ names.T
    return [image_axes.T @ first / spread, bias, last @ to_names, last_bias @ to_names + names @ middle]
