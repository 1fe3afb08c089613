"""The words that discovered groups are described with."""

import logging

import numpy as np

from firstsight.pipelines.images.arrays import Array, row_chunks, unit
from firstsight.pipelines.images.discover.nouns import NOUNS
from firstsight.pipelines.images.encoders.loading import encoders_installed
from firstsight.pipelines.images.encoders.name_vectors import is_one_hot, stored_text_encoder, stored_words
from firstsight.pipelines.images.encoders.text import embed_texts
from firstsight.pipelines.images.estimation import fit_prototype_map
from firstsight.pipelines.images.model.prototypes import Projection, Space
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location
from firstsight.storage.files.staging import read_lines
from firstsight.storage.images.class_vectors import Words, vocabulary_vectors
from firstsight.storage.matrices.class_names import name_key
from firstsight.storage.store.inputs import Input

log = logging.getLogger(__name__)

_MAX_WORDS = 50_000  # a judgement, which bounds the time to embed them


def read_vocabulary(path: str | None) -> list[str] | None:
    if path is None:
        return None
    file = Location.of(path)
    lines = read_lines(file, "--vocabulary names a file with a word on each line")
    terms = list(dict.fromkeys(filter(None, map(str.strip, lines))))
    if not 0 < len(terms) <= _MAX_WORDS:
        raise InputError(f"{file} has {len(terms):,} words: give from 1 to {_MAX_WORDS:,}, one a line")
    return terms


def vocabulary(model: Input, words: Words | None, wanted: list[str] | None) -> tuple[list[str], Array]:
    """Words other than the seen classes, and their unit vectors. A model with no vectors has no words."""
    dataset, terms, vectors = model.dataset, list[str](), np.zeros((0, 0))
    encoder = dataset.attrs.get("text_encoder") if words is None else None
    if encoder and (wanted or encoders_installed()):
        terms = wanted or NOUNS
        vectors = embed_texts(terms, stored_text_encoder(dataset.attrs, model.name) or encoder)
    elif (
        not is_one_hot(dataset["seen_vector"].values)
        and (found := stored_words(dataset, words, model.name)) is not None
    ):
        terms, vectors = vocabulary_vectors(found, wanted)
        if missing := sorted(set(wanted or ()) - set(terms)):
            log.warning("Left %s out of the vocabulary, for want of vectors", format_list(missing))
    elif wanted or words is not None:
        raise InputError(
            f"{model.name} has no vectors for other words: pass the --words that it was fitted with, "
            "or fit it with --words or the optional encoders"
        )
    else:
        log.info("The groups get no words: that needs --words or the optional encoders, in `fit` and here")
    seen = set(map(name_key, dataset["seen_class"].values.tolist()))
    rows = [row for row, term in enumerate(terms) if name_key(term) not in seen]
    return [terms[row] for row in rows], unit(vectors[rows]).astype(np.float32)


def word_scores(space: Space, groups: list[Projection], seen_vectors: Array, words: Array) -> Array:
    """Shape (group, word): how well each word vector describes each group of images.

    A predicted prototype tells close words apart, but is noise for a word that is far from every seen
    class, as most of a vocabulary is. Adding the ConSE score keeps such words down.
    """
    fitted = seen_vectors[: len(space.seen_prototype)]
    cosines = np.stack([images.cosines.mean(axis=0) for images in groups])
    conse = unit(np.stack([images.conse_weights().mean(axis=0) for images in groups]) @ fitted)
    maps = (fit_prototype_map(space.seen_prototype, fitted, chunk) for chunk in row_chunks(words))
    return np.asarray(np.hstack([cosines @ prototype_map for prototype_map in maps]) + conse @ words.T)
