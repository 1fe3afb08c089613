"""`images search`: the images nearest to a word, to a stored image, or to a picture file."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.encoders.name_vectors import (
    is_same_vector,
    paired_text_encoder,
    stored_text_encoder,
)
from firstsight.pipelines.images.encoders.text import embed_texts
from firstsight.pipelines.images.rows import row_blocks
from firstsight.pipelines.images.settings import SearchSettings
from firstsight.pipelines.images.sources import features_behind, find_ids, find_paths, texts
from firstsight.pipelines.runtime.cluster import check_visible, run_tasks, use_cluster
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location
from firstsight.storage.images.class_vectors import Words, class_vectors
from firstsight.storage.images.picture_files import is_picture_name
from firstsight.storage.matrices.class_names import name_key
from firstsight.storage.schemas.images import FEATURES, MATCHES, PREDICTIONS
from firstsight.storage.store.inputs import DatasetLike, Input, open_any


def search(
    predictions: DatasetLike,
    word: str | None = None,
    words: Words | None = None,
    *,
    features: DatasetLike | None = None,
    **options: Any,
) -> xr.Dataset:
    """The images nearest to any word or phrase, or with `like` to an image, the nearest first.

    Args:
        predictions: A store from `predict`. One from `ingest` will do for `like`, or with a paired encoder.
        word: It gets its vector as the model's class names did.
        words: Stands in for a file of vectors that has moved, or for a mapping.
        features: The features that were labelled, if they have moved or were never stored.
        options: The fields of `SearchSettings`.
    """
    settings = SearchSettings.parse(options)
    if (word is None) == (settings.like is None):
        raise InputError("give either a word to search for, or --like and an image")
    if word is not None and not name_key(word):
        raise InputError("the word is empty: give one, such as cat")
    with use_cluster(settings):
        is_features = "feature" in open_any(predictions)
        source = Input(predictions, FEATURES if is_features else PREDICTIONS, indexed=False)
        check_visible(source.store)
        if settings.like is not None:
            similarity, asked = _like_image(settings.like, source, features), {"like": settings.like}
        else:
            assert word is not None
            similarity, asked = _like_word(word, words, source, features), {"word": word}
    best = pd.Series(similarity).dropna().nlargest(settings.top)
    rows = best.index.to_numpy()
    shown = [name for name in ("label", "novelty") if name in source.dataset]
    values = {name: source.dataset.variables[name][rows].values for name in shown}
    ids = texts(source, "image")[rows]
    return MATCHES.dataset({"image": ids, "similarity": best.to_numpy(), **values}, **asked)


def name_space(predictions: Input) -> tuple[list[str], Array, Array]:
    """The class names, the seen first; their vectors; and the seen ones' mean, the origin for cosines."""
    dataset = predictions.dataset
    if missing := [name for name in ("embedding", "seen_vector", "unseen_vector") if name not in dataset]:
        raise InputError(
            f"{predictions.name} lacks {format_list(missing)}: make it with `firstsight images predict`"
        )
    seen, unseen = dataset["seen_vector"].values, dataset["unseen_vector"].values
    names = [*dataset["seen_class"].values.tolist(), *dataset["unseen_class"].values.tolist()]
    return names, np.vstack([seen, unseen]), seen.mean(axis=0, dtype=np.float32)


def _features(source: Input, given: DatasetLike | None) -> tuple[Input, Array] | None:
    if "feature" in source.dataset:
        return source, np.arange(source.dataset.sizes["image"])
    return features_behind(source, given)


