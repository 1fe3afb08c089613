"""The method of Chen, Nikolov and Shah: their signal, and a weighted vote over shifted distances."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.distances.shifted import sweep_votes
from firstsight.pipelines.trends.model.signals import SignalConfig
from firstsight.pipelines.trends.tiles import TOPIC_STRIDE, Cells

_EXTRA_POSTS = 5  # in a baseline; chosen on random halves of the Twitter and news sets
_LOG_FLOOR = 0.1  # keeps the logarithm finite on a flat stretch; a judgement


@dataclass(frozen=True)
class PaperSettings:
    """The paper's settings, in buckets.

    Attributes:
        window: The steps that are compared (T).
        smoothing: The steps that changes are summed over (T_smooth).
        history: The steps in a reference (h).
        gamma: How fast a vote fades with distance (γ).
        alpha, beta: The powers of each change in rate, and of the count over its baseline.
    """

    window: int
    smoothing: int
    history: int
    gamma: float
    alpha: float
    beta: float

    def spikes(self, cells: Cells, keys: NDArray[Any], config: SignalConfig) -> NDArray[np.float64]:
        """|change in rate| ** alpha at some rising flat indices; 0 beside an unknown bucket.

        The rate is (count / baseline) ** beta. The baseline is the topic's trailing mean plus a few posts, as
        otherwise a new topic's first post would look the same as its first thousand.
        """
        now, before = (
            (cells.sums(at, 1) / (cells.usual(at, config.baseline) + _EXTRA_POSTS * config.unit)) ** self.beta
            for at in (keys, keys - 1)
        )
        return np.where(cells.buckets(keys, 2) == 2, abs(now - before) ** self.alpha, 0)

    def signal(
        self, sums: NDArray[Any], ends: NDArray[Any], length: int
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """The signal over the last `length` steps of some windows, laid end to end, and where each ends.

        `sums` are `spike_sums`, which cover the ``length + smoothing - 1`` steps up to each of the `ends`.
        """
        order = np.argsort(ends, kind="stable")
        steps, last = lead_ups(ends[order] + 1, length)
        last[order] = last.copy()
        totals = np.maximum(sums[steps] - sums[steps - self.smoothing], 0)
        return np.log(totals + _LOG_FLOOR).astype(np.float32), last


@dataclass(frozen=True)
class PaperVoter:
    """References as (reference, step), with their labels: 1 for a trend."""

    settings: PaperSettings
    references: NDArray[np.float32]
    labels: NDArray[np.int8]

    def without(self, references: NDArray[Any]) -> "PaperVoter":
        return PaperVoter(
            self.settings, np.delete(self.references, references, 0), np.delete(self.labels, references)
        )

    def votes(self, sums: NDArray[Any], ends: NDArray[Any], gammas: Sequence[float]) -> NDArray[Any]:
        """(γ, window, label): the log of the votes on the windows with these ends among the `spike_sums`.

        They are NaN unless there are references of both kinds.
        """
        if not len(ends) or self.labels.all() or not self.labels.any():
            return np.full((len(gammas), len(ends), 2), np.nan)
        window = self.settings.window
        signal, ends = self.settings.signal(sums, ends, window)
        active = np.zeros((1, len(signal) - window + 1), bool)
        active[0, ends - window + 1] = True
        votes = sweep_votes(signal[None], self.references, self.labels, window, gammas, active)
        return np.asarray(votes[:, 0].take(ends - window + 1, axis=1))

    def scores(self, cells: Cells, keys: NDArray[Any], config: SignalConfig) -> NDArray[Any]:
        """The log vote ratio of the windows at some rising flat indices."""
        steps, ends = lead_ups(keys, self.settings.window + self.settings.smoothing - 1)
        sums = spike_sums(self.settings.spikes(cells, steps, config))
        against, in_favour = self.votes(sums, ends, [self.settings.gamma])[0].T
        return np.asarray(in_favour - against)


def spike_sums(spikes: NDArray[Any]) -> NDArray[np.float64]:
    """The running sum of some spikes, which starts with 0."""
    return np.concatenate([[0], np.cumsum(spikes)])


def active_windows(cells: Cells, window: int, start: int, stop: int) -> NDArray[np.int64]:
    """The flat indices of the known buckets between two steps whose last `window` buckets hold a post."""
    keys = lead_ups(cells.between(start - window + 1, stop) + window - 1, window)[0]
    keys = keys[(keys % TOPIC_STRIDE >= start) & (keys % TOPIC_STRIDE < stop)]
    return np.asarray(keys[cells.buckets(keys, 1) > 0])


def lead_ups(ends: NDArray[Any], length: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The last `length` positions up to each rising position, without repeats, and where each run ends.

    >>> lead_ups(np.array([4, 5, 20]), 3)
    (array([ 2,  3,  4,  5, 18, 19, 20]), array([2, 3, 6]))
    """
    added = np.minimum(np.diff(ends, prepend=ends[:1] - length), length)
    last = np.cumsum(added) - 1
    return np.repeat(ends - last, added) + np.arange(added.sum()), last
