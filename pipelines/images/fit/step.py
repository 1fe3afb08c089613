"""`images fit`: a model from labelled features and the vectors of class names."""

import logging
from typing import Any

import numpy as np
import xarray as xr

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.encoders.name_vectors import paired_text_encoder
from firstsight.pipelines.images.fit.training import TrainingSet, train
from firstsight.pipelines.images.ingest.side_tables import corrected
from firstsight.pipelines.images.reviews import Reviews, read_reviews
from firstsight.pipelines.images.rows import feature_args, gather, read_features, row_blocks
from firstsight.pipelines.images.samples import Verdicts
from firstsight.pipelines.images.settings import FitCommandSettings
from firstsight.pipelines.images.sources import texts
from firstsight.pipelines.runtime.blocks import deliver_whole
from firstsight.pipelines.runtime.cluster import Shared, check_visible, run_tasks, use_cluster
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
        reviews = read_reviews(settings.reviews, out, source)
        if len(reviews):
            log.info("Taking in the verdicts on %s images", f"{len(reviews):,}")
            labels = np.where(_is_reviewed(source, Verdicts.of(reviews)), "", labels)
        paired = None if words is not None else paired_text_encoder(source.dataset.attrs.get("encoder"))
        both = np.concatenate([ids, reviews.ids]), np.concatenate([labels, reviews.labels])
        chosen = TrainingSet.choose(*both, words, settings, source.name, len(reviews), paired)

        def build() -> xr.Dataset:
            model = train(*_read(source, reviews, chosen.rows), chosen, settings)
            log.info("Fitted %s seen and %s unseen classes", len(model.seen_class), len(model.unseen_class))
            attrs = {name: value for name, value in source.dataset.attrs.items() if name == "encoder"}
            # With these, `images label` can fit the model again.
            files = {"training": source.store and source.store.url} | settings.model_dump(
                include={"labels", "descriptions"}
            )
            attrs |= {name: Location.of(file).url for name, file in files.items() if isinstance(file, str)}
            if isinstance(settings.descriptions, dict):
                attrs["descriptions"] = settings.descriptions
            return model.to_dataset(training_images=len(chosen.rows), **attrs, **chosen.origin)

        # What the files of labels and descriptions say is input, so a change to them needs no --overwrite.
        recorded = settings.recorded() | {"words": words is not None}
        del recorded["labels"], recorded["descriptions"]
        inputs = fingerprint(source.version(), chosen.rows, chosen.classes, chosen.seen, chosen.vectors)
        inputs = fingerprint(inputs, reviews.fingerprint) if len(reviews) else inputs
        return deliver_whole(build, IMAGE_MODEL, recorded, inputs, out, settings.overwrite)


def _is_reviewed(source: Input, verdicts: Verdicts) -> Array:
    """Which of the training images have a verdict, which takes the place of their label."""
    shared = Shared(verdicts)
    tasks = [(_find, (shared, *feature_args(source, rows))) for rows in row_blocks(source).values()]
    return np.concatenate(list(run_tasks(tasks, "Matching reviews")))


def _find(verdicts: Verdicts, *slabs: Any) -> Array:
    return verdicts.find(read_features(*slabs))[0]


def _read(source: Input, reviews: Reviews, rows: Array) -> tuple[Array, Array]:
    """The features and groups at these rows, where those of the reviews follow those of `source`."""
    stored, given = np.split(rows, [np.searchsorted(rows, source.dataset.sizes["image"])])
    given = given - source.dataset.sizes["image"]
    parts = [
        *([gather(source, stored)] if len(stored) else []),
        *([reviews.features[given]] if len(given) else []),
    ]
    groups = np.concatenate(
        [texts(source, "group")[stored].astype(object), reviews.groups[given].astype(object)]
    )
    return np.concatenate(parts), groups
