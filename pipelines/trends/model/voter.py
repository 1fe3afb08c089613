"""A library of references, and the score that it gives a window."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.distances.shifted import shifted_distances, sweep_votes
from firstsight.kernels.trends.signals import MILD, MODEST, SIGNALS, UNUSUAL
from firstsight.pipelines.trends.model.momentum import Momentum
from firstsight.pipelines.trends.model.signals import Stream, lead_ups

FLOOR = -6.0
"""The score of a usual window, and the lowest there is: no threshold is under it."""


@dataclass(frozen=True)
class Hyperparameters:
    """The settings that validation chooses.

    Attributes:
        channels: The name and weight of each: "momentum", one of SIGNALS, or "paper".
        history: Steps in a reference.
        mix: The vote's part in the score; the rest is the latest momentum.
        mild, modest: Whether to vote on windows in those states of `triage`, which a cycle might explain.
    """

    channels: tuple[tuple[str, float], ...]
    window: int
    history: int
    gamma: float
    mix: float = 1.0
    persistence: int = 1
    warm_up: int = 1
    mild: bool = False
    modest: bool = True

    def votes_on(self, states: NDArray[np.uint8]) -> NDArray[np.bool_]:
        return states >= (MILD if self.mild else MODEST if self.modest else UNUSUAL)


@dataclass(frozen=True)
class ReferenceLibrary:
    """References as (reference, channel, step), with their labels: 1 for a trend."""

    design: Hyperparameters
    momentum: Momentum | None
    references: NDArray[np.float32]
    labels: NDArray[np.int8]

    def channels(self, signals: NDArray[Any], momentum: NDArray[Any] | None = None) -> NDArray[np.float32]:
        """The weighted channels of (signal, ...) values; `momentum` saves computing it again."""
        if self.momentum is None:
            return signals
        momentum = self.momentum(signals) if momentum is None else momentum
        rows = [
            np.float32(weight) * (momentum if name == "momentum" else signals[SIGNALS.index(name)])
            for name, weight in self.design.channels
        ]
        return np.array(rows)

    def votes(self, channels: NDArray[Any], ends: NDArray[Any], gammas: Sequence[float]) -> NDArray[Any]:
        """(γ, window): the log vote ratio of the windows with these ends in a (channel, cell) stream."""
        window = self.design.window
        if not len(ends):
            return np.empty((len(gammas), 0))
        active = np.zeros((1, channels.shape[1] - window + 1), bool)
        active[0, ends - window + 1] = True
        votes = sweep_votes(channels[None], self.references, self.labels, window, gammas, active)
        return np.asarray(np.diff(votes[:, 0, ends - window + 1])[..., 0])

    def scores(self, stream: Stream) -> NDArray[Any]:
        """The score of each window of a stream."""
        signals, ends, gammas = stream.signals, stream.ends, [self.design.gamma]
        if self.momentum is None:
            return np.asarray(self.votes(signals, ends, gammas)[0])
        momentum = self.momentum(signals)
        return blend(
            self.votes(self.channels(signals, momentum), ends, gammas)[0], momentum[ends], self.design.mix
        )

    def distances(self, stream: Stream, windows: Any) -> tuple[NDArray[Any], NDArray[Any]]:
        """Some of the stream's windows as (window, channel, step), and their distance to each reference."""
        cells = stream.ends[windows, None] + np.arange(1 - self.design.window, 1)
        queries = np.ascontiguousarray(self.channels(stream.signals[:, cells]).transpose(1, 0, 2))
        return queries, shifted_distances(queries, self.references)


def blend(votes: NDArray[Any], momentum: NDArray[Any], mix: float) -> NDArray[Any]:
    """Far from every reference a vote ratio grows with the distance and means little, so it is damped."""
    return np.asarray(np.maximum(mix * np.arcsinh(votes) + (1 - mix) * momentum, FLOOR))


def gather(ends: NDArray[Any], length: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """`lead_ups` for ends in any order."""
    order = np.argsort(ends)
    cells, sorted_ends = lead_ups(ends[order], length)
    ends = np.empty_like(sorted_ends)
    ends[order] = sorted_ends
    return cells, ends
