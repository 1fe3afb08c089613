"""What a backtest compares: each detector, set up on the data outside a fold and judged inside it."""

import itertools
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from firstsight.kernels.trends.signals import FRESH, SCALES, SIGNALS
from firstsight.pipelines.trends.fit.history import History, Split, Subset, TooLittleError
from firstsight.pipelines.trends.fit.judge import AlertCurve, WindowLabels
from firstsight.pipelines.trends.fit.methods import METHODS
from firstsight.pipelines.trends.fit.validation import Validation, calibrated_threshold, utility
from firstsight.pipelines.trends.settings import TrendFitSettings

_RULES = {"ratio": "ratio", "volume": "volume", "z-score": "z"}
_RULE_WARM_UPS = (1, 16, 64)


@dataclass(frozen=True)
class DetectorResult:
    """A detector's held-out alerts: with the settings that it chose, at threshold 0, and with others."""

    chosen: AlertCurve
    sweep: list[AlertCurve]


def run_detectors(history: History) -> tuple[Split, dict[str, DetectorResult]]:
    """The method asked for, the other one with its defaults, and the simple rules, on the same folds."""
    settings = history.settings
    split, trial = _run_method(history, settings, history.split(history.whole))
    trials: dict[str, DetectorResult] = {settings.method: trial}
    for name in METHODS.keys() - {settings.method}:
        trials[name] = _run_method(history, TrendFitSettings.parse({"method": name}), split, all_folds=True)[
            1
        ]
    truth = WindowLabels(history, history.draw(history.recipe, FRESH, 1, every=True))
    return split, trials | {name: _run_rule(truth, signal, split) for name, signal in _RULES.items()}


def _run_method(
    history: History, settings: TrendFitSettings, split: Split, all_folds: bool = False
) -> tuple[Split, DetectorResult]:
    """A fold with too little to learn from is dropped, or with `all_folds` raises no alert."""
    method, folds, curves = METHODS[settings.method](history, settings), [], []
    for learn, judge in split.folds:
        with suppress(TooLittleError):
            tuned = method.tune(learn)
            threshold = tuned.validation.threshold(tuned.design)
            training = tuned.training
            held_out = Validation(
                method.truth,
                replace(split, folds=[(learn, judge)]),
                training.lead_weight,
                training.most_references,
            )
            chosen, *others = held_out.curves([tuned.design, *method.sweep(tuned.design)])
            curves.append([chosen.measured_from(threshold), *others])
            folds.append((learn, judge))
    if not all_folds:
        split = replace(split, folds=folds)
        if not folds or not history.quiet_buckets(split.judged):
            raise TooLittleError(
                f"{history.counts.name} has too little history for a backtest, which needs trends and "
                "quiet time to learn from, to set the threshold on and to be judged on. Add data"
            )
    by_setting = list(zip(*curves, strict=True)) or [()]
    chosen, *sweep = (AlertCurve.joined(method.truth, split.judged, found) for found in by_setting)
    return split, DetectorResult(chosen, sweep)


def _run_rule(truth: WindowLabels, signal: str, split: Split) -> DetectorResult:
    """A threshold on one signal, at the time scale and warm-up that do best outside each fold."""
    sample = truth.sample

    def judge(scale: int, warm_up: int, part: Subset) -> AlertCurve:
        scores = sample.stream.signals[SIGNALS.index(f"{signal}_{scale}"), sample.stream.ends]
        return truth.judge(np.where(sample.age >= warm_up, scores, -np.inf), part)

    sweep = [judge(*setting, truth.history.whole) for setting in itertools.product(SCALES, _RULE_WARM_UPS)]
    curves = []
    for learn, held_out in split.folds:
        best = sweep[np.argmax([utility(curve.within(learn)).sum() for curve in sweep])]
        curves.append(best.within(held_out).measured_from(calibrated_threshold(best.within(learn))))
    return DetectorResult(
        AlertCurve.joined(truth, split.judged, curves), [curve.within(split.judged) for curve in sweep]
    )
