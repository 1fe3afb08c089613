"""`images fit`: a model from labelled features and the vectors of class names."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from firstsight.pipelines.blocks import deliver_whole
from firstsight.pipelines.cluster import check_visible, run_tasks, use_cluster
from firstsight.pipelines.images.heads import Array
from firstsight.pipelines.images.rows import feature_args, read_features, row_blocks
from firstsight.pipelines.images.settings import FitSettings
from firstsight.pipelines.images.training import Lesson, train
from firstsight.storage.class_names import as_text
from firstsight.storage.class_vectors import Words
from firstsight.storage.errors import InputError
from firstsight.storage.fingerprints import fingerprint
from firstsight.storage.inputs import DatasetLike, Input
from firstsight.storage.locations import Location, PathLike
from firstsight.storage.schemas.features import FEATURES
from firstsight.storage.schemas.images import IMAGE_MODEL

log = logging.getLogger(__name__)


def fit(
    features: DatasetLike, words: Words | None = None, out: PathLike | None = None, **options: Any
) -> xr.Dataset:
    """Learn the labelled classes, and how to flag and name images of others.

    `words` is a file of word vectors or attributes, or a mapping from name to vector. It is needed
    with the option `unseen`. The options are the fields of `FitSettings`.
    """
    settings = FitSettings.parse(options)
    with use_cluster(settings):
        source = Input(features, FEATURES)
        check_visible(source.store)
        if "label" not in source.dataset:
            raise InputError(f"{source.name} has no labels: ingest it with --labels or --label-column")
        ids, labels = (as_text(source.dataset[name].values, source.name) for name in ("image", "label"))
        lesson = Lesson.choose(ids, labels, words, settings, source.name)

        def build() -> xr.Dataset:
            model, facts = train(_gather(source, lesson.rows), lesson, settings)
            log.info(
                "Fitted %s seen and %s unseen classes. The gate keeps %.0f%% of held-out seen images",
                *(len(model.seen_class), len(model.unseen_class), 100 * model.keep_seen),
            )
            origins = {
                "encoder": source.dataset.attrs.get("encoder"),
                "words": None if words is None or isinstance(words, Mapping) else Location.of(words).url,
            }
            return model.to_dataset(**facts, **{name: value for name, value in origins.items() if value})

        recorded = settings.recorded() | {"words": words is not None}
        inputs = fingerprint(source.version(), lesson.vectors)
        return deliver_whole(build, IMAGE_MODEL, recorded, inputs, out, settings.overwrite)


def _gather(source: Input, rows: Array) -> Array:
    """The features of some rows, which ascend."""
    tasks = []
    for block in row_blocks(source).values():
        wanted = rows[np.searchsorted(rows, block.start) : np.searchsorted(rows, block.stop)]
        if len(wanted):
            tasks.append((_take, (wanted - block.start, *feature_args(source, block))))
    return np.concatenate(list(run_tasks(tasks, "Reading features")))


def _take(rows: Array, slab: Any, unchecked_ids: Any) -> Array:
    return read_features(
        np.asarray(slab)[rows], None if unchecked_ids is None else np.asarray(unchecked_ids)[rows]
    )
