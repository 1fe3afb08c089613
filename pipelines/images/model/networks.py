"""The paper's two small networks, trained by L-BFGS: the mapping to name vectors, and the softmax."""

from collections.abc import Callable, Sequence

import numpy as np

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.model.heads import log_softmax
from firstsight.pipelines.runtime.optimiser import minimize_lbfgs

_HIDDEN_UNITS = 200
_STEPS = 80
# With less decay the mapping memorises its training images, and the gates call every other image novel.
_MAPPING_DECAY = 0.005
_SOFTMAX_DECAY = 0.02


def fit_two_layers(
    features: Array, targets: Array, units: int = _HIDDEN_UNITS, steps: int = _STEPS
) -> list[Array]:
    """Weights and biases A, a, B, b that minimise mean |tanh(x A + a) B + b - target|², with weight decay."""
    (count, dims), outputs = features.shape, targets.shape[1]

    def objective(
        first: Array, first_bias: Array, last: Array, last_bias: Array
    ) -> tuple[float, list[Array]]:
        hidden = np.tanh(features @ first + first_bias)
        errors = hidden @ last + last_bias - targets
        blame = (errors @ last.T) * (1 - hidden * hidden)
        loss = _squares(errors) / count + _MAPPING_DECAY * (_squares(first) + _squares(last))
        return loss / 2, [
            features.T @ blame / count + _MAPPING_DECAY * first,
            blame.mean(axis=0),
            hidden.T @ errors / count + _MAPPING_DECAY * last,
            errors.mean(axis=0),
        ]

    random = np.random.default_rng(0)
    start = [
        random.normal(0, dims**-0.5, (dims, units)),
        np.zeros(units),
        random.normal(0, 0.1 * units**-0.5, (units, outputs)),
        np.zeros(outputs),
    ]
    return _minimise(objective, start, steps)


def fit_softmax(features: Array, classes: Array, class_count: int) -> list[Array]:
    """The weights and bias of a multinomial logistic regression."""
    count, dims = features.shape
    truth = (np.arange(count), classes)

    def objective(weight: Array, bias: Array) -> tuple[float, list[Array]]:
        logs = log_softmax(features @ weight + bias)
        errors = np.exp(logs)
        errors[truth] -= 1
        loss = _SOFTMAX_DECAY * _squares(weight) / 2 - float(logs[truth].mean(dtype=np.float64))
        return loss, [features.T @ errors / count + _SOFTMAX_DECAY * weight, errors.mean(axis=0)]

    return _minimise(objective, [np.zeros((dims, class_count)), np.zeros(class_count)], _STEPS)


def _squares(values: Array) -> float:
    return float(np.square(values).sum(dtype=np.float64))


def _minimise(
    objective: Callable[..., tuple[float, list[Array]]], start: Sequence[Array], steps: int
) -> list[Array]:
    """The optimiser works on one float64 vector, and the objective on float32 arrays, at twice the speed."""
    cuts = np.cumsum([array.size for array in start])[:-1]

    def unpack(flat: Array) -> list[Array]:
        pieces = np.split(flat.astype(np.float32), cuts)
        return [piece.reshape(array.shape) for piece, array in zip(pieces, start, strict=True)]

    def evaluate(flat: Array) -> tuple[float, Array]:
        loss, gradients = objective(*unpack(flat))
        return loss, np.concatenate(gradients, axis=None, dtype=np.float64)

    flat = np.concatenate(start, axis=None)
    return unpack(minimize_lbfgs(evaluate, flat, maxiter=steps))
