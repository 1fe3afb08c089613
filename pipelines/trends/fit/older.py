"""Windows that outlive their counts. Under ``--keep``, a refit takes them over from the model before it."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.pipelines.trends.fit.past.history import History
from firstsight.pipelines.trends.fit.training import library_size
from firstsight.pipelines.trends.model.library import NO_TREND, Library, Windows
from firstsight.pipelines.trends.model.model import OutdatedModelError, References, TrendModel
from firstsight.storage.schemas.trends import MODEL
from firstsight.storage.store.inputs import DatasetLike, Input

log = logging.getLogger(__name__)

Curves = NDArray[np.float32]


def with_older_windows(
    model: TrendModel, curves: Curves, earlier: DatasetLike, history: History
) -> tuple[TrendModel, Curves]:
    """Replace the older part of a new model's library by the `earlier` model's windows from that time.

    That part ends at the middle of the counts. Retention has dropped much of the past that its signals read,
    which the earlier model saw whole. The windows that look least like a trend make room.

    Returns:
        The model, and the `curves` of counts that lead up to each of its past trends.
    """
    try:
        old, stored = TrendModel.read(earlier), Input(earlier, MODEL).dataset
    except OutdatedModelError:
        return model, curves
    if _meaning(old, stored.attrs["outcome"]) != _meaning(model, history.onsets.source):
        log.warning("The earlier model has other signals or trends, so its windows are not kept")
        return model, curves

    own, counts = model.scorer.library, history.counts
    settled = np.datetime64(stored.attrs["period"][1]) - own.burst  # later windows' outcomes were unknown
    cut = min(counts.clock.times(counts.stop // 2), settled)
    first_trend = int(own.trend.max()) + 1
    older = _in_terms_of(model, old, first_trend)
    is_new, is_old = ~_is_before(model, cut), _is_before(old, cut)
    joined = _each_window(lambda a, b: np.concatenate([a[is_new], b[is_old]]), own, older)
    if not (is_trend := joined.trend != NO_TREND).any():
        return model, curves
    odds = joined.odds.copy()
    odds[np.where(is_trend, odds, -np.inf).argmax()] = np.inf  # an alert needs a trend to name
    kept = np.argsort(-odds, kind="stable")[: library_size(history)]
    kept = kept[np.lexsort((kept, joined.trend[kept], ~is_trend[kept]))]
    library = _each_window(lambda column: column[kept], joined)

    renumbered = old.references._replace(trend=old.references.trend + first_trend)
    references = References(*map(np.concatenate, zip(model.references, renumbered, strict=True)))
    named = np.isin(references.trend, library.trend)
    log.info("Kept %s windows from before %s", f"{np.count_nonzero(kept >= is_new.sum()):,}", cut)
    return (
        replace(
            model,
            scorer=replace(model.scorer, library=library),
            references=References._make(column[named] for column in references),
        ),
        np.concatenate([curves, stored["reference_count"].values])[named],
    )


def _is_before(model: TrendModel, time: np.datetime64) -> NDArray[np.bool_]:
    """A mask of the library's windows before a time. A trend's windows all go by its onset."""
    library, references = model.scorer.library, model.references
    by_onset = np.isin(library.trend, references.trend[references.onsets < time])
    return np.where(library.trend == NO_TREND, library.windows.times < time, by_onset)


def _meaning(model: TrendModel, outcome: str) -> tuple[Any, ...]:
    """What must be the same for two models' windows to vote side by side."""
    config = model.config
    return (
        outcome,
        config.channels,
        config.unit,
        model.bin_seconds,
        model.horizon,
        model.history,
        not model.paper,
    )


def _in_terms_of(model: TrendModel, old: TrendModel, first_trend: int) -> Library:
    """The old library in the new metric, with residuals from the new linear forecast."""
    library, line = old.scorer.library, model.scorer.library.trend_line
    points = library.windows.points * (model.scorer.metric.weights / old.scorer.metric.weights)
    outcomes = library.residual + library.trend_line[0] + library.windows.points @ library.trend_line[1:]
    return replace(
        library,
        windows=library.windows._replace(points=points),
        trend=np.where(library.trend == NO_TREND, NO_TREND, library.trend + first_trend).astype(np.int32),
        residual=(outcomes - line[0] - points @ line[1:]).astype(np.float32),
    )


def _each_window(function: Any, *libraries: Library) -> Library:
    """The first library, with a function of all the libraries' arrays in place of each of its own."""
    arrays = {name: function(*(getattr(one, name) for one in libraries)) for name in Library.COLUMNS}
    return replace(
        libraries[0], windows=Windows(*map(function, *(one.windows for one in libraries))), **arrays
    )
