"""`images extend`: add classes to a model, by name, by examples or by naming discovered groups."""

import logging
import re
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
    stored_words,
    vector_origin,
)
from firstsight.pipelines.images.fit.training import MOST_CLASSES, distinct_keys, refuse_split_names
from firstsight.pipelines.images.fit.trials import make_trials
from firstsight.pipelines.images.fit.tuning import fit_names
from firstsight.pipelines.images.model.heads import ranks_in_class
from firstsight.pipelines.images.model.model import ImageModel, flatten, threshold_keeping
from firstsight.pipelines.images.rows import check_comparable, gather
from firstsight.pipelines.images.settings import ExtendSettings, ImageFitSettings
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

_EXAMPLES = 50_000  # at most, shared evenly among the classes


class _Lesson(NamedTuple):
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
    is seen already gains a second look. `words` stands in for word vectors that have moved since the fit,
    or for a mapping. The options are the fields of `ExtendSettings`.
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
        old.remembered("extend")
        lessons = [] if examples is None else _from_examples(Input(examples, FEATURES), stored, old)
        lessons += [] if clusters is None else _from_groups(Input(clusters, CLUSTERS), settings, stored, old)
        recorded = stored.dataset.attrs.get("settings", {})
        fitted_with = ImageFitSettings.parse(
            {k: v for k, v in recorded.items() if k in ImageFitSettings.model_fields}
        )

        new, origin = _with_names(_with_images(old, lessons), settings, words, stored, fitted_with)
        new = _with_taught_vectors(new)
        if new.unseen_class.tolist() != old.unseen_class.tolist():
            new = _tuned(new, fitted_with)
        log.info("The model has %s seen and %s unseen classes", len(new.seen_class), len(new.unseen_class))
        facts = origins(stored.dataset) | {
            k: v for k, v in stored.dataset.attrs.items() if k == "training_images"
        }
        mark = fingerprint(flatten(new))
        recorded = recorded | {"unseen": new.unseen_class.tolist(), "extended": mark}
        return deliver_whole(
            lambda: new.to_dataset(**facts | origin), IMAGE_MODEL, recorded, mark, out, settings.overwrite
        )


def _from_examples(source: Input, stored: Input, model: ImageModel) -> list[_Lesson]:
    check_visible(source.store)
    check_comparable(source, stored)
    labels = as_text(
        source.dataset["label"].values if "label" in source.dataset else np.array([""]), source.name
    )
    if not len(rows := np.flatnonzero(labels != "")):
        raise InputError(f"{source.name} has no labels: ingest it with --labels, or from a folder per class")
    classes, names = pd.factorize(labels[rows].astype(object), sort=True)
    if len(names) > MOST_CLASSES:
        raise InputError(f"{source.name} has {len(names):,} classes, and the limit is {MOST_CLASSES:,}")
    hashes = pd.util.hash_array(source.dataset["image"].values[rows].astype(object), categorize=False)
    chosen = ranks_in_class(classes, hashes) < _EXAMPLES // len(names)
    points, classes = _points(model, gather(source, rows[chosen])), classes[chosen]
    own = (points[classes == number] for number in range(len(names)))
    return [_Lesson(name, rows.mean(axis=0), len(rows)) for name, rows in zip(names, own, strict=True)]


def _from_groups(
    clusters: Input, settings: ExtendSettings, stored: Input, model: ImageModel
) -> list[_Lesson]:
    check_comparable(clusters, stored)
    numbers, points = (
        clusters.dataset["cluster"].values.tolist(),
        _points(model, clusters.dataset["centroid"].values),
    )
    lessons = {}
    for entry in settings.name:
        if not (found := re.fullmatch(r"\s*(\d{1,9})\s*=\s*(\S.*?)\s*", entry)):
            raise InputError(f"--name {entry}: give the number of a group and its name, as in 1=otter")
        if (number := int(found[1])) not in numbers:
            raise InputError(f"--name {entry}: {clusters.name} has {len(numbers)} groups, numbered from 1")
        if number in lessons:
            raise InputError(f"--name gives group {number} two names: give one")
        row = numbers.index(number)
        lessons[number] = _Lesson(found[2], points[row], int(clusters.dataset["size"].values[row]))
    return list(lessons.values())


def _points(model: ImageModel, features: Array) -> Array:
    return unit(model.standard(features) @ model.remembered("extend")[0].space.whitening)


def _with_images(model: ImageModel, lessons: list[_Lesson]) -> ImageModel:
    """Any spelling of a class that the model knows means that class."""
    if not lessons:
        return model
    given, means, counts = zip(*lessons, strict=True)
    # As in `fit`, new classes that differ only in spelling stay apart.
    names = spelled_like(given, [*model.seen_class, *model.unseen_class])
    seen = list(dict.fromkeys([*model.seen_class, *names]))
    head, still = model.remembered("extend")[0], np.array([n not in names for n in model.unseen_class], bool)
    space = head.space.teach(np.array(means), np.array(counts), np.array([seen.index(n) for n in names]))
    return replace(
        model,
        seen_class=np.array(seen, object),
        unseen_class=model.unseen_class[still],
        unseen_vector=model.unseen_vector[still],
        head=replace(head, space=space),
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
    count = len(model.remembered("extend")[0].space.seen_prototype)
    unseen = np.array([*model.unseen_class, *settings.unseen], object)
    if is_one_hot(model.seen_vector):
        encoder = None if fitted_with.text_encoder == "none" else fitted_with.text_encoder
        vectors = name_vectors([*model.seen_class[:count], *unseen], words, encoder, settings.descriptions)
        model = replace(
            model, seen_vector=vectors[:count], unseen_class=unseen, unseen_vector=vectors[count:]
        )
        return model, vector_origin(words, encoder)
    found, encoder = (
        stored_words(stored.dataset, words, stored.name),
        stored.dataset.attrs.get("text_encoder"),
    )
    if found is None and not encoder:
        raise InputError(f"{stored.name} does not say where its vectors came from: pass the same --words")
    vectors = name_vectors(settings.unseen, found, encoder, settings.descriptions)
    return replace(model, unseen_class=unseen, unseen_vector=np.vstack([model.unseen_vector, vectors])), {}


def _with_taught_vectors(model: ImageModel) -> ImageModel:
    """A class that is known by its images needs no word. Its vector is the unit one in their direction."""
    head, _ = model.remembered("extend")
    space, count = head.space, len(head.space.seen_prototype)
    if space.taught_prototype is None or space.taught_class is None:
        return model
    fitted, sums = (
        model.seen_vector[:count],
        np.zeros((len(model.seen_class), len(space.whitening)), np.float32),
    )
    np.add.at(sums, space.taught_class, space.taught_prototype)
    middle = fitted.mean(axis=0)
    away = unit(head.embed(sums[count:], fitted) - middle)
    along = away @ middle
    steps = np.sqrt(np.maximum(along * along + 1 - middle @ middle, 0)) - along
    return replace(model, seen_vector=np.vstack([fitted, middle + steps[:, None] * away]))


def _tuned(model: ImageModel, settings: ImageFitSettings) -> ImageModel:
    """With all that depends on the unseen names chosen again, on the sample that the model keeps."""
    head, examples = model.remembered("extend")
    head, novelty, keep, sharpness, calibration = fit_names(
        head.space, head.class_map, examples, list(make_trials(examples)), settings
    )
    threshold = threshold_keeping(novelty, keep)
    return replace(
        model, head=head, threshold=threshold, keep_seen=keep, sharpness=sharpness, calibration=calibration
    )
