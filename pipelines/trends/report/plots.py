"""The plots of the trends job, as Plotly specifications: for the report, and as figures for notebooks."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from firstsight.pipelines.reports.charts import (
    PALETTE,
    Chart,
    as_figure,
    axis,
    chart,
    dashed_line,
    label,
    numbers,
    trace,
)
from firstsight.pipelines.runtime.settings import spell_seconds
from firstsight.pipelines.trends.model.signals import NOTABLE
from firstsight.pipelines.trends.report.excerpts import excerpts
from firstsight.pipelines.trends.report.shapes import shapes as find_shapes
from firstsight.pipelines.trends.scan.alerts import alerts as read_alerts
from firstsight.storage.errors import InputError
from firstsight.storage.schemas.trends import BACKTEST, COUNTS, MODEL, SCORES, SHAPES
from firstsight.storage.store.inputs import DatasetLike, Input, open_any

_OVERLAID = 3  # past trends drawn over an alert; more would clutter the chart
_MIN_BEFORE, _AFTER = 60, 30  # buckets shown around an alert; a judgement


@dataclass(frozen=True)
class AlertCharts:
    """The charts of many alerts, kept small: one `template`, and each alert's `changes` to its traces.

    Thousands of alerts share a few past trends, so a change refers to those by their key in `shared`.
    """

    template: Chart
    changes: list[list[dict[str, Any]]]
    shared: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, alerts: pd.DataFrame, scores: Input, counts: Input, model: xr.Dataset) -> Self:
        window, bucket = model.attrs["window"], model.attrs["bin_seconds"] * 1000
        offsets = np.arange(-max(window, _MIN_BEFORE), _AFTER + 1)
        posts, levels = excerpts(counts, "count", alerts, offsets), excerpts(scores, "score", alerts, offsets)
        levels[levels <= NOTABLE] = np.nan  # an ordinary window's score would flatten the rest of the line
        times = alerts["time"].to_numpy().astype("M8[ms]").astype(np.int64).tolist()
        # The references of an earlier model's alerts are not in this one.
        earlier = alerts["time"] < pd.Timestamp(scores.dataset.attrs.get("applies_from"))
        overlaid = np.where(earlier, 0, _OVERLAID)
        used: set[int] = set()
        changes = []
        for row, time in enumerate(times):
            start = time + int(offsets[0]) * bucket
            references = alerts["neighbor_reference"].iat[row][: overlaid[row]]
            references = references[references >= 0].tolist()
            shifts = alerts["neighbor_shift"].iat[row].tolist()
            used.update(references)
            past = [
                {"x0": time - (window - 1 + shift) * bucket, "shared": str(reference)}
                for reference, shift in zip(references, shifts, strict=False)
            ]
            lines = [{"x0": start, "y": numbers(values[row])} for values in (posts, levels)]
            changes.append([*lines, {"x": [time], "y": numbers(posts[row, offsets == 0])}, *past])
        topics, onsets, curves = (model[name].values for name in ("topic", "onset", "reference_count"))
        shared = {
            str(at): {"y": numbers(curves[at]), "name": label(f"{topics[at]}, {str(onsets[at])[:10]}")}
            for at in used
        }
        return cls(_alert_template(bucket, model.attrs["threshold"]), changes, shared)

    def chart(self, index: int) -> Chart:
        traces = [
            look | change for look, change in zip(self.template["data"], self.changes[index], strict=False)
        ]
        for one in traces:
            one |= self.shared.get(one.pop("shared", ""), {})
        return self.template | {"data": traces}


def _alert_template(bucket: int, threshold: float) -> Chart:
    line = {"mode": "lines", "dx": bucket}
    posts = line | {"name": "posts", "line": {"color": PALETTE[0], "width": 2.2}}
    dots = {"mode": "lines+markers", "marker": {"color": "#555", "size": 4}}
    score = line | dots | {"name": "score", "yaxis": "y2", "showlegend": False}
    alert = {"name": "alert", "mode": "markers", "marker": {"color": PALETTE[1], "size": 11}}
    past = [
        line | {"yaxis": "y3", "line": {"color": colour, "width": 1.3, "dash": "dot"}}
        for colour in PALETTE[2:][:_OVERLAID]
    ]
    right = {"overlaying": "y", "side": "right", "showgrid": False}
    return chart(
        [posts, score, alert, *past],
        height=480,
        xaxis=axis("UTC", type="date", anchor="y2"),
        yaxis=axis("Posts a bucket", domain=[0.33, 1], rangemode="tozero"),
        yaxis2=axis("Score", domain=[0, 0.25], zeroline=False),
        yaxis3=axis("Posts of past trends (dotted)", rangemode="tozero", **right),
        shapes=[dashed_line(PALETTE[1], 1, xref="paper", x0=0, x1=1, yref="y2", y0=threshold, y1=threshold)],
    )


def shapes_chart(shapes: xr.Dataset) -> Chart:
    """Each cluster's median shape, in a band between its quartiles."""
    seconds = shapes["from_onset"].values / np.timedelta64(1, "s")
    unit, size = _time_unit(np.abs(seconds).max())
    shading = {"fill": "toself", "opacity": 0.15, "showlegend": False, "hoverinfo": "skip"}
    traces = []
    for at, x in enumerate(seconds / size):
        row, colour = shapes.isel(cluster=at), PALETTE[at % len(PALETTE)]
        name = f"{row['members'].item()} like {label(str(row['typical_topic'].values))}"
        outline = np.append(x, x[::-1]), np.append(row["shape_low"], row["shape_high"][::-1])
        traces += [
            trace(*outline, legendgroup=str(at), fillcolor=colour, line={"width": 0}) | shading,
            trace(x, row["shape"], legendgroup=str(at), name=name, line={"color": colour}),
        ]
    return chart(traces, xaxis=axis(f"{unit} from the onset"), yaxis=axis("Share of peak"))


