"""The default method: a prior, and the vote of a large library. Validation chooses every setting."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.pipelines.trends.fit.curves import AlertCurve, WindowLabels
from firstsight.pipelines.trends.fit.past.history import History, Subset
from firstsight.pipelines.trends.fit.past.sample import Keys
from firstsight.pipelines.trends.fit.training import Indices, TrainingFold
from firstsight.pipelines.trends.fit.validation import (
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
        select, measure = partial(_select, config), partial(_measure, config, horizon)
        sampler = history.sampler(select, measure, config.look_back)
        sample = replace(sampler, ahead=horizon, authors=config.authors).take(history.counts, MAX_WINDOWS)
        self.labels = WindowLabels(history, sample, log_odds=True)
        self.labels.examples(history.whole)  # refuses a history that teaches nothing, with the reason
        self.training = cache(partial(TrainingFold, self.labels))
        self._validation = lru_cache(1)(partial(_Validation, self))

    def tune(self, subset: Subset, vote_weight: float | None = None) -> Tuned:
        settings = self.labels.history.settings
        vote_weight = settings.vote_weight if vote_weight is None else vote_weight
        chosen = Hyperparameters(AlertRule(settings.persistence or 1, self._warm_up(settings.warm_up or 1)))
        validation = self._validation(subset)
        chosen = self._tune_prior(subset, chosen)
        weights = _VOTE_WEIGHTS if vote_weight is None else [vote_weight]
        chosen = self._pick(subset, [replace(chosen, vote_weight=weight) for weight in weights])
        chosen = self._tune_rule(subset, chosen)

        curve = validation.curve(chosen)
        is_asked = settings.false_alarms or settings.alerts_per_day
        threshold = max(final_threshold(curve), NOTABLE if is_asked else _MIN_DEFAULT_THRESHOLD)
        final = self.training(subset).scorer(chosen.free_terms)

        def score(windows: Indices) -> list[NDArray[Any]]:
            ceilings = _ceilings(self.labels, chosen)[windows]
            odds, lifts = final.prior(self.labels.sample["signals"], windows), np.zeros(len(windows))
            voted = could_alert(odds, ceilings, chosen.vote_weight, threshold - THRESHOLD_MARGIN)
            if chosen.vote_weight:
                lifts[voted] = _votes(final, self.labels, windows[voted])
            return [combine(odds, weight * lifts, ceilings) for weight in (chosen.vote_weight, *weights)]

        def parts() -> dict[str, Any]:
            return {
                "scorer": final,
                "vote_weight": chosen.vote_weight,
                "unseen_cycles": chosen.unseen_cycles,
            }

        return Tuned(chosen.rule, threshold, curve, validation.folds.split, score, parts)

    def _tune_prior(self, subset: Subset, chosen: Hyperparameters) -> Hyperparameters:
        curve = self._validation(subset).curve
        bold = replace(chosen, unseen_cycles=False)
        before, after = (np.isfinite(budget_leads(curve(option))).mean(axis=0) for option in (chosen, bold))
        chosen = bold if is_clear(after - before, _MIN_GAIN) else chosen
        return self._pick(subset, [chosen, replace(chosen, free_terms=True)])

    def _tune_rule(self, subset: Subset, chosen: Hyperparameters) -> Hyperparameters:
        history, curve = self.labels.history, self._validation(subset).curve

        def having(**change: int) -> Hyperparameters:
            return replace(chosen, rule=replace(chosen.rule, **change))

        if not history.settings.warm_up:
            first, warm = chosen, having(warm_up=self._warm_up(_EXAMPLES_WARM_UP))
            if not history.is_spread_out(subset):
                is_cheap = utility(curve(warm)).sum() > _MIN_UTILITY_KEPT * utility(curve(chosen)).sum()
                first = warm if is_cheap else chosen
            chosen = choose([first, *(having(warm_up=self._warm_up(n)) for n in _WARM_UPS)], curve)
        if not history.settings.persistence:
            chosen = choose([having(persistence=n) for n in _PERSISTENCES], curve)
        return chosen

    def _pick(self, subset: Subset, options: list[Hyperparameters]) -> Hyperparameters:
        """Choose among options that run from the simplest model to the most flexible.

        On a stream, the highest utility wins, less a cost for each step of flexibility. On a set of picked
        examples the simplest wins: their non-trends may all be busy topics, and a flexible model would learn
        that quiet ones trend.
        """
        if not self.labels.history.is_spread_out(subset):
            return options[0]
        curve = self._validation(subset).curve
        totals = [utility(curve(option)).sum() - _STEP_COST * step for step, option in enumerate(options)]
        return options[np.argmax(totals)]

    def _warm_up(self, buckets: int) -> int:
        return min(buckets, self.labels.history.config.look_back)


class _Validation:
    """The held-out odds and votes of a subset's folds, which all hyperparameters share."""

    def __init__(self, method: Auto, subset: Subset) -> None:
        self.labels, self.folds = method.labels, Folds(method.labels, subset, method.training)
        self.curve, self._held_out = cache(self._curve), cache(self._score_folds)

    def _score_folds(self, is_free: bool) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each window's odds by the prior, and room for its vote, which is NaN until it is needed."""
        signals = self.labels.sample["signals"]
        odds = self.folds.scores(lambda fold, at: fold.prior(is_free)(signals, at))
        return odds, np.full_like(odds, np.nan)

    def _curve(self, chosen: Hyperparameters) -> AlertCurve:
        (odds, votes), ceilings = self._held_out(chosen.free_terms), _ceilings(self.labels, chosen)
        lifts = np.zeros_like(odds)
        if chosen.vote_weight:
            guess = calibrated_threshold(self.curve(replace(chosen, rule=AlertRule(), vote_weight=0.0)))
            voted = could_alert(odds, ceilings, chosen.vote_weight, guess - THRESHOLD_MARGIN)
            for fold, windows in self.folds.folds:
                if len(new := windows[voted[windows] & np.isnan(votes[windows])]):
                    votes[new] = _votes(fold.scorer(chosen.free_terms), self.labels, new)
            lifts[voted] = chosen.vote_weight * votes[voted]
        scores = np.where((odds > -np.inf) & (ceilings > NOTABLE), combine(odds, lifts, ceilings), -np.inf)
        return chosen.rule.curve(self.labels, scores, self.folds.split.judged)


def _ceilings(labels: WindowLabels, chosen: Hyperparameters) -> NDArray[np.float32]:
    return ceiling(labels.sample["evidence"][int(chosen.unseen_cycles)])


def _votes(scorer: Scorer, labels: WindowLabels, windows: Indices) -> NDArray[np.float32]:
    return scorer.votes(labels.sample["signals"], windows, *labels.identify(windows))


def _select(config: SignalConfig, cells: Cells, start: int, stop: int) -> tuple[Keys, Keys]:
    keys = cells.between(start, stop)
    notable = is_notable(config.evidence(cells, keys))
    return keys[notable], keys[~notable]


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
