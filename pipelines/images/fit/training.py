"""From labelled features to a model: what `fit` and the estimator both do."""

import logging
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.encoders.loading import encoders_installed
from firstsight.pipelines.images.encoders.name_vectors import name_vectors, vector_origin, wordless
from firstsight.pipelines.images.fit.tuning import KEEP_WITH_NAMES, KEEP_WITHOUT_NAMES, fit_prototypes
from firstsight.pipelines.images.model.heads import Examples, ranks_in_class
from firstsight.pipelines.images.model.model import ImageModel, standardise, threshold_keeping
from firstsight.pipelines.images.model.paper import fit_paper
from firstsight.pipelines.images.settings import DEFAULT_TEXT_ENCODER, ImageFitSettings
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.images.class_vectors import Words
from firstsight.storage.matrices.class_names import name_key, name_words

log = logging.getLogger(__name__)

MOST_CLASSES = 5_000
_REMEMBERED, _REMEMBERED_PER_CLASS = 20_000, 20


@dataclass(frozen=True)
class Lesson:
    """What a model is to learn: which rows, their classes, and the vectors of the seen then unseen names.

    `origin` has the model's attributes on where the vectors came from.
    """

    rows: Array
    classes: Array
    seen: Sequence[str]
    vectors: Array
    origin: dict[str, str]

    @classmethod
    def choose(
        cls, ids: Array, labels: Array, words: Words | None, settings: ImageFitSettings, where: str
    ) -> Self:
        """At most `settings.sample` of the labelled rows of seen classes. An empty label means unknown."""
        unseen = distinct_keys(settings.unseen)
        codes, names = pd.factorize(labels.astype(object), sort=True)
        is_seen = np.array([name != "" and name_key(name) not in unseen for name in names], bool)
        seen, rows = list(names[is_seen]), np.flatnonzero(is_seen[codes])
        classes = (np.cumsum(is_seen) - 1)[codes[rows]]
        refuse_split_names(settings.unseen, seen)
        _check_classes(seen, len(rows), settings.sample, where)
        if left_out := len(labels) - len(rows):
            log.info("Left out %s images that have no label or an unseen one", f"{left_out:,}")
        if len(rows) > settings.sample:
            # A hash of the id picks the sample, so that the order of the dumps does not matter.
            hashes = pd.util.hash_array(ids[rows].astype(object), categorize=False)
            chosen = np.sort(np.lexsort((hashes, ranks_in_class(classes, hashes)))[: settings.sample])
            log.info("Fitting on a sample of %s of %s images", f"{len(chosen):,}", f"{len(rows):,}")
            rows, classes = rows[chosen], classes[chosen]
        encoder = _text_encoder(seen, settings)
        if words is None and not (encoder or unseen or settings.descriptions):
            return cls(rows, classes, seen, np.eye(len(seen), dtype=np.float32), {})
        vectors = name_vectors([*seen, *settings.unseen], words, encoder, settings.descriptions)
        return cls(rows, classes, seen, vectors, vector_origin(words, encoder))


def train(features: Array, lesson: Lesson, settings: ImageFitSettings) -> ImageModel:
    """A model from the features of the lesson's rows."""
    # Ordered by content, so that the same images give the same model in whatever order they came.
    hashes = np.array([zlib.crc32(row.astype(np.float32).tobytes()) for row in features])
    order = np.lexsort((lesson.classes, hashes))
    features, classes = features[order], lesson.classes[order]
    center = features.mean(axis=0, dtype=np.float64)
    reach = float(np.max(features.max(axis=0).astype(np.float64) - features.min(axis=0)))
    if reach == 0:
        raise InputError("every training image has the same features: check the program that made them")
    # In two steps, so that the squares neither overflow nor vanish.
    scale = reach * float(np.sqrt(np.square(standardise(features, center, reach)).mean(dtype=np.float64)))
    seen_vectors, unseen_vectors = np.split(lesson.vectors, [len(lesson.seen)])
    ranks = ranks_in_class(classes, hashes[order])
    examples = Examples(standardise(features, center, scale), classes, ranks, seen_vectors, unseen_vectors)

    seen, unseen = (np.array(group, object) for group in (lesson.seen, settings.unseen))
    make = partial(ImageModel, seen, unseen, seen_vectors, unseen_vectors, center, scale)
    if settings.method == "paper":
        keep = settings.keep_seen or (KEEP_WITH_NAMES if settings.unseen else KEEP_WITHOUT_NAMES)
        paper, novelty, sharpness = fit_paper(examples, settings)
        return make(threshold_keeping(novelty, keep), keep, sharpness, paper)
    head, novelty, keep, sharpness, calibration = fit_prototypes(examples, settings)
    rows = np.sort(np.argsort(ranks, kind="stable")[: max(_REMEMBERED, _REMEMBERED_PER_CLASS * len(seen))])
    sample = examples.features[rows].astype(np.float16), classes[rows].astype(np.int16)
    return make(threshold_keeping(novelty, keep), keep, sharpness, head, calibration, *sample)


def distinct_keys(unseen: Sequence[str]) -> set[str]:
    keys = Counter(map(name_key, unseen))
    if twice := [name for name in unseen if keys[name_key(name)] > 1]:
        raise InputError(f"--unseen names one class more than once, as {format_list(twice)}: give each once")
    return set(keys)


def refuse_split_names(unseen: Sequence[str], seen: Iterable[str]) -> None:
    """A class with a comma in its name would stay seen, and its parts would become unseen classes."""
    keys = set(map(name_key, unseen))
    for name in seen:
        if len(parts := name.split(",")) > 1 and keys.issuperset(map(name_key, parts)):
            raise InputError(
                f'--unseen has each part of the class "{name}", as a comma ends a name: '
                f'write it as "{" ".join(name_words(name))}"'
            )


def _text_encoder(seen: Sequence[str], settings: ImageFitSettings) -> str | None:
    """With no unseen names, vectors only serve to search and to describe, and a model can do without."""
    asked = settings.unseen or settings.descriptions or settings.text_encoder != DEFAULT_TEXT_ENCODER
    useful = asked or (encoders_installed() and not wordless(seen))
    return settings.text_encoder if useful and settings.text_encoder != "none" else None


def _check_classes(seen: Sequence[str], images: int, sample: int, where: str) -> None:
    if not seen:
        raise InputError(
            f"{where} has no labelled image of a seen class: give labels, with `ingest --labels`"
        )
    if len(seen) == 1:
        raise InputError(
            f"{where} has only one class to learn from, {format_list(seen)}: label images of two or more"
        )
    if len(seen) > MOST_CLASSES:
        raise InputError(
            f"{where} has {len(seen):,} classes, and the limit is {MOST_CLASSES:,}: "
            f"check that {format_list(seen, 3)} are labels and not ids"
        )
    spellings = Counter(map(name_key, seen))
    if alike := sorted((name for name in seen if spellings[name_key(name)] > 1), key=name_key):
        log.warning(
            "%s: %s differ only in spelling, and are learned as separate classes", where, format_list(alike)
        )
    if images == len(seen):
        raise InputError(f"{where} has one image of each class: label more, so that some can be held out")
    if sample < 2 * len(seen):
        raise InputError(
            f"--sample {sample} is too small for {len(seen)} classes: give at least {2 * len(seen)}"
        )
