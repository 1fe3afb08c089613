"""Fitting a `Voter`: choosing `max_shift` and γ by leave-one-out."""

import math
from collections.abc import Iterator

import numpy as np

from firstsight.kernels.distances.shifted import shifted_distances
from firstsight.pipelines.series.lengths import Array, by_length
from firstsight.pipelines.series.settings import VoterSettings
from firstsight.pipelines.series.voter import Library, Voter, probabilities
from firstsight.storage.errors import InputError

_SHIFTS = (0, 0.01, 0.02, 0.04, 0.07, 0.12, 0.2, 0.35, 0.5)  # as shares of the length
_SHARPNESS = 2.0 ** np.arange(-1, 8)  # γ times the usual distance to a nearest neighbour
_HELD_OUT = (100, 1000)  # the fewest and most series that take a turn, so that fitting is linear in the rest
_MOST_DISTANCES = 1 << 24
_LARGEST = 1e150  # its square, summed over a series, still fits float64


def fit_voter(series: Array, classes: Array, settings: VoterSettings) -> Voter:
    """A voter on (series, channel, time) references, whose `classes` count from 0."""
    library = Library.of(series, classes)
    if settings.theta != 1 and library.classes[-1] != 1:
        raise InputError(
            f"theta {settings.theta:g} weighs one of two classes against the other, "
            f"and there are {library.classes[-1] + 1}: leave it out"
        )
    if (largest := float(np.nanmax(np.abs(series)))) > _LARGEST:
        raise InputError(f"the training series reach {largest:g}, too much to square: scale them down")
    shift = None if settings.max_shift == "auto" else settings.max_shift
    gamma = None if settings.gamma == "auto" else settings.gamma
    if settings.rule == "nearest":
        gamma = math.inf
    if shift is not None and gamma is not None:
        return Voter(library, settings, shift, gamma)
    if len(series) == 1:
        return Voter(library, settings, shift or 0, 1.0 if gamma is None else gamma)
    return min(_trials(library, settings, shift, gamma), key=lambda trial: trial[0])[1]


def _trials(
    library: Library, settings: VoterSettings, shift: int | None, gamma: float | None
) -> Iterator[tuple[float, Voter]]:
    """The best voter for each `max_shift`, from the least, with its loss. All γ share its distances."""
    count = len(library.rows)
    turns = min(count, int(np.clip(_MOST_DISTANCES // count, *_HELD_OUT)))
    held = np.arange(turns) * count // turns
    lengths = np.minimum(library.lengths[held], settings.window or library.series.shape[2])
    right = library.classes[held, None] == np.arange(library.classes[-1] + 1)
    usual = float(np.median(lengths))
    groups = [(rows, library.series[held[rows], :, :steps]) for rows, steps in by_length(lengths, turns)]
    distances = np.empty((turns, count))
    for max_shift in sorted({math.ceil(share * usual) for share in _SHIFTS}) if shift is None else [shift]:
        for rows, queries in groups:
            distances[rows] = shifted_distances(queries, library.padded(queries.shape[2], max_shift))
        distances[np.arange(turns), held] = np.inf
        gammas = _SHARPNESS / _usual_nearest(distances) if gamma is None else np.array([gamma])
        if gamma == math.inf:
            shares = np.eye(right.shape[1])[None, library.classes[distances.argmin(axis=1)]]
        else:
            # θ states what each kind of mistake costs, so tuning must not undo it.
            shares = probabilities(np.stack([library.votes(distances, rate) for rate in gammas]), 1.0)
        # Brier's score: among a few dozen series, counts of errors tie, or differ by luck.
        losses = np.square(shares - right).sum(axis=(1, 2))
        best = int(losses.argmin())
        error = float(np.mean(shares[best].argmax(axis=1) != library.classes[held]))
        yield float(losses[best]), Voter(library, settings, max_shift, float(gammas[best]), error)


def _usual_nearest(distances: Array) -> float:
    """The median distance to the nearest series that is not a copy."""
    nearest = distances.min(axis=1)
    if not nearest.all():
        nearest = distances.min(axis=1, where=distances > 0, initial=np.inf)
    nearest = np.sort(nearest[nearest < np.inf])
    return max(float(nearest[len(nearest) // 2]), 1 / _LARGEST**2) if len(nearest) else 1.0
