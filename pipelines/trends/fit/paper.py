"""`--method paper`: the paper's signal and rules, with what the user leaves unset picked from its sweep."""

from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.pipelines.trends.fit.curves import AlertCurve, WindowLabels
from firstsight.pipelines.trends.fit.past.history import BY_TOPIC, History, Subset, TooLittleError
from firstsight.pipelines.trends.fit.past.sample import Keys, read_lead_ups
from firstsight.pipelines.trends.fit.sharing import shared, side_by_side
from firstsight.pipelines.trends.fit.validation import AlertRule, Folds, Tuned, final_threshold, utility
from firstsight.pipelines.trends.model.paper import PaperSettings, PaperVoter, active_windows, spike_sums
from firstsight.pipelines.trends.model.signals import SignalConfig
from firstsight.pipelines.trends.tiles import Cells

Indices = NDArray[np.intp]

# The sweep in Nikolov's thesis: T and the smoothing in buckets, and the references in hours.
_LENGTHS, _HOURS = (10, 80, 115, 150), (3, 5, 7, 9)
_HOUR_BUCKETS = (3, 30)  # the fewest and the most that count as an hour, so that a reference holds a window
_GAMMAS, _PERSISTENCES = (0.1, 1.0, 10.0), (1, 3, 5)
_ALPHA, _BETA = 1.2, 1.0
_REFERENCES = 1000
_MAX_WINDOWS = 300_000  # every one is voted on, with the lengths that were chosen
_SEARCH_TRENDS, _SEARCH_WINDOWS = 50, 40_000  # the fewest that lengths are chosen on; judgements


