"""`images extend`: add classes to a model, by name, by examples or by naming discovered groups."""

import logging
import re
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.encoders.name_vectors import (
    is_one_hot,
    name_vectors,
    origins,
    stored_text_encoder,
    stored_words,
    vector_origin,
)
from firstsight.pipelines.images.fit.training import MAX_CLASSES, distinct_keys, refuse_split_names
from firstsight.pipelines.images.fit.tuning import refit_names
from firstsight.pipelines.images.model.examples import ranks_in_class
from firstsight.pipelines.images.model.model import ImageModel
from firstsight.pipelines.images.model.stored import flatten
from firstsight.pipelines.images.rows import check_comparable, gather
from firstsight.pipelines.images.settings import ExtendSettings, ImageFitSettings
from firstsight.pipelines.images.sources import group_ids
from firstsight.pipelines.runtime.blocks import deliver_whole
from firstsight.pipelines.runtime.cluster import check_visible, use_cluster
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import PathLike
from firstsight.storage.images.class_vectors import Words
from firstsight.storage.matrices.class_names import as_text, name_key, spelled_like
from firstsight.storage.schemas.images import CLUSTERS, FEATURES, IMAGE_MODEL
from firstsight.storage.store.inputs import DatasetLike, Input

log = logging.getLogger(__name__)

_MAX_EXAMPLES = 50_000  # shared evenly among the classes; as many as `fit` takes by default


class _ClassMean(NamedTuple):
    """A class, and the mean whitened direction of some of its images."""

    name: str
    mean: Array
    images: int


def extend(
    model: DatasetLike,
    out: PathLike | None = None,
    words: Words | None = None,
    *,
    examples: DatasetLike | None = None,
    clusters: DatasetLike | None = None,
    **options: Any,
) -> xr.Dataset:
    """A model that also knows more classes. The training set is not read.

    A class that is given images, by `examples` or by a group of `clusters`, becomes a seen one. One that
    is seen already gains another prototype. `words` stands in for word vectors that have moved since the
    fit, or for a mapping. The options are the fields of `ExtendSettings`.
    """
    settings = ExtendSettings.parse(options)
    if (clusters is None) == bool(settings.name):
        raise InputError("--clusters and --name go together, as in --clusters groups.zarr --name 1=otter")
    if not (settings.unseen or settings.name) and examples is None:
        raise InputError("nothing to add: give --unseen, --examples, or --clusters and --name")
    if settings.descriptions and not settings.unseen:
        raise InputError("--descriptions describe the classes of --unseen: give those too")
    with use_cluster(settings):
        stored = Input(model, IMAGE_MODEL)
        old = ImageModel.from_dataset(stored.dataset)
        old.require_training_sample("extend")
        taught = [] if examples is None else _from_examples(Input(examples, FEATURES), stored, old)
        taught += [] if clusters is None else _from_groups(Input(clusters, CLUSTERS), settings, stored, old)
        recorded = stored.dataset.attrs.get("settings", {})
        fitted_with = ImageFitSettings.parse(_only(recorded, ImageFitSettings.model_fields))

        new, origin = _with_names(_with_images(old, taught), settings, words, stored, fitted_with)
        new = _with_taught_vectors(new)
        if new.unseen_class.tolist() != old.unseen_class.tolist():
            head, sample = new.require_training_sample("extend")
            new = replace(new, **refit_names(head, sample, fitted_with))
        log.info("The model has %s seen and %s unseen classes", len(new.seen_class), len(new.unseen_class))
        attrs = origins(stored.dataset) | _only(stored.dataset.attrs, ["training_images"]) | origin
        digest = fingerprint(flatten(new))
        recorded = recorded | {"unseen": new.unseen_class.tolist(), "extended": digest}
        return deliver_whole(
            lambda: new.to_dataset(**attrs), IMAGE_MODEL, recorded, digest, out, settings.overwrite
        )


def _from_examples(source: Input, stored: Input, model: ImageModel) -> list[_ClassMean]:
    check_visible(source.store)
    check_comparable(source, stored)
    data = source.dataset
    labels = as_text(data["label"].values if "label" in data else np.array([""]), source.name)
    if not len(rows := np.flatnonzero(labels != "")):
        raise InputError(f"{source.name} has no labels: ingest it with --labels, or from a folder per class")
    classes, names = pd.factorize(labels[rows].astype(object), sort=True)
    if len(names) > MAX_CLASSES:
        raise InputError(f"{source.name} has {len(names):,} classes, and the limit is {MAX_CLASSES:,}")
    hashes = pd.util.hash_array(data["image"].values[rows].astype(object), categorize=False)
    chosen = ranks_in_class(classes, hashes) < _MAX_EXAMPLES // len(names)
    points, classes = _points(model, gather(source, rows[chosen])), classes[chosen]
    own = (points[classes == number] for number in range(len(names)))
    return [_ClassMean(name, rows.mean(axis=0), len(rows)) for name, rows in zip(names, own, strict=True)]


