"""The head of Socher, Ganjoo, Manning and Ng: map images to name vectors, gate, and classify."""

from dataclasses import dataclass, replace

import numpy as np

from firstsight.kernels.images.gaussian_gate import gaussian_novelty
from firstsight.kernels.neighbors.outliers import Neighborhoods
from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.model.heads import Examples, Scores, log_softmax, ridge
from firstsight.pipelines.images.model.networks import fit_softmax, fit_two_layers
from firstsight.pipelines.images.settings import ImageFitSettings

_NEIGHBORS = 20
_LINEAR_DECAY = 0.1
_LOGITS_PER_DEVIATION = 1.7  # the logistic curve that is closest to the normal distribution function
_TINY, _CERTAIN = 1e-6, 1e20


@dataclass(frozen=True)
class PaperHead:
    """Its fields are variables of the model dataset, and are described there."""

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
        # Equal Gaussians round the unit name vectors: their log densities differ only by this.
        unseen = embedding @ unseen_vectors.T / np.square(self.width).mean()
        novelty: Array
        if self.reference is None or self.spread is None or self.neighbors is None:
            novelty = gaussian_novelty(embedding, seen_vectors, self.width)
        else:
            novelty = Neighborhoods(self.reference, self.spread, self.neighbors).factors(embedding)
        if self.gate_slope is not None:
            # The log of max P(unseen) p(y | unseen, x) over max P(seen) p(y | seen, x).
            # The threshold stands for the prior odds.
            novelty = self.gate_slope * novelty - log_softmax(seen).max(axis=1)
            if unseen.shape[1]:
                novelty += log_softmax(unseen).max(axis=1)
        # The paper gives every novel image one of the names.
        fit = np.full(len(seen), _CERTAIN if unseen.shape[1] else -1, np.float32)
        return embedding, Scores(novelty.astype(np.float32), seen, unseen, fit)


def fit_paper(examples: Examples, settings: ImageFitSettings) -> tuple[PaperHead, Array, float]:
    """The head, the novelty of images that it was not fitted on, and the log odds per unit of novelty."""
    fit, held = examples.split()
    vectors = examples.seen_vectors
    head = _fit_networks(fit, settings.layers)

    # The widths come from images that the mapping has not seen, which lie farther out. One more image's
    # worth of the mean steadies the width of a small class.
    squares = np.square(head.embed(held.features) - vectors[held.classes]).sum(axis=1)
    counts = np.bincount(held.classes, minlength=len(vectors))
    width = np.sqrt((held.class_sums(squares) + squares.mean()) / (counts + 1))
    head = replace(head, width=np.maximum(width, _TINY).astype(np.float32))
    if settings.gate == "loop":
        mapped = head.embed(fit.features)
        found, _ = Neighborhoods.of(mapped, _NEIGHBORS)
        head = replace(head, reference=mapped, spread=found.spreads, neighbors=found.k)

    novelty = head.score(held.features, vectors, examples.unseen_vectors)[1].novelty
    slope = _LOGITS_PER_DEVIATION / max(float(novelty.std()), _TINY)
    if settings.decision == "gate":
        return head, novelty, slope
    head = replace(head, gate_slope=slope)
    return head, head.score(held.features, vectors, examples.unseen_vectors)[1].novelty, 1.0


def _fit_networks(fit: Examples, layers: int) -> PaperHead:
    softmax = fit_softmax(fit.features, fit.classes, len(fit.seen_vectors))
    # Targets are centred and scaled, so that the decay means the same for any name vectors.
    targets = fit.seen_vectors[fit.classes]
    middle = targets.mean(axis=0)
    targets -= middle
    size = max(float(np.linalg.norm(targets)) / len(targets) ** 0.5, _TINY)
    targets /= size
    if layers == 1:
        hidden_weight = hidden_bias = None
        weight = ridge(fit.features, fit.features.T @ targets, _LINEAR_DECAY)
        bias = -fit.features.mean(axis=0) @ weight
    else:
        hidden_weight, hidden_bias, weight, bias = fit_two_layers(fit.features, targets)
    width = np.ones(len(fit.seen_vectors), np.float32)
    return PaperHead(
        weight * size, bias * size + middle, softmax[0], softmax[1], width, hidden_weight, hidden_bias
    )
