"""An alert's chart: its topic's posts, and under them their running total against the forecast."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from firstsight.pipelines.reports.charts import PALETTE, Chart, chart, label, numbers
from firstsight.pipelines.runtime.settings import format_duration
from firstsight.pipelines.trends.report.excerpts import excerpts
from firstsight.storage.store.inputs import Input

# All of these are judgements of what can be read at a glance.
_OVERLAID = 3  # past trends drawn over an alert
_MOST_BARS = 32  # in a horizon. With more buckets than that, a bar sums several
_FEWEST_BARS = 12  # that are drawn on either side of an alert, however short the horizon
_READ_AFTER = 3  # horizons in which the peak is looked for. An onset is within one
_FADED = 0.5  # a topic is past its peak when its latest posts are under this share of those at the peak
_SIGMAS = 2  # and lower by this many standard deviations of a Poisson count

_INK, _ALERT, _FORECAST = "#33424f", "#c0341d", "rgba(230,159,0,0.35)"


def with_onsets(alerts: pd.DataFrame, model: xr.Dataset, backtest: xr.Dataset | None = None) -> pd.DataFrame:
    """Add ``lead``, from each alert's end to its onset; NaT if neither dataset has one within a horizon."""
    known = [(model["topic"], model["onset"])]
    known += [] if backtest is None else [(backtest["event_topic"], backtest["event_onset"])]
    topics, times = (np.concatenate([part.values for part in parts]) for parts in zip(*known, strict=True))
    bucket = pd.Timedelta(seconds=model.attrs["bin_seconds"])
    pairs = (
        alerts[["topic", "time"]]
        .reset_index(names="row")
        .merge(pd.DataFrame({"topic": topics.astype(object), "onset": times}).dropna(), on="topic")
    )
    leads = (pairs["onset"] - pairs["time"] - bucket).set_axis(pairs["row"]).sort_values(key=abs)
    leads = leads[~leads.index.duplicated() & (abs(leads) <= model.attrs["horizon"] * bucket).to_numpy()]
    return alerts.assign(lead=leads)


