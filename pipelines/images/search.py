"""`images search`: the images nearest to a word."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.encoders.name_vectors import is_same_vector
from firstsight.pipelines.images.encoders.text import embed_texts
from firstsight.pipelines.images.rows import row_blocks
from firstsight.pipelines.images.settings import SearchSettings
from firstsight.pipelines.runtime.cluster import check_visible, run_tasks, use_cluster
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.images.class_vectors import Words, class_vectors
from firstsight.storage.matrices.class_names import as_text, name_key
from firstsight.storage.schemas.images import MATCHES, PREDICTIONS
from firstsight.storage.store.inputs import DatasetLike, Input


def search(predictions: DatasetLike, word: str, words: Words | None = None, **options: Any) -> xr.Dataset:
    """The images nearest to any word or phrase, the nearest first.

    The word gets its vector as the model's class names did. `words` stands in for a file of vectors that
    has moved, or for a mapping. The options are the fields of `SearchSettings`.
    """
    settings = SearchSettings.parse(options)
    if not name_key(word):
        raise InputError("the word is empty: give one, such as cat")
    with use_cluster(settings):
        source = Input(predictions, PREDICTIONS, indexed=False)
        check_visible(source.store)
        names, vectors, centre = name_space(source)
        query = unit(_vector(word, words, source, names, vectors)[None] - centre)[0].astype(np.float32)
        tasks = []
        for rows in row_blocks(source).values():
            slabs = [source.slab(name, image=rows) for name in ("embedding", "label", "novelty")]
            tasks.append((_nearest, (query, centre, settings.top, rows.start, *slabs)))
        best = pd.DataFrame()
        for found in run_tasks(tasks, "Searching"):
            best = pd.concat([best, found]).nlargest(settings.top, "similarity")
    ids = as_text(source.dataset.variables["image"][best.index.to_numpy()].values, source.name).astype(object)
    return MATCHES.dataset({"image": ids, **{str(name): best[name].to_numpy() for name in best}}, word=word)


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


def _vector(word: str, words: Words | None, source: Input, names: list[str], vectors: Array) -> Array:
    keys, attrs = list(map(name_key, names)), source.dataset.attrs
    if name_key(word) in keys:
        return np.asarray(vectors[names.index(word) if word in names else keys.index(name_key(word))])
    if words is None and attrs.get("text_encoder"):
        vector = embed_texts([word], attrs["text_encoder"])[0]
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


def _nearest(query: Array, centre: Array, top: int, start: int, *slabs: Any) -> pd.DataFrame:
    """A block's `top` rows by cosine similarity, indexed by their row number in the whole dataset."""
    embedding, label, novelty = map(np.asarray, slabs)
    centred = embedding - centre
    lengths = np.sqrt(np.einsum("ij,ij->i", centred, centred))
    similarity = centred @ query / np.where(lengths > 0, lengths, 1)
    rows = np.argsort(-similarity, kind="stable")[:top]
    columns = {"similarity": similarity[rows], "label": label[rows].astype(object), "novelty": novelty[rows]}
    return pd.DataFrame(columns, start + rows)
