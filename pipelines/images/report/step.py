"""`images report`: what is new in a batch, and how well it was labelled, on one page."""

import shlex
from typing import Any

import numpy as np
import xarray as xr

from firstsight.pipelines.images.evaluate import evaluate
from firstsight.pipelines.images.report.plots import confusions_chart, curve_chart, map_chart, novelty_chart
from firstsight.pipelines.images.report.stats import PredictionStats
from firstsight.pipelines.images.report.summaries import cluster_table, prediction_summary
from firstsight.pipelines.images.report.thumbnails import picture_paths, thumbnails
from firstsight.pipelines.images.sources import group_ids
from firstsight.pipelines.reports.page import write_page
from firstsight.pipelines.runtime.cluster import use_cluster
from firstsight.pipelines.runtime.progress import progress
from firstsight.pipelines.runtime.settings import Settings
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.schemas.images import CLUSTERS, FEATURES, PREDICTIONS
from firstsight.storage.store.inputs import DatasetLike, Input

# How much the page shows. These are judgements, which keep it small.
_MAX_GROUPS, _MAX_NAMES, _MAX_UNREADABLE = 50, 20, 200
_MAX_MEMBERS = 5_000  # of all groups together: about 40 MB of thumbnails
_UNFOLDED = 24  # of each group, before it is opened

_GALLERIES = {
    "novel": ("Most novel", "The most novel first, flagged or not, with the model's label and confidence."),
    "unsure": ("Least confident", "The labels that the model is least sure of."),
    "wrong": ("Wrong", "Labels that differ from those given with the images, the most confident first."),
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
            groups = _groups(found)
        examples = [image for group in groups or [] for image in group["members"]]
        if source.dataset.indexes["image"].isin(examples).sum() != len(set(examples)):
            raise InputError(
                f"the groups have images that {source.name} lacks: name stores of the same batch"
            )
        galleries = {
            name: (*_GALLERIES[name], rows.to_dict("records"))
            for name, rows in stats.galleries.items()
            if len(rows) and (name != "wrong" or stats.has_truth)
        }
        singles = [image for name in galleries for image in stats.galleries[name]["image"]]
        paths = picture_paths(stored, [*singles, *examples])
        pictures = thumbnails(paths)
        evaluation = evaluate(predictions) if stats.has_truth else None

    with progress("Laying out the map"):
        charts = {"map": map_chart(stats, source, found), "novelty": novelty_chart(stats)}
    if evaluation is not None:
        charts["confusions"] = confusions_chart(stats)
        if np.isfinite(evaluation["curve_area"]):
            charts["curve"] = curve_chart(evaluation)
    named = stats.pairs[stats.pairs["is_novel"]].groupby("label")["size"].sum()
    unreadable = stored.sizes.get("file", 0)
    # A browser renames a download whose name is taken, and the command would then read last week's table.
    key = fingerprint(source.version(), examples)[:8]
    return write_page(
        "images/report/report.html",
        out,
        tiles=_tiles(stats, found, unreadable, evaluation),
        stats=stats,
        named=list(named.nlargest(_MAX_NAMES).items()),
        coverage="" if evaluation is None else _coverage(stats, evaluation),
        notes=prediction_summary(source.dataset).splitlines(),
        key=key,
        table=f"verdicts-{key}.csv",
        command=shlex.join(["firstsight", "images", "label", _run_folder(source), f"verdicts-{key}.csv"]),
        galleries=galleries,
        unfolded=_UNFOLDED,
        groups=groups,
        pictures=pictures,
        files={image: str(file) for image, file in paths.items()},
        unreadable=_unreadable(stored) if unreadable else [],
        unlisted=max(unreadable - _MAX_UNREADABLE, 0),
        charts=charts,
    )


def _groups(clusters: xr.Dataset) -> list[dict[Any, Any]]:
    """The groups with their members, the most typical first. The largest give way if there are too many."""
    groups = cluster_table(clusters, 0).assign(id=group_ids(clusters), known=None)
    if "known_probability" in clusters:
        groups["known"] = clusters["known_probability"].values
    groups, ids, ranks = groups.head(_MAX_GROUPS), clusters["image"].values, clusters["image_cluster"].values
    fits = (
        np.minimum.outer(np.arange(_MAX_MEMBERS + 1), groups["size"].to_numpy()).sum(axis=1) <= _MAX_MEMBERS
    )
    most = int(np.flatnonzero(fits)[-1])
    rows = groups.to_dict("records")
    return [row | {"members": ids[ranks == row["cluster"]][:most].tolist()} for row in rows]


def _run_folder(predictions: Input) -> str:
    """The folder for `images label`, or a placeholder if the predictions do not lie in one."""
    store = predictions.store
    return store.url.rpartition("/")[0] if store and store.name == "predictions.zarr" else "RUN"


def _coverage(stats: PredictionStats, evaluation: xr.Dataset) -> str:
    """Which classes the accuracies are means over, and which they leave out."""
    roles = {"seen": "Seen accuracy is the mean over"}
    if stats.unseen:
        roles |= {"unseen": "The unseen figures are means over", "other": "No figure covers"}
    else:
        roles |= {"other": "Unseen accuracy is the mean share flagged of"}
    sentences = []
    for role, opening in roles.items():
        own = evaluation["role"].values == role
        if names := evaluation["class"].values[own].tolist():
            images = " ".join(_counted(int(evaluation["images"].values[own].sum()), "image"))
            sentences.append(f"{opening} {format_list(names, 10)} ({images}).")
    return " ".join(sentences)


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
        roles = evaluation["role"].values.tolist()
        seen = f"on {roles.count('seen')} of {len(stats.seen)} trained classes"
        unseen = f"on {roles.count('unseen')} of {len(stats.unseen)} named classes"
        if not stats.unseen:
            unseen = f"on {roles.count('other')} other class{'es' * (roles.count('other') != 1)}"
        figures = {
            f"seen accuracy, {seen}": float(evaluation["seen_accuracy"]),
            f"unseen accuracy, {unseen}": float(evaluation["unseen_accuracy"]),
            f"named right if known to be unseen, {unseen}": float(evaluation["zero_shot_accuracy"]),
        }
        tiles += [(f"{share:.0%}", meaning) for meaning, share in figures.items() if np.isfinite(share)]
    return tiles


def _counted(count: int, noun: str) -> tuple[str, str]:
    return f"{count:,}", noun if count == 1 else f"{noun}s"


def _unreadable(features: xr.Dataset) -> list[tuple[str, str]]:
    first = features.isel(file=slice(_MAX_UNREADABLE))
    paths = [str(Location(path)) for path in first["unreadable"].values]
    return list(zip(paths, first["problem"].values, strict=True))
