"""The plots of the trends job, as Plotly specifications: for the report, and as figures for notebooks."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from firstsight.pipelines.reports.charts import PALETTE, Chart, as_figure, axis, chart, label, trace
from firstsight.pipelines.runtime.settings import spell_seconds
from firstsight.pipelines.trends.accuracy import detector_title
from firstsight.pipelines.trends.report.alert_charts import AlertCharts, with_onsets
from firstsight.pipelines.trends.report.shapes import shapes as find_shapes
from firstsight.pipelines.trends.scan.alerts import alerts as read_alerts
from firstsight.storage.errors import InputError
from firstsight.storage.schemas.trends import BACKTEST, COUNTS, MODEL, SCORES, SHAPES
from firstsight.storage.store.inputs import DatasetLike, Input, open_any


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
    gap = max(np.ptp(seconds) / size // 5, 1)
    ticks = np.arange(np.ceil(seconds.min() / size / gap), seconds.max() / size // gap + 1) * gap
    words = [f"{abs(x):,.0f}<br>{'before' if x < 0 else 'after'}" if x else "onset" for x in ticks]
    return chart(
        traces,
        xaxis=axis(f"{unit.capitalize()} from the onset", tickvals=ticks.tolist(), ticktext=words),
        yaxis=axis("Share of the peak", tickformat=".0%", rangemode="tozero"),
    )


def false_alert_unit(backtest: xr.Dataset) -> tuple[float, str]:
    """What turns the backtest's rates per topic and day into rates a day, and for how many topics.

    A backtest of format version 1 does not say how many topics it had.
    """
    if "false_alerts_per_day" not in backtest:
        return 1000, " per 1,000 topics"
    top = backtest.isel(detector=0).sel(bound="high")
    return (top["false_alerts_per_day"] / top["false_alarms"]).item(), ""


def backtest_panels(backtest: xr.Dataset, envelopes: bool = False) -> tuple[Chart, Chart]:
    """Trends caught, and mean lead, against false alerts. `envelopes` adds the best of each sweep, dotted."""
    unit, size = _time_unit(float(backtest["curve_lead"].fillna(0).max()))
    topics, scope = false_alert_unit(backtest)

    def panel(figure: str, scale: float, yaxis: dict[str, Any]) -> Chart:
        traces, x = [], backtest["rate"] * topics
        for at, detector in enumerate(backtest["detector"].values):
            row, name = backtest.isel(detector=at), label(detector_title(str(detector)))
            dash = "solid" if at < len(PALETTE) else "dash"
            line = {"color": PALETTE[at % len(PALETTE)], "dash": dash, "width": 1.5 if at else 3.5}
            traces.append(trace(x, row[f"curve_{figure}"] / scale, line=line, name=name, legendgroup=name))
            if envelopes:
                best = {"line": line | {"dash": "dot", "width": 1}, "name": f"{name}, at best"}
                traces.append(trace(x, row[f"envelope_{figure}"] / scale, legendgroup=name) | best)
        rate = axis(f"False alerts a day{scope}", type="log", dtick=1, exponentformat="none")
        return chart(traces, xaxis=rate, yaxis=yaxis)

    return (
        panel("tpr", 1, axis("Trends flagged in time", tickformat=".0%", range=[0, 1.02])),
        panel("lead", size, axis(f"Mean lead in {unit}", rangemode="tozero")),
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
    """A Plotly figure of one alert: its posts, its forecast and the past trends that it looks like.

    Args:
        alert: An alert's id, or a story's id or a topic for its highest alert. By default, the highest.
    """
    rows = stored_alerts(scores)
    if alert is not None:
        rows = rows[(rows[["id", "story", "topic"]] == alert).any(axis=1)]
    if not len(rows):
        which = "" if alert is None else f' with the id or topic "{alert}"'
        raise InputError(f"there are no alerts{which}")
    fitted = Input(model, MODEL).dataset
    row = with_onsets(rows.nlargest(1, "score"), fitted)
    figure = as_figure(AlertCharts.of(row, Input(scores, SCORES), Input(counts, COUNTS), fitted).chart(0))
    title, legend = {"text": label(row["topic"].iloc[0]), "y": 0.98}, {"y": 1.1}
    return figure.update_layout(title=title, legend=legend, height=520, margin={"t": 120})


def plot_shapes(shapes: DatasetLike) -> Any:
    """A Plotly figure of the trend shapes, given those or a model."""
    is_model = open_any(shapes).attrs.get("kind") == MODEL.name
    return as_figure(shapes_chart(find_shapes(shapes) if is_model else Input(shapes, SHAPES).dataset))


def plot_backtest(backtest: DatasetLike) -> Any:
    """A Plotly figure of each detector's curves, from `backtest`."""
    left, right = backtest_panels(Input(backtest, BACKTEST).dataset, envelopes=True)
    moved, rate = {"xaxis": "x2", "yaxis": "y2", "showlegend": False}, left["layout"]["xaxis"]
    both = chart(
        [*left["data"], *(line | moved for line in right["data"])],
        xaxis=rate | {"domain": [0, 0.45]},
        xaxis2=rate | {"domain": [0.55, 1], "anchor": "y2"},
        yaxis=left["layout"]["yaxis"],
        yaxis2=right["layout"]["yaxis"] | {"anchor": "x2"},
    )
    return as_figure(both)
