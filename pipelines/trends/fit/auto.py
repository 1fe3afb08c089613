"""The default method: a prior, and the vote of a large library. Validation chooses every setting."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.pipelines.trends.fit.curves import AlertCurve, WindowLabels
from firstsight.pipelines.trends.fit.past.history import History, Subset
from firstsight.pipelines.trends.fit.past.sample import Keys
from firstsight.pipelines.trends.fit.sharing import shared, side_by_side
from firstsight.pipelines.trends.fit.training import Indices, TrainingFold
from firstsight.pipelines.trends.fit.validation import (
    BUDGET_MULTIPLES,
    AlertRule,
    Folds,
    Tuned,
    budget_leads,
    calibrated_threshold,
    choose,
    final_threshold,
    is_clear,
    utility,
)
from firstsight.pipelines.trends.model.library import MAX_DROP, MAX_LIFT, NO_TREND
from firstsight.pipelines.trends.model.scorer import THRESHOLD_MARGIN, Scorer, combine, could_alert
from firstsight.pipelines.trends.model.signals import NOTABLE, SignalConfig, ceiling, is_notable
from firstsight.pipelines.trends.tiles import Cells

MAX_WINDOWS = 1_000_000
"""That are drawn at random to fit on. Their signals take up to 400 MB."""

_VOTE_WEIGHTS = (0.25, 0.5, 1.0)
_PERSISTENCES, _WARM_UPS = (1, 2, 3), (1, 16, 64)
# Examples all begin with no past. On random halves of the Twitter set, this warm-up gained a point of recall.
_EXAMPLES_WARM_UP, _MIN_UTILITY_KEPT = 32, 0.95
_STEP_COST = 4.0  # the utility of two or three trends, which a short history gives by chance; a judgement
_MIN_GAIN = 0.02  # letting unseen cycles through must catch one more trend in fifty; a judgement
_MIN_DEFAULT_THRESHOLD = -2.5  # a budget that nobody asked for is not spent on odds under 1 in 12
_VOTERS_KEPT = 6  # as many as a backtest's folds share: one for each pair of four


@dataclass(frozen=True)
class Hyperparameters:
    """What validation chooses.

    Attributes:
        unseen_cycles: Whether a window must also stand out from cycles that have not been seen yet.
        free_terms: Whether the prior has terms that may fall.
    """

    rule: AlertRule
    vote_weight: float = 0.0
    unseen_cycles: bool = True
    free_terms: bool = False


class Auto:
    """The default method on one history."""

    def __init__(self, history: History) -> None:
        config, horizon = history.config, history.horizon
        sampler = history.sampler(Cells.between, partial(_measure, config, horizon), config.look_back)
        sampler = replace(
            sampler, ahead=horizon, authors=config.authors, is_notable=partial(_is_notable, config)
        )
        sample = sampler.take(history.counts, MAX_WINDOWS)
        self.labels = WindowLabels(history, sample, log_odds=True)
        self.labels.examples(history.whole)  # refuses a history that teaches nothing, with the reason
        self.training = shared(partial(TrainingFold, self.labels))
        self._voter = shared(lambda subset, is_free: self.training(subset).voter(is_free), _VOTERS_KEPT)

    def validation(self, subset: Subset) -> "Validation":
        """The folds of a subset, with their priors trained, and that of the whole subset beside them."""
        folds = Folds(self.labels, subset, self.training)
        side_by_side(
            lambda fold: fold.metric, [self.training(subset), *(fold for fold, _ in folds.folds[::-1])]
        )
        return Validation(self.labels, subset, folds, self._voter)

    def tune(self, subset: Subset) -> Tuned:
        return self.choose(self.validation(subset), self.labels.history.settings.vote_weight)

    def choose(self, validation: "Validation", vote_weight: float | None) -> Tuned:
        """The best hyperparameters on these folds, with the weight of the vote unless that is given."""
        history, settings = self.labels.history, self.labels.history.settings
        chosen = Hyperparameters(AlertRule(settings.persistence or 1, history.first_warm_up))
        chosen = self._tune_prior(validation, chosen)
        weights = _VOTE_WEIGHTS if vote_weight is None else [vote_weight]
        chosen = validation.pick([replace(chosen, vote_weight=weight) for weight in weights])
        chosen = self._tune_rule(validation, chosen)

        curve = validation.curve(chosen)
        is_asked = settings.false_alarms or settings.alerts_per_day
        threshold = max(final_threshold(curve), NOTABLE if is_asked else _MIN_DEFAULT_THRESHOLD)
        final = self.training(validation.subset)

        def score(subset: Subset) -> list[NDArray[Any]]:
            labels, windows = self.labels, self.labels.within(subset)
            odds = np.full(len(labels.sample), -np.inf, np.float32)
            odds[windows] = final.prior(chosen.free_terms)(labels.sample["signals"], windows)
            ceilings, lifts = _ceilings(labels, chosen), np.zeros(len(odds))
            if chosen.vote_weight:
                voted = could_alert(odds, ceilings, chosen.vote_weight, threshold - THRESHOLD_MARGIN)
                voted &= ~_is_settled(labels, odds, replace(chosen, vote_weight=max(weights)), threshold)
                lifts[voted] = _votes(final.voter(chosen.free_terms), labels, np.flatnonzero(voted))
            odds, lifts, ceilings = odds[windows], lifts[windows], ceilings[windows]
            return [combine(odds, weight * lifts, ceilings) for weight in (chosen.vote_weight, *weights)]

        def parts() -> dict[str, Any]:
            return {
                "scorer": final.scorer(chosen.free_terms),
                "vote_weight": chosen.vote_weight,
                "unseen_cycles": chosen.unseen_cycles,
            }

        return Tuned(chosen.rule, threshold, curve, validation.folds.split, score, parts)

    def _tune_prior(self, validation: "Validation", chosen: Hyperparameters) -> Hyperparameters:
        curve, bold = validation.curve, replace(chosen, unseen_cycles=False)
        before, after = (np.isfinite(budget_leads(curve(option))).mean(axis=0) for option in (chosen, bold))
        chosen = bold if is_clear(after - before, _MIN_GAIN) else chosen
        return validation.pick([chosen, replace(chosen, free_terms=True)])

    def _tune_rule(self, validation: "Validation", chosen: Hyperparameters) -> Hyperparameters:
        history, curve = self.labels.history, validation.curve

        def having(**change: int) -> Hyperparameters:
            return replace(chosen, rule=replace(chosen.rule, **change))

        if not history.settings.warm_up:
            first, warm = chosen, having(warm_up=history.warm_up(_EXAMPLES_WARM_UP))
            if not history.is_spread_out(validation.subset):
                is_cheap = utility(curve(warm)).sum() > _MIN_UTILITY_KEPT * utility(curve(chosen)).sum()
                first = warm if is_cheap else chosen
            chosen = choose([first, *(having(warm_up=history.warm_up(n)) for n in _WARM_UPS)], curve)
        if not history.settings.persistence:
            chosen = choose([having(persistence=n) for n in _PERSISTENCES], curve)
        return chosen


class Validation:
    """The held-out odds and votes of a subset's folds, which all hyperparameters share."""

    def __init__(
        self,
        labels: WindowLabels,
        subset: Subset,
        folds: Folds[TrainingFold],
        voter: Callable[[Subset, bool], Scorer],
    ) -> None:
        self.labels, self.subset, self.folds, self._voter = labels, subset, folds, voter
        self.curve, self._held_out = cache(self._curve), cache(self._score_folds)

    def pick(self, options: list[Hyperparameters]) -> Hyperparameters:
        """Choose among options that run from the simplest model to the most flexible.

        On a stream, the highest utility wins, less a cost for each step of flexibility. On a set of picked
        examples the simplest wins: their non-trends may all be busy topics, and a flexible model would learn
        that quiet ones trend.
        """
        if not self.labels.history.is_spread_out(self.subset):
            return options[0]
        totals = [
            utility(self.curve(option)).sum() - _STEP_COST * step for step, option in enumerate(options)
        ]
        return options[np.argmax(totals)]

    def _score_folds(self, is_free: bool) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each window's odds by the prior, and room for its vote, which is NaN until it is needed."""
        signals = self.labels.sample["signals"]
        odds = self.folds.scores(lambda fold, at: fold.prior(is_free)(signals, at))
        return odds, np.full_like(odds, np.nan)

    def _curve(self, chosen: Hyperparameters) -> AlertCurve:
        (odds, votes), ceilings = self._held_out(chosen.free_terms), _ceilings(self.labels, chosen)
        lifts = np.zeros_like(odds)
        if chosen.vote_weight:
            unvoted = self.curve(replace(chosen, rule=AlertRule(), vote_weight=0.0))
            guess, rarest = (calibrated_threshold(unvoted, times) for times in (1, min(BUDGET_MULTIPLES)))
            voted = could_alert(odds, ceilings, chosen.vote_weight, guess - THRESHOLD_MARGIN)
            voted &= ~_is_settled(self.labels, odds, chosen, rarest)

            def vote(fold: tuple[TrainingFold, Indices]) -> None:
                training, windows = fold
                if len(new := windows[voted[windows] & np.isnan(votes[windows])]):
                    votes[new] = _votes(self._voter(training.subset, chosen.free_terms), self.labels, new)

            side_by_side(vote, self.folds.folds[::-1])  # forward in time, the last has the largest library
            lifts[voted] = chosen.vote_weight * votes[voted]
        scores = np.where((odds > -np.inf) & (ceilings > NOTABLE), combine(odds, lifts, ceilings), -np.inf)
        return chosen.rule.curve(self.labels, scores, self.folds.split.judged)


