"""What a backtest compares: each detector, set up on the data outside a fold and judged inside it."""

import itertools
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.pipelines.trends.fit.auto import LEAD_WEIGHTS, MAX_WINDOWS, Auto
from firstsight.pipelines.trends.fit.curves import AlertCurve, WindowLabels
from firstsight.pipelines.trends.fit.history import History, Split, Subset, TooLittleError
from firstsight.pipelines.trends.fit.paper import Paper
from firstsight.pipelines.trends.fit.sample import Keys
from firstsight.pipelines.trends.fit.validation import AlertRule, Folds, Tuned, final_threshold, utility
from firstsight.pipelines.trends.model.library import NO_TREND
from firstsight.pipelines.trends.model.signals import SignalConfig
from firstsight.pipelines.trends.tiles import Cells

# Each rule, and the kinds of signal that it may put a threshold on.
_RULES = {
    "ratio": ("ratio", "lift", "rise"),
    "volume": ("volume",),
    "z-score": ("z",),
    "author ratio": ("authors_lift", "authors_rise", "distinct_rise"),
    "authors": ("distinct_volume",),
}
_RULE_WARM_UPS = (1, 16, 64)
# Boosting's settings did best of the few that were tried on the headlines before May.
_BOOSTING = {"max_iter": 100, "learning_rate": 0.08, "min_samples_leaf": 60, "max_bins": 63}
_BOOSTING_WINDOWS = 60_000  # that lead to no trend; half are the likeliest by the prior, and half at random
_OWN_OPTIONS = ("window", "history", "gamma", "persistence", "references", "warm_up", "theta", "vote_weight")


@dataclass(frozen=True)
class DetectorResult:
    """A detector's held-out alerts: with the settings that it chose, at threshold 0, and with others."""

    chosen: AlertCurve
    sweep: list[AlertCurve]


def run_detectors(history: History, wanted: Collection[str]) -> tuple[Split, dict[str, DetectorResult]]:
    """The method asked for, and the `wanted` others with their defaults, all on the same folds."""
    settings, is_auto = history.settings, history.settings.method == "auto"
    defaults = replace(history, settings=settings.model_copy(update=dict.fromkeys(_OWN_OPTIONS)))
    auto = cache(partial(Auto, history if is_auto else defaults))
    paper = cache(partial(Paper, defaults if is_auto else history))
    tuners: dict[str, Callable[[Subset], Tuned]] = {
        "auto": lambda subset: auto().tune(subset),
        "paper": lambda subset: paper().tune(subset),
        "no vote": lambda subset: auto().tune(subset, vote_weight=0.0),
        "boosting": lambda subset: tune_boosting(auto(), subset),
    }
    names = dict.fromkeys([settings.method, *(name for name in tuners if name in wanted)])
    split, folds, curves = history.split(history.whole), [], {name: list[Any]() for name in names}
    for training, held_out in split.folds:
        with suppress(TooLittleError):  # a fold counts only if every detector can learn from it
            found = {name: tuners[name](training).judge(held_out) for name in names}
            folds.append((training, held_out))
            for name in names:
                curves[name].append(found[name])
    split = replace(split, folds=folds)
    if not folds or not history.quiet_buckets(split.judged):
        raise TooLittleError(
            f"{history.counts.name} has too little history for a backtest, which needs trends and "
            "quiet time to learn from, to set the threshold on and to be judged on. Add data"
        )
    results = {name: _pooled(split, by_fold) for name, by_fold in curves.items()}
    return split, results | _run_rules(history, split, {r: own for r, own in _RULES.items() if r in wanted})


def _pooled(split: Split, by_fold: list[list[AlertCurve]]) -> DetectorResult:
    by_setting = zip(*by_fold, strict=True)
    chosen, *sweep = (AlertCurve.joined(curves[0].labels, split.judged, curves) for curves in by_setting)
    return DetectorResult(chosen, sweep)


def tune_boosting(auto: Auto, subset: Subset) -> Tuned:
    """Gradient boosting on the channels of the vote, with its threshold set as the model's is."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    labels, config, seed = auto.labels, auto.labels.history.config, auto.labels.history.settings.seed
    signals, rows = labels.sample["signals"], np.c_[[config.names.index(name) for name in config.channels]]

    def learn(part: Subset) -> Any:
        fold, half = auto.training(part, LEAD_WEIGHTS[0]), _BOOSTING_WINDOWS // 2
        trends, others = fold.examples
        others = others[np.argsort(-fold.prior(False)(signals, others), kind="stable")]
        rest = np.random.default_rng(seed).permutation(others[half:])[:half]
        windows = np.concatenate([trends, others[:half], rest])
        weights = np.ones(len(windows))
        weights[len(windows) - len(rest) :] = max(len(others) - half, 0) / max(len(rest), 1)
        model = HistGradientBoostingClassifier(**_BOOSTING, early_stopping=False, random_state=seed)
        return model.fit(signals[rows, windows].T, labels.event[windows] != NO_TREND, weights)

    def score(model: Any, windows: NDArray[np.intp]) -> NDArray[Any]:
        return np.asarray(model.decision_function(signals[rows, windows].T) if len(windows) else windows)

    folds, final = Folds(labels, subset, learn), learn(subset)
    curve = AlertRule().curve(labels, folds.scores(score), folds.split.judged)
    return Tuned(AlertRule(), final_threshold(curve), curve, folds.split, lambda w: [score(final, w)])


def _run_rules(
    history: History, split: Split, rules: dict[str, tuple[str, ...]]
) -> dict[str, DetectorResult]:
    """Each rule is a threshold on one signal, at the span and warm-up that do best outside each fold."""
    config = history.config
    kinds = {name: name.rpartition("_")[0] for name in config.names}
    names = [name for name in config.names if any(kinds[name] in own for own in rules.values())]
    if not names:
        return {}
    sampler = history.sampler(_every_window, partial(_measure, config, names), config.look_back)
    labels = WindowLabels(history, replace(sampler, authors=config.authors).take(history.counts, MAX_WINDOWS))
    results = {}
    for rule, own in rules.items():
        settings = itertools.product([name for name in names if kinds[name] in own], _RULE_WARM_UPS)
        sweep = [
            AlertRule(1, age).curve(labels, labels.sample[name], history.whole) for name, age in settings
        ]
        if not sweep:
            continue
        curves = []
        for training, held_out in split.folds:
            best = max(sweep, key=lambda curve: utility(curve.within(training)).sum())
            curves.append(best.within(held_out).measured_from(final_threshold(best.within(training))))
        pooled = AlertCurve.joined(labels, split.judged, curves)
        results[rule] = DetectorResult(pooled, [curve.within(split.judged) for curve in sweep])
    return results


def _every_window(cells: Cells, start: int, stop: int) -> tuple[Keys, Keys]:
    return (keys := cells.between(start, stop)), keys[:0]


def _measure(config: SignalConfig, names: list[str], cells: Cells, keys: Keys) -> dict[str, NDArray[Any]]:
    signals = config.signals(cells, keys)
    return {name: signals[config.names.index(name)].copy() for name in names} | {
        "age": config.ages(cells, keys)
    }
