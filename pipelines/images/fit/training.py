"""From labelled features to a model: what `fit` and the estimator both do."""

import logging
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.encoders.loading import encoders_installed
from firstsight.pipelines.images.encoders.name_vectors import name_vectors, vector_origin, wordless
from firstsight.pipelines.images.fit.paper import fit_paper
from firstsight.pipelines.images.fit.tuning import fit_prototypes
from firstsight.pipelines.images.model.examples import Examples, ranks_in_class
from firstsight.pipelines.images.model.model import ImageModel, standardise
from firstsight.pipelines.images.settings import DEFAULT_TEXT_ENCODER, ImageFitSettings
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.images.class_vectors import Words
from firstsight.storage.matrices.class_names import name_key, name_words

log = logging.getLogger(__name__)

MAX_CLASSES = 5_000  # a judgement: more than this are likely to be ids
# The model keeps the larger of these numbers of training images. Both are judgements, which bound its size.
_KEPT_IMAGES, _KEPT_PER_CLASS = 20_000, 20


@dataclass(frozen=True)
class TrainingSet:
    """The rows that a model is to be fitted on, and the names of their classes."""

    rows: Array
    classes: Array  # each row's place in `seen`
    seen: Sequence[str]
    vectors: Array  # of the seen names, then the unseen ones
    origin: dict[str, str]  # the model's attributes that say where the vectors came from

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


def train(features: Array, chosen: TrainingSet, settings: ImageFitSettings) -> ImageModel:
    """A model from the features of `chosen.rows`."""
    # Ordered by content, so that the same images give the same model in whatever order they came.
    hashes = np.array([zlib.crc32(row.astype(np.float32).tobytes()) for row in features])
    order = np.lexsort((chosen.classes, hashes))
    features, classes = features[order], chosen.classes[order]
    center = features.mean(axis=0, dtype=np.float64)
    span = float(np.max(features.max(axis=0).astype(np.float64) - features.min(axis=0)))
    if span == 0:
        raise InputError("every training image has the same features: check the program that made them")
    # The root mean square is taken in units of the span, so that the squares neither overflow nor vanish.
    scale = span * float(np.sqrt(np.square(standardise(features, center, span)).mean(dtype=np.float64)))
    seen_vectors, unseen_vectors = np.split(chosen.vectors, [len(chosen.seen)])
    ranks = ranks_in_class(classes, hashes[order])
    examples = Examples(standardise(features, center, scale), classes, ranks, seen_vectors, unseen_vectors)

    seen, unseen = (np.array(group, object) for group in (chosen.seen, settings.unseen))
    if settings.method == "paper":
        fields = fit_paper(examples, settings)
    else:
        kept = np.sort(np.argsort(ranks, kind="stable")[: max(_KEPT_IMAGES, _KEPT_PER_CLASS * len(seen))])
        fields = fit_prototypes(examples, settings)
        fields["sample_feature"] = examples.features[kept].astype(np.float16)
        fields["sample_class"] = classes[kept].astype(np.int16)
    return ImageModel(seen, unseen, seen_vectors, unseen_vectors, center, scale, **fields)


def distinct_keys(unseen: Sequence[str]) -> set[str]:
    """The names without their differences of spelling. Two spellings of one name are refused."""
    keys = Counter(map(name_key, unseen))
    if twice := [name for name in unseen if keys[name_key(name)] > 1]:
        raise InputError(f"--unseen names one class more than once, as {format_list(twice)}: give each once")
    return set(keys)


def refuse_split_names(unseen: Sequence[str], seen: Iterable[str]) -> None:
    """Refuse a class name that --unseen cut at its comma. It would stay seen, with its parts as unseen."""
    keys = set(map(name_key, unseen))
    for name in seen:
        if len(parts := name.split(",")) > 1 and keys.issuperset(map(name_key, parts)):
            raise InputError(
                f'--unseen has each part of the class "{name}", as a comma ends a name: '
                f'write it as "{" ".join(name_words(name))}"'
            )


def _text_encoder(seen: Sequence[str], settings: ImageFitSettings) -> str | None:
    """The encoder for class names, if any. Without unseen names it only serves `search` and `discover`."""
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
    if len(seen) > MAX_CLASSES:
        raise InputError(
            f"{where} has {len(seen):,} classes, and the limit is {MAX_CLASSES:,}: "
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
