"""A trend model: how it scores counts, and how it is kept as a dataset."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from firstsight.pipelines.trends.model.library import Library, Windows
from firstsight.pipelines.trends.model.paper import PaperSettings, PaperVoter, active_windows
from firstsight.pipelines.trends.model.prior import AdditiveModel
from firstsight.pipelines.trends.model.scorer import THRESHOLD_MARGIN, Metric, Scorer, combine, could_alert
from firstsight.pipelines.trends.model.signals import NOTABLE, SignalConfig, ceiling
from firstsight.pipelines.trends.tiles import TOPIC_STRIDE, Cells, TimeGrid
from firstsight.storage.errors import InputError
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.schemas.trends import MODEL
from firstsight.storage.store.inputs import DatasetLike, Input

_RULES = (
    "bin_seconds",
    "horizon",
    "threshold",
    "cooldown",
    "persistence",
    "warm_up",
    "vote_weight",
    "unseen_cycles",
)


class OutdatedModelError(InputError):
    """A model of format version 1. It opens as a dataset, but lacks the library that scans now need."""


class References(NamedTuple):
    """The past trends that an alert may name, and after them the non-trends of the paper's method.

    Attributes:
        trend: The number that the library knows each by.
        ends: The start of the last bucket of each one's curve.
    """

    trend: NDArray[np.int32]
    topics: NDArray[Any]
    onsets: NDArray[np.datetime64]
    ends: NDArray[np.datetime64]


@dataclass(frozen=True)
class Calibration:
    """What validation showed.

    Attributes:
        offset, slope: The log odds that an alert comes true, as a line in asinh(score - threshold).
        far: The distance to the nearest other burst that 95% of the trends' windows stay within.
    """

    offset: float
    slope: float
    far: float


@dataclass(frozen=True)
class TrendModel:
    """All that a scan needs. With a `paper` voter, that gives the scores, and the library only explains them.

    Attributes:
        history: The buckets in a reference's curve.
        penalties: What is taken off the scores of some topics, after an editor's verdicts.
        unseen_cycles: Whether a window must also stand out from cycles that have not been seen yet.
    """

    config: SignalConfig
    scorer: Scorer
    references: References
    calibration: Calibration
    penalties: Mapping[str, float]
    history: int
    bin_seconds: int
    horizon: int
    threshold: float
    cooldown: int
    persistence: int
    warm_up: int
    vote_weight: float = 0.0
    unseen_cycles: bool = False
    paper: PaperVoter | None = None

    @property
    def window(self) -> int:
        return self.paper.settings.window if self.paper else self.config.window

    @property
    def look_back(self) -> int:
        """How many buckets before a window its score and its explanation read."""
        own = self.window + self.paper.settings.smoothing if self.paper else 0
        return max(self.config.look_back, self.config.baseline + max(own, self.horizon))

    def scores(
        self, cells: Cells, start: int, stop: int, topics: NDArray[Any], clock: TimeGrid
    ) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """The flat indices and scores of the windows between two steps. `topics` names the cells' rows."""
        keys = active_windows(cells, self.window, start, stop) if self.paper else cells.between(start, stop)
        keys = keys[self.config.ages(cells, keys) >= self.warm_up]
        row, step = np.divmod(keys, TOPIC_STRIDE)
        penalties = pd.Series(self.penalties, dtype=float).reindex(topics, fill_value=0).to_numpy()[row]
        if self.paper:
            return keys, (self._paper_votes(cells, keys, topics, clock) - penalties).astype(np.float32)

        ceilings = ceiling(self.config.evidence(cells, keys)[int(self.unseen_cycles)])
        scores, cut = ceilings.copy(), self.threshold - THRESHOLD_MARGIN
        if len(at := np.flatnonzero(ceilings > NOTABLE)):
            rows = np.union1d(self.scorer.prior.rows, self.scorer.metric.rows)
            signals, lifts = self.config.signals(cells, keys[at], rows), np.zeros(len(at))
            odds = self.scorer.prior(signals) - penalties[at]
            if self.vote_weight and (voted := could_alert(odds, ceilings[at], self.vote_weight, cut)).any():
                lifts[voted] = self.scorer.votes(
                    signals, voted, topics[row[at[voted]]], clock.times(step[at[voted]])
                )
            scores[at] = combine(odds, self.vote_weight * lifts, ceilings[at])
        return keys, scores

    def _paper_votes(
        self, cells: Cells, keys: NDArray[Any], topics: NDArray[Any], clock: TimeGrid
    ) -> NDArray[Any]:
        """A window near a reference of its own topic is voted on again, without that reference."""
        assert self.paper
        votes = self.paper.scores(cells, keys, self.config)
        row, step = np.divmod(keys, TOPIC_STRIDE)
        own = pd.Index(topics).get_indexer(pd.Index(self.references.topics))
        ends = clock.steps(self.references.ends)
        for topic in np.intersect1d(own, row):
            at, references = np.flatnonzero(row == topic), np.flatnonzero(own == topic)
            since = step[at, None] - ends[references]
            near = (since > -self.history - self.cooldown) & (since < self.window + self.cooldown)
            for left_out in np.unique(near[near.any(axis=1)], axis=0):
                alike = at[(near == left_out).all(axis=1)]
                votes[alike] = self.paper.without(references[left_out]).scores(
                    cells, keys[alike], self.config
                )
        return votes

    def dataset(self, **values: Any) -> xr.Dataset:
        """The model, with more variables for people to read."""
        prior, metric, library = self.scorer.prior, self.scorer.metric, self.scorer.library
        names, references = np.array(self.config.names, object), self.references
        starts = references.ends - self._curve_span(self.history, self.bin_seconds)
        values |= {
            "label": np.int8(~np.isnat(references.onsets)),
            "topic": references.topics,
            "onset": references.onsets.astype("M8[s]").astype("M8[ns]"),
            "reference_start": starts.astype("M8[ns]"),
            "reference_trend": references.trend,
            "signal": names[prior.rows],
            "knot_position": prior.knots,
            "knot_value": prior.values,
            "feature": names[metric.rows],
            "feature_weight": metric.weights,
            "forecast_slope": library.trend_line[1:],
            "example_point": library.windows.points,
            "example_topic": library.windows.topics,
            "example_time": library.windows.times.astype("M8[ns]"),
            **{f"example_{name}": getattr(library, name) for name in Library.COLUMNS},
            "penalised_topic": np.array(list(self.penalties), object),
            "penalty": np.array(list(self.penalties.values()), float),
        }
        attrs = {"method": "auto", "window": self.window, "history": self.history, "gamma": library.gamma}
        if self.paper:
            values["reference"] = self.paper.references[:, None]
            attrs |= {"method": "paper", **asdict(self.paper.settings)}
        return MODEL.dataset(
            values,
            **attrs,
            **{name: getattr(self, name) for name in _RULES},
            signals=asdict(self.config) | {"cycles": list(self.config.cycles)},
            library={
                "gamma": library.gamma,
                "burst_seconds": int(library.burst.astype(int)),
                "shares_clock": library.shares_clock,
                "forecast_intercept": float(library.trend_line[0]),
            },
            calibration=asdict(self.calibration),
        )

    def fingerprint(self) -> str:
        """The same for equal models, whether they come from a store or from memory."""
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self.dataset())

    @staticmethod
    def _curve_span(history: int, bin_seconds: int) -> np.timedelta64:
        return np.timedelta64((history - 1) * bin_seconds, "s")

    @classmethod
    def read(cls, given: DatasetLike) -> Self:
        source = Input(given, MODEL)
        attrs = source.dataset.attrs
        if attrs.get("format_version") == 1:
            raise OutdatedModelError(
                f"{source.name} is from an earlier release, and has no library of windows to vote. Fit it "
                f"again: {_refit_command(source)}"
            )
        try:
            return cls._from(
                attrs, {str(name): _plain(v.values) for name, v in source.dataset.variables.items()}
            )
        except KeyError as error:
            raise InputError(f"{source.name} lacks {error}: make it with `firstsight trends fit`") from None

    @classmethod
    def _from(cls, attrs: Mapping[str, Any], values: Mapping[str, NDArray[Any]]) -> Self:
        config = SignalConfig(**attrs["signals"] | {"cycles": tuple(attrs["signals"]["cycles"])})
        terms, channels = (
            np.array([config.names.index(n) for n in values[v]]) for v in ("signal", "feature")
        )
        facts = attrs["library"]
        examples: dict[str, Any] = {name: values[f"example_{name}"] for name in Library.COLUMNS}
        library = Library(
            Windows(values["example_point"], values["example_topic"], values["example_time"]),
            **examples,
            trend_line=np.append(facts["forecast_intercept"], values["forecast_slope"]),
            gamma=facts["gamma"],
            burst=np.timedelta64(facts["burst_seconds"], "s"),
            shares_clock=facts["shares_clock"],
        )
        prior = AdditiveModel(terms, values["knot_position"], values["knot_value"])
        ends = values["reference_start"] + cls._curve_span(attrs["history"], attrs["bin_seconds"])
        paper = None
        if attrs["method"] == "paper":
            settings = PaperSettings(**{name: attrs[name] for name in PaperSettings.__dataclass_fields__})
            paper = PaperVoter(settings, values["reference"][:, 0], values["label"])
        return cls(
            config,
            Scorer(prior, Metric(channels, values["feature_weight"]), library),
            References(values["reference_trend"], values["topic"], values["onset"], ends),
            Calibration(**attrs["calibration"]),
            dict(zip(values["penalised_topic"], values["penalty"].tolist(), strict=True)),
            attrs["history"],
            **{name: attrs[name] for name in _RULES},
            paper=paper,
        )


def _plain(values: NDArray[Any]) -> NDArray[Any]:
    """Text as Python strings, and times in whole seconds."""
    kind = values.dtype.kind
    return values.astype(object) if kind in "TU" else values.astype("M8[s]") if kind == "M" else values


def fitted_with(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The options that fit a model like one of format version 1, from its attributes."""
    options = {name: value for name, value in attrs.get("settings", {}).items() if value is not None}
    # That release lowered the multiple until it found trends, and recorded its choice only in words.
    if found := re.match(r"reaching ([23]) times", attrs.get("outcome", "")):
        options["onset_multiple"] = int(found[1])
    return options


def _refit_command(source: Input) -> str:
    attrs = source.dataset.attrs
    given = {name: value for name, value in fitted_with(attrs).items() if value and value != "auto"}
    options = [f"--{name.replace('_', '-')} {shlex.quote(str(value))}" for name, value in given.items()]
    onsets = ["--onsets ONSETS"] * (attrs.get("outcome") == "the onsets given")
    out = shlex.quote(str(source.store)) if source.store else "MODEL"
    return " ".join(["firstsight trends fit COUNTS", *onsets, *options, f"--out {out} --overwrite"])
