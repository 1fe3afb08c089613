"""Regressions from features to name vectors: a linear one, and the paper's two-layer network."""

import numpy as np

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.runtime.optimiser import minimize_lbfgs

# With less weight decay the network memorises its training images, and the gates call all others novel.
_DECAY = 0.005


def ridge(inputs: Array, products: Array, decay: float) -> Array:
    """The weights W that minimise mean |inputs W - targets|² + decay |W|², given ``inputs.T @ targets``."""
    gram = (inputs.T @ inputs).astype(np.float64) + decay * len(inputs) * np.eye(inputs.shape[1])
    return np.linalg.solve(gram, products).astype(np.float32)


def rms_length(rows: Array) -> float:
    """The rows' root mean square length. Targets are divided by it, so that weight decay has one scale."""
    return max(float(np.linalg.norm(rows)) / len(rows) ** 0.5, 1e-6)


def fit_two_layers(features: Array, targets: Array, units: int, steps: int) -> list[Array]:
    """Weights and biases A, a, B, b that minimise mean |tanh(x A + a) B + b - target|², with weight decay."""
    (count, dims), outputs, random = features.shape, targets.shape[1], np.random.default_rng(0)
    start = [
        random.normal(0, dims**-0.5, (dims, units)),
        np.zeros(units),
        random.normal(0, 0.1 * units**-0.5, (units, outputs)),
        np.zeros(outputs),
    ]

    def unpack(flat: Array) -> list[Array]:
        """The optimiser works on one float64 vector, and the net on float32 arrays, at twice the speed."""
        pieces = np.split(flat.astype(np.float32), np.cumsum([array.size for array in start])[:-1])
        return [piece.reshape(array.shape) for piece, array in zip(pieces, start, strict=True)]

    def objective(flat: Array) -> tuple[float, Array]:
        first, first_bias, last, last_bias = unpack(flat)
        hidden = np.tanh(features @ first + first_bias)
        errors = hidden @ last + last_bias - targets
        hidden_errors = (errors @ last.T) * (1 - hidden * hidden)
        squares = [float(np.square(values).sum(dtype=np.float64)) for values in (errors, first, last)]
        gradients = [
            features.T @ hidden_errors / count + _DECAY * first,
            hidden_errors.mean(axis=0),
            hidden.T @ errors / count + _DECAY * last,
            errors.mean(axis=0),
        ]
        loss = (squares[0] / count + _DECAY * sum(squares[1:])) / 2
        return loss, np.concatenate(gradients, axis=None, dtype=np.float64)

    return unpack(minimize_lbfgs(objective, np.concatenate(start, axis=None), maxiter=steps))
