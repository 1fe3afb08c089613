"""A fitted classifier of series, and its verdict on new ones."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from firstsight.kernels.checks import alike, as_floats
from firstsight.kernels.distances.closest import closest
from firstsight.kernels.distances.shifted import shifted_distances
from firstsight.kernels.distances.votes import add_votes
from firstsight.pipelines.series.lengths import Array, by_length, edge_padded, lengths_of
from firstsight.pipelines.series.settings import VoterSettings
from firstsight.storage.errors import InputError

_TILE = 1 << 22  # distances at a time
_LEAST_ROWS = 64  # of a tile: with fewer, packing the references would take most of the time


@dataclass(frozen=True)
class Library:
    """Labelled series, sorted by class.

    Attributes:
        classes: Each one's class, counted from 0.
        rows: The row that each had before sorting.
    """

    series: Array
    lengths: Array
    classes: Array
    rows: Array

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
        return edge_padded(self.series, self.lengths, steps, max_shift)

    def votes(self, distances: Array, gamma: float) -> Array:
        """(query, class) log votes, from (query, reference) distances."""
        votes = np.full((len(distances), self.classes[-1] + 1), -np.inf)
        add_votes(distances, self.classes, gamma, votes)
        return votes


class Verdict(NamedTuple):
    """`votes` is (query, class). The rest are (query, neighbor), nearest first."""

    votes: Array
    neighbors: Array
    distances: Array
    shifts: Array


@dataclass(frozen=True)
class Voter:
    """The references, and the settings that were given or chosen. `error` is by leave-one-out, or NaN."""

    library: Library
    settings: VoterSettings
    max_shift: int
    gamma: float
    error: float = math.nan

    def judge(self, series: Array, neighbors: int = 0) -> Verdict:
        """The log votes on each series and its nearest references, from as many steps as it has."""
        library, nearest = self.library, self.settings.rule == "nearest"
        series = series[:, :, : self.settings.window]
        count, k = len(series), min(max(neighbors, int(nearest)), len(library.rows))
        votes = np.full((count, library.classes[-1] + 1), -np.inf)
        found = np.empty((count, k), np.intp), np.empty((count, k)), np.empty((count, k), np.intp)
        columns = np.argsort(library.rows)
        for rows, steps in by_length(lengths_of(series), max(_TILE // len(columns), _LEAST_ROWS)):
            queries, references = alike(
                as_floats(series[rows, :, :steps], "series"),
                as_floats(library.padded(steps, self.max_shift), "references"),
            )
            distances = shifted_distances(queries, references)
            if k:
                for whole, part in zip(
                    found, closest(queries, references, distances, columns, k), strict=True
                ):
                    whole[rows] = part
            if nearest:
                votes[rows, library.classes[columns[found[0][rows, 0]]]] = 0
            else:
                votes[rows] = library.votes(distances, self.gamma)
        return Verdict(votes, found[0], found[1], found[2] - self.max_shift)


def probabilities(votes: Array, theta: float) -> Array:
    """Each class's share of the votes, once the last one's is divided by θ."""
    logs = votes.copy()
    logs[..., -1] -= math.log(theta)
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    shares: Array = weights / weights.sum(axis=-1, keepdims=True)
    return shares
