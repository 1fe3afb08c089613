"""The words that discovered groups are described with."""

import logging

import numpy as np

from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.discover.nouns import NOUNS
from firstsight.pipelines.images.encoders.loading import encoders_installed
from firstsight.pipelines.images.encoders.name_vectors import is_one_hot, stored_words
from firstsight.pipelines.images.encoders.text import embed_texts
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location
from firstsight.storage.files.staging import read_lines
from firstsight.storage.images.class_vectors import Words, vocabulary_vectors
from firstsight.storage.matrices.class_names import name_key
from firstsight.storage.store.inputs import Input

log = logging.getLogger(__name__)

_MOST_WORDS = 50_000


def read_vocabulary(path: str | None) -> list[str] | None:
    if path is None:
        return None
    file = Location.of(path)
    lines = read_lines(file, "--vocabulary names a file with a word on each line")
    terms = list(dict.fromkeys(filter(None, map(str.strip, lines))))
    if not 0 < len(terms) <= _MOST_WORDS:
        raise InputError(f"{file} has {len(terms):,} words: give from 1 to {_MOST_WORDS:,}, one a line")
    return terms


def vocabulary(model: Input, words: Words | None, wanted: list[str] | None) -> tuple[list[str], Array]:
    """Words other than the seen classes, and their unit vectors. None, if the model has no vectors."""
    dataset, terms, vectors = model.dataset, list[str](), np.zeros((0, 0))
    encoder = dataset.attrs.get("text_encoder") if words is None else None
    if encoder and (wanted or encoders_installed()):
        terms = wanted or NOUNS
        vectors = embed_texts(terms, encoder)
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
