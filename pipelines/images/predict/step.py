"""`images predict`: an embedding, a novelty and a label for every image."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.encoders.name_vectors import origins
from firstsight.pipelines.images.estimation import with_profile
from firstsight.pipelines.images.model.model import ImageModel
from firstsight.pipelines.images.model.profile import BatchEstimate
from firstsight.pipelines.images.model.stored import flatten, stored_values
from firstsight.pipelines.images.predict.refine import check_refinable, refine
from firstsight.pipelines.images.predict.survey import Survey, batch_slab, split_batches
from firstsight.pipelines.images.reviews import read_reviews
from firstsight.pipelines.images.rows import (
    check_comparable,
    feature_args,
    read_features,
    read_texts,
    row_blocks,
    row_grid,
)
from firstsight.pipelines.images.samples import Verdicts, batch_sample
from firstsight.pipelines.images.settings import PredictSettings
from firstsight.pipelines.runtime.blocks import deliver
from firstsight.pipelines.runtime.cluster import Shared, check_visible, use_cluster
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.matrices.class_names import TEXT, spelled_like
from firstsight.storage.schemas.images import FEATURES, IMAGE_MODEL, PREDICTIONS
from firstsight.storage.store.inputs import DatasetLike, Input
from firstsight.storage.store.plans import Block, Grid, Plan

_LABELS = ("label", "seen_label", "unseen_label")
_NUMBERS = {
    "embedding": np.float32,
    "novelty": np.float32,
    "threshold": np.float32,
    "is_novel": np.bool_,
    "fits_name": np.bool_,
    "confidence": np.float32,
}
_OF_BATCH = ("novel_share", "drift")
_FROM_MODEL = ("seen_class", "unseen_class", "seen_vector", "unseen_vector")
_FROM_FEATURES = {"batch": "batch", "label": "true_label"}  # and their names in the predictions


def predict(
    features: DatasetLike, model: DatasetLike, out: PathLike | None = None, **options: Any
) -> xr.Dataset:
    """Flag and name every image. Without `out` the result is lazy.

    The threshold and `confidence` follow each batch's share of novel images, which is estimated unless
    `novel_share` gives it. A store at `out` from the same model is brought up to date, at the cost of the
    blocks that changed. With ``refine=True``, the unseen classes are first adapted to these images, which
    are read at once.
    """
    settings = PredictSettings.parse(options)
    with use_cluster(settings):
        source, stored = Input(features, FEATURES), Input(model, IMAGE_MODEL)
        check_visible(source.store)
        check_comparable(source, stored)
        verdicts = Verdicts.of(read_reviews(settings.reviews, model, source))
        plan = _plan(source, stored, verdicts, settings, None if out is None else Location.of(out))
        return deliver(plan, out, settings.overwrite, "Predicting")


def _plan(
    source: Input, stored: Input, verdicts: Verdicts, settings: PredictSettings, out: Location | None
) -> Plan:
    model, grid = with_profile(ImageModel.from_dataset(stored.dataset.load())), row_grid(source)
    recorded = {"model": fingerprint(stored_values(stored.dataset)), "refine": settings.refine}
    # Reviews may have turned every name that the model was given into a seen class.
    is_taught = not len(model.unseen_class) and stored.dataset.attrs.get("settings", {}).get("unseen")
    if refined := settings.refine and not is_taught:
        check_refinable(model)
    survey, adapted = Survey.of(source, model, verdicts, settings.novel_share, out), ""
    if refined:
        model = refine(model, batch_sample(source))
        # Any new image may move the prototypes, and so make every block stale.
        adapted = fingerprint(flatten(model.head))
    copied = [new for old, new in _FROM_FEATURES.items() if old in source.dataset]
    shared, reviewed, blocks = Shared((model.without_sample(), verdicts)), verdicts.fingerprint, {}
    for key, rows in row_blocks(source).items():
        labels = source.slab("label", image=rows) if "true_label" in copied else None
        estimates, digest = survey.for_block(key)
        blocks[key] = Block(
            fingerprint(source.fingerprint(image=rows), adapted, digest, reviewed),
            _predict_block,
            (shared, estimates, labels, batch_slab(source, rows), *feature_args(source, rows)),
        )
    frame = {
        "image": pd.Index(read_texts(source.dataset.get_index("image"), source.name), dtype=object),
        **{name: getattr(model, name) for name in _FROM_MODEL},
    }
    attrs: dict[str, Any] = origins(stored.dataset) | ({"features": source.store.url} if source.store else {})
    attrs |= {} if settings.novel_share == "auto" else {"given_novel_share": settings.novel_share}
    numbers = (
        _NUMBERS | {"reviewed": np.bool_} | dict.fromkeys(_OF_BATCH if model.profile else (), np.float32)
    )
    return Plan(
        PREDICTIONS,
        recorded,
        PREDICTIONS.dataset(frame, **attrs),
        Grid({**grid.sizes, "semantic": model.seen_vector.shape[1]}, grid.chunks),
        {**numbers, **dict.fromkeys([*_LABELS, *copied], TEXT)},
        blocks,
        records=survey.records,
    )


def _predict_block(
    shared: tuple[ImageModel, Verdicts],
    estimates: Mapping[str | None, BatchEstimate],
    true_labels: Any,
    batches: Any,
    *slabs: Any,
) -> dict[str, Array]:
    (model, verdicts), features = shared, read_features(*slabs)
    places, names = split_batches(batches, len(features))
    found = [estimates[name if name in estimates else None] for name in names]
    values = model.predict(features, [*_NUMBERS, *_LABELS], found, places)
    classes = model.names.astype(object)
    values |= {name: classes[values[name]] for name in _LABELS}
    if model.profile:
        values |= {name: np.array([getattr(one, name) for one in found], "f4")[places] for name in _OF_BATCH}
    if not len(model.unseen_class):
        del values["unseen_label"]
    values["reviewed"], given = verdicts.find(features)
    # An image with a curator's label is not novel, whatever its score. A dismissed one stays as it is.
    if len(rows := np.flatnonzero(values["reviewed"])[given != ""]):
        codes, labels = pd.factorize(given[given != ""])
        values["label"][rows] = np.array(spelled_like(labels, classes.tolist()), object)[codes]
        values["confidence"][rows], values["threshold"][rows], values["is_novel"][rows] = 1, np.inf, False
    if true_labels is not None:
        values["true_label"] = read_texts(true_labels, "label")
    return values | {"batch": np.array(names, object)[places]}
