"""Learning from one subset of the history: the prior, the metric, and the library."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.pipelines.trends.fit.curves import MIN_FALSE_ALERTS, AlertCurve, WindowLabels
from firstsight.pipelines.trends.fit.past.history import History, Subset
from firstsight.pipelines.trends.fit.prior import fit_free, fit_logistic, fit_monotone
from firstsight.pipelines.trends.fit.sharing import shared_property
from firstsight.pipelines.trends.model.library import NO_TREND, Library, Windows
from firstsight.pipelines.trends.model.prior import AdditiveModel
from firstsight.pipelines.trends.model.scorer import Metric, Scorer
from firstsight.pipelines.trends.model.signals import is_notable

Indices = NDArray[np.intp]

_MAX_EXAMPLES = 12_000  # windows of each class that the prior and the metric are trained on; a judgement
_MIN_OTHERS = 200  # windows that lead to no trend; with fewer notable ones, ordinary ones are used too
_MIN_EARLY_WINDOWS = 2  # a judgement
_STRATA = (1, 6)  # the others are sampled in three strata, which end at these multiples of _MAX_EXAMPLES
_MONOTONE_SHARE = 0.3  # that is kept beside free terms, so that the odds still rise beyond the data
_REFERENCES, _REFERENCE_WINDOWS = (
    2_500,
    100,
)  # a reference stands for a stretch of so many windows; judgements
_GAMMA = 1.5  # on the headlines before May, equal weights did as well
# These three were chosen on halves of the Twitter and news sets, the tickers, and the headlines before May.
_LEAD_WEIGHT = 0.1  # the part of a trend's worth that lies in its lead; the rest is in catching it
_BUDGET_COST = 0.12  # what all the false alerts allowed cost, if all the trends are worth 1
_RIDGE = 0.36  # over the number of trends: few cannot weigh many signals
_MIN_SLOPE = 0.05  # of the prior's calibration, so that it keeps the order of windows whatever the data
_MIN_WEIGHT = 0.05  # of a channel, relative to the largest; a judgement
_MIN_FUTURE = 0.75  # of the most that any window has of its next horizon, for its posts to be scaled up


def library_size(history: History) -> int:
    return (history.settings.references or _REFERENCES) * _REFERENCE_WINDOWS


def likeliest(odds: NDArray[Any], is_trend: NDArray[np.bool_], size: int) -> Indices:
    """The rising positions of so many of the highest odds. One is a trend's, for alerts to name."""
    if len(odds) <= size:
        return np.arange(len(odds))
    odds = odds.copy()
    odds[np.where(is_trend, odds, -np.inf).argmax()] = np.inf
    return np.sort(np.argpartition(-odds, size)[:size])


