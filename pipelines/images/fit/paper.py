"""Fitting the head of Socher, Ganjoo, Manning and Ng."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from firstsight.kernels.neighbors.outliers import Neighborhoods
from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.fit.networks import fit_two_layers, ridge, rms_length
from firstsight.pipelines.images.model.examples import Examples
from firstsight.pipelines.images.model.model import threshold_keeping
from firstsight.pipelines.images.model.paper import PaperHead
from firstsight.pipelines.images.settings import KEEP_WITH_NAMES, KEEP_WITHOUT_NAMES, ImageFitSettings

_HIDDEN_UNITS, _NEIGHBORS = 200, 20  # of the network and of the LoOP gate, as in the paper
_NETWORK_STEPS = 80  # of L-BFGS; a judgement
_LINEAR_DECAY, _SOFTMAX_DECAY = 0.1, 0.02  # weight decay for features of unit variance; judgements
_LOGITS_PER_DEVIATION = 1.7  # gives the logistic curve that is closest to the normal distribution function


def fit_paper(examples: Examples, settings: ImageFitSettings) -> dict[str, Any]:
    """The head and its gate, as fields of `ImageModel`. The gate is set on a held-out fifth of the images."""
    fit, held = examples.split()
    vectors = examples.seen_vectors
    head = _fit_networks(fit, settings.layers)

    # The widths come from images that the mapping has not seen, which lie farther out. One more image's
    # worth of the mean steadies the width of a small class.
    squares = np.square(head.embed(held.features) - vectors[held.classes]).sum(axis=1)
    counts = np.bincount(held.classes, minlength=len(vectors))
    width = np.sqrt((held.class_sums(squares) + squares.mean()) / (counts + 1))
    head = replace(head, width=np.maximum(width, 1e-6).astype(np.float32))
    if settings.gate == "loop":
        mapped = head.embed(fit.features)
        found, _ = Neighborhoods.of(mapped, _NEIGHBORS)
        head = replace(head, reference=mapped, spread=found.spreads, neighbors=found.k)

    novelty = head.score(held.features, vectors, examples.unseen_vectors)[1].novelty
    slope = _LOGITS_PER_DEVIATION / max(float(novelty.std()), 1e-6)
    if settings.decision == "bayes":
        head, slope = replace(head, gate_slope=slope), 1.0  # its novelty is log odds already
        novelty = head.score(held.features, vectors, examples.unseen_vectors)[1].novelty
    keep = settings.keep_seen or (KEEP_WITH_NAMES if len(examples.unseen_vectors) else KEEP_WITHOUT_NAMES)
    return {
        "head": head,
        "threshold": threshold_keeping(novelty, keep),
        "keep_seen": keep,
        "sharpness": slope,
    }


def fit_softmax(features: Array, classes: Array) -> tuple[Array, Array]:
    """The weights and biases of a multinomial logistic regression, with a column for every class."""
    from sklearn.linear_model import LogisticRegression  # here, since the default method starts without it

    # With two classes scikit-learn fits only the difference of the two columns, so the penalty is halved.
    is_binary = classes.max() == 1
    inverse_penalty = (2 if is_binary else 1) / (_SOFTMAX_DECAY * len(features))
    with threadpool_limits(1), warnings.catch_warnings():
        # It takes many classes with few images each for a regression target.
        warnings.filterwarnings("ignore", "The number of unique classes")
        fitted = LogisticRegression(C=inverse_penalty, tol=1e-5, max_iter=1000).fit(features, classes)
    weights = np.vstack([fitted.coef_.T, fitted.intercept_])
    if is_binary:
        weights = np.hstack([-weights, weights]) / 2
    return weights[:-1].astype(np.float32), weights[-1].astype(np.float32)


def _fit_networks(fit: Examples, layers: int) -> PaperHead:
    targets = fit.seen_vectors[fit.classes]
    middle = targets.mean(axis=0)
    size = rms_length(targets - middle)
    targets = (targets - middle) / size
    hidden: list[Any] = []
    if layers == 1:
        weight = ridge(fit.features, fit.features.T @ targets, _LINEAR_DECAY)
        bias = -fit.features.mean(axis=0) @ weight
    else:
        *hidden, weight, bias = fit_two_layers(fit.features, targets, _HIDDEN_UNITS, _NETWORK_STEPS)
    softmax, width = fit_softmax(fit.features, fit.classes), np.ones(len(fit.seen_vectors), np.float32)
    return PaperHead(weight * size, bias * size + middle, *softmax, width, *hidden)
