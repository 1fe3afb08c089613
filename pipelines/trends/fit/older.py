"""Windows that outlive their counts. Under ``--keep``, a refit takes them over from the model before it."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from firstsight.pipelines.trends.fit.past.history import History
from firstsight.pipelines.trends.fit.past.sample import count_at, read_lead_ups
from firstsight.pipelines.trends.fit.training import library_size, likeliest
from firstsight.pipelines.trends.model.library import NO_TREND, Library, Windows
from firstsight.pipelines.trends.model.model import OutdatedModelError, References, TrendModel
from firstsight.pipelines.trends.tiles import TOPIC_STRIDE
from firstsight.storage.schemas.trends import MODEL
from firstsight.storage.store.inputs import DatasetLike, Input

log = logging.getLogger(__name__)

Curves = NDArray[np.float32]

_MIN_AGREEMENT = 0.5  # a judgement: late posts change a few counts, and another stream matches few by chance


class Earlier(NamedTuple):
    """The model that a refit succeeds, and the dataset that it was read from."""

    model: TrendModel
    stored: xr.Dataset


def read_earlier(given: DatasetLike, history: History) -> Earlier | None:
    """The earlier model, if its windows are needed and can vote beside those of this history."""
    if history.settings.method == "paper" or not history.counts.dropped_before:
        return None
    stored = Input(given, MODEL).dataset
    try:
        old = TrendModel.read(stored)
    except OutdatedModelError:
        return None
    if not _means_the_same(old, stored.attrs, history):
        log.warning("The earlier model has other signals or trends, so its windows are not kept")
    elif not _is_of_this_stream(old, history):
        log.warning("The earlier model was fitted on other counts, so its windows are not kept")
    else:
        return Earlier(old, stored)
    return None


def _means_the_same(old: TrendModel, attrs: Mapping[str, Any], history: History) -> bool:
    """Whether a model's windows have the signals and the labels of this history's.

    A horizon that was estimated both times may differ, as the refit then keeps the earlier one.
    """
    config, settings = history.config, history.settings
    return (
        not old.paper
        and attrs["outcome"] == history.onsets.source
        and (old.config.channels, old.config.unit) == (config.channels, config.unit)
        and old.bin_seconds == history.counts.clock.seconds
        and old.history == history.curve_length
        and (old.horizon == history.horizon or not (settings.horizon or attrs["settings"].get("horizon")))
    )


def _is_of_this_stream(old: TrendModel, history: History) -> bool:
    """Whether most of a model's windows show the posts that the counts have for that topic and time.

    A model that is older than all the counts can only be known by its topics.
    """
    counts, metric, windows = history.counts, old.scorer.metric, old.scorer.library.windows
    topic = pd.Index(counts.sorted_topics).get_indexer(pd.Index(windows.topics))
    step = np.rint(counts.clock.steps(windows.times)).astype(np.int64)
    inside = np.flatnonzero((step >= counts.start) & (step < counts.stop))
    if not len(inside := inside[counts.known[step[inside]]]):
        return bool(np.mean(topic >= 0) > _MIN_AGREEMENT)
    listed = inside[topic[inside] >= 0]
    keys, first = np.unique(topic[listed] * TOPIC_STRIDE + step[listed], return_index=True)
    posts, at = read_lead_ups(counts, keys, 1, count_at)
    channel = old.config.channels.index("volume_1")
    volumes = windows.points[listed[first], channel] / metric.weights[channel]
    agree = np.isclose(np.exp(volumes) - 0.5, posts[at] / old.config.unit, rtol=1e-3)
    return bool(agree.sum() > _MIN_AGREEMENT * len(inside))


def with_older_windows(
    model: TrendModel, curves: Curves, earlier: Earlier, history: History
) -> tuple[TrendModel, Curves]:
    """Replace the older part of a new model's library by the `earlier` model's windows from that time.

    That part ends at the middle of the counts. Retention has dropped much of the past that its signals read,
    which the earlier model saw whole. The windows that look least like a trend make room.

    Returns:
        The model, and the `curves` of counts that lead up to each of its past trends.
    """
    old, stored = earlier
    own, counts = model.scorer.library, history.counts
    settled = np.datetime64(stored.attrs["period"][1]) - own.burst  # later windows' outcomes were unknown
    cut = min(counts.clock.times(counts.stop // 2), settled)
    first_trend = int(own.trend.max()) + 1
    older = _in_terms_of(model, old, first_trend)
    is_new, is_old = ~_is_before(model, cut), _is_before(old, cut)
    joined = _each_window(lambda a, b: np.concatenate([a[is_new], b[is_old]]), own, older)
    if not (is_trend := joined.trend != NO_TREND).any():
        return model, curves
    kept = likeliest(joined.odds, is_trend, library_size(history))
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
