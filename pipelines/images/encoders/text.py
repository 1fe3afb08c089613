"""Vectors for class names and descriptions, from a sentence encoder."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.pipelines.images.encoders.loading import full_name, load_once
from firstsight.pipelines.images.settings import DEFAULT_TEXT_ENCODER


def caption(text: str) -> str:
    """What is embedded for a name or a description. A whole sentence stays as it is.

    >>> [caption(text) for text in ("lawn_mower", "an old red bus", "Rust on a steel weld.")]
    ['a photo of a lawn mower.', 'a photo of an old red bus.', 'Rust on a steel weld.']
    """
    words = " ".join(re.split(r"[\s_]+|(?<=\w)\+(?=\w)", text)).strip()
    if " " in words and words.endswith("."):
        return words
    return f"a photo of {words}." if re.match(r"(?i)(an?|the) ", words) else f"a photo of a {words}."


def embed_texts(texts: Sequence[str], encoder: str = DEFAULT_TEXT_ENCODER) -> NDArray[np.float64]:
    """Shape (text, dim): the unit vector of each text's `caption`.

    `encoder` is a model on Hugging Face, or a folder. A store should record its `full_name`.
    """
    advice = ", or name a file of word vectors with --words"
    model = load_once(_load, full_name(encoder), purpose="Embedding names", advice=advice)
    vectors = model.encode(list(map(caption, texts)), normalize_embeddings=True, show_progress_bar=False)
    return np.asarray(vectors, np.float64)


def _load(name: str) -> Any:
    from sentence_transformers import SentenceTransformer

    weights = {"use_safetensors": True, "dtype": "float32"}
    return SentenceTransformer(name, device="cpu", trust_remote_code=False, model_kwargs=weights)
