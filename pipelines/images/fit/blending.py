"""Weights for terms of evidence, by logistic regression that is drawn towards a prior."""

import numpy as np

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.model.heads import log_softmax
from firstsight.pipelines.runtime.optimiser import minimize_lbfgs

_STEPS = 60


def fit_choice(
    terms: Array, truth: Array, weights: Array, prior: Array, pull: float, lowest: Array | None = None
) -> Array:
    """The w for which a softmax over ``terms @ w`` best picks each case's true option.

    `terms` has shape (case, option, term). Leaving the prior costs `pull` times half the square of what
    each term then adds to a typical logit, so the terms' units do not matter.
    """
    if not len(truth):
        return prior.astype(np.float32)
    cases, shares = np.arange(len(truth)), (weights / weights.sum()).astype(np.float32)
    gaps = (terms - terms[cases, truth][:, None]).astype(np.float32).reshape(-1, len(prior))
    sizes = np.sqrt(np.square(gaps).mean(axis=0, dtype=np.float64)) + 1e-6
    gaps /= sizes.astype(np.float32)

    def objective(scaled: Array) -> tuple[float, Array]:
        logs = log_softmax((gaps @ scaled.astype(np.float32)).reshape(len(truth), -1))
        away = scaled - prior * sizes
        loss = pull * (away @ away) / 2 - float(shares @ logs[cases, truth].astype(np.float64))
        return loss, (np.exp(logs) * shares[:, None]).ravel() @ gaps + pull * away

    bounds = None if lowest is None else [(low, None) for low in lowest * sizes]
    return np.asarray(
        minimize_lbfgs(objective, prior * sizes, bounds, maxiter=_STEPS, ftol=1e-6) / sizes, np.float32
    )


def fit_odds(
    terms: Array, is_true: Array, weights: Array, prior: Array, pull: float, lowest: Array | None = None
) -> Array:
    """Likewise, for log odds ``terms @ w`` from terms of shape (case, term)."""
    options = np.stack([np.zeros_like(terms), terms], axis=1)
    return fit_choice(options, is_true.astype(np.intp), weights, prior, pull, lowest)