def _ceilings(labels: WindowLabels, chosen: Hyperparameters) -> NDArray[np.float32]:
    return ceiling(labels.sample["evidence"][int(chosen.unseen_cycles)])


def _is_settled(
    labels: WindowLabels, odds: NDArray[Any], chosen: Hyperparameters, threshold: float
) -> NDArray[np.bool_]:
    """The windows deep inside a trend's burst, where no vote could start, end or move an alert.

    Whatever the votes, each of them and the windows just before it score above the threshold and above every
    window with no trend, so no false alert is counted at a level that they could fall under.
    """
    ceilings, keys, steps = _ceilings(labels, chosen), labels.sample.flat_index, chosen.rule.persistence
    false = np.minimum(odds, ceilings).max(where=labels.event == NO_TREND, initial=threshold)
    bar = false + chosen.vote_weight * MAX_LIFT + THRESHOLD_MARGIN
    above = np.flatnonzero((odds > bar + chosen.vote_weight * MAX_DROP) & (ceilings > bar))
    above = above[labels.sample["age"][above] >= chosen.rule.warm_up]
    settled = np.zeros(len(odds), bool)
    settled[above[steps:]] = keys[above[steps:]] - keys[above[:-steps]] == steps
    return settled


def _votes(scorer: Scorer, labels: WindowLabels, windows: Indices) -> NDArray[np.float32]:
    return scorer.votes(labels.sample["signals"], windows, *labels.identify(windows))


def _is_notable(config: SignalConfig, cells: Cells, keys: Keys) -> NDArray[np.bool_]:
    return is_notable(config.evidence(cells, keys))


def _measure(config: SignalConfig, horizon: int, cells: Cells, keys: Keys) -> dict[str, NDArray[Any]]:
    future = (
        cells.sums(keys + horizon, horizon) / config.unit,
        cells.buckets(keys + horizon, horizon) / horizon,
    )
    return {
        "signals": config.signals(cells, keys),
        "evidence": config.evidence(cells, keys),
        "age": config.ages(cells, keys),
        "future": np.array(future),
    }