def _like_image(like: str, source: Input, given: DatasetLike | None) -> Array:
    """Each image's cosine with a stored image, which itself gets NaN, or with a picture file."""
    [row] = find_ids(source, [like])
    if (found := _features(source, given)) is None:
        if row < 0:
            raise InputError(
                f'{source.name} has no image "{like}". For a picture file, pass the store of --features too'
            )
        centre = name_space(source)[2]
        similarity = _cosines(source, "embedding", source.dataset["embedding"][row].values, centre)
        similarity[row] = np.nan
        return similarity
    features, rows = found
    # A file may have changed since it was encoded, so only its id stands for the stored image.
    file = Location.of(like)
    if row < 0 and file.is_file():
        return _cosines(features, "feature", _encoded(file, features))[rows]
    [own] = [rows[row]] if row >= 0 else find_paths(features, [like])
    if own < 0:
        raise InputError(
            f"--like {like}: no such picture file, and no image has this id. The ids of {source.name} are "
            f"like {format_list(texts(source, 'image')[:2])}"
        )
    similarity = _cosines(features, "feature", features.dataset["feature"][own].values)
    similarity[own] = np.nan
    return np.asarray(similarity[rows])


def _encoded(file: Location, features: Input) -> Array:
    from firstsight.pipelines.images.ingest.encoding import encode_like  # loads Pillow

    if not (encoder := features.dataset.attrs.get("encoder")):
        raise InputError(
            f"{features.name} holds dumps of features, so there is no encoder for {file}: "
            "give --like the id of a stored image"
        )
    return np.asarray(encode_like([file.url], encoder)[0])


def _like_word(word: str, words: Words | None, source: Input, given: DatasetLike | None) -> Array:
    attrs, is_features = source.dataset.attrs, "feature" in source.dataset
    names, vectors, centre = ([], np.zeros(0), np.zeros(0)) if is_features else name_space(source)
    keys = list(map(name_key, names))
    if name_key(word) not in keys and (find_ids(source, [word])[0] >= 0 or is_picture_name(word)):
        raise InputError(f'"{word}" is an image, not a word: for images like it, pass it with --like')
    # A paired encoder compares the text with the pictures themselves, and not through the seen classes.
    paired = paired_text_encoder(attrs.get("encoder")) if words is None else None
    if paired and (found := _features(source, given)):
        stored_text_encoder(attrs, source.name)
        return np.asarray(_cosines(found[0], "feature", embed_texts([word], paired)[0])[found[1]])
    if is_features:
        raise InputError(
            f"{source.name} is not from a paired image-text encoder: to search by a word, "
            "name a store from `firstsight images predict`"
        )
    if name_key(word) in keys:
        vector = vectors[names.index(word) if word in names else keys.index(name_key(word))]
    else:
        vector = _word_vector(word, words, source, names, vectors)
    return _cosines(source, "embedding", vector, centre)


def _word_vector(word: str, words: Words | None, source: Input, names: list[str], vectors: Array) -> Array:
    attrs = source.dataset.attrs
    if words is None and (encoder := stored_text_encoder(attrs, source.name)):
        vector = embed_texts([word], encoder)[0]
        agrees = len(vector) == vectors.shape[1]
    elif (words := attrs.get("words") if words is None else words) is not None:
        vector, known = unit(class_vectors(words, [word, names[0]]))
        agrees = is_same_vector(known, vectors[0])
    else:
        raise InputError(
            f'{source.name} has no vector for "{word}", only for its classes, {format_list(names)}: pass the '
            "--words that the model was fitted with, or fit it with --words or the optional encoders"
        )
    if not agrees:
        raise InputError(
            f"{source.name} comes from a model with other word vectors: search with the same ones"
        )
    return np.asarray(vector)


def _cosines(source: Input, name: str, query: Array, centre: Array | float = 0.0) -> Array:
    """The cosine of each row of a variable with the query, both measured from `centre`."""
    direction = unit((query.astype(np.float64) - centre)[None])[0].astype(np.float32)
    blocks = row_blocks(source).values()
    tasks = [(_block_cosines, (source.slab(name, image=rows), direction, centre)) for rows in blocks]
    return np.concatenate(list(run_tasks(tasks, "Searching")))


def _block_cosines(slab: Any, direction: Array, centre: Array | float) -> Array:
    values = np.asarray(slab)
    centred = values.astype(np.promote_types(values.dtype, np.float32), copy=False) - centre
    lengths = np.sqrt(np.einsum("ij,ij->i", centred, centred))
    return np.asarray(centred @ direction / np.where(lengths > 0, lengths, 1), np.float32)
