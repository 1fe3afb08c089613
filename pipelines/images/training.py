"""From labelled features to a model: what `fit` and the estimator both do."""

import logging
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from firstsight.pipelines.images.heads import Array, Examples, unit
from firstsight.pipelines.images.model import Model, standardise
from firstsight.pipelines.images.paper import PaperHead, fit_paper
from firstsight.pipelines.images.prototypes import PrototypeHead, fit_prototypes
from firstsight.pipelines.images.settings import FitSettings
from firstsight.pipelines.images.tuning import choose_recipe
from firstsight.storage.class_names import name_key
from firstsight.storage.class_vectors import Words, class_vectors
from firstsight.storage.errors import InputError, some

log = logging.getLogger(__name__)

MOST_CLASSES = 5_000
_KEEP_WITHOUT_NAMES = 0.95
_KEEP_WITH_NAMES = 0.7


@dataclass(frozen=True)
class Lesson:
    """What a model is to learn: which rows, their classes, and the vectors of the seen then unseen names."""

    rows: Array
    classes: Array
    seen: Sequence[str]
    vectors: Array

    @classmethod
    def choose(
        cls, ids: Array, labels: Array, words: Words | None, settings: FitSettings, where: str
    ) -> Self:
        """At most `settings.sample` of the labelled rows of seen classes. An empty label means unknown."""
        unseen = _unseen_by_key(settings.unseen, words)
        codes, names = pd.factorize(labels.astype(object), sort=True)
        is_seen = np.array([name != "" and name_key(name) not in unseen for name in names], bool)
        seen, rows = list(names[is_seen]), np.flatnonzero(is_seen[codes])
        classes = (np.cumsum(is_seen) - 1)[codes[rows]]
        _check_classes(seen, len(rows), settings.sample, where)
        if left_out := len(labels) - len(rows):
            log.info("Left out %s images that have no label or an unseen one", f"{left_out:,}")
        if len(rows) > settings.sample:
            # A hash of the id picks the sample, so that the order of the dumps does not matter.
            hashes = pd.util.hash_array(ids[rows].astype(object), categorize=False)
            chosen = np.sort(np.lexsort((hashes, _ranks(classes, hashes)))[: settings.sample])
            log.info("Fitting on a sample of %s of %s images", f"{len(chosen):,}", f"{len(rows):,}")
            rows, classes = rows[chosen], classes[chosen]
        if words is None:
            return cls(rows, classes, seen, np.eye(len(seen), dtype=np.float32))
        return cls(
            rows, classes, seen, unit(class_vectors(words, [*seen, *settings.unseen])).astype(np.float32)
        )


def train(features: Array, lesson: Lesson, settings: FitSettings) -> tuple[Model, dict[str, Any]]:
    """A model from the features of the lesson's rows, and facts about how it was chosen."""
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
    ranks = _ranks(classes, hashes[order])
    examples = Examples(standardise(features, center, scale), classes, ranks, seen_vectors, unseen_vectors)

    facts: dict[str, Any] = {"training_images": len(features)}
    head: PaperHead | PrototypeHead
    if settings.method == "paper":
        balanced = None
        head, held_novelty, sharpness = fit_paper(examples, settings)
    else:
        recipe, balanced = choose_recipe(examples)
        head, held_novelty, sharpness = fit_prototypes(examples, recipe)
        facts["recipe"] = recipe._asdict()
    keep = settings.keep_seen or ((balanced or _KEEP_WITH_NAMES) if settings.unseen else _KEEP_WITHOUT_NAMES)
    threshold = float(np.quantile(held_novelty, keep))
    # The margin keeps copies of a training image seen, however they round.
    threshold = float(np.float32(threshold + 1e-5 * max(abs(threshold), 1)))
    seen, unseen = (np.array(group, object) for group in (lesson.seen, settings.unseen))
    return Model(
        seen, unseen, seen_vectors, unseen_vectors, center, scale, threshold, keep, sharpness, head
    ), facts


def _unseen_by_key(unseen: Sequence[str], words: Words | None) -> set[str]:
    if unseen and words is None:
        raise InputError(
            "--unseen needs --words: unseen classes are recognised by the vectors of their names"
        )
    keys = [name_key(name) for name in unseen]
    if twice := [name for name, key in zip(unseen, keys, strict=True) if keys.count(key) > 1]:
        raise InputError(f"--unseen names one class more than once, as {some(twice)}: give each once")
    return set(keys)


def _check_classes(seen: Sequence[str], images: int, sample: int, where: str) -> None:
    if not seen:
        raise InputError(
            f"{where} has no labelled image of a seen class: give labels, with `ingest --labels`"
        )
    if len(seen) == 1:
        raise InputError(
            f"{where} has only one class to learn from, {some(seen)}: label images of two or more"
        )
    if len(seen) > MOST_CLASSES:
        raise InputError(
            f"{where} has {len(seen):,} classes, and the limit is {MOST_CLASSES:,}: "
            f"check that {some(seen, 3)} are labels and not ids"
        )
    spellings = Counter(map(name_key, seen))
    if alike := sorted((name for name in seen if spellings[name_key(name)] > 1), key=name_key):
        log.warning("%s: %s differ only in spelling, and are learned as separate classes", where, some(alike))
    if images == len(seen):
        raise InputError(f"{where} has one image of each class: label more, so that some can be held out")
    if sample < 2 * len(seen):
        raise InputError(
            f"--sample {sample} is too small for {len(seen)} classes: give at least {2 * len(seen)}"
        )


def _ranks(classes: Array, hashes: Array) -> Array:
    """Each row's place among the rows of its class, in the order of their hashes."""
    order = np.lexsort((hashes, classes))
    ranks = np.empty(len(order), np.intp)
    ranks[order] = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return ranks
