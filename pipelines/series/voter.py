"""A fitted classifier of series, and its votes on new ones."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from firstsight.kernels.checks import as_float_pair
from firstsight.kernels.distances.closest import closest
from firstsight.kernels.distances.shifted import shifted_distances
from firstsight.kernels.distances.votes import add_votes
from firstsight.pipelines.series.lengths import Array, by_length, lengths_of
from firstsight.pipelines.series.settings import VoterSettings
from firstsight.pipelines.series.view_vote import ViewVote
from firstsight.storage.errors import InputError

_TILE_VALUES = 1 << 22  # distances at a time, to bound memory; a judgement
_MIN_TILE_ROWS = 64  # with fewer, packing the references would take most of the time; a judgement
_MAX_TILE_ROWS = 4096  # bounds the memory of their views; a judgement


@dataclass(frozen=True)
class TrainingSeries:
    """Labelled series, sorted by class."""

    series: Array  # (series, channel, time), with NaN after each one's end
    lengths: Array
    classes: Array  # counted from 0
    rows: Array  # the row that each had before sorting

    @classmethod
    def of(cls, series: Array, classes: Array) -> Self:
        rows = np.argsort(classes, kind="stable")
        return cls(series[rows], lengths_of(series)[rows], classes[rows], rows)

    def check_channels(self, channels: int) -> None:
        if channels != self.series.shape[1]:
            raise InputError(
                f"the new series have {channels} channels and the training series {self.series.shape[1]}: "
                "give both the same, as (n, channel, time)"
            )

    def padded(self, steps: int, max_shift: int) -> Array:
        """Steps ``-max_shift`` to ``steps + max_shift``, with each series' end values repeated beyond it.

        A longer shift than the series' length would only repeat a window, so the padding stops there.
        """
        reach = min(max_shift, max(steps, self.series.shape[2]))
        padded = self.series.take(np.arange(-reach, steps + reach), axis=2, mode="clip")
        if self.lengths.min() < self.series.shape[2]:
            last = self.series[np.arange(len(self.series)), :, self.lengths - 1]
            np.copyto(padded, last[:, :, None], where=np.isnan(padded))
        return padded

    def votes(self, distances: Array, gamma: float) -> Array:
        """(query, class) log votes, from (query, reference) distances."""
        votes = np.full((len(distances), self.classes[-1] + 1), -np.inf)
        add_votes(distances, self.classes, gamma, votes)
        return votes


class VoteResult(NamedTuple):
    """`votes` is (query, class). The rest are (query, neighbor), nearest first."""

    votes: Array
    neighbors: Array
    distances: Array
    shifts: Array


@dataclass(frozen=True)
class SeriesVoter:
    """The training series, the settings that were given or chosen, and any leave-one-out `error`.

    Any `view_vote` judges the series of the length that it was fitted for, and leaves `plain_share` of each
    probability to the plain vote. That alone judges all other series.
    """

    training: TrainingSeries
    settings: VoterSettings
    max_shift: int
    gamma: float
    error: float = math.nan
    view_vote: ViewVote | None = None
    plain_share: float = 1.0

    def vote(self, series: Array, neighbors: int = 0) -> VoteResult:
        """The log votes on each series and its nearest references, from as many steps as it has."""
        training, nearest = self.training, self.settings.rule == "nearest"
        series = series[:, :, : self.settings.window]
        count, k = len(series), min(max(neighbors, int(nearest)), len(training.rows))
        votes = np.full((count, training.classes[-1] + 1), -np.inf)
        indices, shifts = np.empty((2, count, k), np.intp)
        least = np.empty((count, k))
        columns = np.argsort(training.rows)
        size = min(max(_TILE_VALUES // len(columns), _MIN_TILE_ROWS), _MAX_TILE_ROWS)
        for rows, steps in by_length(lengths_of(series), size):
            queries, references = as_float_pair(
                series[rows, :, :steps], training.padded(steps, self.max_shift), "series"
            )
            distances = shifted_distances(queries, references)
            if k:
                indices[rows], least[rows], shifts[rows] = closest(queries, references, distances, columns, k)
                shifts[rows] -= (references.shape[2] - steps) // 2
            if nearest:
                votes[rows, training.classes[columns[indices[rows, 0]]]] = 0
            else:
                votes[rows] = training.votes(distances, self.gamma)
            if self.view_vote and steps == self.view_vote.steps:
                shares = (1 - self.plain_share) * self.view_vote.shares(queries, distances)
                shares += self.plain_share * probabilities(votes[rows], 1.0)
                votes[rows] = np.log(np.maximum(shares, np.finfo(float).tiny))
        return VoteResult(votes, indices, least, shifts)


def probabilities(votes: Array, theta: float) -> Array:
    """Each class's share of the votes, once the last one's is divided by θ: a softmax of the logs."""
    logs = votes.copy()
    logs[..., -1] -= math.log(theta)
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    shares: Array = weights / weights.sum(axis=-1, keepdims=True)
    return shares