class Paper:
    """The paper's method on one history."""

    def __init__(self, history: History) -> None:
        given = history.settings
        hour = history.counts.clock.buckets(3600, *_HOUR_BUCKETS)
        histories = [given.history] if given.history else [hours * hour for hours in _HOURS]
        windows = [given.window] if given.window else sorted({min(n, max(histories)) for n in _LENGTHS})
        self._sweep = {
            "smoothing": [given.smoothing] if given.smoothing else list(_LENGTHS),
            "window": windows,
            "history": sorted({max(n, windows[0]) for n in histories}),
        }
        sizes = {name: values[0] for name, values in self._sweep.items()}
        self._first = PaperSettings(**sizes, gamma=1.0, alpha=given.alpha or _ALPHA, beta=given.beta or _BETA)
        self._gammas = [given.gamma] if given.gamma else list(_GAMMAS)

        config, reach = history.config, max(self._sweep["window"])
        sampler = history.sampler(
            partial(_select, reach), partial(_measure, config), config.look_back + reach
        )
        self.labels = WindowLabels(history, sampler.take(history.counts, _MAX_WINDOWS))
        length = max(self._sweep["history"]) + max(self._sweep["smoothing"])
        measure = partial(self._first.spikes, config=config)
        spikes, self._ends = read_lead_ups(
            history.counts, self.labels.sample.flat_index, length, measure, config.baseline
        )
        self._most_trends = (given.references or _REFERENCES) // 2
        self._sums = spike_sums(spikes)
        self._references, self._tally = shared(self._draw_references), shared(self._count_votes)

    def tune(self, subset: Subset) -> Tuned:
        """Hill climbing on some of the topics: each length in turn grows while that raises the utility."""
        given, folds = self.labels.history.settings, Folds(self.labels, subset, self._groups)
        try:
            few = Folds(self.labels, self._some_topics(subset), self._groups)
        except TooLittleError:
            few = folds
        lengths, search = self._first, cache(partial(self._best, few))
        for name, values in self._sweep.items():
            for option in dict.fromkeys(self._long_enough(replace(lengths, **{name: n})) for n in values):
                if option != lengths and search(option)[0] <= search(lengths)[0]:
                    break
                lengths = option
        _, settings, rule, curve = self._best(folds, lengths)
        threshold = float(np.float32(np.log(given.theta))) if given.theta else final_threshold(curve)
        groups = self._groups(subset)

        def score(held_out: Subset) -> list[NDArray[Any]]:
            votes = self._votes(lengths, groups, held_out)
            return [votes[self._gammas.index(settings.gamma)], *votes]

        def parts() -> dict[str, Any]:
            trends, others = (
                np.sort(np.concatenate(a)) for a in zip(*map(self._references, groups), strict=True)
            )
            return {"paper": self._voter(settings, (trends, others)), "ends": np.append(trends, others)}

        return Tuned(rule, threshold, curve, folds.split, score, parts)

    def _best(
        self, folds: Folds[list[Subset]], lengths: PaperSettings
    ) -> tuple[float, PaperSettings, AlertRule, AlertCurve]:
        """The utility of some lengths, with the γ and the rule that give it, and their alerts."""
        history = self.labels.history
        persistences = [history.settings.persistence] if history.settings.persistence else _PERSISTENCES
        scores = np.full((len(self._gammas), len(self.labels.sample)), -np.inf, np.float32)

        def vote(at: int) -> None:
            groups, windows = folds.folds[at]
            scores[:, windows] = self._votes(lengths, groups, folds.split.folds[at][1])

        side_by_side(vote, range(len(folds.folds)))
        found = [
            (replace(lengths, gamma=gamma), rule, rule.curve(self.labels, row, folds.split.judged))
            for gamma, row in zip(self._gammas, scores, strict=True)
            for rule in (AlertRule(steps, history.first_warm_up) for steps in persistences)
        ]
        return max(((utility(each[2]).sum(), *each) for each in found), key=lambda each: each[0])

    def _some_topics(self, subset: Subset) -> Subset:
        """A random part of the subset, with enough trends and windows to compare lengths on.

        The share is reckoned from all topics, so that the folds of a backtest draw the same ones.
        """
        labels, history = self.labels, self.labels.history
        period, lots = (
            history.period(subset),
            np.random.default_rng(history.settings.seed).random(len(subset.topics)),
        )
        share = max(
            _SEARCH_TRENDS / labels.events(period).sum(), _SEARCH_WINDOWS / len(labels.within(period))
        )
        return replace(subset, topics=subset.topics & (lots < share * round(1 / subset.topics.mean(), 1)))

    def _long_enough(self, settings: PaperSettings) -> PaperSettings:
        """With the shortest references of the sweep that hold its window."""
        needed = max(settings.window, settings.history)
        return replace(settings, history=min(n for n in self._sweep["history"] if n >= needed))

    def _groups(self, subset: Subset) -> list[Subset]:
        """The parts of a subset that references are drawn from: its folds by topic, or else all of it.

        Votes add up, so a group's votes on a fold are counted once, for all the subsets that hold the group.
        """
        with suppress(TooLittleError):
            split = self.labels.history.split(subset)
            groups = [group for _, group in split.folds] if split.kind == BY_TOPIC else [subset]
            if sum(len(self._references(group)[0]) for group in groups) <= self._most_trends:
                return groups
        self._references(subset)  # refuses a subset with too little to learn from
        return [subset]

    def _draw_references(self, subset: Subset) -> tuple[Indices, Indices]:
        """Where the references end: at each trend's onset, and as many at random away from trends."""
        labels, history = self.labels, self.labels.history
        random, (trends, others) = np.random.default_rng(history.settings.seed), labels.examples(subset)
        lead, event = labels.lead[trends], labels.event[trends]
        order = np.lexsort((np.where(lead >= 0, lead, history.horizon - lead), event))
        trends = trends[order[np.unique(event[order], return_index=True)[1]]]
        # A fold's references are a thinned copy of the whole set, so that its threshold carries over.
        known = int(history.studied.sum())
        count = max(min(known, self._most_trends) * len(trends) // known, 1)
        return np.sort(random.permutation(trends)[:count]), np.sort(random.permutation(others)[:count])

    def _voter(self, settings: PaperSettings, references: tuple[Indices, Indices]) -> PaperVoter:
        signal, ends = settings.signal(self._sums, self._ends[np.concatenate(references)], settings.history)
        labels = np.repeat(np.array([1, 0], np.int8), [len(windows) for windows in references])
        return PaperVoter(settings, signal[ends[:, None] + np.arange(1 - settings.history, 1)], labels)

    def _votes(self, lengths: PaperSettings, groups: list[Subset], held_out: Subset) -> NDArray[np.float32]:
        """(γ, window): the log vote ratio of some groups' references, for the windows of a subset."""
        tallies = np.array([self._tally(lengths, group, held_out) for group in groups])
        top = tallies.max(axis=0)
        sums, active = top + np.log(np.exp(tallies - top).sum(axis=0)), self._is_active(lengths, held_out)
        votes = np.full((len(self._gammas), len(active)), -np.inf, np.float32)
        votes[:, active] = sums[..., 1] - sums[..., 0]
        return votes

    def _count_votes(self, lengths: PaperSettings, group: Subset, held_out: Subset) -> NDArray[np.float32]:
        ends = self._ends[self.labels.within(held_out)[self._is_active(lengths, held_out)]]
        return (
            self._voter(lengths, self._references(group))
            .votes(self._sums, ends, self._gammas)
            .astype(np.float32)
        )

    def _is_active(self, lengths: PaperSettings, subset: Subset) -> NDArray[np.bool_]:
        return np.asarray(self.labels.sample["silence"][self.labels.within(subset)] < lengths.window)


def _select(reach: int, cells: Cells, start: int, stop: int) -> Keys:
    return active_windows(cells, reach, start, stop)


def _measure(config: SignalConfig, cells: Cells, keys: Keys) -> dict[str, NDArray[Any]]:
    """`silence` is the number of buckets since the topic's last post."""
    return {
        "age": config.ages(cells, keys),
        "silence": keys - cells.index[cells.index.searchsorted(keys, "right") - 1],
    }
