"""The two methods: what each samples, and how it arrives at its settings."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from firstsight.kernels.signals import FRESH
from firstsight.pipelines.trends.history import History, Part
from firstsight.pipelines.trends.judge import Truth
from firstsight.pipelines.trends.library import Lesson
from firstsight.pipelines.trends.momentum import SHAPES
from firstsight.pipelines.trends.settings import FitSettings
from firstsight.pipelines.trends.signals import Chain
from firstsight.pipelines.trends.validation import Validation, choose
from firstsight.pipelines.trends.voter import Design
from firstsight.storage.errors import InputError

log = logging.getLogger(__name__)

_WINDOWS, _SHIFTS = (8, 4, 16), (48, 16, 96)
_SHARPNESS = (3.0, 0.4, 1.2, 8.0)  # γ times the window
_PLENTY = 60  # trends
_MILD_WORTH = 0.05  # voting on mild windows lets cycles through, so it must win one trend in twenty
_PAPER = {"window": 115, "history": 210, "smoothing": 80}
_PAPER_CELLS = 600_000  # the paper votes on every window, with a large library


@dataclass(frozen=True)
class Tuned:
    """What a method made of one part: its lesson and design, and the folds that chose them."""

    lesson: Lesson
    design: Design
    validation: Validation


class Auto:
    """Votes on a learned momentum and on the signals behind it. Validation chooses every setting."""

    def __init__(self, history: History, settings: FitSettings) -> None:
        _check_window(history, settings.window)
        self._settings, self._references = settings, settings.references or 600
        window = settings.window or max(_WINDOWS)
        length = settings.history or window + max(_SHIFTS) - 1
        self.truth = Truth(history, history.draw(history.recipe, min(window, FRESH), length))

    def tune(self, part: Part) -> Tuned:
        settings, truth, split = self._settings, self.truth, self.truth.history.split(part)
        lessons = {shape: Lesson(truth, part, shape, self._references) for shape in SHAPES}
        tried = {shape: Validation(truth, split, shape, self._references) for shape in SHAPES}
        # A few trends cannot weigh many signals, nor fill the space between them with votes, so the
        # choice starts from a plain burst and a broad vote.
        plenty = truth.events(part).sum() >= _PLENTY
        shapes = dict.fromkeys(["rise" if plenty else "burst", *SHAPES])
        shape = choose(shapes, lambda shape: tried[shape].momentum_verdict())
        channels = tuple((name, 1.0) for name in ("momentum", *SHAPES[shape].channels))
        design = self._sized(
            Design(channels, 1, 1, _SHARPNESS[0] if plenty else _SHARPNESS[1], 0.5), _WINDOWS[0], _SHIFTS[0]
        )
        design = replace(
            design, persistence=settings.persistence or 1, warm_up=self._warm_up(settings.warm_up or 1)
        )
        # Short series whose volume decides begin at their topics' birth: a busy start is no steady state.
        if shape == "volume" and truth.history.is_short:
            design = replace(design, mild=True)
        else:
            design = choose([design, replace(design, mild=True)], tried[shape].verdict, _MILD_WORTH)
        for alternatives in self._alternatives():
            design = choose(dict.fromkeys([design, *alternatives(design)]), tried[shape].verdict)
        return Tuned(lessons[shape], design, tried[shape])

    def sweep(self, design: Design) -> Iterator[Design]:
        """The designs one step away from this one; as many for any design, and in the same order."""
        return (other for alternatives in self._alternatives() for other in alternatives(design))

    def _alternatives(self) -> list[Callable[[Design], list[Design]]]:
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

    def _sized(self, design: Design, window: int, shifts: int) -> Design:
        given = self._settings
        window = given.window or min(window, given.history or window)
        gamma = given.gamma or design.gamma * design.window / window
        return replace(design, window=window, history=given.history or window + shifts - 1, gamma=gamma)

    def _warm_up(self, buckets: int) -> int:
        return min(buckets, self.truth.sample.recipe.look_back)


class Paper:
    """The paper's signal and rules, with its settings for Twitter or those given."""

    def __init__(self, history: History, settings: FitSettings) -> None:
        _check_window(history, settings.window)
        before = float(np.median(history.covered(0, history.onsets.step[history.studied].astype(int))))
        scale = min(before / (_PAPER["history"] + _PAPER["smoothing"]), 1.0)
        sizes: dict[str, Any] = {
            name: getattr(settings, name) or max(round(size * scale), 2) for name, size in _PAPER.items()
        }
        if sizes["history"] < sizes["window"]:
            stretch = _PAPER["history"] / _PAPER["window"]
            if settings.history:
                sizes["window"] = max(round(settings.history / stretch), 1)
            else:
                sizes["history"] = round(sizes["window"] * stretch)
        if scale < 1 and (shrunk := [name for name in _PAPER if not getattr(settings, name)]):
            log.info(
                "Trends have %g buckets before their onset, too few for the paper's settings: using %s",
                before,
                ", ".join(f"--{name} {sizes[name]} for {_PAPER[name]}" for name in shrunk),
            )
        chain = Chain(sizes["smoothing"], settings.alpha or 1.2, settings.beta or 1.0)
        recipe = replace(history.recipe, cycles=(), chain=chain)
        self.truth = Truth(
            history, history.draw(recipe, sizes["window"], sizes["history"], True, _PAPER_CELLS)
        )
        self._references = settings.references or 1000
        self._design = Design(
            (("paper", 1.0),),
            sizes["window"],
            sizes["history"],
            settings.gamma or 10.0,
            persistence=settings.persistence or 1,
            warm_up=min(settings.warm_up or sizes["window"], recipe.look_back),
        )

    def tune(self, part: Part) -> Tuned:
        lesson = Lesson(self.truth, part, None, self._references)
        return Tuned(
            lesson,
            self._design,
            Validation(self.truth, self.truth.history.split(part), None, self._references),
        )

    def sweep(self, design: Design) -> Iterator[Design]:
        for window in (design.window, max(design.window // 8, 1)):
            for gamma in (0.1, 1.0, 10.0):
                for persistence in (1, 3, 5):
                    yield replace(design, window=window, warm_up=window, gamma=gamma, persistence=persistence)


METHODS: dict[str, type[Auto | Paper]] = {"auto": Auto, "paper": Paper}


def _weighted(design: Design, weight: float) -> tuple[tuple[str, float], ...]:
    return (design.channels[0], *((name, weight) for name, _ in design.channels[1:]))


def _check_window(history: History, window: int | None) -> None:
    covered = history.covered(0, history.counts.stop)
    if window and window > covered:
        raise InputError(
            f"{history.counts.name} covers {covered} buckets, which is too little history for "
            f"--window {window}: shorten it, or add data"
        )
