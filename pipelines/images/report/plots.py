"""The plots of the images job, as Plotly specifications: for the report, and as figures for notebooks."""

from typing import Any

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.evaluate import evaluate
from firstsight.pipelines.images.report.stats import PredictionStats
from firstsight.pipelines.images.search import name_space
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
from firstsight.storage.errors import InputError
from firstsight.storage.schemas.images import CLUSTERS, PREDICTIONS
from firstsight.storage.store.inputs import DatasetLike, Input

_BLUE, _RED, _, _, _YELLOW, _, _GREY = PALETTE
# These limits are judgements of what stays legible.
_MAX_MAP_NAMES = 60
_MAX_CLASSES = 24  # rows of the confusion matrix
_MAX_NAME_LENGTH = 24
_MAX_BINS = 60

_MAP_MARKERS: dict[str, dict[str, Any]] = {
    "Seen": {"color": _BLUE, "opacity": 0.45},
    "Novel, named": {"color": _RED},
    "Novel, unknown": {"color": _GREY, "symbol": "x"},
    "In a new group": {"color": _YELLOW, "symbol": "square", "line": {"color": _GREY, "width": 1}},
}


def plot_map(predictions: DatasetLike, clusters: DatasetLike | None = None) -> Any:
    """A sample of the images and the class names in two dimensions, with the groups of `discover` marked."""
    source = Input(predictions, PREDICTIONS)
    groups = None if clusters is None else Input(clusters, CLUSTERS).dataset
    return as_figure(map_chart(PredictionStats.of(source), source, groups))


def plot_novelty(predictions: DatasetLike) -> Any:
    """The distribution of novelty, with the threshold."""
    return as_figure(novelty_chart(PredictionStats.of(Input(predictions, PREDICTIONS), mapped=False)))


def plot_curve(predictions: DatasetLike) -> Any:
    """Unseen against seen accuracy as the threshold moves. It needs true labels."""
    return as_figure(curve_chart(evaluate(predictions)))


def plot_confusions(predictions: DatasetLike) -> Any:
    """The labels that the images of each true class were given."""
    source = Input(predictions, PREDICTIONS)
    if not (stats := PredictionStats.of(source, mapped=False)).has_truth:
        raise InputError(
            f"{source.name} has no true labels: ingest the images with labels, and predict again"
        )
    return as_figure(confusions_chart(stats))


def map_chart(stats: PredictionStats, predictions: Input, clusters: xr.Dataset | None) -> Chart:
    names, vectors, centre = name_space(predictions)
    given, sample = stats.pairs.groupby("label")["size"].sum(), stats.sample
    is_seen = np.arange(len(names)) < len(stats.seen)
    shown = np.lexsort((-given.reindex(names, fill_value=0).to_numpy(), is_seen))[:_MAX_MAP_NAMES]
    places = _tsne(unit(np.vstack([stats.embedding, vectors[shown]]) - centre))

    sample = sample.assign(group=0, x=places[: len(sample), 0], y=places[: len(sample), 1])
    if clusters is not None:
        sample["group"] = clusters["image_cluster"].to_series().reindex(sample["image"], fill_value=0).values
    novel = sample["is_novel"]
    kind = np.select(
        [sample["group"] > 0, novel & sample["label"].isin(stats.unseen), novel],
        ["In a new group", "Novel, named", "Novel, unknown"],
        "Seen",
    )
    traces = []
    for name, look in _MAP_MARKERS.items():
        if len(own := sample[kind == name]):
            notes = [_hover_text(image, stats.has_truth) for image in own.itertuples()]
            marker = {"size": 6, "opacity": 0.75} | look
            traces.append(trace(own["x"], own["y"], "markers", name=name, marker=marker, hovertext=notes))

    sides = _text_sides(places, [names[at] for at in shown])
    for name, seen, symbol in (("Seen name", True, "diamond"), ("Unseen name", False, "star")):
        if len(rows := np.flatnonzero(is_seen[shown] == seen)):
            x, y = places[len(sample) + rows].T
            text = {
                "text": [_short(names[at]) for at in shown[rows]],
                "textposition": [sides[at] for at in rows],
                "textfont": {"color": "black", "size": 13, "weight": 500 if seen else 800, "shadow": "auto"},
            }
            marker = {"color": "black", "symbol": symbol, "size": 9 if seen else 14}
            traces.append(trace(x, y, "markers+text", name=name, marker=marker) | text)
    hidden = {"visible": False}
    return chart([one | {"hoverinfo": "text"} for one in traces], height=600, xaxis=hidden, yaxis=hidden)


def _hover_text(image: Any, has_truth: bool) -> str:
    truth = has_truth and image.true_label and f"truly {image.true_label}"
    lines = image.image, f"labelled {image.label}", truth, image.group and f"group {image.group}"
    return "<br>".join(label(line) for line in lines if line)


