"""From counts to what a model sees of each window: its signals, and how unexpected it is.

A window is a topic at a bucket in which it has a post, with all its past.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.kernels.trends.signals import SPAN_SIGNALS, describe, surprise
from firstsight.pipelines.trends.tiles import TOPIC_STRIDE, Cells
from firstsight.storage.schemas.trends import AUTHOR_SPANS

SPANS = (1, 3, 8, 24, 64)
"""The numbers of buckets that signals sum over: a judgement, each about three times the last."""

FLOOR = -10.0
"""The score of a window that does just what was expected of it, and the lowest there is."""

NOTABLE = -6.0
"""The lowest threshold: odds of 1 in 400. A window whose ceiling is under it just gets that as its score."""

_EVIDENCE_WEIGHT = 2.2  # the slope of the ceiling on a score; a judgement, checked on generated cycles
_TEXT_WEIGHT = 2  # the evidence of texts counts double, as the outlets of a real story share some headlines
_CONTEXT = ("usual", "usual_lately", "yesterday", "last_week")
_CONTEXT_SPAN = SPANS[-2]


@dataclass(frozen=True)
class SignalConfig:
    """How counts become signals.

    Attributes:
        baseline: Buckets that a topic's usual level is taken over.
        unit: What counts as one post: 1, unless the counts are fractions.
        cycles: Periods, in buckets, at which a topic may repeat itself.
        window: No signal sums over more buckets than this.
        authors: Whether the counts know their authors.
        texts: Whether past trends brought new texts, so that copies of one text are no evidence of a trend.
    """

    baseline: int
    unit: float = 1.0
    cycles: tuple[int, ...] = ()
    window: int = SPANS[-1]
    authors: bool = False
    texts: bool = False

    @cached_property
    def spans(self) -> tuple[int, ...]:
        return (*(span for span in SPANS if span < self.window), self.window)

    @property
    def look_back(self) -> int:
        """How many buckets before a window its signals and its evidence read."""
        width = max(self.window, _CONTEXT_SPAN)
        return max(self.baseline, width, *self.cycles) + width

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The rows of `signals`."""
        own = [*(f"{kind}_{span}" for kind in SPAN_SIGNALS for span in self.spans), *_CONTEXT]
        if not self.authors:
            return tuple(own)
        distinct = (f"distinct_{kind}_{span}" for kind in ("volume", "rise") for span in AUTHOR_SPANS)
        return (*own, *(f"authors_{name}" for name in own), *distinct, "texts_volume")

    @property
    def terms(self) -> list[str]:
        """The signals that the prior may use: those of which more means more activity."""
        return [name for name in self.names if not name.endswith(_CONTEXT)]

    @property
    def channels(self) -> list[str]:
        """The signals that neighbours are compared on: the logarithms of plain counts."""
        return [name for name in self.names if "volume" in name or name.endswith(_CONTEXT)]

    def signals(self, cells: Cells, keys: NDArray[Any], rows: Any = slice(None)) -> NDArray[np.float32]:
        """(signal, window), for the windows at some rising flat indices. Only the given `rows` are sure.

        Those named ``authors_*`` count the authors who took the topic up, and ``distinct_*`` all who used it.
        """
        cells, size = (
            cells.of_topics(keys // TOPIC_STRIDE),
            len(SPAN_SIGNALS) * len(self.spans) + len(_CONTEXT),
        )
        signals, wanted = np.empty((len(self.names), len(keys)), np.float32), np.zeros(len(self.names), bool)
        wanted[rows] = True
        self._describe(cells, keys, "count", wanted[:size], signals[:size])
        if self.authors:
            usual = self._describe(cells, keys, "authors", wanted[size : 2 * size], signals[size : 2 * size])
            distinct, expected = (
                self.distinct_authors(cells, keys) + 0.5,
                usual * np.c_[list(AUTHOR_SPANS)] + 0.5,
            )
            texts = cells.sums(keys, _CONTEXT_SPAN, "texts") + 0.5
            np.log(
                np.vstack([distinct, distinct / expected, texts], dtype=np.float32), out=signals[2 * size :]
            )
        return signals

    def distinct_authors(self, cells: Cells, keys: NDArray[Any]) -> NDArray[np.float64]:
        """(span, window): the distinct authors over each of AUTHOR_SPANS.

        The stored figure is 0 where it is unknown or there is no post, and saturates. Those who took
        the topic up then stand in.
        """
        at = cells.index.searchsorted(keys, "right") - 1
        stored = cells.columns["recent_authors"][at].T * (cells.index[at] == keys)
        return np.asarray(np.maximum(stored, [cells.sums(keys, span, "authors") for span in AUTHOR_SPANS]))

    def evidence(self, cells: Cells, keys: NDArray[Any]) -> NDArray[np.float32]:
        """The kernel `surprise`, of new authors where they are known, since one busy account adds only one.

        Where trends bring new texts, those are needed too, since copies of one text add only one.
        """
        cycles, unlimited = np.array(self.cycles, int), np.full(len(keys), np.inf, np.float32)
        found = surprise(
            *self._arguments(cells, keys, "authors" if self.authors else "count"), cycles, unlimited
        )
        if self.texts:
            texts = surprise(*self._arguments(cells, keys, "texts"), cycles, found[0] / _TEXT_WEIGHT)
            found = np.minimum(found, _TEXT_WEIGHT * texts)
        return np.asarray(found)

    def ages(self, cells: Cells, keys: NDArray[Any]) -> NDArray[np.int64]:
        """How many buckets of each window's look-back are known."""
        return cells.buckets(keys, self.look_back)

    def _arguments(self, cells: Cells, keys: NDArray[Any], name: str) -> tuple[Any, ...]:
        values, steps = cells.columns[name] / self.unit, keys % TOPIC_STRIDE - cells.origin
        return cells.index, values, cells.seen, keys, steps, np.array(self.spans), self.baseline

    def _describe(
        self, cells: Cells, keys: NDArray[Any], name: str, wanted: NDArray[np.bool_], signals: NDArray[Any]
    ) -> NDArray[np.float64]:
        """Fill in the signals of one column, and return its usual level."""
        day, week = (*self.cycles[:1], 0)[0], (0, *self.cycles)[-1]
        shape, by_context = (len(SPAN_SIGNALS), len(self.spans)), signals[-len(_CONTEXT) :]
        by_span = signals[: -len(_CONTEXT)].reshape(*shape, len(keys))
        mask = wanted[: -len(_CONTEXT)].reshape(shape)
        describe(*self._arguments(cells, keys, name), day=day, wanted=mask, signals=by_span)
        before = keys - _CONTEXT_SPAN
        usual = cells.usual(before, self.baseline, name)
        context = [usual, cells.usual(before, max(self.baseline // 4, 1), name)]
        for lag in (day, week):
            known = cells.buckets(keys - lag, _CONTEXT_SPAN if lag else 0)
            context.append(
                np.divide(cells.sums(keys - lag, _CONTEXT_SPAN, name), known, usual.copy(), where=known > 0)
            )
        by_context[:] = np.array(context) * (_CONTEXT_SPAN / self.unit) + 0.5
        np.log(by_context, out=by_context)
        return usual


def ceiling(evidence: NDArray[Any]) -> NDArray[np.float32]:
    """The highest score that so much evidence allows. It keeps constants and cycles quiet, however busy."""
    return np.asarray(FLOOR + _EVIDENCE_WEIGHT * evidence, np.float32)


def is_notable(evidence: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each window of (2, window) evidence could alert at some threshold."""
    return np.asarray(ceiling(evidence[0]) > NOTABLE)
