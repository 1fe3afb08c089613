"""A vote on several views of a series, with a learned weight for each reference: kernel ridge regression.

Two series are alike by the mean, over the views, of ``exp(-distance / (2 * median distance))``. One view is
the series itself, at its shifted distance. A class's score is the weighted sum of the references' likenesses.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from firstsight.kernels.distances.shifted import shifted_distances
from firstsight.pipelines.series.lengths import Array
from firstsight.pipelines.series.views import Views

MAX_VOTERS = 1500  # a judgement: fitting takes the cube of their number, about a second for this many

_PENALTIES = (0.003, 0.03, 0.3)  # of the ridge; chosen by cross-validation on 21 UCR training sets
_SHARPNESSES = 2 ** np.arange(0, 4.1, 0.5)  # turn scores of about 0 to 1 into log odds; a judgement
_MIN_EIGENVALUE = 1e-3  # a judgement: weaker directions are under the least penalty, and may be rounding
_MAX_EXPONENT = 50  # beyond it a likeness is as good as 0, and float32 would slow down
_MEDIAN_ROWS = 100  # enough for a median; a judgement
_COPY = 1e-5  # float32 cannot tell a distance under this share of the mean one from 0


@dataclass(frozen=True)
class ViewVote:
    """The references that vote, and their weights."""

    steps: int
    voters: Array  # their rows among the training series
    views: Views
    features: list[Array]  # the voters', in each view but the series itself
    medians: list[float]  # of the distances between voters, in each view
    weights: Array  # (voter, class)

    @classmethod
    def fit(
        cls, series: Array, classes: Array, voters: Array, shifted: Array, padded: Array
    ) -> tuple[Self, Array]:
        """The vote, and the (voter, class) probabilities that each voter gets from a fit without it.

        Args:
            series: All of these set the weights, though only some may vote (the Nyström method).
            classes: Of each series, counted from 0.
            voters: The rows that vote.
            shifted: The shifted distances between those.
            padded: The voters as references, with the steps that they may shift by.
        """
        targets = np.eye(classes.max() + 1)
        views, features = Views.fit(series[voters])
        distances = [shifted, *map(_squared_distances, features, features)]
        medians = list(map(_median_distance, distances))
        vote = cls(series.shape[2], voters, views, features, medians, np.empty(0))

        # Shifted distances are not quite symmetric. In this basis, likenesses are features of a linear model.
        likeness = _likeness(distances, medians)
        values, vectors = np.linalg.eigh((likeness + likeness.T) / 2)
        values, vectors = values[values > _MIN_EIGENVALUE], vectors[:, values > _MIN_EIGENVALUE]
        basis, own, truth = vectors / np.sqrt(values), vectors * np.sqrt(values), targets[classes[voters]]
        moments = own.T @ truth
        if len(others := np.setdiff1d(np.arange(len(series)), voters)):
            gram = np.diag(values)
            for rows in np.split(others, range(len(voters), len(others), len(voters))):
                more = vote.likeness(series[rows], shifted_distances(series[rows], padded)) @ basis
                gram += more.T @ more
                moments += more.T @ targets[classes[rows]]
            values, turn = np.linalg.eigh(gram)
            basis, own, moments = basis @ turn, own @ turn, turn.T @ moments

        def left_out(penalty: float) -> Array:
            """Each voter's scores from a fit without it, by the closed form of ridge regression."""
            leverage = np.square(own) @ (1 / (values + penalty))
            residuals = truth - own @ (moments / (values + penalty)[:, None])
            return np.asarray(truth - residuals / (1 - leverage)[:, None])

        held = {penalty: left_out(penalty) for penalty in _PENALTIES}
        penalty = min(held, key=lambda penalty: np.square(held[penalty] - truth).sum())
        shares = softmax(_SHARPNESSES[:, None, None] * held[penalty], axis=2)
        best = np.square(shares - truth).sum(axis=(1, 2)).argmin()
        weights = _SHARPNESSES[best] * basis @ (moments / (values + penalty)[:, None])
        return replace(vote, weights=weights), shares[best]

    def likeness(self, series: Array, shifted: Array) -> Array:
        """(series, voter), given the `shifted` distances of that shape."""
        return _likeness(
            [shifted, *map(_squared_distances, self.views.of(series), self.features)], self.medians
        )

    def shares(self, series: Array, shifted: Array) -> Array:
        """(series, class) probabilities, given the `shifted` distances to every training series."""
        return np.asarray(softmax(self.likeness(series, shifted[:, self.voters]) @ self.weights, axis=1))


def _likeness(distances: list[Array], medians: list[float]) -> Array:
    """The 1 that is added gives each class an intercept."""
    rates = (np.float64(-0.5 / median) for median in medians)
    exponents = (np.maximum(view * rate, -_MAX_EXPONENT) for view, rate in zip(distances, rates, strict=True))
    kernels = (np.exp(exponent.astype(np.float32)) for exponent in exponents)
    return np.asarray(sum(kernels), np.float64) / len(medians) + 1


def _squared_distances(queries: Array, references: Array) -> Array:
    distances: Array = queries @ references.T
    distances *= -2
    distances += np.einsum("ij,ij->i", queries, queries)[:, None]
    distances += np.einsum("ij,ij->i", references, references)
    return np.maximum(distances, 0, out=distances)


def _median_distance(distances: Array) -> float:
    """The median between series that are no copies. If all are, it is infinite, which silences the view."""
    some = distances[:: max(len(distances) // _MEDIAN_ROWS, 1)]
    apart = some[some > _COPY * some.mean(dtype=np.float64)]
    return float(np.median(apart)) if len(apart) else np.inf