@dataclass(frozen=True)
class AlertCharts:
    """The charts of many alerts, kept small: one `template`, whose slots each alert's `values` fill.

    Thousands of alerts share a few past trends, so an alert's ``past`` refers to them by a key of `shared`.

    Attributes:
        looks: The style of each place among an alert's past trends.
        followed: The posts in the horizon after each alert; NaN until it has passed, or if it has a gap.
        faded: Whether each alert's topic is past its peak by the end of its chart.
    """

    template: Chart
    looks: list[dict[str, Any]]
    values: list[dict[str, Any]]
    shared: dict[str, dict[str, Any]]
    followed: NDArray[np.float64]
    faded: NDArray[np.bool_]

    @classmethod
    def of(cls, alerts: pd.DataFrame, scores: Input, counts: Input, model: xr.Dataset) -> Self:
        """The `alerts` come from `with_onsets`."""
        horizon, bucket = model.attrs["horizon"], model.attrs["bin_seconds"] * 1000
        width = -(-horizon // _MOST_BARS)
        pieces, bar = -(-horizon // width), width * bucket
        side = max(pieces, _FEWEST_BARS)
        edges = np.arange(-side, _READ_AFTER * side + 1) * width, np.arange(pieces + 1) * horizon // pieces
        spans = np.concatenate([np.c_[own[:-1], own[1:]] for own in edges])
        posts, after = np.split(excerpts(counts, alerts, spans), [-pieces], axis=1)
        totals = np.pad(after.cumsum(axis=1), ((0, 0), (1, 0)))
        ends = alerts["time"].to_numpy("M8[ms]").astype(np.int64) + bucket
        data_end = counts.dataset["time"].values[-1].astype("M8[ms]").astype(np.int64) + bucket
        shown, faded = _extents(posts, side)

        # The references of an earlier model's alerts are not in this one.
        is_own = ~(alerts["time"] < pd.Timestamp(scores.dataset.attrs.get("applies_from"))).to_numpy()
        values, is_whole = [], not (posts % 1 > 0).any()
        alert: Any
        for row, alert in enumerate(alerts.itertuples()):
            end, tops = int(ends[row]), [posts[row, : shown[row]], totals[row]]
            own = {"start": end - side * bar + bar // 2, "posts": numbers(tops[0]), "total": numbers(tops[1])}
            own |= {"alert": end, "range": [end - side * bar, end + (int(shown[row]) - side) * bar]}
            own |= _forecast(alert, end, horizon * bucket, is_whole) | _onset(alert, end)
            pairs = zip(alert.neighbor_reference.tolist(), alert.neighbor_shift.tolist(), strict=True)
            own["past"] = [
                [reference, end - (model.attrs["window"] + shift) * bucket + bar // 2]
                for reference, shift in list(pairs)[: _OVERLAID * is_own[row]]
                if reference >= 0
            ]
            values.append(own)
        used = {reference for own in values for reference, _ in own["past"]}
        looks = [
            {"mode": "lines", "dx": bar, "line": {"color": colour, "width": 1.3, "dash": "dot"}}
            for colour in (PALETTE[2], PALETTE[3], PALETTE[5])
        ]
        template = _template(bar, horizon * bucket / pieces, is_whole)
        followed = np.where(ends + horizon * bucket <= data_end, totals[:, -1], np.nan)
        return cls(template, looks, values, _past_trends(model, used, width), followed, faded)

    def chart(self, index: int) -> Chart:
        """What report.js does in the page."""
        values = self.values[index]
        filled: Chart = json.loads(
            json.dumps(self.template), object_hook=lambda one: values[one["slot"]] if "slot" in one else one
        )
        for look, (reference, start) in zip(self.looks, values["past"], strict=False):
            filled["data"].append(look | self.shared[str(reference)] | {"x0": start})
        return filled


def _extents(posts: NDArray[np.float64], side: int) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """How many bars each chart has, so that it runs past its forecast and its peak; and whether it faded."""
    bars = side // 4
    means = pd.DataFrame(posts.T).rolling(bars, min_periods=1).mean().to_numpy().T
    recent = np.where(np.isnan(posts), np.nan, means)[:, side - 1 :]
    peaks = np.nan_to_num(recent).argmax(axis=1)
    shown = np.minimum(side + np.maximum(side + side // 4, peaks + side // 2), posts.shape[1])
    # The last bar of live data is only partly filled, so the higher of the last two is the latest level.
    latest = np.array([row[~np.isnan(row)][-2:].max(initial=0) for row in posts])
    peak = recent[np.arange(len(recent)), peaks]
    # Counts vary by their square root, so a fall from three posts to one shows nothing.
    return shown, (latest < _FADED * peak) & ((peak - latest) ** 2 > _SIGMAS**2 * (peak / bars + latest))


def _forecast(alert: Any, end: int, horizon: int, is_whole: bool) -> dict[str, Any]:
    figures = np.array([alert.forecast_low, alert.forecast, alert.forecast_high], float)
    low, median, high = numbers(figures.round() if is_whole else figures)
    stop = end + horizon
    return {"known": median is not None, "x": [end, stop, stop], "cone": [0, low, high], "mid": [0, median]}


def _onset(alert: Any, end: int) -> dict[str, Any]:
    """The real onset if it is known, and else the expected one. Its label faces away from the alert's."""
    is_known = pd.notna(alert.lead)
    wait = alert.lead if is_known else alert.time_to_onset
    onset = end + (0 if pd.isna(wait) else int(wait.total_seconds() * 1000))
    sides = ["right", "left"][:: 1 if onset >= end else -1]
    return {"onset": onset, "word": "onset" if is_known else "expected onset", "a": sides[0], "o": sides[1]}


def _past_trends(model: xr.Dataset, used: set[int], width: int) -> dict[str, dict[str, Any]]:
    topics, onsets, curves = (model[name].values for name in ("topic", "onset", "reference_count"))
    bars = curves.shape[1] // width
    sums = curves[:, : bars * width].reshape(len(curves), bars, width).sum(axis=2)
    return {
        str(at): {"y": numbers(sums[at]), "name": label(f"like {topics[at]}, {spell_day(onsets[at])}")}
        for at in sorted(used)
    }


def spell_day(time: Any) -> str:
    """As in "4 Mar 2024"."""
    return f"{pd.Timestamp(time):%d %b %Y}".lstrip("0")


def _template(bar: int, piece: float, is_whole: bool) -> Chart:
    def slot(name: str) -> dict[str, str]:
        return {"slot": name}

    def mark(time: str, colour: str, dash: str) -> dict[str, Any]:
        place = {"x0": slot(time), "x1": slot(time), "yref": "paper", "y0": 0, "y1": 1}
        return {"type": "line", "line": {"color": colour, "width": 1.5, "dash": dash}, **place}

    def note(text: Any, x: Any, y: float, side: Any, colour: str, **options: Any) -> dict[str, Any]:
        place = {"x": x, "y": y, "yref": "paper", "xanchor": side, "yanchor": "bottom", "showarrow": False}
        return {"text": text, "font": {"color": colour, "size": 12}, **place, **options}

    lower = {"yaxis": "y2", "mode": "lines"}
    forecast = lower | {"x": slot("x"), "visible": slot("known")}
    posts = {"type": "bar", "x0": slot("start"), "dx": bar, "y": slot("posts"), "marker": {"color": _INK}}
    cone = {"y": slot("cone"), "fill": "toself", "fillcolor": _FORECAST, "line": {"width": 0}}
    total = {"x0": slot("alert"), "dx": piece, "y": slot("total"), "line": {"color": _INK, "width": 2.5}}
    median = {"y": slot("mid"), "line": {"color": "#a86f00", "width": 1.6, "dash": "dash"}}
    # With at most five ticks and at least four posts, no tick falls between whole posts.
    whole = {"tickformat": ",d", "autorangeoptions": {"include": 4}} if is_whole else {}
    count = {"rangemode": "tozero", "nticks": 5, "exponentformat": "none", **whole}
    ticks = {"tickangle": 0, "ticks": "outside", "tickcolor": "#d0d0d0"}
    heading = {"xref": "paper", "bgcolor": "white"}
    each = format_duration(pd.Timedelta(milliseconds=bar))
    return chart(
        [
            posts | {"name": "posts"},
            forecast | cone | {"name": "forecast range (80%)", "hoverinfo": "skip"},
            forecast | median | {"name": "forecast"},
            lower | total | {"name": "total since the alert"},
        ],
        height=390,
        margin={"l": 36, "r": 8, "t": 42, "b": 40},
        bargap=0.15,
        xaxis={"type": "date", "anchor": "y2", "range": slot("range"), "showgrid": False, **ticks},
        yaxis=count | {"domain": [0.48, 1]},
        yaxis2=count | {"domain": [0, 0.36]},
        shapes=[mark("alert", _ALERT, "solid"), mark("onset", _INK, "dot")],
        annotations=[
            note("<b>alert</b>", slot("alert"), 1, slot("a"), _ALERT),
            note(slot("word"), slot("onset"), 1, slot("o"), _INK),
            note(f"<b>Posts in each {each}</b>", 0, 1.06, "left", _INK, **heading),
            note("<b>Posts since the alert</b>", 0, 0.37, "left", _INK, **heading),
        ],
    )
