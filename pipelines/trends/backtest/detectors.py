"""What a backtest compares: each detector, set up on the data outside a fold and judged inside it."""

import itertools
from collections import ChainMap
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from firstsight.pipelines.trends.fit.auto import MAX_WINDOWS, Auto
from firstsight.pipelines.trends.fit.curves import AlertCurve, WindowLabels
from firstsight.pipelines.trends.fit.paper import Paper
from firstsight.pipelines.trends.fit.past.history import History, Split, Subset, TooLittleError
from firstsight.pipelines.trends.fit.past.sample import Keys
from firstsight.pipelines.trends.fit.sharing import side_by_side
from firstsight.pipelines.trends.fit.validation import AlertRule, Folds, Tuned, final_threshold, utilities
from firstsight.pipelines.trends.model.library import NO_TREND
from firstsight.pipelines.trends.model.signals import SignalConfig
from firstsight.pipelines.trends.settings import DETECTORS
from firstsight.pipelines.trends.tiles import Cells

Tuner = Callable[[Subset], dict[str, Tuned]]
"""Tunes and trains one detector on a subset, or several that share their work."""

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
_BOOSTING_BINS = 255  # the most that scikit-learn takes
_OWN_OPTIONS = ("window", "history", "gamma", "persistence", "references", "warm_up", "theta", "vote_weight")


@dataclass(frozen=True)
class DetectorResult:
    """A detector's held-out alerts: with the settings that it chose, at threshold 0, and with others."""

    chosen: AlertCurve
    sweep: list[AlertCurve]


def run_detectors(history: History, wanted: Collection[str]) -> tuple[Split, dict[str, DetectorResult]]:
    """The method asked for, and the `wanted` others with their defaults, all on the same folds."""
    split, method = history.split(history.whole), history.settings.method
    wanted = {method, *wanted}
    tuners = _tuners(history, wanted)
    rules = {rule: own for rule in _RULES if rule in wanted and (own := _signals_of(rule, history.config))}

    def judge(job: tuple[tuple[Subset, Subset], Tuner]) -> dict[str, list[AlertCurve]] | None:
        (training, held_out), tuner = job
        try:
            return {name: tuned.judge(held_out) for name, tuned in tuner(training).items()}
        except TooLittleError:
            return None

    found = iter(side_by_side(judge, itertools.product(split.folds, tuners)))
    by_fold = {fold: [next(found) for _ in tuners] for fold in split.folds}
    # A fold counts only if every detector could learn from it.
    split = replace(split, folds=[fold for fold in split.folds if all(by_fold[fold])])
    if not split.folds or not history.quiet_buckets(split.judged):
        raise TooLittleError(
            f"{history.counts.name} has too little history for a backtest, which needs trends and "
            "quiet time to learn from, to set the threshold on and to be judged on. Add data"
        )
    curves = [ChainMap(*filter(None, by_fold[fold])) for fold in split.folds]
    results = {name: _pooled(split, [fold[name] for fold in curves]) for name in curves[0]}
    results |= _judge_rules(history, split, rules) if rules else {}
    names = sorted(results, key=lambda name: (name != method, DETECTORS.index(name)))
    return split, {name: results[name] for name in names}


def _tuners(history: History, wanted: set[str]) -> list[Tuner]:
    settings, tuners = history.settings, list[Tuner]()
    defaults = replace(history, settings=settings.model_copy(update=dict.fromkeys(_OWN_OPTIONS)))
    if {"auto", "no vote", "boosting"} & wanted:
        auto = Auto(history if settings.method == "auto" else defaults)
        weights = {"auto": auto.labels.history.settings.vote_weight, "no vote": 0.0}

        def tune_auto(subset: Subset) -> dict[str, Tuned]:
            validation = auto.validation(subset)
            return {name: auto.choose(validation, weights[name]) for name in weights if name in wanted}

        tuners += [tune_auto] if weights.keys() & wanted else []
        tuners += [lambda subset: {"boosting": tune_boosting(auto, subset)}] if "boosting" in wanted else []
    if "paper" in wanted:
        paper = Paper(history if settings.method == "paper" else defaults)
        tuners.append(lambda subset: {"paper": paper.tune(subset)})
    return tuners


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
        edges = [_bin_edges(channel, weights) for channel in signals[rows, windows]]
        with threadpool_limits(1, "openmp"):  # its limit is per thread, and it crawls on busy cores
            return model.fit(binned(edges, windows), labels.event[windows] != NO_TREND, weights), edges

    def binned(edges: list[NDArray[Any]], windows: NDArray[np.intp]) -> NDArray[np.intp]:
        return np.stack(list(map(np.searchsorted, edges, signals[rows, windows])), axis=1)

    def score(fitted: Any, windows: NDArray[np.intp]) -> NDArray[Any]:
        model, edges = fitted
        with threadpool_limits(1, "openmp"):
            return np.asarray(model.decision_function(binned(edges, windows)) if len(windows) else windows)

    folds, final = Folds(labels, subset, learn), learn(subset)
    rule = AlertRule(1, labels.history.warm_up())
    curve = rule.curve(labels, folds.scores(score), folds.split.judged)
    threshold = final_threshold(curve)
    return Tuned(rule, threshold, curve, folds.split, lambda part: [score(final, labels.within(part))])


def _bin_edges(values: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    """The bins that scikit-learn would choose. With weights, it is slower at them than at its trees."""
    if len(distinct := np.unique(values)) <= _BOOSTING_BINS:
        return np.asarray((distinct[1:] + distinct[:-1]) / 2)
    shares = np.arange(1, _BOOSTING_BINS) / _BOOSTING_BINS
    return np.asarray(np.quantile(values, shares, weights=weights, method="inverted_cdf"))


def _signals_of(rule: str, config: SignalConfig) -> list[str]:
    return [name for name in config.names if name.rpartition("_")[0] in _RULES[rule]]


def _judge_rules(history: History, split: Split, rules: dict[str, list[str]]) -> dict[str, DetectorResult]:
    """Each rule is a threshold on one signal, at the span and warm-up that do best outside each fold."""
    config, names = history.config, [name for own in rules.values() for name in own]
    sampler = history.sampler(Cells.between, partial(_measure, config, names), config.look_back)
    labels = WindowLabels(history, replace(sampler, authors=config.authors).take(history.counts, MAX_WINDOWS))
    trainings = [training for training, _ in split.folds]
    warm_ups = sorted({history.warm_up(buckets) for buckets in _RULE_WARM_UPS})

    def try_setting(setting: tuple[str, int]) -> tuple[AlertCurve, list[float]]:
        curve = AlertRule(1, setting[1]).curve(labels, labels.sample[setting[0]], history.whole)
        return curve, utilities(curve, trainings)

    def judge(own: list[str]) -> DetectorResult:
        sweep, worth = zip(*side_by_side(try_setting, itertools.product(own, warm_ups)), strict=True)
        chosen = [
            sweep[best].within(held_out).measured_from(final_threshold(sweep[best].within(training)))
            for best, (training, held_out) in zip(np.argmax(worth, axis=0), split.folds, strict=True)
        ]
        judged = split.judged
        return DetectorResult(
            AlertCurve.joined(labels, judged, chosen), [one.within(judged) for one in sweep]
        )

    return {rule: judge(own) for rule, own in rules.items()}


def _measure(config: SignalConfig, names: list[str], cells: Cells, keys: Keys) -> dict[str, NDArray[Any]]:
    rows = [config.names.index(name) for name in names]
    signals = config.signals(cells, keys, rows)[rows]
    return dict(zip(names, signals, strict=True), age=config.ages(cells, keys))
