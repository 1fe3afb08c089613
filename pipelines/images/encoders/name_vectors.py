"""Where the vectors of class names come from: a file or mapping of words, or a sentence encoder."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.encoders.loading import encoder_options, encoders_installed, full_name
from firstsight.pipelines.images.encoders.text import embed_texts, is_paired, text_tag
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location
from firstsight.storage.images.class_vectors import Words, class_vectors, read_descriptions
from firstsight.storage.matrices.class_names import name_key

log = logging.getLogger(__name__)

_ORIGINS = ("encoder", "text_encoder", "text_encoder_tag", "words")
_SAME_VECTOR = 0.999  # the cosine from which two vectors differ only by rounding; a judgement


def vector_origin(words: Words | None, text_encoder: str | None) -> dict[str, str]:
    """The attributes that let a later step give other words vectors of the same kind."""
    if words is None and text_encoder:
        return {"text_encoder": full_name(text_encoder), "text_encoder_tag": text_tag(text_encoder)}
    return {} if words is None or isinstance(words, Mapping) else {"words": Location.of(words).url}


def stored_text_encoder(attrs: Mapping[str, Any], where: object) -> str | None:
    """The text encoder that a store's attributes name, if any. It must be the one that it was then."""
    if not (name := attrs.get("text_encoder")):
        return None
    now = text_tag(name)
    # Format version 1 has no tag. Its vectors from a sentence encoder hold, but not those from a paired one.
    then = attrs.get("text_encoder_tag")
    if (then != now) if then else is_paired(name):
        raise InputError(
            f"{where} has name vectors from another version of the text encoder {name}, which cannot be "
            "compared with new ones: put that version back, or fit the model again with --overwrite"
        )
    return str(name)


def paired_text_encoder(encoder_attribute: str | None) -> str | None:
    """The picture encoder that a store's attribute names, if it also has a text tower."""
    name = encoder_options(encoder_attribute).get("encoder")
    if not name or not encoders_installed():
        return None
    try:
        return str(name) if is_paired(name) else None
    except InputError as error:  # the features may have been made on another machine
        log.warning("If the picture encoder has a text tower, it goes unused: %s", error)
        return None


def class_texts(names: Sequence[str], descriptions: str | Mapping[str, str] | None) -> list[str]:
    """The text to embed for each class: its description, or else its name."""
    given = read_descriptions(Location.of(descriptions)) if isinstance(descriptions, str) else descriptions
    by_key = {name_key(name): text for name, text in (given or {}).items() if text.strip()}
    if given and not by_key.keys() & set(map(name_key, names)):
        raise InputError(
            f"--descriptions has {format_list(given, 3)}, and the classes are {format_list(names, 3)}: "
            "spell them alike"
        )
    return [by_key.get(name_key(name), name) for name in names]


def wordless(texts: Sequence[str]) -> list[str]:
    """The texts with no letter, such as class numbers, which mean nothing to a sentence encoder."""
    return [text for text in texts if not any(map(str.isalpha, text))]


def name_vectors(
    names: Sequence[str],
    words: Words | None,
    text_encoder: str | None,
    descriptions: str | Mapping[str, str] | None,
) -> Array:
    """A unit vector for each name: from `words`, or else from the encoder."""
    if words is not None:
        if descriptions:
            raise InputError("--descriptions are for the sentence encoder: leave out either them or --words")
        return unit(class_vectors(words, names)).astype(np.float32)
    if not text_encoder:
        raise InputError(
            "--unseen and --descriptions need vectors for the names: give --words, or a --text-encoder"
        )
    texts = class_texts(names, descriptions)
    if len(numbers := wordless(texts)) > len(texts) // 2:
        raise InputError(
            f"the classes are called {format_list(numbers)}, which tells a sentence encoder nothing: "
            "say what they are with --descriptions, or give their vectors with --words"
        )
    return embed_texts(texts, text_encoder).astype(np.float32)


def is_one_hot(vectors: Array) -> bool:
    """Whether these are the one-hot placeholders of a model that was fitted without name vectors."""
    return np.array_equal(vectors[: vectors.shape[1]], np.eye(vectors.shape[1]))


def is_same_vector(one: Array, other: Array) -> bool:
    """Whether two unit vectors are equal, apart from rounding."""
    return len(one) == len(other) and bool(one @ other >= _SAME_VECTOR)


def origins(model: xr.Dataset) -> dict[str, str]:
    """The attributes of a model that say where its features and vectors came from."""
    return {name: model.attrs[name] for name in _ORIGINS if name in model.attrs}


def stored_words(model: xr.Dataset, words: Words | None, where: str) -> Words | None:
    """`words`, or else the file that the model names, if any. They must match the model's own vectors."""
    found: Words | None = model.attrs.get("words") if words is None else words
    if found is None:
        return None
    vector = unit(class_vectors(found, model["seen_class"].values[:1].tolist()))[0]
    if not is_same_vector(model["seen_vector"].values[0], vector):
        raise InputError(f"{where} was fitted with other word vectors: give the same ones with --words")
    return found