@dataclass(frozen=True)
class TrainingFold:
    """What a subset of the history teaches."""

    labels: WindowLabels
    subset: Subset

    def __post_init__(self) -> None:
        _ = self.examples  # so that a subset with too little to learn from is refused at once

    @shared_property
    def examples(self) -> tuple[Indices, Indices]:
        """The windows that lead to a trend and those that do not; only notable ones, if there are enough."""
        notable, found = is_notable(self.labels.sample["evidence"]), self.labels.examples(self.subset)
        trends, others = (
            windows[notable[windows]] if notable[windows].sum() >= fewest else windows
            for windows, fewest in zip(found, (1, _MIN_OTHERS), strict=True)
        )
        return trends, others

    @shared_property
    def prior_examples(self) -> tuple[Indices, Indices]:
        """Without the trends that are still going on, which would teach the prior that much is no trend."""
        trends, others = self.examples
        apart = others[~self.labels.in_aftermath[others]]
        return trends, apart if len(apart) else others

    def prior(self, is_free: bool) -> AdditiveModel:
        """The monotone model, or one that also has free terms.

        In the monotone model more activity never lowers the odds, so it cannot learn that quiet topics trend
        from examples whose non-trends happen to be busy. Free terms need a long history to pay.
        """
        monotone = self._ranker.scaled(*self._calibration)
        return monotone.scaled(_MONOTONE_SHARE) + self._free if is_free else monotone

    @shared_property
    def library_windows(self) -> Indices:
        """The examples that look most like a trend. They are chosen by their signals, never their labels."""
        windows, size = np.concatenate(self.examples), library_size(self.labels.history)
        return windows[likeliest(self._ranks[windows], self._is_trend(windows), size)]

    @shared_property
    def metric(self) -> Metric:
        """Each channel weighs as much as its free term slopes on the way to a trend."""
        rises, runs = abs(np.diff(self._free.values)), np.diff(self._free.knots)
        slopes = (rises / np.maximum(runs, 1e-9)).mean(axis=1)
        return Metric(self._free.rows, (slopes + _MIN_WEIGHT * (slopes.max() or 1)).astype(np.float32))

    def scorer(self, is_free: bool) -> Scorer:
        """The scorer that a model keeps: its library also forecasts sizes."""
        scorer, future = self.voter(is_free), self.labels.sample["future"][:, self.library_windows]
        trend_line, residual = _fit_trend_line(scorer.library.windows.points, *future)
        return replace(scorer, library=replace(scorer.library, trend_line=trend_line, residual=residual))

    def voter(self, is_free: bool) -> Scorer:
        """A scorer whose library only votes, which is all that validation asks of it."""
        labels, history, windows = self.labels, self.labels.history, self.library_windows
        is_trend, points = self._is_trend(windows), self.metric.points(self._signals, windows)
        odds = self._monotone_odds(windows)
        library = Library(
            Windows(points, *labels.identify(windows)),
            _MONOTONE_SHARE * odds + self._free(self._signals, windows) if is_free else odds,
            np.where(is_trend, labels.event[windows], NO_TREND).astype(np.int32),
            np.where(is_trend, labels.lead[windows], np.nan).astype(np.float32),
            np.full(len(windows), np.nan, np.float32),
            np.zeros(1 + points.shape[1]),
            history.settings.gamma or _GAMMA,
            np.timedelta64(history.burst * history.counts.clock.seconds, "s"),
            history.is_spread_out(history.whole),
        )
        return Scorer(self.prior(is_free), self.metric, library)

    @property
    def _signals(self) -> NDArray[Any]:
        return self.labels.sample["signals"]

    def _gather(self, rows: Indices, windows: Indices) -> NDArray[Any]:
        return np.stack([self._signals[row].take(windows) for row in rows])

    def _is_trend(self, windows: Indices) -> NDArray[np.bool_]:
        return np.asarray(self.labels.event[windows] != NO_TREND)

    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self.labels.history.settings.seed)

    @shared_property
    def _regression_examples(self) -> tuple[Indices, NDArray[np.float64]]:
        """Windows and their weights: trends, the others that look most like them, and a few of the rest."""
        trends, others = self.prior_examples
        others = others[np.argsort(-self._ranks[others], kind="stable")]
        strata = trends, *np.split(others, np.multiply(_STRATA, _MAX_EXAMPLES))
        chosen = [self._random().permutation(stratum)[:_MAX_EXAMPLES] for stratum in strata]
        weights = [len(stratum) / max(len(part), 1) for stratum, part in zip(strata, chosen, strict=True)]
        return np.concatenate(chosen), np.repeat(weights, list(map(len, chosen)))

    @shared_property
    def _ranks(self) -> NDArray[np.float32]:
        """The ranker's value at each window of the subset; NaN at the others."""
        ranks, inside = np.full(len(self.labels.sample), np.nan, np.float32), self.labels.within(self.subset)
        ranks[inside] = self._ranker(self._signals, inside)
        return ranks

    @shared_property
    def _calibration(self) -> tuple[float, float]:
        """The slope and offset that turn the ranker's value into a window's log odds (Platt scaling)."""
        windows, weights = self._regression_examples
        offset, slopes = fit_logistic(self._ranks[windows][None], self._is_trend(windows), weights)
        return max(float(slopes[0]), _MIN_SLOPE), offset

    def _monotone_odds(self, windows: Indices) -> NDArray[np.float32]:
        slope, offset = self._calibration
        return self._ranks[windows] * np.float32(slope) + np.float32(offset)

    @shared_property
    def _free(self) -> AdditiveModel:
        config, (windows, weights) = self.labels.history.config, self._regression_examples
        rows = np.array([config.names.index(name) for name in config.channels])
        base = _MONOTONE_SHARE * self._monotone_odds(windows)
        return replace(
            fit_free(self._gather(rows, windows), self._is_trend(windows), weights, base), rows=rows
        )

    @shared_property
    def _ranker(self) -> AdditiveModel:
        trends, others = self.prior_examples
        # A late alert is worth nothing to it, unless that trend gave no other warning.
        event, is_early = self.labels.event[trends], self.labels.lead[trends] >= 0
        trends = trends[is_early | (np.bincount(event, is_early)[event] < _MIN_EARLY_WINDOWS)]
        trends, others = (self._random().permutation(windows) for windows in (trends, others))
        trends = np.sort(trends[:_MAX_EXAMPLES])
        if len(others) > _MAX_EXAMPLES:  # few of them could raise an alert, and a rough fit finds those
            rough = self._fit_ranker(trends[::4], others[: _MAX_EXAMPLES // 4])
            others.sort()  # signals are read several times faster in order
            others = others[np.argpartition(-rough(self._signals, others), _MAX_EXAMPLES)[:_MAX_EXAMPLES]]
        return self._fit_ranker(trends, others)

    def _fit_ranker(self, trends: Indices, others: Indices) -> AdditiveModel:
        """Fit on the loss of alerts. Its runs are the way to each onset, and each stretch with none."""
        labels, others = self.labels, np.sort(others)
        events, stretches, lead = labels.event[trends], labels.stretch_of(others), labels.lead[trends]
        starts, ends = np.diff(events, prepend=-1) != 0, np.diff(events, append=-1) != 0
        ahead = np.maximum(lead, 0) / max(np.maximum(lead[starts], 0).mean(), 1)
        utility = (1 - _LEAD_WEIGHT) * (1 + (lead >= 0)) / 2 + _LEAD_WEIGHT * ahead
        gains = (utility - np.where(ends, 0, np.roll(utility, -1))) / starts.sum()
        # A fold is given the whole history's problem in small, so that its threshold carries over.
        known, config = labels.history.studied.sum(), labels.history.config
        budget = max(
            AlertCurve.joined(labels, self.subset, []).budget, MIN_FALSE_ALERTS * starts.sum() / known
        )
        costs = (np.diff(stretches, append=-1) != 0) * _BUDGET_COST / budget
        rows = np.array([config.names.index(name) for name in config.terms])
        signals = self._gather(rows, np.append(trends, others))
        runs, gains = np.append(-1 - events, stretches), np.append(gains, -costs)
        model = fit_monotone(signals, runs, gains, _RIDGE / known)
        return replace(model, rows=rows[model.rows])


def _fit_trend_line(points: NDArray[Any], posts: NDArray[Any], known: NDArray[Any]) -> tuple[Any, Any]:
    """The ridge regression of log(1 + posts) on the points, and its residuals.

    `known` is the share of each window's next horizon that is known, and `posts` the sum over that share.
    """
    usable = known >= _MIN_FUTURE * known.max()
    logs = np.where(usable, np.log1p(posts / np.maximum(known, 1e-9)), np.nan)
    centre, mean = points[usable].mean(axis=0, dtype=float), logs[usable].mean()
    centred = points[usable] - centre
    gram = centred.T @ centred
    ridge = np.diag(np.diag(gram) / usable.sum() + 1e-9)
    slopes = np.linalg.solve(gram + ridge, centred.T @ (logs[usable] - mean))
    line = np.append(mean - centre @ slopes, slopes)
    return line, np.float32(logs - line[0] - points @ slopes)
