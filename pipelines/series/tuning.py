"""Fitting a `SeriesVoter`: choosing `max_shift` and γ by leave-one-out, and then the vote of its views."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from firstsight.kernels.distances.shifted import shifted_distances
from firstsight.pipelines.series.lengths import MAX_VALUE, Array, by_length
from firstsight.pipelines.series.settings import VoterSettings
from firstsight.pipelines.series.view_vote import MAX_VOTERS, ViewVote
from firstsight.pipelines.series.views import MIN_STEPS
from firstsight.pipelines.series.voter import SeriesVoter, TrainingSeries, probabilities
from firstsight.storage.errors import InputError

# The grid that is searched, and the limits that keep fitting linear in the training set: all judgements.
_SHIFT_SHARES = (0, 0.01, 0.02, 0.04, 0.07, 0.12, 0.2, 0.35, 0.5)  # max_shift, as a share of the length
_RELATIVE_GAMMAS = 2.0 ** np.arange(-1, 8)  # γ times the median distance to a nearest neighbour
_HELD_OUT = (100, 1000)  # the fewest and the most series that are left out in turn
_MAX_DISTANCES = 1 << 24  # between those two, as many are left out as give this many distances
_STACKING_PENALTY = 5  # chosen by cross-validation on the UCR training sets and on simulated noisy series


def fit_voter(series: Array, classes: Array, settings: VoterSettings) -> SeriesVoter:
    """A voter on (series, channel, time) references, whose `classes` count from 0."""
    training = TrainingSeries.of(series, classes)
    if settings.theta != 1 and training.classes[-1] != 1:
        raise InputError(
            f"theta {settings.theta:g} weighs one of two classes against the other, "
            f"and there are {training.classes[-1] + 1}: leave it out"
        )
    shift = None if settings.max_shift == "auto" else settings.max_shift
    gamma = None if settings.gamma == "auto" else settings.gamma
    if settings.rule == "nearest":
        gamma = math.inf
    if shift is not None and gamma is not None:
        return SeriesVoter(training, settings, shift, gamma)
    if len(series) == 1:
        return SeriesVoter(training, settings, shift or 0, 1.0 if gamma is None else gamma)
    voter = min(_candidates(training, settings, shift, gamma), key=lambda candidate: candidate[0])[1]
    return _with_views(voter) if settings.views == "auto" and shift is None and gamma is None else voter


def _with_views(voter: SeriesVoter) -> SeriesVoter:
    """The voter with a vote on several views, and the share of the decision that the plain vote keeps.

    The plain vote does better where noise swamps the slopes. Its share is fitted by ridge regression on both
    votes' leave-one-out probabilities (stacking), which needs two series of a class.
    """
    training, count = voter.training, len(voter.training.rows)
    steps = min(int(training.lengths.max()), voter.settings.window or training.series.shape[2])
    if not MIN_STEPS <= steps <= training.lengths.min() or count < 2 * (training.classes[-1] + 1):
        return voter
    series, padded = training.series[:, :, :steps], training.padded(steps, voter.max_shift)
    voters = _evenly(count, MAX_VOTERS)
    among, plain = [], []
    for rows in np.array_split(voters, min(math.ceil(len(voters) * count / _MAX_DISTANCES), len(voters))):
        distances = shifted_distances(series[rows], padded)
        among.append(distances[:, voters])
        distances[np.arange(len(rows)), rows] = np.inf
        plain.append(probabilities(training.votes(distances, voter.gamma), 1.0))
    vote, shares = ViewVote.fit(series, training.classes, voters, np.concatenate(among), padded[voters])
    classes, gap = training.classes[voters], np.concatenate(plain) - shares
    missed = np.eye(shares.shape[1])[classes] - shares
    share = float(np.clip((missed * gap).sum() / (np.square(gap).sum() + _STACKING_PENALTY), 0, 1))
    error = float(np.mean((shares + share * gap).argmax(axis=1) != classes))
    return replace(voter, view_vote=vote, plain_share=share, error=error)


def _evenly(count: int, most: int) -> Array:
    """At most `most` rows, evenly spaced. As the series are sorted by class, each class keeps its share."""
    return np.arange(size := min(count, most)) * count // size


def _candidates(
    training: TrainingSeries, settings: VoterSettings, shift: int | None, gamma: float | None
) -> Iterator[tuple[float, SeriesVoter]]:
    """The best voter for each `max_shift`, in rising order, with its loss. All γ share the distances."""
    count = len(training.rows)
    held = _evenly(count, int(np.clip(_MAX_DISTANCES // count, *_HELD_OUT)))
    n_held = len(held)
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
    return max(float(nearest[len(nearest) // 2]), 1 / MAX_VALUE**2) if len(nearest) else 1.0
