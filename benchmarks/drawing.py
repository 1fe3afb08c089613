"""Saving the charts of the paper scripts."""

from firstsight.pipelines.reports.charts import PALETTE, as_figure, chart


def save(figure, folder, name):
    """As a page that works offline. The pages of a folder share one copy of Plotly."""
    folder.mkdir(parents=True, exist_ok=True)
    figure.write_html(folder / f"{name}.html", include_plotlyjs="directory")


def draw(folder, name, curves, across, up, notes=(), **style):
    """A trace for each ``name: (x, y)``."""
    traces = [
        {"name": title, "x": list(x), "y": list(y), "marker": {"color": PALETTE[at % len(PALETTE)]}} | style
        for at, (title, (x, y)) in enumerate(curves.items())
    ]
    save(
        as_figure(chart(traces, xaxis={"title": across}, yaxis={"title": up}, annotations=list(notes))),
        folder,
        name,
    )