def backtest_chart(backtest: xr.Dataset) -> Chart:
    """Trends caught and mean lead against false alerts. Dotted lines are the envelopes of the sweeps."""
    unit, size = _time_unit(float(backtest["curve_lead"].fillna(0).max()))
    traces = []
    for at, detector in enumerate(backtest["detector"].values):
        row, legend = backtest.isel(detector=at), {"name": label(str(detector)), "legendgroup": str(at)}
        for figure, scale, panel in (("tpr", 1, {}), ("lead", size, {"xaxis": "x2", "yaxis": "y2"})):
            for source, dash, width in (("curve", "solid", 2), ("envelope", "dot", 1)):
                line = {"color": PALETTE[at % len(PALETTE)], "dash": dash, "width": width}
                values, listed = row[f"{source}_{figure}"] / scale, (source, figure) == ("curve", "tpr")
                traces.append(trace(backtest["rate"], values, line=line, showlegend=listed) | legend | panel)
    rate = axis("False alerts per topic and day", type="log", dtick=1)
    return chart(
        traces,
        xaxis=rate | {"domain": [0, 0.45]},
        xaxis2=rate | {"domain": [0.55, 1], "anchor": "y2"},
        yaxis=axis("Trends flagged by their onset", tickformat=".0%", range=[0, 1.02]),
        yaxis2=axis(f"Mean lead, {unit}", anchor="x2", rangemode="tozero"),
    )


def _time_unit(seconds: float) -> tuple[str, int]:
    units = {"d": ("days", 86_400), "h": ("hours", 3600), "min": ("minutes", 60), "s": ("seconds", 1)}
    return units[spell_seconds(seconds).split()[1]]


def stored_alerts(scores: DatasetLike, since: Any = None) -> pd.DataFrame:
    """The alerts with their past trends, which only a store holds."""
    rows = read_alerts(scores, since)
    if "neighbor_reference" not in rows:
        raise InputError(
            "these scores are not in a store, so their alerts are not explained: scan with an out"
        )
    return rows


def plot_alert(scores: DatasetLike, counts: DatasetLike, model: DatasetLike, alert: str | None = None) -> Any:
    """A Plotly figure of one alert: its series, its score and the past trends that voted most.

    Args:
        alert: An alert's id, or a topic for its highest alert. By default, the highest of all.
    """
    rows = stored_alerts(scores)
    if alert is not None:
        rows = rows[(rows["id"] == alert) | (rows["topic"] == alert)]
    if not len(rows):
        which = "" if alert is None else f' with the id or topic "{alert}"'
        raise InputError(f"there are no alerts{which}")
    row, fitted = rows.nlargest(1, "score"), Input(model, MODEL).dataset
    figure = as_figure(AlertCharts.of(row, Input(scores, SCORES), Input(counts, COUNTS), fitted).chart(0))
    return figure.update_layout(title={"text": label(row["topic"].iloc[0]), "y": 0.98}, margin={"t": 80})


def plot_shapes(shapes: DatasetLike) -> Any:
    """A Plotly figure of the trend shapes, given those or a model."""
    is_model = open_any(shapes).attrs.get("kind") == MODEL.name
    return as_figure(shapes_chart(find_shapes(shapes) if is_model else Input(shapes, SHAPES).dataset))


def plot_backtest(backtest: DatasetLike) -> Any:
    """A Plotly figure of each detector's curves, from `backtest`."""
    return as_figure(backtest_chart(Input(backtest, BACKTEST).dataset))
