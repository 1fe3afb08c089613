"""The two methods: what each samples, and how it arrives at its settings."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from firstsight.kernels.trends.signals import COLD, FRESH
from firstsight.pipelines.trends.fit.history import History, Subset
from firstsight.pipelines.trends.fit.judge import WindowLabels
from firstsight.pipelines.trends.fit.library import TrainingFold
from firstsight.pipelines.trends.fit.validation import Validation, is_clear
from firstsight.pipelines.trends.model.signals import PaperSignalConfig
from firstsight.pipelines.trends.model.voter import Hyperparameters
from firstsight.pipelines.trends.settings import TrendFitSettings
from firstsight.storage.errors import InputError

log = logging.getLogger(__name__)

_WINDOWS, _SHIFTS = (8, 4, 16), (48, 16, 96)
_SHARPNESS = (3.0, 0.4, 1.2, 8.0)  # γ times the window
_LEAD_WEIGHTS = (0.7, 0.1)
_MIN_TRENDS_FOR_SHARP_VOTES = 60  # trends
_MIN_RECALL_GAIN = 0.05  # to give up lead, or to let cycles through, must win one trend in twenty
_MIN_BUDGET_USED = 0.9
_PAPER = {"window": 115, "history": 210, "smoothing": 80}
_WINDOW_SHARE = 0.75  # of the buckets before an onset, at most: the rest are for shifts
_PAPER_CELLS = 600_000  # the paper votes on every window, with a large library


@dataclass(frozen=True)
class Tuned:
    """What a method made of one part: its training and design, and the folds that chose them."""

    training: TrainingFold
    design: Hyperparameters
    validation: Validation


class Auto:
    """Votes on a learned momentum and on the signals behind it. Validation chooses every setting."""

    def __init__(self, history: History, settings: TrendFitSettings) -> None:
        _check_window(history, settings.window)
        self._settings, self._references = settings, settings.references or 600
        window = settings.window or max(_WINDOWS)
        length = settings.history or window + max(_SHIFTS) - 1
        self.truth = WindowLabels(history, history.draw(history.recipe, min(window, FRESH), length))

    def tune(self, part: Subset) -> Tuned:
        # Where few trends can be seen coming, the chase after lead only costs catches.
        eager, careful = (self._start(part, lead_weight) for lead_weight in _LEAD_WEIGHTS)
        before, after = (tuned.validation.caught(tuned.design) for tuned in (eager, careful))
        tuned = careful if is_clear(after - before, _MIN_RECALL_GAIN) else eager
        design, validation = tuned.design, tuned.validation
        if not design.mild:
            mild = replace(design, mild=True, warm_up=self._warm_up(self._settings.warm_up or COLD))
            design = validation.choose([design, mild], _MIN_RECALL_GAIN)
        for alternatives in self._alternatives():
            design = validation.choose([design, *alternatives(design)])
        return replace(tuned, design=replace(design, modest=design.mild or _needs_modest(validation, design)))

    def _start(self, part: Subset, lead_weight: float) -> Tuned:
        """The design that tuning starts from."""
        settings, truth = self._settings, self.truth
        training = TrainingFold(truth, part, lead_weight, self._references)
        by_volume = bool(training.momentum and training.momentum.follows_volume)
        kind = "volume" if by_volume else "ratio"
        design = Hyperparameters(
            tuple((name, 1.0) for name in ("momentum", f"{kind}_24", f"{kind}_3")),
            window=1,
            history=1,
            # A few trends cannot fill the space between them with votes, so those are broad.
            gamma=_SHARPNESS[0] if truth.events(part).sum() >= _MIN_TRENDS_FOR_SHARP_VOTES else _SHARPNESS[1],
            mix=0.5,
            persistence=settings.persistence or 1,
            warm_up=self._warm_up(settings.warm_up or 1),
            # Short series whose volume decides begin at their topics' birth: a trickle is no steady state.
            mild=by_volume and truth.history.is_short,
        )
        validation = Validation(truth, truth.history.split(part), lead_weight, self._references)
        return Tuned(training, self._sized(design, _WINDOWS[0], _SHIFTS[0]), validation)

    def sweep(self, design: Hyperparameters) -> Iterator[Hyperparameters]:
        """The designs one step away from this one; as many for any design, and in the same order."""
        return (other for alternatives in self._alternatives() for other in alternatives(design))

    def _alternatives(self) -> list[Callable[[Hyperparameters], list[Hyperparameters]]]:
        given = self._settings
        return [
            lambda d: [replace(d, channels=_weighted(d, weight)) for weight in (1.0, 0.4, 2.0)],
            lambda d: [self._sized(d, window, d.history - d.window + 1) for window in _WINDOWS],
            lambda d: [self._sized(d, d.window, shifts) for shifts in _SHIFTS],
            lambda d: [replace(d, gamma=given.gamma or sharpness / d.window) for sharpness in _SHARPNESS],
            lambda d: [replace(d, mix=mix) for mix in (0.5, 0.75, 1.0)],
            lambda d: [replace(d, persistence=given.persistence or steps) for steps in (1, 2, 3)],
            lambda d: [replace(d, warm_up=self._warm_up(given.warm_up or age)) for age in (1, 4, 16, 64)],
        ]

    def _sized(self, design: Hyperparameters, window: int, shifts: int) -> Hyperparameters:
        given = self._settings
        window = given.window or min(window, given.history or window)
        gamma = given.gamma or design.gamma * design.window / window
        return replace(design, window=window, history=given.history or window + shifts - 1, gamma=gamma)

    def _warm_up(self, buckets: int) -> int:
        return min(buckets, self.truth.sample.recipe.look_back)


class Paper:
    """The paper's signal and rules, with its settings for Twitter or those given."""

    def __init__(self, history: History, settings: TrendFitSettings) -> None:
        _check_window(history, settings.window)
        before = float(np.median(history.covered(0, history.onsets.step[history.studied].astype(int))))
        scale = min(_WINDOW_SHARE * before / _PAPER["window"], 1.0)
        fitting = {name: size * scale for name, size in _PAPER.items()}
        fitting["history"] = min(_PAPER["history"], before)
        sizes: dict[str, Any] = {
            name: getattr(settings, name) or max(round(fitting[name]), 2) for name in _PAPER
        }
        if sizes["history"] < sizes["window"]:
            stretch = _PAPER["history"] / _PAPER["window"]
            if settings.history:
                sizes["window"] = max(round(settings.history / stretch), 1)
            else:
                sizes["history"] = round(sizes["window"] * stretch)
        if shrunk := [name for name in _PAPER if not getattr(settings, name) and sizes[name] < _PAPER[name]]:
            log.info(
                "Trends have %g buckets before their onset, too few for the paper's settings: using %s",
                before,
                ", ".join(f"--{name} {sizes[name]} for {_PAPER[name]}" for name in shrunk),
            )
        chain = PaperSignalConfig(sizes["smoothing"], settings.alpha or 1.2, settings.beta or 1.0)
        recipe = replace(history.recipe, cycles=(), chain=chain)
        self.truth = WindowLabels(
            history, history.draw(recipe, sizes["window"], sizes["history"], True, _PAPER_CELLS)
        )
        self._references = settings.references or 1000
        self._design = Hyperparameters(
            (("paper", 1.0),),
            sizes["window"],
            sizes["history"],
            settings.gamma or 10.0,
            persistence=settings.persistence or 1,
            warm_up=min(settings.warm_up or sizes["window"], recipe.look_back),
        )

    def tune(self, part: Subset) -> Tuned:
        training = TrainingFold(self.truth, part, None, self._references)
        return Tuned(
            training,
            self._design,
            Validation(self.truth, self.truth.history.split(part), None, self._references),
        )

    def sweep(self, design: Hyperparameters) -> Iterator[Hyperparameters]:
        for window in (design.window, max(design.window // 8, 1)):
            for gamma in (0.1, 1.0, 10.0):
                for persistence in (1, 3, 5):
                    yield replace(design, window=window, warm_up=window, gamma=gamma, persistence=persistence)


METHODS: dict[str, type[Auto | Paper]] = {"auto": Auto, "paper": Paper}


def _needs_modest(validation: Validation, design: Hyperparameters) -> bool:
    """Whether sparing what might be a first Monday would lose trends, or fall short of a rate asked for."""
    settings, threshold = validation.truth.history.settings, validation.threshold(design)
    every, fewer = validation.curves([design, replace(design, modest=False)])
    lost = (every.leads(threshold) >= 0).mean() - (fewer.leads(threshold) >= 0).mean()
    unspent = len(fewer.false_alerts(threshold)) < _MIN_BUDGET_USED * len(every.false_alerts(threshold))
    return bool(lost > _MIN_RECALL_GAIN or (unspent and (settings.false_alarms or settings.alerts_per_day)))


def _weighted(design: Hyperparameters, weight: float) -> tuple[tuple[str, float], ...]:
    return (design.channels[0], *((name, weight) for name, _ in design.channels[1:]))


def _check_window(history: History, window: int | None) -> None:
    covered = history.covered(0, history.counts.stop)
    if window and window > covered:
        raise InputError(
            f"{history.counts.name} covers {covered} buckets, which is too little history for "
            f"--window {window}: shorten it, or add data"
        )
