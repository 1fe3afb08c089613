"""From labelled features to a model: what `fit` and the estimator both do."""

import logging
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd

from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.encoders.loading import encoders_installed
from firstsight.pipelines.images.encoders.name_vectors import name_vectors, vector_origin, wordless
from firstsight.pipelines.images.fit.paper import fit_paper
from firstsight.pipelines.images.fit.scorers import shares_name_space
from firstsight.pipelines.images.fit.splits import ranks_and_folds
from firstsight.pipelines.images.fit.tuning import fit_prototypes
from firstsight.pipelines.images.model.examples import Examples, ranks_in_class
from firstsight.pipelines.images.model.model import ImageModel, standardise
from firstsight.pipelines.images.settings import DEFAULT_TEXT_ENCODER, ImageFitSettings
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.images.class_vectors import Words, without_vectors
from firstsight.storage.matrices.class_names import name_key, name_words, spelled_like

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
    unseen: Sequence[str]
    added: Array  # the places in `seen` of the classes that have only reviewed images
    vectors: Array  # of the seen names, then the unseen ones
    origin: dict[str, str]  # the model's attributes that say where the vectors came from

    @classmethod
    def choose(
        cls,
        ids: Array,
        labels: Array,
        words: Words | None,
        settings: ImageFitSettings,
        where: str,
        reviewed: int = 0,
        paired_encoder: str | None = None,
    ) -> Self:
        """At most `settings.sample` of the labelled rows of seen classes. An empty label means unknown.

        The last `reviewed` rows are a curator's. They are taken first, and make an unseen class a seen one.
        `paired_encoder` takes the place of the default text encoder.
        """
        stored, given = np.split(labels.astype(object), [len(labels) - reviewed])
        codes, names = pd.factorize(stored)
        stored = np.where(np.isin(names, _withheld(settings.unseen, names)), "", names)[codes]
        given = np.array(spelled_like(given, [*sorted(set(stored)), *settings.unseen]), object)
        codes, names = pd.factorize(np.concatenate([stored, given]), sort=True)
        is_seen = names != ""
        seen, rows = list(names[is_seen]), np.flatnonzero(is_seen[codes])
        unseen = [name for name in settings.unseen if name not in seen]
        classes = (np.cumsum(is_seen) - 1)[codes[rows]]
        refuse_split_names(unseen, seen)
        _check_classes(seen, len(rows), settings.sample, where)
        if left_out := int((stored == "").sum()):
            log.info("Left out %s images that have no label or an unseen one", f"{left_out:,}")
        if len(rows) > settings.sample:
            # A hash of the id picks the sample, so that the order of the dumps does not matter.
            hashes = pd.util.hash_array(ids[rows].astype(object), categorize=False) >> np.uint64(1)
            hashes[rows < len(stored)] += np.uint64(1 << 63)
            chosen = np.sort(np.lexsort((hashes, ranks_in_class(classes, hashes)))[: settings.sample])
            log.info("Fitting on a sample of %s of %s images", f"{len(chosen):,}", f"{len(rows):,}")
            rows, classes = rows[chosen], classes[chosen]
        added = np.flatnonzero(~np.isin(np.flatnonzero(is_seen), codes[: len(stored)]))
        encoder = _text_encoder(seen, settings, paired_encoder)
        if words is None and not (encoder or settings.unseen or settings.descriptions):
            return cls(rows, classes, seen, unseen, added, np.eye(len(seen), dtype=np.float32), {})
        vectors = _vectors([*seen, *unseen], added, words, encoder, settings)
        return cls(rows, classes, seen, unseen, added, vectors, vector_origin(words, encoder))


def train(
    features: Array, groups: Array | None, chosen: TrainingSet, settings: ImageFitSettings
) -> ImageModel:
    """A model from the features of `chosen.rows`. Those with the same text in `groups` belong together."""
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
    standard = standardise(features, center, scale)
    ranks, folds = ranks_and_folds(standard, classes, None if groups is None else groups[order])
    examples = Examples(standard, classes, ranks, folds, seen_vectors, unseen_vectors)

    seen, unseen = (np.array(group, object) for group in (chosen.seen, chosen.unseen))
    if settings.method == "paper":
        fields = fit_paper(examples, settings)
    else:
        kept = np.sort(np.argsort(ranks, kind="stable")[: max(_KEPT_IMAGES, _KEPT_PER_CLASS * len(seen))])
        raw = replace(examples, origin=(-center / scale).astype(np.float32))
        fields = fit_prototypes(raw if shares_name_space(raw) else examples, kept, settings)
        fields["reviewed_class"] = chosen.added
        fields["sample_fold"] = folds[kept]
        fields["sample_feature"] = examples.features[kept].astype(np.float16)
        fields["sample_class"] = classes[kept].astype(np.int16)
    return ImageModel(seen, unseen, seen_vectors, unseen_vectors, center, scale, **fields)


def _withheld(unseen: Sequence[str], labels: Array) -> list[str]:
    """The labels that the unseen names stand for: each name's own, or if it has none, its other spellings."""
    exact = set(unseen) & set(labels)
    distinct_keys([name for name in unseen if name not in exact or unseen.count(name) > 1], exact)
    keys = {name_key(name) for name in unseen if name not in exact}
    return [label for label in labels if label in exact or name_key(label) in keys]


def _vectors(
    names: Sequence[str], added: Array, words: Words | None, encoder: str | None, settings: ImageFitSettings
) -> Array:
    """The names' vectors. A class that a curator `added` and `words` lacks takes the mean of the others."""
    lacking = [] if words is None or not len(added) else without_vectors(words, [names[at] for at in added])
    has_vector = ~np.isin(np.array(names, object), lacking)
    found = name_vectors(list(compress(names, has_vector)), words, encoder, settings.descriptions)
    vectors = np.repeat(unit(found.mean(axis=0, keepdims=True)), len(names), axis=0)
    vectors[has_vector] = found
    return vectors


def distinct_keys(unseen: Sequence[str], others: Iterable[str] = ()) -> set[str]:
    """The names without their differences of spelling. A second spelling, even in `others`, is refused."""
    keys = Counter(map(name_key, [*unseen, *others]))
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


def _text_encoder(seen: Sequence[str], settings: ImageFitSettings, paired: str | None) -> str | None:
    """The encoder for class names, if any. Without unseen names it only serves `search` and `discover`."""
    asked = settings.unseen or settings.descriptions or settings.text_encoder != DEFAULT_TEXT_ENCODER
    useful = asked or (encoders_installed() and not wordless(seen))
    encoder = paired if paired and settings.text_encoder == DEFAULT_TEXT_ENCODER else settings.text_encoder
    return encoder if useful and encoder != "none" else None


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