def _from_groups(
    clusters: Input, settings: ExtendSettings, stored: Input, model: ImageModel
) -> list[_ClassMean]:
    check_comparable(clusters, stored)
    numbers, ids = map(str, clusters.dataset["cluster"].values), group_ids(clusters.dataset)
    rows = {key: row for keys in (numbers, ids) for row, key in enumerate(keys)}
    points = _points(model, clusters.dataset["centroid"].values)
    taught = {}
    for entry in settings.name:
        if not (found := re.fullmatch(r"\s*0*(\w+)\s*=\s*(\S.*?)\s*", entry)):
            raise InputError(f"--name {entry}: give the number or id of a group and its name, as in 1=otter")
        if (row := rows.get(found[1].lower())) is None:
            raise InputError(f"--name {entry}: {clusters.name} has {len(ids)} groups, numbered from 1")
        if row in taught:
            raise InputError(f"--name gives group {found[1]} two names: give one")
        taught[row] = _ClassMean(found[2], points[row], int(clusters.dataset["size"].values[row]))
    return list(taught.values())


def _points(model: ImageModel, features: Array) -> Array:
    head, _ = model.require_training_sample("extend")
    return unit(model.standardise(features) @ head.space.whitening)


def _with_images(model: ImageModel, taught: list[_ClassMean]) -> ImageModel:
    """The model with a prototype for each mean. Any spelling of a class that it knows means that class."""
    if not taught:
        return model
    given, means, counts = zip(*taught, strict=True)
    # As in `fit`, new classes that differ only in spelling stay apart.
    names = spelled_like(given, [*model.seen_class, *model.unseen_class])
    seen = list(dict.fromkeys([*model.seen_class, *names]))
    head, _ = model.require_training_sample("extend")
    prototypes = head.space.lengthened(unit(np.array(means)), np.array(counts))
    classes = np.array([seen.index(name) for name in names])
    if head.space.taught_prototype is not None and head.space.taught_class is not None:
        prototypes = np.vstack([head.space.taught_prototype, prototypes])
        classes = np.concatenate([head.space.taught_class, classes])
    space = replace(head.space, taught_prototype=prototypes, taught_class=classes)
    still_unseen = np.array([name not in names for name in model.unseen_class], bool)
    return replace(
        model,
        seen_class=np.array(seen, object),
        unseen_class=model.unseen_class[still_unseen],
        unseen_vector=model.unseen_vector[still_unseen],
        head=replace(head, scorers=replace(head.scorers, space=space)),
    )


def _with_names(
    model: ImageModel,
    settings: ExtendSettings,
    words: Words | None,
    stored: Input,
    fitted_with: ImageFitSettings,
) -> tuple[ImageModel, dict[str, str]]:
    """The model with more unseen names, and the attributes of a new source of vectors."""
    if not settings.unseen:
        return model, {}
    keys = distinct_keys(settings.unseen)
    if known := [name for name in (*model.seen_class, *model.unseen_class) if name_key(name) in keys]:
        raise InputError(f"{stored.name} already has {format_list(known)}: leave that out of --unseen")
    refuse_split_names(settings.unseen, model.seen_class)
    count = len(model.require_training_sample("extend")[0].space.seen_prototype)
    model = replace(model, unseen_class=np.array([*model.unseen_class, *settings.unseen], object))
    if is_one_hot(model.seen_vector):
        encoder = None if fitted_with.text_encoder == "none" else fitted_with.text_encoder
        names = [*model.seen_class[:count], *model.unseen_class]
        vectors = name_vectors(names, words, encoder, settings.descriptions)
        model = replace(model, seen_vector=vectors[:count], unseen_vector=vectors[count:])
        return model, vector_origin(words, encoder)
    found = stored_words(stored.dataset, words, stored.name)
    encoder = stored_text_encoder(stored.dataset.attrs, stored.name) if found is None else None
    if found is None and not encoder:
        raise InputError(f"{stored.name} does not say where its vectors came from: pass the same --words")
    vectors = name_vectors(settings.unseen, found, encoder, settings.descriptions)
    return replace(model, unseen_vector=np.vstack([model.unseen_vector, vectors])), {}


def _with_taught_vectors(model: ImageModel) -> ImageModel:
    """The model with a unit name vector for each class that was added by its images, and so has no word.

    It lies where the line from the mean name through the images' embedding meets the unit sphere.
    """
    head, _ = model.require_training_sample("extend")
    space, count = head.space, len(head.space.seen_prototype)
    if space.taught_prototype is None or space.taught_class is None:
        return model
    fitted = model.seen_vector[:count]
    sums = np.zeros((len(model.seen_class), len(space.whitening)), np.float32)
    np.add.at(sums, space.taught_class, space.taught_prototype)
    middle = fitted.mean(axis=0)
    away = unit(head.embed(sums[count:], fitted) - middle)
    along = away @ middle
    steps = np.sqrt(np.maximum(along * along + 1 - middle @ middle, 0)) - along
    return replace(model, seen_vector=np.vstack([fitted, middle + steps[:, None] * away]))


def _only(values: Mapping[str, Any], keys: Container[str]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key in keys}
