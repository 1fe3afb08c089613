"""The head of Socher, Ganjoo, Manning and Ng: map images to name vectors, gate, and classify."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from firstsight.kernels.images.gaussian_gate import gaussian_novelty
from firstsight.kernels.neighbors.outliers import Neighborhoods
from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.model.decisions import Scores

_ALWAYS_FITS = 1e20  # the paper gives every novel image one of the names


@dataclass(frozen=True)
class PaperHead:
    """Its fields are variables of the model dataset, and are described in its schema."""

    map_weight: Array
    map_bias: Array
    softmax_weight: Array
    softmax_bias: Array
    width: Array
    hidden_weight: Array | None = None
    hidden_bias: Array | None = None
    reference: Array | None = None
    spread: Array | None = None
    neighbors: int | None = None
    gate_slope: float | None = None

    def embed(self, features: Array) -> Array:
        if self.hidden_weight is not None:
            features = np.tanh(features @ self.hidden_weight + self.hidden_bias)
        embedding: Array = features @ self.map_weight + self.map_bias
        return embedding

    def score(self, features: Array, seen_vectors: Array, unseen_vectors: Array) -> tuple[Array, Scores]:
        embedding = self.embed(features)
        seen = features @ self.softmax_weight + self.softmax_bias
        # Each name has the same Gaussian around its unit vector, so log densities differ only by this term.
        unseen = embedding @ unseen_vectors.T / np.square(self.width).mean()
        novelty: Array
        if self.reference is None or self.spread is None or self.neighbors is None:
            novelty = gaussian_novelty(embedding, seen_vectors, self.width)
        else:
            novelty = Neighborhoods(self.reference, self.spread, self.neighbors).factors(embedding)
        if self.gate_slope is not None:
            # The log of max P(unseen) p(y | unseen, x) over max P(seen) p(y | seen, x).
            # The threshold stands for the prior odds.
            novelty = self.gate_slope * novelty - log_softmax(seen, axis=1).max(axis=1)
            if unseen.shape[1]:
                novelty += log_softmax(unseen, axis=1).max(axis=1)
        fit = np.full(len(seen), _ALWAYS_FITS if unseen.shape[1] else -1, np.float32)
        return embedding, Scores(novelty.astype(np.float32), seen, unseen, fit)
