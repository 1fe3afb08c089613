"""Charts as plain Plotly specifications, which a page draws without Python having built a figure."""

import html
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Chart = dict[str, Any]

# Okabe and Ito's colours, which readers with any kind of colour vision can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")


def chart(traces: Sequence[Any], **layout: Any) -> Chart:
    axis = {"gridcolor": "#ececec", "zerolinecolor": "#d0d0d0", "automargin": True}
    look = {
        "template": {"layout": {"xaxis": axis, "yaxis": axis, "font": {"family": "system-ui, sans-serif"}}},
        "height": 380,
        "margin": {"l": 60, "r": 60, "t": 40, "b": 50},
        "legend": {"orientation": "h", "yanchor": "bottom", "y": 1.02},
    }
    return {"data": list(traces), "layout": look | layout}


def axis(title: str, **options: Any) -> dict[str, Any]:
    return {"title": {"text": title}, **options}


def trace(x: ArrayLike, y: ArrayLike, mode: str = "lines", **options: Any) -> dict[str, Any]:
    return {"x": numbers(x), "y": numbers(y), "mode": mode, **options}


def dashed_line(colour: str, width: int = 2, **position: Any) -> dict[str, Any]:
    """A shape for the layout, such as a threshold. `position` has Plotly's x0, x1, y0, y1, xref and yref."""
    return {"type": "line", "line": {"color": colour, "width": width, "dash": "dash"}, **position}


def as_figure(specification: Chart) -> Any:
    from plotly.graph_objects import Figure

    return Figure(specification)


def label(text: str) -> str:
    """Escape users' text for a chart, because Plotly obeys HTML tags in it."""
    return html.escape(text, quote=False)


def numbers(values: ArrayLike) -> list[float | None]:
    """Short JSON numbers: whole ones exactly, others to four digits, and null for a gap."""
    return [
        (int(value) if value.is_integer() else float(f"{value:.4g}")) if math.isfinite(value) else None
        for value in np.asarray(values, float).tolist()
    ]
