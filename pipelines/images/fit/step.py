"""`images fit`: a model from labelled features and the vectors of class names."""

import logging
from typing import Any

import numpy as np
import xarray as xr

from firstsight.pipelines.images.fit.training import TrainingSet, train
from firstsight.pipelines.images.ingest.side_tables import corrected
from firstsight.pipelines.images.rows import gather
from firstsight.pipelines.images.settings import FitCommandSettings
from firstsight.pipelines.runtime.blocks import deliver_whole
from firstsight.pipelines.runtime.cluster import check_visible, use_cluster
from firstsight.storage.errors import InputError
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.images.class_vectors import Words
from firstsight.storage.matrices.class_names import TEXT, as_text
from firstsight.storage.schemas.images import FEATURES, IMAGE_MODEL
from firstsight.storage.store.inputs import DatasetLike, Input

log = logging.getLogger(__name__)


def fit(
    features: DatasetLike, words: Words | None = None, out: PathLike | None = None, **options: Any
) -> xr.Dataset:
    """Learn the labelled classes, and how to flag and name images of others.

    `words` is a file of word vectors or attributes, or a mapping from name to vector. Without it, a
    sentence encoder embeds the names. The options are the fields of `FitCommandSettings`.
    """
    settings = FitCommandSettings.parse(options)
    with use_cluster(settings):
        source = Input(features, FEATURES)
        check_visible(source.store)
        ids = as_text(source.dataset["image"].values, source.name)
        if "label" in source.dataset:
            labels = as_text(source.dataset["label"].values, source.name)
        elif settings.labels:
            labels = np.full(len(ids), "", TEXT)
        else:
            raise InputError(f"{source.name} has no labels: ingest it with --labels or --label-column")
        if settings.labels:
            labels = corrected(ids, labels, Location.of(settings.labels))
        chosen = TrainingSet.choose(ids, labels, words, settings, source.name)

        def build() -> xr.Dataset:
            model = train(gather(source, chosen.rows), chosen, settings)
            log.info(
                "Fitted %s seen and %s unseen classes. The gate keeps %.0f%% of held-out seen images",
                *(len(model.seen_class), len(model.unseen_class), 100 * model.keep_seen),
            )
            encoder = {name: value for name, value in source.dataset.attrs.items() if name == "encoder"}
            return model.to_dataset(training_images=len(chosen.rows), **encoder, **chosen.origin)

        # What the files of labels and descriptions say is input, so a change to them needs no --overwrite.
        recorded = settings.recorded() | {"words": words is not None}
        del recorded["labels"], recorded["descriptions"]
        inputs = fingerprint(source.version(), chosen.rows, chosen.classes, chosen.seen, chosen.vectors)
        return deliver_whole(build, IMAGE_MODEL, recorded, inputs, out, settings.overwrite)
