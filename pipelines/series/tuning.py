"""Fitting a `SeriesVoter`: choosing `max_shift` and γ by leave-one-out."""

import math
from collections.abc import Iterator

import numpy as np

from firstsight.kernels.distances.shifted import shifted_distances
from firstsight.pipelines.series.lengths import Array, by_length
from firstsight.pipelines.series.settings import VoterSettings
from firstsight.pipelines.series.voter import SeriesVoter, TrainingSeries, probabilities
from firstsight.storage.errors import InputError

# The grid that is searched, and the limits that keep fitting linear in the training set: all judgements.
_SHIFT_SHARES = (0, 0.01, 0.02, 0.04, 0.07, 0.12, 0.2, 0.35, 0.5)  # max_shift, as a share of the length
_RELATIVE_GAMMAS = 2.0 ** np.arange(-1, 8)  # γ times the median distance to a nearest neighbour
_HELD_OUT = (100, 1000)  # the fewest and the most series that are left out in turn
_MAX_DISTANCES = 1 << 24  # between those two, as many are left out as give this many distances
_MAX_VALUE = 1e150  # its square, summed over a series, still fits float64


def fit_voter(series: Array, classes: Array, settings: VoterSettings) -> SeriesVoter:
    """A voter on (series, channel, time) references, whose `classes` count from 0."""
    training = TrainingSeries.of(series, classes)
    if settings.theta != 1 and training.classes[-1] != 1:
        raise InputError(
            f"theta {settings.theta:g} weighs one of two classes against the other, "
            f"and there are {training.classes[-1] + 1}: leave it out"
        )
    if (largest := float(np.nanmax(np.abs(series)))) > _MAX_VALUE:
        raise InputError(f"the training series reach {largest:g}, too much to square: scale them down")
    shift = None if settings.max_shift == "auto" else settings.max_shift
    gamma = None if settings.gamma == "auto" else settings.gamma
    if settings.rule == "nearest":
        gamma = math.inf
    if shift is not None and gamma is not None:
        return SeriesVoter(training, settings, shift, gamma)
    if len(series) == 1:
        return SeriesVoter(training, settings, shift or 0, 1.0 if gamma is None else gamma)
    return min(_candidates(training, settings, shift, gamma), key=lambda candidate: candidate[0])[1]


def _candidates(
    training: TrainingSeries, settings: VoterSettings, shift: int | None, gamma: float | None
) -> Iterator[tuple[float, SeriesVoter]]:
    """The best voter for each `max_shift`, in rising order, with its loss. All γ share the distances."""
    count = len(training.rows)
    n_held = min(count, int(np.clip(_MAX_DISTANCES // count, *_HELD_OUT)))
    held = np.arange(n_held) * count // n_held
    lengths = np.minimum(training.lengths[held], settings.window or training.series.shape[2])
    one_hot = training.classes[held, None] == np.arange(training.classes[-1] + 1)
    median_length = float(np.median(lengths))
    groups = [(rows, training.series[held[rows], :, :steps]) for rows, steps in by_length(lengths, n_held)]
    distances = np.empty((n_held, count))
    grid = sorted({math.ceil(share * median_length) for share in _SHIFT_SHARES})
    for max_shift in grid if shift is None else [shift]:
        for rows, queries in groups:
            distances[rows] = shifted_distances(queries, training.padded(queries.shape[2], max_shift))
        distances[np.arange(n_held), held] = np.inf
        gammas = _RELATIVE_GAMMAS / _median_nearest(distances) if gamma is None else np.array([gamma])
        if gamma == math.inf:
            shares = np.eye(one_hot.shape[1])[None, training.classes[distances.argmin(axis=1)]]
        else:
            # θ states what each kind of mistake costs, so tuning must not undo it.
            shares = probabilities(np.stack([training.votes(distances, rate) for rate in gammas]), 1.0)
        # The Brier score, because among a few dozen series, counts of errors tie, or differ by luck.
        losses = np.square(shares - one_hot).sum(axis=(1, 2))
        best = int(losses.argmin())
        error = float(np.mean(shares[best].argmax(axis=1) != training.classes[held]))
        yield float(losses[best]), SeriesVoter(training, settings, max_shift, float(gammas[best]), error)


def _median_nearest(distances: Array) -> float:
    """The median distance to the nearest series that is not a copy."""
    nearest = distances.min(axis=1)
    if not nearest.all():
        nearest = distances.min(axis=1, where=distances > 0, initial=np.inf)
    nearest = np.sort(nearest[nearest < np.inf])
    return max(float(nearest[len(nearest) // 2]), 1 / _MAX_VALUE**2) if len(nearest) else 1.0
