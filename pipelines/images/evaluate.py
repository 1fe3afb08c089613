"""`images evaluate`: how well predictions match the true labels that they carry."""

from collections.abc import Sequence
from math import nan
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.rows import row_blocks
from firstsight.pipelines.images.settings import EvaluateSettings
from firstsight.pipelines.runtime.cluster import check_visible, run_tasks, use_cluster
from firstsight.storage.errors import InputError
from firstsight.storage.matrices.class_names import spelled_like
from firstsight.storage.schemas.images import EVALUATION, PREDICTIONS
from firstsight.storage.store.inputs import DatasetLike, Input

_READ = ("true_label", "seen_label", "unseen_label", "novelty", "is_novel", "fits_name")
_CURVE_POINTS = 501  # a judgement: enough for a smooth plot. The areas use every threshold


def evaluate(predictions: DatasetLike, **options: Any) -> xr.Dataset:
    """Accuracies, averaged over classes; the seen-unseen curve; and the gate's AUROC.

    Images with no true label are left out, and a figure that the rest cannot give is NaN. For a model
    with no unseen names, every other class counts as unseen, and is right when it is flagged.
    """
    with use_cluster(EvaluateSettings.parse(options)):
        source = Input(predictions, PREDICTIONS)
        check_visible(source.store)
        seen, unseen = (source.dataset[name].values.tolist() for name in ("seen_class", "unseen_class"))
        blocks = row_blocks(source).values() if "true_label" in source.dataset else []
        read = [name for name in _READ if name in source.dataset]
        tasks = [
            (_compare_block, (seen, unseen, *(source.slab(name, image=rows) for name in read)))
            for rows in blocks
        ]
        tables = [table for table in run_tasks(tasks, "Evaluating") if len(table)]
    if not tables:
        raise InputError(
            f"{source.name} has no true labels: ingest the images with labels, and predict again"
        )
    truth = pd.api.types.union_categoricals([table.pop("truth") for table in tables], sort_categories=True)
    rows = pd.concat(tables)
    classes, codes = np.array(truth.categories, object), truth.codes
    counts = np.bincount(codes)
    role = np.array(["seen" if name in seen else "unseen" if name in unseen else "other" for name in classes])
    is_seen, is_unseen = role == "seen", role == ("unseen" if unseen else "other")

    novelty, flagged = rows["novelty"].to_numpy(), rows["is_novel"].to_numpy()
    named, fits = rows["named"].to_numpy(), rows["fits_name"].to_numpy()
    # Whether the label would be right if the gate judged the image rightly.
    would_be_right = named & (fits | is_seen[codes]) | (role == "other")[codes]
    outcomes = (would_be_right & (flagged != is_seen[codes]), named, flagged, flagged & ~fits)
    accuracy, zero_shot, flagged, unknown = (np.bincount(codes, outcome) / counts for outcome in outcomes)
    zero_shot[role != "unseen"] = nan
    seen_accuracy, unseen_accuracy = _mean(accuracy[is_seen]), _mean(accuracy[is_unseen])

    # Both curves sweep the threshold upwards. Each image that it passes goes from novel to seen.
    thresholds, level = np.unique(novelty, return_inverse=True)

    def cumulative(weights: Array) -> Array:
        return np.concatenate([[0], np.cumsum(np.bincount(level, weights))])

    credit = would_be_right / counts[codes]
    curve_seen = cumulative(credit * is_seen[codes]) / (is_seen.sum() or nan)
    lost = cumulative(credit * is_unseen[codes]) / (is_unseen.sum() or nan)
    curve_unseen = lost[-1] - lost
    old, new = cumulative(is_seen[codes]), cumulative(~is_seen[codes])
    points = np.unique(np.linspace(0, len(thresholds), _CURVE_POINTS).round().astype(int))
    return EVALUATION.dataset(
        {
            "seen_accuracy": seen_accuracy,
            "unseen_accuracy": unseen_accuracy,
            "harmonic_mean": 2 * seen_accuracy * unseen_accuracy / (seen_accuracy + unseen_accuracy or 1),
            "zero_shot_accuracy": _mean(zero_shot[role == "unseen"]),
            "curve_area": np.trapezoid(curve_unseen, curve_seen),
            "auroc": np.trapezoid(old, new) / (old[-1] * new[-1] or nan),
            "class": classes,
            "role": role,
            "images": counts,
            "accuracy": accuracy,
            "zero_shot": zero_shot,
            "flagged": flagged,
            "unknown": unknown,
            "curve_threshold": np.concatenate([[-np.inf], thresholds])[points],
            "curve_seen": curve_seen[points],
            "curve_unseen": curve_unseen[points],
        }
    )


def _compare_block(seen: Sequence[str], unseen: Sequence[str], *slabs: Any) -> pd.DataFrame:
    """A block's labelled rows. `named` says whether `seen_label` or `unseen_label` is the true class."""
    truth, seen_label, unseen_label, novelty, is_novel, *fits = map(np.asarray, slabs)
    fits_name = fits[0] if fits else bool(unseen)
    codes, names = pd.factorize(truth.astype(object), use_na_sentinel=False)
    truth = np.array(spelled_like(names, [*seen, *unseen]), object)[codes]
    named = (truth == seen_label.astype(object)) | (truth == unseen_label.astype(object))
    table = pd.DataFrame(
        {"truth": truth, "named": named, "novelty": novelty, "is_novel": is_novel, "fits_name": fits_name}
    )
    return table[table["truth"] != ""].astype({"truth": "category"})


def _mean(values: Array) -> float:
    return float(values.mean()) if len(values) else nan
