"""Logistic regression with bounded weights and a Gaussian prior, which scikit-learn does not offer."""

import numpy as np
from scipy.special import log_softmax

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.runtime.optimiser import minimize_lbfgs

_STEPS = 60  # a judgement: a cap for L-BFGS, which has only a handful of weights to find


def fit_conditional_logit(
    terms: Array, truth: Array, weights: Array, prior: Array, penalty: float, lowest: Array | None = None
) -> Array:
    """The weights w under which a softmax over ``terms @ w`` best picks each case's true option.

    `terms` has shape (case, option, term), and `lowest` bounds w from below. The loss adds `penalty` times
    half the squared distance from `prior`, after scaling each term so that its unit does not matter.
    """
    if not len(truth):
        return prior.astype(np.float32)
    cases, shares = np.arange(len(truth)), (weights / weights.sum()).astype(np.float32)
    gaps = (terms - terms[cases, truth][:, None]).astype(np.float32).reshape(-1, len(prior))
    scales = np.sqrt(np.square(gaps).mean(axis=0, dtype=np.float64)) + 1e-6
    gaps /= scales.astype(np.float32)

    def objective(scaled: Array) -> tuple[float, Array]:
        logs = log_softmax((gaps @ scaled.astype(np.float32)).reshape(len(truth), -1), axis=1)
        away = scaled - prior * scales
        loss = penalty * (away @ away) / 2 - float(shares @ logs[cases, truth].astype(np.float64))
        return loss, (np.exp(logs) * shares[:, None]).ravel() @ gaps + penalty * away

    bounds = None if lowest is None else [(low, None) for low in lowest * scales]
    found = minimize_lbfgs(objective, prior * scales, bounds, maxiter=_STEPS, ftol=1e-6)
    return np.asarray(found / scales, np.float32)


def fit_logistic(
    terms: Array, is_true: Array, weights: Array, prior: Array, penalty: float, lowest: Array | None = None
) -> Array:
    """The binary form of `fit_conditional_logit`: `terms` is (case, term), and ``terms @ w`` is log odds."""
    options = np.stack([np.zeros_like(terms), terms], axis=1)
    return fit_conditional_logit(options, is_true.astype(np.intp), weights, prior, penalty, lowest)
