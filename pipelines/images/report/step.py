"""`images report`: what is new in a batch, and how well it was labelled, on one page."""

from typing import Any

import numpy as np
import xarray as xr

from firstsight.pipelines.images.evaluate import evaluate
from firstsight.pipelines.images.report.plots import confusions_chart, curve_chart, map_chart, novelty_chart
from firstsight.pipelines.images.report.stats import PredictionStats
from firstsight.pipelines.images.report.summaries import cluster_table
from firstsight.pipelines.images.report.thumbnails import thumbnails
from firstsight.pipelines.reports.page import write_page
from firstsight.pipelines.runtime.cluster import use_cluster
from firstsight.pipelines.runtime.progress import progress
from firstsight.pipelines.runtime.settings import Settings
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.schemas.images import CLUSTERS, FEATURES, PREDICTIONS
from firstsight.storage.store.inputs import DatasetLike, Input

# How much the page shows. These are judgements, which keep it small.
_MAX_GROUPS, _EXAMPLES_PER_GROUP, _MAX_NAMES, _MAX_UNREADABLE = 50, 10, 20, 200
_FIGURES = {
    "seen_accuracy": "seen accuracy",
    "unseen_accuracy": "unseen accuracy",
    "zero_shot_accuracy": "named right if known to be unseen",
}


def report(
    predictions: DatasetLike,
    features: DatasetLike | None = None,
    clusters: DatasetLike | None = None,
    out: PathLike = "report.html",
    **options: Any,
) -> str:
    """Write a page that works offline, and return its path.

    Args:
        predictions: A store from `predict`.
        features: The features that were labelled. If they came from pictures, the page has thumbnails.
        clusters: A store from `discover`, whose groups the page then shows.
        options: The fields of `Settings`.
    """
    with use_cluster(Settings.parse(options)):
        source = Input(predictions, PREDICTIONS)
        found = None if clusters is None else Input(clusters, CLUSTERS).dataset
        stored = xr.Dataset() if features is None else Input(features, FEATURES).dataset
        stats, groups = PredictionStats.of(source), None
        if found is not None:
            groups = cluster_table(found, _EXAMPLES_PER_GROUP).head(_MAX_GROUPS).to_dict("records")
        examples = [image for group in groups or [] for image in group["examples"]]
        if source.dataset.indexes["image"].isin(examples).sum() != len(set(examples)):
            raise InputError(
                f"the groups have images that {source.name} lacks: name stores of the same batch"
            )
        pictures = thumbnails(stored, [*stats.most_novel["image"], *examples])
        evaluation = evaluate(predictions) if stats.has_truth else None

    with progress("Laying out the map"):
        charts = {"map": map_chart(stats, source, found), "novelty": novelty_chart(stats)}
    if evaluation is not None:
        charts["confusions"] = confusions_chart(stats)
        if np.isfinite(evaluation["curve_area"]):
            charts["curve"] = curve_chart(evaluation)
    named = stats.pairs[stats.pairs["is_novel"]].groupby("label")["size"].sum()
    unreadable = stored.sizes.get("file", 0)
    return write_page(
        "images/report/report.html",
        out,
        tiles=_tiles(stats, found, unreadable, evaluation),
        stats=stats,
        named=list(named.nlargest(_MAX_NAMES).items()),
        novel=stats.most_novel.to_dict("records"),
        groups=groups,
        pictures=pictures,
        has_pictures="path" in stored,
        unreadable=_unreadable(stored) if unreadable else [],
        unlisted=max(unreadable - _MAX_UNREADABLE, 0),
        charts=charts,
    )


def _tiles(
    stats: PredictionStats, clusters: xr.Dataset | None, unreadable: int, evaluation: xr.Dataset | None
) -> list[tuple[str, str]]:
    images, flagged = len(stats.novelty), stats.pairs["size"][stats.pairs["is_novel"]].sum()
    tiles = [_counted(images, "image"), (f"{flagged:,}", f"flagged as novel, {flagged / images:.0%}")]
    if clusters is not None:
        tiles.append(_counted(clusters.sizes["cluster"], "new group"))
    if unreadable:
        tiles.append(_counted(unreadable, "unreadable file"))
    if evaluation is not None:
        figures = {meaning: float(evaluation[name]) for name, meaning in _FIGURES.items()}
        tiles += [(f"{share:.0%}", meaning) for meaning, share in figures.items() if np.isfinite(share)]
    return tiles


def _counted(count: int, noun: str) -> tuple[str, str]:
    return f"{count:,}", noun if count == 1 else f"{noun}s"


def _unreadable(features: xr.Dataset) -> list[tuple[str, str]]:
    first = features.isel(file=slice(_MAX_UNREADABLE))
    paths = [str(Location(path)) for path in first["unreadable"].values]
    return list(zip(paths, first["problem"].values, strict=True))
