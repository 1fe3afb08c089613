"""`images predict`: an embedding, a novelty and a label for every image."""

from typing import Any

import numpy as np
import xarray as xr

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.encoders.name_vectors import origins
from firstsight.pipelines.images.model.model import ImageModel, flatten
from firstsight.pipelines.images.refine import check_refinable, refine
from firstsight.pipelines.images.rows import (
    check_comparable,
    feature_args,
    read_features,
    row_blocks,
    row_grid,
)
from firstsight.pipelines.images.samples import batch_sample
from firstsight.pipelines.images.settings import PredictSettings
from firstsight.pipelines.runtime.blocks import deliver
from firstsight.pipelines.runtime.cluster import Shared, check_visible, use_cluster
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import PathLike
from firstsight.storage.matrices.class_names import TEXT, as_text
from firstsight.storage.schemas.images import FEATURES, IMAGE_MODEL, PREDICTIONS
from firstsight.storage.store.inputs import DatasetLike, Input
from firstsight.storage.store.plans import Block, Grid, Plan

_LABELS = ("label", "seen_label", "unseen_label")
_NUMBERS = {
    "embedding": np.float32,
    "novelty": np.float32,
    "is_novel": np.bool_,
    "fits_name": np.bool_,
    "confidence": np.float32,
}
_FROM_MODEL = ("seen_class", "unseen_class", "seen_vector", "unseen_vector", "threshold")
_FROM_FEATURES = {"batch": "batch", "label": "true_label"}  # and their names in the predictions


def predict(
    features: DatasetLike, model: DatasetLike, out: PathLike | None = None, **options: Any
) -> xr.Dataset:
    """Flag and name every image. Without `out` the result is lazy.

    A store at `out` from the same model is brought up to date, at the cost of the blocks that changed.
    With ``refine=True``, the unseen classes are first adapted to these images, which are read at once.
    """
    settings = PredictSettings.parse(options)
    with use_cluster(settings):
        source, stored = Input(features, FEATURES), Input(model, IMAGE_MODEL)
        check_visible(source.store)
        check_comparable(source, stored)
        return deliver(_plan(source, stored, settings.refine), out, settings.overwrite, "Predicting")


def _plan(source: Input, stored: Input, refined: bool) -> Plan:
    model = ImageModel.from_dataset(stored.dataset)
    settings, adapted = {"model": fingerprint(flatten(model)), "refine": refined}, ""
    if refined:
        check_refinable(model)
        model = refine(model, batch_sample(source), stored.dataset.attrs.get("settings", {}).get("keep_seen"))
        # Any new image may move the prototypes, and so make every block stale.
        adapted = fingerprint(flatten(model.head))
    copied = {old: new for old, new in _FROM_FEATURES.items() if old in source.dataset}
    shared, grid = Shared(model.without_sample()), row_grid(source)
    blocks = {}
    for key, rows in row_blocks(source).items():
        texts = {new: source.slab(old, image=rows) for old, new in copied.items()}
        blocks[key] = Block(
            source.fingerprint(image=rows) + adapted,
            _predict_block,
            (shared, texts, *feature_args(source, rows)),
        )
    ids = source.dataset["image"].values
    frame = {
        "image": ids if ids.dtype.kind == "O" and source.store else as_text(ids, source.name).astype(object),
        **{name: getattr(model, name) for name in _FROM_MODEL},
    }
    return Plan(
        PREDICTIONS,
        settings,
        PREDICTIONS.dataset(frame, **origins(stored.dataset)),
        Grid({**grid.sizes, "semantic": model.seen_vector.shape[1]}, grid.chunks),
        {**_NUMBERS, **dict.fromkeys([*_LABELS, *copied.values()], TEXT)},
        blocks,
    )


def _predict_block(model: ImageModel, texts: dict[str, Any], *features: Any) -> dict[str, Array]:
    values = model.predict(read_features(*features), [*_NUMBERS, *_LABELS])
    values |= {name: model.names[values[name]] for name in _LABELS}
    if not len(model.unseen_class):
        del values["unseen_label"]
    return values | {name: as_text(np.asarray(slab), name) for name, slab in texts.items()}
