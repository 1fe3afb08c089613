"""The plots of the trends job, as Plotly specifications: for the report, and as figures for notebooks."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from firstsight.pipelines.reports.charts import PALETTE, Chart, as_figure, chart, label, numbers
from firstsight.pipelines.runtime.settings import spell_seconds
from firstsight.pipelines.trends.model.voter import FLOOR
from firstsight.pipelines.trends.report.excerpts import excerpts
from firstsight.pipelines.trends.report.shapes import shapes as find_shapes
from firstsight.pipelines.trends.scan.alerts import alerts as read_alerts
from firstsight.storage.errors import InputError
from firstsight.storage.schemas.trends import BACKTEST, COUNTS, MODEL, SCORES, SHAPES
from firstsight.storage.store.inputs import DatasetLike, Input, open_any

_OVERLAID = 3  # past trends
_LEAST_BEFORE, _AFTER = 60, 30  # buckets round an alert


@dataclass(frozen=True)
class AlertCharts:
    """One chart, and for each alert what changes in each of its traces.

    Thousands of alerts share a few past trends, so a change names those as entries of `shared`.
    """

    template: Chart
    changes: list[list[dict[str, Any]]]
    shared: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, alerts: pd.DataFrame, scores: Input, counts: Input, model: xr.Dataset) -> Self:
        window, bucket = model.attrs["window"], model.attrs["bin_seconds"] * 1000
        offsets = np.arange(-max(window, _LEAST_BEFORE), _AFTER + 1)
        posts, levels = excerpts(counts, "count", alerts, offsets), excerpts(scores, "score", alerts, offsets)
        levels[levels <= FLOOR] = np.nan  # an ordinary window's score would flatten the rest of the line
        times = alerts["time"].to_numpy().astype("M8[ms]").astype(np.int64).tolist()
        # The references of an earlier model's alerts are not in this one.
        overlaid = np.where(
            alerts["time"] < pd.Timestamp(scores.dataset.attrs.get("applies_from")), 0, _OVERLAID
        )
        used: set[int] = set()
        changes = []
        for row, time in enumerate(times):
            start = time + int(offsets[0]) * bucket
            references, shifts = (
                alerts[f"neighbor_{name}"].iat[row][: overlaid[row]] for name in ("reference", "shift")
            )
            used.update(references.tolist())
            changes.append(
                [
                    {"x0": start, "y": numbers(posts[row])},
                    {"x0": start, "y": numbers(levels[row])},
                    {"x": [time], "y": numbers(posts[row, offsets == 0])},
                    *(
                        {"x0": time - (window - 1 + shift) * bucket, "shared": str(reference)}
                        for reference, shift in zip(references.tolist(), shifts.tolist(), strict=True)
                    ),
                ]
            )
        topics, onsets, curves = (model[name].values for name in ("topic", "onset", "reference_count"))
        shared = {
            str(at): {"y": numbers(curves[at]), "name": label(f"{topics[at]}, {str(onsets[at])[:10]}")}
            for at in used
        }
        return cls(_alert_template(bucket, model.attrs["threshold"]), changes, shared)

    def chart(self, index: int) -> Chart:
        traces = [
            trace | change | self.shared.get(change.get("shared", ""), {})
            for trace, change in zip(self.template["data"], self.changes[index], strict=False)
        ]
        return self.template | {
            "data": [{k: v for k, v in trace.items() if k != "shared"} for trace in traces]
        }


def _alert_template(bucket: int, threshold: float) -> Chart:
    line = {"mode": "lines", "dx": bucket}
    past = [
        line | {"yaxis": "y3", "line": {"color": c, "width": 1.3, "dash": "dot"}}
        for c in PALETTE[2:][:_OVERLAID]
    ]
    level = {
        "type": "line",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "yref": "y2",
        "y0": threshold,
        "y1": threshold,
    }
    return chart(
        [
            line | {"name": "posts", "line": {"color": PALETTE[0], "width": 2.2}},
            line
            | {
                "name": "score",
                "yaxis": "y2",
                "mode": "lines+markers",
                "marker": {"color": "#555", "size": 4},
                "showlegend": False,
            },
            {"name": "alert", "mode": "markers", "marker": {"color": PALETTE[1], "size": 11}},
            *past,
        ],
        height=480,
        xaxis={"type": "date", "anchor": "y2", "title": {"text": "UTC"}},
        yaxis={"domain": [0.33, 1], "rangemode": "tozero", "title": {"text": "Posts a bucket"}},
        yaxis2={"domain": [0, 0.25], "zeroline": False, "title": {"text": "Score"}},
        yaxis3={
            "overlaying": "y",
            "side": "right",
            "rangemode": "tozero",
            "showgrid": False,
            "title": {"text": "Posts of past trends (dotted)"},
        },
        shapes=[level | {"line": {"color": PALETTE[1], "width": 1, "dash": "dash"}}],
    )


def shapes_chart(shapes: xr.Dataset) -> Chart:
    seconds = shapes["from_onset"].values / np.timedelta64(1, "s")
    unit, size = _time_unit(np.abs(seconds).max())
    traces = []
    for at, x in enumerate(seconds / size):
        row, colour = shapes.isel(cluster=at), PALETTE[at % len(PALETTE)]
        common = {"legendgroup": str(at), "mode": "lines"}
        name = f"{row['members'].item()} like {label(str(row['typical_topic'].values))}"
        band = np.concatenate([row["shape_low"], row["shape_high"][::-1]])
        traces += [
            common
            | {
                "x": numbers(np.concatenate([x, x[::-1]])),
                "y": numbers(band),
                "fill": "toself",
                "opacity": 0.15,
            }
            | {"fillcolor": colour, "line": {"width": 0}, "showlegend": False, "hoverinfo": "skip"},
            common
            | {"x": numbers(x), "y": numbers(row["shape"].values), "name": name, "line": {"color": colour}},
        ]
    return chart(
        traces,
        xaxis={"title": {"text": f"{unit} from the onset"}},
        yaxis={"title": {"text": "Share of peak"}},
    )


def backtest_chart(backtest: xr.Dataset) -> Chart:
    """Trends caught and mean lead against false alerts. Dotted lines are the envelopes of the sweeps."""
    unit, size = _time_unit(float(backtest["curve_lead"].fillna(0).max()))
    rates, traces = numbers(backtest["rate"].values), []
    for at, detector in enumerate(backtest["detector"].values):
        row = backtest.isel(detector=at)
        for figure, scale, axes in (("tpr", 1, {}), ("lead", size, {"xaxis": "x2", "yaxis": "y2"})):
            for source, dash, width in (("curve", "solid", 2), ("envelope", "dot", 1)):
                traces.append(
                    axes
                    | {"x": rates, "y": numbers(row[f"{source}_{figure}"].values / scale), "mode": "lines"}
                    | {
                        "name": label(str(detector)),
                        "legendgroup": str(at),
                        "showlegend": not axes and width == 2,
                    }
                    | {"line": {"color": PALETTE[at % len(PALETTE)], "dash": dash, "width": width}}
                )
    across = {"type": "log", "dtick": 1, "title": {"text": "False alerts per topic and day"}}
    return chart(
        traces,
        xaxis=across | {"domain": [0, 0.45]},
        xaxis2=across | {"domain": [0.55, 1], "anchor": "y2"},
        yaxis={"title": {"text": "Trends flagged by their onset"}, "tickformat": ".0%", "range": [0, 1.02]},
        yaxis2={"title": {"text": f"Mean lead, {unit}"}, "anchor": "x2", "rangemode": "tozero"},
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
        raise InputError(
            "there are no alerts" + ("" if alert is None else f' with the id or topic "{alert}"')
        )
    row, fitted = rows.nlargest(1, "score"), Input(model, MODEL).dataset
    figure = as_figure(AlertCharts.of(row, Input(scores, SCORES), Input(counts, COUNTS), fitted).chart(0))
    return figure.update_layout(title={"text": label(row["topic"].iloc[0]), "y": 0.98}, margin={"t": 80})


def plot_shapes(shapes: DatasetLike) -> Any:
    """A Plotly figure of the trend shapes, given those or a model."""
    dataset = open_any(shapes)
    return as_figure(
        shapes_chart(
            find_shapes(shapes) if dataset.attrs.get("kind") == MODEL.name else Input(shapes, SHAPES).dataset
        )
    )


def plot_backtest(backtest: DatasetLike) -> Any:
    """A Plotly figure of each detector's curves, from `backtest`."""
    return as_figure(backtest_chart(Input(backtest, BACKTEST).dataset))
