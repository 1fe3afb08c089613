"""What a backtest compares: each detector, set up on the data outside a fold and judged inside it."""

import itertools
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from firstsight.pipelines.runtime.cluster import thread_count
from firstsight.pipelines.trends.fit.auto import MAX_WINDOWS, Auto
from firstsight.pipelines.trends.fit.curves import AlertCurve, WindowLabels
from firstsight.pipelines.trends.fit.paper import Paper
from firstsight.pipelines.trends.fit.past.history import History, Split, Subset, TooLittleError
from firstsight.pipelines.trends.fit.past.sample import Keys
from firstsight.pipelines.trends.fit.validation import AlertRule, Folds, Tuned, final_threshold, utility
from firstsight.pipelines.trends.model.library import NO_TREND
from firstsight.pipelines.trends.model.signals import SignalConfig
from firstsight.pipelines.trends.settings import DETECTORS
from firstsight.pipelines.trends.tiles import Cells
from firstsight.storage.files.threads import thread_map

Fold = tuple[Subset, Subset]
Detector = Callable[[Subset, Subset], list[AlertCurve]]
"""Learns from one subset, and gives its alerts in the other as `Tuned.judge` does."""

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
_BOOSTING = {"max_iter": 100, "learning_rate": 0.08, "min_samples_leaf": 60}
_BOOSTING_RIDGE = 1 / 300  # for each window of a trend; without it, boosting lost a tenth of its lead there
_BOOSTING_WINDOWS = 60_000  # that lead to no trend; half are the likeliest by the prior, and half at random
_OWN_OPTIONS = ("window", "history", "gamma", "persistence", "references", "warm_up", "theta", "vote_weight")


@dataclass(frozen=True)
class DetectorResult:
    """A detector's held-out alerts: with the settings that it chose, at threshold 0, and with others."""

    chosen: AlertCurve
    sweep: list[AlertCurve]


def run_detectors(history: History, wanted: Collection[str]) -> tuple[Split, dict[str, DetectorResult]]:
    """The method asked for, and the `wanted` others with their defaults, all on the same folds."""
    split, method = history.split(history.whole), history.settings.method
    families = _families(history, {method, *wanted})
    found: dict[str, dict[Fold, list[AlertCurve]]] = {method: {}}
    for family in thread_map(partial(_try_on_folds, split), families, thread_count()):
        found |= family
    # A fold counts only if every detector could learn from it.
    split = replace(split, folds=[fold for fold in split.folds if all(fold in own for own in found.values())])
    if not split.folds or not history.quiet_buckets(split.judged):
        raise TooLittleError(
            f"{history.counts.name} has too little history for a backtest, which needs trends and "
            "quiet time to learn from, to set the threshold on and to be judged on. Add data"
        )
    names = sorted(found, key=lambda name: (name != method, DETECTORS.index(name)))
    return split, {name: _pooled(split, [found[name][fold] for fold in split.folds]) for name in names}


def _families(history: History, wanted: Collection[str]) -> list[dict[str, Detector]]:
    """The wanted detectors, in groups that share their work, so that each group can have a thread."""
    settings, families = history.settings, list[dict[str, Detector]]()
    defaults = replace(history, settings=settings.model_copy(update=dict.fromkeys(_OWN_OPTIONS)))
    if "paper" in wanted:
        families.append({"paper": _judged(Paper(history if settings.method == "paper" else defaults).tune)})
    if {"auto", "no vote", "boosting"}.intersection(wanted):
        auto = Auto(history if settings.method == "auto" else defaults)
        families.append({"auto": _judged(auto.tune), "no vote": _judged(partial(auto.tune, vote_weight=0.0))})
        families.append({"boosting": _judged(partial(tune_boosting, auto))})
    families.append(_rules(history, {rule: kinds for rule, kinds in _RULES.items() if rule in wanted}))
    families = [{name: one for name, one in family.items() if name in wanted} for family in families]
    return list(filter(None, families))


def _judged(tune: Callable[[Subset], Tuned]) -> Detector:
    return lambda training, held_out: tune(training).judge(held_out)


def _try_on_folds(split: Split, family: dict[str, Detector]) -> dict[str, dict[Fold, list[AlertCurve]]]:
    found: dict[str, dict[Fold, list[AlertCurve]]] = {name: {} for name in family}
    for fold, name in itertools.product(split.folds, family):
        with suppress(TooLittleError):
            found[name][fold] = family[name](*fold)
    return found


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
        fold, half = auto.training(part), _BOOSTING_WINDOWS // 2
        trends, others = fold.prior_examples
        others = others[np.argsort(-fold.prior(False)(signals, others), kind="stable")]
        rest = np.random.default_rng(seed).permutation(others[half:])[:half]
        windows = np.concatenate([trends, others[:half], rest])
        weights = np.ones(len(windows))
        weights[len(windows) - len(rest) :] = max(len(others) - half, 0) / max(len(rest), 1)
        model = HistGradientBoostingClassifier(
            **_BOOSTING,
            l2_regularization=_BOOSTING_RIDGE * len(trends),
            early_stopping=False,
            random_state=seed,
        )
        with threadpool_limits(1, "openmp"):  # its limit is per thread, and it crawls on busy cores
            return model.fit(signals[rows, windows].T, labels.event[windows] != NO_TREND, weights)

    def score(model: Any, windows: NDArray[np.intp]) -> NDArray[Any]:
        with threadpool_limits(1, "openmp"):
            return np.asarray(model.decision_function(signals[rows, windows].T) if len(windows) else windows)

    folds, final = Folds(labels, subset, learn), learn(subset)
    curve = AlertRule().curve(labels, folds.scores(score), folds.split.judged)
    return Tuned(AlertRule(), final_threshold(curve), curve, folds.split, lambda w: [score(final, w)])


def _rules(history: History, rules: dict[str, tuple[str, ...]]) -> dict[str, Detector]:
    """Each rule is a threshold on one signal, at the span and warm-up that do best outside each fold."""
    config = history.config
    signals = {rule: [n for n in config.names if n.rpartition("_")[0] in own] for rule, own in rules.items()}
    if not (names := [name for own in signals.values() for name in own]):
        return {}
    sampler = history.sampler(_every_window, partial(_measure, config, names), config.look_back)
    labels = WindowLabels(history, replace(sampler, authors=config.authors).take(history.counts, MAX_WINDOWS))

    @cache
    def curve_of(name: str, warm_up: int) -> AlertCurve:
        return AlertRule(1, warm_up).curve(labels, labels.sample[name], history.whole)

    def judge(own: list[str], training: Subset, held_out: Subset) -> list[AlertCurve]:
        sweep = list(itertools.starmap(curve_of, itertools.product(own, _RULE_WARM_UPS)))
        best = max(sweep, key=lambda curve: utility(curve.within(training)).sum())
        chosen = best.within(held_out).measured_from(final_threshold(best.within(training)))
        return [chosen, *(curve.within(held_out) for curve in sweep)]

    return {rule: partial(judge, own) for rule, own in signals.items() if own}


def _every_window(cells: Cells, start: int, stop: int) -> tuple[Keys, Keys]:
    return (keys := cells.between(start, stop)), keys[:0]


def _measure(config: SignalConfig, names: list[str], cells: Cells, keys: Keys) -> dict[str, NDArray[Any]]:
    signals = config.signals(cells, keys)
    return {name: signals[config.names.index(name)].copy() for name in names} | {
        "age": config.ages(cells, keys)
    }