def novelty_chart(stats: PredictionStats) -> Chart:
    # A few far outliers would squeeze the rest into one bar, so the outer bars hold them.
    low, high = np.quantile(stats.novelty, [0.001, 0.999])
    (lowest, highest), bins = stats.thresholds, int(np.clip(1.5 * len(stats.novelty) ** 0.5, 5, _MAX_BINS))
    edges = np.histogram_bin_edges([], bins, (float(min(low, lowest)), float(max(high, highest))))
    kinds = [("No true label", _GREY), ("Of seen classes", _BLUE), ("Of other classes", _RED)]
    bars = [
        {
            "type": "bar",
            "name": name,
            "x0": float(edges[:2].mean()),
            "dx": float(edges[1] - edges[0]),
            "y": numbers(np.histogram(own.clip(edges[0], edges[-1]), edges)[0]),
            "marker": {"color": colour, "opacity": 0.6},
        }
        for at, (name, colour) in enumerate(kinds if stats.has_truth else [("Images", _BLUE)])
        if len(own := stats.novelty[stats.truth_kind * stats.has_truth == at].astype(float))
    ]
    note = {"x": highest, "yref": "paper", "y": 1, "text": " flagged →", "xanchor": "left"}
    return chart(
        bars,
        barmode="overlay",
        bargap=0,
        shapes=[dashed_line(_GREY, x0=x, x1=x, yref="paper", y0=0, y1=1) for x in sorted({lowest, highest})],
        annotations=[note | {"showarrow": False}],
        xaxis=axis("Novelty"),
        yaxis=axis("Images"),
    )


def curve_chart(evaluation: xr.Dataset) -> Chart:
    curve = trace(evaluation["curve_seen"], evaluation["curve_unseen"], name="Any threshold")
    seen, unseen = float(evaluation["seen_accuracy"]), float(evaluation["unseen_accuracy"])
    point = trace([seen], [unseen], "markers", name="The model's", marker={"color": _RED, "size": 11})
    share = {"tickformat": ".0%", "range": [0, 1.02]}
    x, y = axis("Seen accuracy", **share), axis("Unseen accuracy", **share)
    return chart([curve | {"line": {"color": _BLUE}}, point], xaxis=x, yaxis=y)


def confusions_chart(stats: PredictionStats) -> Chart:
    """The confusion matrix. Of many classes, it shows the unseen ones, then those with the most mistakes."""
    pairs = stats.pairs[stats.pairs["true_label"] != ""]
    wrong = (pairs["size"] * (pairs["true_label"] != pairs["label"])).groupby(pairs["true_label"]).sum()
    seen, unseen = set(stats.seen), set(stats.unseen)
    chosen = sorted(wrong.index, key=lambda name: (name not in unseen, -wrong[name]))[:_MAX_CLASSES]
    rows = sorted(chosen, key=lambda name: (name not in unseen, name not in seen, name))
    counts = pairs[pairs["true_label"].isin(rows)].pivot_table("size", "true_label", "label", "sum", 0)
    counts = counts.loc[rows]
    known = [name for name in rows if name in seen or name in unseen]
    columns = list(dict.fromkeys([*known, *counts.sum().nlargest(_MAX_CLASSES).index]))[: _MAX_CLASSES + 6]
    shares = counts.reindex(columns=columns, fill_value=0).div(counts.sum(axis=1), axis=0).to_numpy()

    def class_axis(names: list[str], title: str) -> dict[str, Any]:
        ticks = [f"<b>{_short(name)}</b>" if name in unseen else _short(name) for name in names]
        plain = {"title": {"text": title, "standoff": 14}, "showgrid": False, "zeroline": False}
        return plain | {"tickvals": list(range(len(names))), "ticktext": ticks}

    cells = {
        "type": "heatmap",
        "z": [numbers(row) for row in shares],
        "text": [[f"{share:.0%}" if share >= 0.005 else "" for share in row] for row in shares],
        "texttemplate": "%{text}",
        "hovertext": [
            [label(f"{shares[i, j]:.1%} of {truth} labelled {name}") for j, name in enumerate(columns)]
            for i, truth in enumerate(rows)
        ],
        "hoverinfo": "text",
        "colorscale": [[0, "white"], [1, _BLUE]],
        "zmin": 0,
        "zmax": 1,
        "showscale": False,
    }
    x, y = class_axis(columns, "Label given"), class_axis(rows, "True class") | {"autorange": "reversed"}
    return chart([cells], height=170 + 26 * len(rows), xaxis=x, yaxis=y)


def _tsne(points: Array) -> Array:
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    # t-SNE's threads spin while they wait, which on a busy machine takes many times longer than one.
    with threadpool_limits(1):
        reduced = PCA(min(50, *points.shape), random_state=0).fit_transform(points)
        reduced = np.pad(reduced, [(0, 0), (0, 1)])  # t-SNE starts from two components
        layout = TSNE(perplexity=min(30, len(points) / 3), max_iter=400, angle=0.8, random_state=0)
        return np.asarray(layout.fit_transform(reduced))


def _text_sides(places: Array, words: list[str]) -> list[str]:
    """For each word, the side of its marker where it overlaps least. The last `places` are the words'."""
    marks = (places / np.maximum(np.ptp(places, axis=0), 1e-9) * [1100, 480])[-len(words) :]  # about pixels
    taken, sides = [(*mark, 5, 5) for mark in marks], []
    for (x, y), word in zip(marks, words, strict=True):
        half = 4 * min(len(word), _MAX_NAME_LENGTH)
        boxes = {  # each is its centre, half its width and half its height
            "top center": (x, y + 15, half, 8),
            "bottom center": (x, y - 15, half, 8),
            "middle right": (x + half + 8, y, half, 8),
            "middle left": (x - half - 8, y, half, 8),
        }
        own, others = np.array(list(boxes.values()))[:, None], np.array(taken)
        overlaps = (np.abs(own[..., :2] - others[:, :2]) < own[..., 2:] + others[:, 2:]).all(axis=2)
        sides.append(list(boxes)[overlaps.sum(axis=1).argmin()])
        taken.append(boxes[sides[-1]])
    return sides


def _short(name: str) -> str:
    return label(name if len(name) <= _MAX_NAME_LENGTH else name[: _MAX_NAME_LENGTH - 1] + "…")
