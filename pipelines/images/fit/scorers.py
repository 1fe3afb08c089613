"""Fitting the scorers of seen classes and of unseen names, on one set of images."""

from collections.abc import Collection

import numpy as np
from scipy.special import log_softmax

from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.encoders.name_vectors import is_one_hot
from firstsight.pipelines.images.estimation import fit_prototype_map
from firstsight.pipelines.images.fit.networks import ridge
from firstsight.pipelines.images.model.examples import Examples, ranks_in_class
from firstsight.pipelines.images.model.head import LINEAR, NEIGHBOR, Scorers, SeenScorers, ZeroShotScorers
from firstsight.pipelines.images.model.prototypes import Space
from firstsight.pipelines.runtime.optimiser import minimize_lbfgs

# Chosen on the training files of CIFAR-10, CIFAR-100, grocery and banking77.
_CLASS_MAP_DECAY = 0.1  # as a share of the mean variance along an axis
_LINEAR_DECAY = 1 / 700  # against the sum of the classes' mean losses, so logits have one scale in all folds
_LINEAR_START, _LINEAR_STEPS = 8.0, 15  # L-BFGS starts from the prototypes at this length
# Judgements, which bound the time of a fit and of a prediction.
_MAX_LINEAR_WORK = 2e10  # images times features times classes; past it, the prototypes stand alone
_MAX_EXEMPLARS = 6000
_TEXT_IMAGES, _TEXT_SCALES = 2000, np.geomspace(1, 300, 26)  # that the text's logits are scaled on
_PAIRED_DEVIATIONS = 1.0  # see `shares_name_space`; a judgement, where unrelated vectors give about 0


def affordable_scorers(examples: Examples) -> set[int]:
    """The optional scorers of seen classes that can be fitted on so many images in good time."""
    is_small = examples.features.size * len(examples.seen_vectors) <= _MAX_LINEAR_WORK
    return {LINEAR, NEIGHBOR} if is_small else {NEIGHBOR}


def fit_scorers(space: Space, examples: Examples, wanted: Collection[int]) -> Scorers:
    """The zero-shot scorers, and the `wanted` ones of `affordable_scorers`."""
    return Scorers(space, _fit_seen(space, examples, wanted), _fit_zero_shot(space, examples))


def _fit_zero_shot(space: Space, examples: Examples) -> ZeroShotScorers:
    seen, names = examples.seen_vectors, examples.unseen_vectors
    maps = fit_prototype_map(space.seen_prototype, seen, names), seen @ names.T
    if examples.origin is None:
        return ZeroShotScorers(*maps)
    cosines, truth = _text_cosines(examples)
    scale = max(_TEXT_SCALES, key=lambda scale: log_softmax(scale * cosines, axis=1)[truth].sum())
    return ZeroShotScorers(*maps, np.float32(scale) * np.vstack([seen, names]).T, examples.origin)


def shares_name_space(examples: Examples) -> bool:
    """Whether the features lie in the space of the name vectors, as those of an image-text encoder do.

    They do if an image's cosine to its own name stands out from its cosines to the others.
    """
    if examples.features.shape[1] != examples.seen_vectors.shape[1] or is_one_hot(examples.seen_vectors):
        return False
    cosines, truth = _text_cosines(examples)
    classes = cosines.shape[1]
    lead = (cosines[truth] - cosines.mean(axis=1)) * classes / (classes - 1)
    return bool(lead.mean() > _PAIRED_DEVIATIONS * lead.std())


def fit_class_map(space: Space, examples: Examples) -> Array:
    """Ridge regression from whitened points to one-hot classes, and so to any mix of name vectors."""
    points = unit(examples.features @ space.whitening)
    return ridge(points, examples.class_sums(points).T, _CLASS_MAP_DECAY / points.shape[1])


def _text_cosines(examples: Examples) -> tuple[Array, tuple[Array, Array]]:
    """The cosines between some raw images and the seen names, and the index of each image's own."""
    rows = np.argsort(examples.ranks, kind="stable")[:_TEXT_IMAGES]
    cosines = unit(examples.features[rows] - examples.origin) @ examples.seen_vectors.T
    return cosines, (np.arange(len(rows)), examples.classes[rows])


def _fit_seen(space: Space, examples: Examples, wanted: Collection[int]) -> SeenScorers:
    points, classes = unit(examples.features @ space.whitening), examples.classes
    linear: tuple[Array | None, Array | None] = None, None
    if LINEAR in wanted:
        linear = fit_linear(points, classes, _LINEAR_START * space.seen_prototype.T, _LINEAR_STEPS)
    if NEIGHBOR not in wanted:
        return SeenScorers(*linear)
    # Every class keeps its first image, whatever rank a fold has left that with.
    rows = np.argsort(ranks_in_class(classes, examples.ranks), kind="stable")[:_MAX_EXEMPLARS]
    rows = rows[np.argsort(classes[rows], kind="stable")]
    return SeenScorers(*linear, points[rows], classes[rows].astype(np.int16))


def fit_linear(points: Array, classes: Array, start: Array, steps: int) -> tuple[Array, Array]:
    """The weights and biases of a multinomial logistic regression in which every class counts equally.

    Unlike scikit-learn's it starts from given weights, and so needs half the steps in each of many folds.
    """
    shares, truth = (1 / np.bincount(classes)[classes]).astype(np.float32), (np.arange(len(classes)), classes)

    def objective(flat: Array) -> tuple[float, Array]:
        weights = flat.astype(np.float32).reshape(-1, start.shape[1])
        logits = points @ weights[:-1] + weights[-1]
        logits -= logits.max(axis=1, keepdims=True)
        errors = np.exp(logits)
        totals = errors.sum(axis=1)
        loss = shares.astype(np.float64) @ (np.log(totals) - logits[truth])
        errors *= (shares / totals)[:, None]
        errors[truth] -= shares
        gradient = np.vstack([points.T @ errors, errors.sum(axis=0)]).ravel() + _LINEAR_DECAY * flat
        return float(loss + _LINEAR_DECAY * (flat @ flat) / 2), gradient

    found = minimize_lbfgs(objective, np.pad(start, ((0, 1), (0, 0))).ravel(), maxiter=steps, maxcor=5)
    weights = found.astype(np.float32).reshape(-1, start.shape[1])
    return weights[:-1], weights[-1]
