"""The plots of the images job, as Plotly specifications: for the report, and as figures for notebooks."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.evaluate import evaluate
from firstsight.pipelines.images.report.survey import Survey
from firstsight.pipelines.images.search import name_space
from firstsight.pipelines.reports.charts import PALETTE, Chart, as_figure, chart, label, numbers
from firstsight.storage.errors import InputError
from firstsight.storage.schemas.images import CLUSTERS, PREDICTIONS
from firstsight.storage.store.inputs import DatasetLike, Input

_BLUE, _RED, _, _, _YELLOW, _, _GREY = PALETTE
_MOST_WORDS = 60
_MOST_CLASSES = 24
_LONGEST_NAME = 24
_BINS = 60


def plot_map(predictions: DatasetLike, clusters: DatasetLike | None = None) -> Any:
    """A sample of the images and the class names in two dimensions, with the groups of `discover` marked."""
    source = Input(predictions, PREDICTIONS)
    groups = None if clusters is None else Input(clusters, CLUSTERS).dataset
    return as_figure(map_chart(Survey.of(source), source, groups))


def plot_novelty(predictions: DatasetLike) -> Any:
    """The distribution of novelty, with the threshold."""
    return as_figure(novelty_chart(Survey.of(Input(predictions, PREDICTIONS), mapped=False)))


def plot_curve(predictions: DatasetLike) -> Any:
    """Unseen against seen accuracy as the threshold moves. It needs true labels."""
    return as_figure(curve_chart(evaluate(predictions)))


def plot_confusions(predictions: DatasetLike) -> Any:
    """The labels that the images of each true class were given."""
    source = Input(predictions, PREDICTIONS)
    if not (survey := Survey.of(source, mapped=False)).has_truth:
        raise InputError(
            f"{source.name} has no true labels: ingest the images with labels, and predict again"
        )
    return as_figure(confusions_chart(survey))


def map_chart(survey: Survey, predictions: Input, clusters: xr.Dataset | None) -> Chart:
    names, vectors, middle = name_space(predictions)
    given, sample = survey.pairs.groupby("label")["size"].sum(), survey.sample
    is_seen = np.arange(len(names)) < len(survey.seen)
    shown = np.lexsort((-given.reindex(names, fill_value=0).to_numpy(), is_seen))[:_MOST_WORDS]
    places = _flatten(unit(np.vstack([survey.embedding, vectors[shown]]) - middle))

    group = pd.Series(0, sample.index)
    if clusters is not None:
        group[:] = clusters["image_cluster"].to_series().reindex(sample["image"], fill_value=0).to_numpy()
    notes = np.array(
        [
            "<br>".join(
                label(line)
                for line in (
                    image,
                    f"labelled {name}",
                    survey.has_truth and truth and f"truly {truth}",
                    number and f"group {number}",
                )
                if line
            )
            for image, name, truth, number in zip(
                sample["image"], sample["label"], sample["true_label"], group, strict=True
            )
        ]
    )
    kinds: dict[str, dict[str, Any]] = {
        "Seen": {"color": _BLUE, "opacity": 0.45},
        "Novel, named": {"color": _RED},
        "Novel, unknown": {"color": _GREY, "symbol": "x"},
        "In a new group": {"color": _YELLOW, "symbol": "square", "line": {"color": _GREY, "width": 1}},
    }
    novel = sample["is_novel"]
    kind = np.select([group > 0, novel & sample["label"].isin(survey.unseen), novel], [3, 1, 2])
    traces = [
        {
            **_points(places[rows]),
            "name": name,
            "mode": "markers",
            "marker": {"size": 6, "opacity": 0.75} | look,
            "hovertext": notes[rows].tolist(),
        }
        for at, (name, look) in enumerate(kinds.items())
        if len(rows := np.flatnonzero(kind == at))
    ]
    sides = _text_sides(places, [names[at] for at in shown])
    for name, side, symbol in (("Seen name", True, "diamond"), ("Unseen name", False, "star")):
        if len(rows := np.flatnonzero(is_seen[shown] == side)):
            traces.append(
                {
                    **_points(places[len(sample) + rows]),
                    "name": name,
                    "mode": "markers+text",
                    "marker": {"color": "black", "symbol": symbol, "size": 9 if side else 14},
                    "text": [_short(names[at]) for at in shown[rows]],
                    "textposition": [sides[at] for at in rows],
                    "textfont": {
                        "color": "black",
                        "size": 13,
                        "weight": 500 if side else 800,
                        "shadow": "auto",
                    },
                }
            )
    return chart(traces, height=600, xaxis={"visible": False}, yaxis={"visible": False})


def novelty_chart(survey: Survey) -> Chart:
    # A few far outliers would squeeze the rest into one bar, so the outer bars hold them.
    low, high = np.quantile(survey.novelty, [0.001, 0.999])
    low, high = min(low, survey.threshold), max(high, survey.threshold)
    edges = np.histogram_bin_edges(
        [], int(np.clip(1.5 * len(survey.novelty) ** 0.5, 5, _BINS)), (float(low), float(high))
    )
    kinds = [("No true label", _GREY), ("Of seen classes", _BLUE), ("Of other classes", _RED)]
    truly = survey.truly * survey.has_truth
    bars = [
        {
            "type": "bar",
            "name": name if survey.has_truth else "Images",
            "x0": float(edges[:2].mean()),
            "dx": float(edges[1] - edges[0]),
            "y": numbers(np.histogram(own.clip(edges[0], edges[-1]), edges)[0]),
            "marker": {"color": colour if survey.has_truth else _BLUE, "opacity": 0.6},
        }
        for at, (name, colour) in enumerate(kinds)
        if len(own := survey.novelty[truly == at].astype(float))
    ]
    line = {"type": "line", "x0": survey.threshold, "x1": survey.threshold, "yref": "paper", "y0": 0, "y1": 1}
    note = {"x": survey.threshold, "yref": "paper", "y": 1, "text": " flagged →", "xanchor": "left"}
    return chart(
        bars,
        barmode="overlay",
        bargap=0,
        shapes=[line | {"line": {"color": _GREY, "dash": "dash"}}],
        annotations=[note | {"showarrow": False}],
        xaxis={"title": {"text": "Novelty"}},
        yaxis={"title": {"text": "Images"}},
    )


def curve_chart(evaluation: xr.Dataset) -> Chart:
    def trace(seen: str, unseen: str, **look: Any) -> dict[str, Any]:
        x, y = (numbers(np.atleast_1d(evaluation[name].values)) for name in (seen, unseen))
        return {"x": x, "y": y, **look}

    share = {"tickformat": ".0%", "range": [0, 1.02]}
    return chart(
        [
            trace("curve_seen", "curve_unseen", name="Any threshold", mode="lines", line={"color": _BLUE}),
            trace(
                "seen_accuracy",
                "unseen_accuracy",
                name="The model's",
                mode="markers",
                marker={"color": _RED, "size": 11},
            ),
        ],
        xaxis=share | {"title": {"text": "Seen accuracy"}},
        yaxis=share | {"title": {"text": "Unseen accuracy"}},
    )


def confusions_chart(survey: Survey) -> Chart:
    """With many classes, it has the unseen ones and then those with the most images labelled wrong."""
    pairs = survey.pairs[survey.pairs["true_label"] != ""]
    wrong = (pairs["size"] * (pairs["true_label"] != pairs["label"])).groupby(pairs["true_label"]).sum()
    seen, unseen = set(survey.seen), set(survey.unseen)
    chosen = sorted(wrong.index, key=lambda name: (name not in unseen, -wrong[name]))[:_MOST_CLASSES]
    rows = sorted(chosen, key=lambda name: (name not in unseen, name not in seen, name))
    counts = (
        pairs[pairs["true_label"].isin(rows)].pivot_table("size", "true_label", "label", "sum", 0).loc[rows]
    )
    known = [name for name in rows if name in seen or name in unseen]
    columns = list(dict.fromkeys([*known, *counts.sum().nlargest(_MOST_CLASSES).index]))[: _MOST_CLASSES + 6]
    shares = counts.reindex(columns=columns, fill_value=0).div(counts.sum(axis=1), axis=0).to_numpy()

    def axis(names: list[str], title: str) -> dict[str, Any]:
        ticks = [f"<b>{_short(name)}</b>" if name in unseen else _short(name) for name in names]
        return {
            "tickvals": list(range(len(names))),
            "ticktext": ticks,
            "title": {"text": title, "standoff": 14},
            "showgrid": False,
            "zeroline": False,
        }

    cells = {
        "type": "heatmap",
        "z": [numbers(row) for row in shares],
        "text": [[f"{share:.0%}" if share >= 0.005 else "" for share in row] for row in shares],
        "texttemplate": "%{text}",
        "hovertext": [
            [
                label(f"{share:.1%} of {truth} labelled {name}")
                for name, share in zip(columns, row, strict=True)
            ]
            for truth, row in zip(rows, shares, strict=True)
        ],
        "hoverinfo": "text",
        "colorscale": [[0, "white"], [1, _BLUE]],
        "zmin": 0,
        "zmax": 1,
        "showscale": False,
    }
    upside_down = axis(rows, "True class") | {"autorange": "reversed"}
    return chart([cells], height=170 + 26 * len(rows), xaxis=axis(columns, "Label given"), yaxis=upside_down)


def _flatten(points: Array) -> Array:
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    # t-SNE's threads spin while they wait, which on a busy machine takes many times longer than one.
    with threadpool_limits(1):
        reduced = PCA(min(50, *points.shape), random_state=0).fit_transform(points)
        reduced = np.pad(reduced, [(0, 0), (0, 1)])  # t-SNE starts from two components
        layout = TSNE(perplexity=min(30, len(points) / 3), max_iter=400, angle=0.8, random_state=0)
        return np.asarray(layout.fit_transform(reduced))


def _text_sides(places: Array, words: list[str]) -> list[str]:
    """The side of its mark where each word covers the fewest others. The words have the last places."""
    marks = (places / np.maximum(np.ptp(places, axis=0), 1e-9) * [1100, 480])[-len(words) :]  # about pixels
    taken, sides = [(*mark, 5, 5) for mark in marks], []
    for (x, y), word in zip(marks, words, strict=True):
        half = 4 * min(len(word), _LONGEST_NAME)
        boxes = {
            "top center": (x, y + 15, half, 8),
            "bottom center": (x, y - 15, half, 8),
            "middle right": (x + half + 8, y, half, 8),
            "middle left": (x - half - 8, y, half, 8),
        }
        own, others = np.array(list(boxes.values()))[:, None], np.array(taken)
        covered = (
            (np.abs(own[..., :2] - others[:, :2]) < own[..., 2:] + others[:, 2:]).all(axis=2).sum(axis=1)
        )
        sides.append(list(boxes)[covered.argmin()])
        taken.append(boxes[sides[-1]])
    return sides


def _points(places: Array) -> dict[str, Any]:
    return {"x": numbers(places[:, 0]), "y": numbers(places[:, 1]), "hoverinfo": "text"}


def _short(name: str) -> str:
    return label(name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…")
