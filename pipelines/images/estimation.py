"""Closed-form estimates that `fit`, `discover` and refinement share: the whitening, and the prototypes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from firstsight.pipelines.images.arrays import Array, concat_columns, unit
from firstsight.pipelines.images.model.examples import FOLDS, Examples
from firstsight.pipelines.images.model.head import PrototypeHead
from firstsight.pipelines.images.model.model import ImageModel
from firstsight.pipelines.images.model.profile import NoveltyProfile
from firstsight.pipelines.images.model.prototypes import Projection, Space

# Chosen on the training files of CIFAR-10 and CIFAR-100.
_LINEAR_DECAY, _KERNEL_DECAY = 1.5, 0.2  # of the two regressions from names to prototypes
_KERNEL_GAMMA = 3.0  # how much more a seen class tells about an unseen one when the two are alike
_VISUAL_WEIGHT = 0.6  # how far the kernel compares names by their predicted looks rather than as words
_PRIOR_IMAGES = 5  # the weight of the mean over all classes in each class's typical cosine


class ClassStatistics:
    """The class means of unit-length features, and the eigenvectors of their within-class covariance."""

    def __init__(self, examples: Examples) -> None:
        directions = unit(examples.features)
        self._counts = np.maximum(np.bincount(examples.classes, minlength=len(examples.seen_vectors)), 1)
        self._means = examples.class_sums(directions) / self._counts[:, None].astype(np.float32)
        directions -= self._means[examples.classes]
        variances, axes = np.linalg.eigh((directions.T @ directions).astype(np.float64))
        self._variances, self._axes = np.maximum(variances, 0) / len(directions), axes.astype(np.float32)

    def space(self, shrinkage: float) -> Space:
        """The space in which the covariance is white, once it has been shrunk towards a sphere."""
        relative = self._variances / (self._variances.mean() or 1)
        scales = ((1 - shrinkage) * relative + shrinkage) ** -0.5
        # ZCA whitening is symmetric, so spaces that are fitted on different images have nearly the same axes.
        whitening = (self._axes * scales.astype(np.float32)) @ self._axes.T
        means, counts = self._means @ whitening, self._counts
        noise = float(self._variances @ scales**2)
        signal = np.maximum(np.square(means).sum(axis=1) - noise / np.maximum(counts - 1, 1), 1e-12)
        own = np.sqrt(signal / (signal + noise))
        typical = (counts * own + _PRIOR_IMAGES * own.mean()) / (counts + _PRIOR_IMAGES)
        return Space(shrinkage, whitening, unit(means), typical.astype(np.float32))


def refit_space(space: Space, examples: Examples) -> Space:
    """`space` as it would be if it were fitted on these examples. The prototypes that were added stay."""
    refit = ClassStatistics(examples).space(space.shrinkage)
    return replace(refit, taught_prototype=space.taught_prototype, taught_class=space.taught_class)


def fold_spaces(space: Space, examples: Examples) -> Iterator[tuple[Array, Space]]:
    """Which of the examples each fold holds out, and `space` as refitted on the others."""
    for held in map(examples.is_held, range(FOLDS)):
        if held.any():
            yield held, refit_space(space, examples.where(~held))


def out_of_fold(space: Space, examples: Examples) -> Iterator[tuple[Array, Projection]]:
    """The row numbers of each fold of the examples, and their projection into a space fitted without them."""
    for held, refit in fold_spaces(space, examples):
        yield np.flatnonzero(held), refit.project(examples.features[held])


def with_profile(model: ImageModel) -> ImageModel:
    """The model, with the `profile` that one of format version 1 lacks, made from its training sample."""
    if model.profile or not isinstance(model.head, PrototypeHead):
        return model
    head, examples = model.require_training_sample("predict")
    scored = ((rows, head.score(images)) for rows, images in out_of_fold(head.space, examples))
    rows, novelty, labels = concat_columns(
        (at, found.novelty, found.seen.argmax(axis=1)) for at, found in scored
    )
    sample_novelty = np.full(len(examples.classes), np.nan, np.float32)
    sample_novelty[rows] = novelty
    profile = NoveltyProfile.assumed(novelty, labels, examples.where(rows))
    return replace(model, profile=profile, sample_novelty=sample_novelty)


def fit_prototype_map(prototypes: Array, seen_vectors: Array, names: Array) -> Array:
    """Shape (seen class, name): the mix of seen prototypes that is each name's unit prototype.

    This is kernel ridge regression from names to centred prototypes. Names that are close as words need not
    look alike, so the kernel also compares the prototypes that a first, linear regression predicts for them.
    """
    seen, targets = len(prototypes), prototypes - prototypes.mean(axis=0)
    if not len(names):
        return np.zeros((seen, 0), np.float32)

    def solve(similarities: Array, decay: float, values: Array) -> Array:
        return np.linalg.solve(similarities[:seen] + decay * np.eye(seen), values).astype(np.float32)

    centred = unit(np.vstack([seen_vectors, names]) - seen_vectors.mean(axis=0))
    by_name = centred @ centred[:seen].T
    looks = unit(by_name @ solve(by_name, _LINEAR_DECAY, targets))
    similarity = (1 - _VISUAL_WEIGHT) * by_name + _VISUAL_WEIGHT * (looks @ looks[:seen].T)
    kernel = np.exp(_KERNEL_GAMMA * (similarity - 1))
    mix = solve(kernel, _KERNEL_DECAY, kernel[seen:].T)
    mix -= mix.mean(axis=0)
    return np.asarray(mix / np.maximum(np.linalg.norm(mix.T @ prototypes, axis=1), 1e-6))
