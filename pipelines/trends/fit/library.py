"""Learning from one part of the history: the momentum, and which windows become references."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from firstsight.pipelines.trends.fit.history import Subset, TooLittleError
from firstsight.pipelines.trends.fit.judge import LEAST_FALSE_ALERTS, AlertCurve, WindowLabels
from firstsight.pipelines.trends.fit.prior import fit_momentum
from firstsight.pipelines.trends.model.momentum import Momentum
from firstsight.pipelines.trends.model.voter import Hyperparameters, ReferenceLibrary

_MOST_EXAMPLES = 12_000  # windows of each class for the momentum
_LEAST_OTHERS = 200
_BUDGET_COST = 0.12  # what all the false alerts allowed cost, if all the trends are worth 1
_RIDGE = 0.36  # over the number of trends: few cannot weigh many signals


@dataclass(frozen=True)
class TrainingFold:
    """What a part teaches.

    Attributes:
        lead_weight: To the momentum, the part of a trend's worth that is in its lead; the rest is in catching
            it. None for the paper's method, which has no momentum.
    """

    truth: WindowLabels
    part: Subset
    lead_weight: float | None
    most_references: int

    def __post_init__(self) -> None:
        name = self.truth.history.counts.name
        if not len(self._examples[0]):
            raise TooLittleError(
                f"{name} has no posts on the trending topics near their onsets, so there is nothing to learn "
                "from: check the onsets' times and time zone"
            )
        if not len(self._examples[1]):
            raise TooLittleError(
                f"{name} has no posts away from the onsets, which is too little history to tell trends from "
                "the rest: add topics that did not trend, or give a shorter --horizon"
            )

    @cached_property
    def _examples(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        return self.truth.examples(self.part)

    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self.truth.history.settings.seed)

    @cached_property
    def momentum(self) -> Momentum | None:
        if self.lead_weight is None:
            return None
        sample, chosen = self.truth.sample, []
        for windows, least in zip(self._examples, (1, _LEAST_OTHERS), strict=True):
            unusual = sample.unusual[windows]
            chosen.append(self._random().permutation(windows[unusual] if unusual.sum() >= least else windows))
        trends, others = np.sort(chosen[0][:_MOST_EXAMPLES]), chosen[1]
        if len(others) > _MOST_EXAMPLES:  # few of them could raise an alert, and a rough fit finds those
            rough = self._momentum(trends[::4], others[: _MOST_EXAMPLES // 4], self.lead_weight)
            others = others[np.argpartition(-rough(sample.latest(others)), _MOST_EXAMPLES)[:_MOST_EXAMPLES]]
        return self._momentum(trends, others, self.lead_weight)

    def _momentum(self, trends: NDArray[np.intp], others: NDArray[np.intp], lead_weight: float) -> Momentum:
        """A run is the way to one onset, or a stretch with none."""
        truth, others = self.truth, np.sort(others)
        events, stretches, lead = truth.event[trends], truth.stretch_of(others), truth.lead[trends]
        starts, ends = np.diff(events, prepend=-1) != 0, np.diff(events, append=-1) != 0
        ahead = np.maximum(lead, 0) / max(np.maximum(lead[starts], 0).mean(), 1)
        utility = (1 - lead_weight) * (1 + (lead >= 0)) / 2 + lead_weight * ahead
        gains = (utility - np.where(ends, 0, np.roll(utility, -1))) / starts.sum()
        # A fold is given the whole history's problem in small, so that its threshold carries over.
        known = truth.history.studied.sum()
        budget = max(
            AlertCurve.joined(truth, self.part, []).budget, LEAST_FALSE_ALERTS * starts.sum() / known
        )
        costs = (np.diff(stretches, append=-1) != 0) * _BUDGET_COST / budget
        return fit_momentum(
            truth.sample.latest(np.append(trends, others)),
            np.append(-1 - events, stretches),
            np.append(gains, -costs),
            _RIDGE / known,
        )

    @cached_property
    def windows(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The windows in which the references end: the trends', and the others'."""
        truth, random = self.truth, self._random()
        trends, others = self._examples
        lead, event = truth.lead[trends], truth.event[trends]
        # The paper's reference ends at the onset. Ours goes on to the peak, for trends that begin there.
        rank = np.where(lead >= 0, -lead, lead - truth.history.horizon)
        if self.momentum:
            rank = np.where(lead < 1, 1e3 + self.momentum(truth.sample.latest(trends)), -lead)
        order = np.lexsort((-rank, event))
        trends = trends[order[np.unique(event[order], return_index=True)[1]]]
        # A fold's library is a thinned copy of the whole one, so that its threshold carries over.
        known = int(truth.history.studied.sum())
        kept = min(known, self.most_references // 2)
        against = min(self.most_references - kept, max(kept, _LEAST_OTHERS if self.momentum else 0))
        count = max(against * len(trends) // known, 1)
        trends = np.sort(random.permutation(trends)[: max(kept * len(trends) // known, 1)])
        others = np.concatenate([self._near_misses()[: count * 3 // 4], random.permutation(others)])
        return trends, np.sort(others[np.sort(np.unique(others, return_index=True)[1])][:count])

    def _near_misses(self) -> NDArray[np.intp]:
        """The peak of each burst that led to no trend, highest first."""
        others, sample = self._examples[1], self.truth.sample
        others = others[sample.unusual[others]]
        if self.momentum is None or not len(others):
            return others[:0]
        order = np.argsort(-self.momentum(sample.latest(others)))
        stretches = sample.flat_index[others[order]] // self.truth.history.cooldown
        return others[order[np.sort(np.unique(stretches, return_index=True)[1])]]

    def cells(self, history: int) -> NDArray[np.intp]:
        """The (reference, step) cells of the sample's stream."""
        return self.truth.sample.stream.ends[np.concatenate(self.windows), None] + np.arange(1 - history, 1)

    def voter(self, design: Hyperparameters) -> ReferenceLibrary:
        stream, cells = self.truth.sample.stream, self.cells(design.history)
        labels = np.repeat(np.array([1, 0], np.int8), [len(windows) for windows in self.windows])
        voter = ReferenceLibrary(design, self.momentum, np.empty(0, np.float32), labels)
        references = voter.channels(stream.signals[:, cells]).transpose(1, 0, 2)
        return replace(voter, references=np.ascontiguousarray(references))
