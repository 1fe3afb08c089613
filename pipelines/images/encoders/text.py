"""Vectors for class names and descriptions: from a sentence encoder, or a paired model's text tower."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.pipelines.images.arrays import unit
from firstsight.pipelines.images.encoders.loading import (
    TAG_LENGTH,
    full_name,
    load_model,
    load_once,
    weights_digest,
)
from firstsight.pipelines.images.settings import DEFAULT_TEXT_ENCODER
from firstsight.storage.files.fingerprints import fingerprint

_BATCH = 32  # texts in one pass of a text tower, as sentence-transformers has it
_PROBE = "A Photo of a café, 2 o'clock."  # its tokens stand for the tokenizer in a fingerprint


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

    `encoder` is a model on Hugging Face, or a folder. A store should record its `full_name` and `text_tag`.
    """
    return unit(np.asarray(_encoder(encoder).encode(list(map(caption, texts))), np.float64))


def text_tag(encoder: str) -> str:
    """A fingerprint of the encoder's weights, tokenizer and pooling."""
    return _encoder(encoder).tag


def is_paired(encoder: str) -> bool:
    """Whether a model embeds both pictures and texts in one space, as CLIP and SigLIP do."""
    return load_once(_is_paired, full_name(encoder), purpose="Embedding names", quiet=True)


class _SentenceEncoder:
    def __init__(self, name: str) -> None:
        from sentence_transformers import SentenceTransformer

        weights = {"use_safetensors": True, "dtype": "float32"}
        self._model = SentenceTransformer(name, device="cpu", trust_remote_code=False, model_kwargs=weights)
        # A pooler is never used here, and is filled in at random where the file has none.
        unused = {key for key in self._model.state_dict() if ".pooler." in key}
        pooling = [module.pooling_mode for module in self._model if hasattr(module, "pooling_mode")]
        tokens = self._model.preprocess([_PROBE])["input_ids"].tolist()
        self.tag: str = fingerprint(weights_digest(self._model, unused), tokens, pooling)[:TAG_LENGTH]

    def encode(self, texts: list[str]) -> Any:
        return self._model.encode(texts, show_progress_bar=False)


class _TextTower:
    def __init__(self, name: str) -> None:
        from transformers import AutoTokenizer, PreTrainedTokenizerFast

        self._model, untrained = load_model(name)
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        except ImportError:  # SigLIP's own class needs SentencePiece, and its tokenizer.json does not
            self._tokenizer = PreTrainedTokenizerFast.from_pretrained(name)
        tokens = self._tokens([_PROBE])["input_ids"].tolist()
        self.tag: str = fingerprint(weights_digest(self._model, untrained), tokens)[:TAG_LENGTH]

    def encode(self, texts: list[str]) -> Any:
        import torch

        with torch.inference_mode():
            batches = (self._tokens(texts[start : start + _BATCH]) for start in range(0, len(texts), _BATCH))
            return torch.cat([self._model.get_text_features(**one).pooler_output for one in batches]).numpy()

    def _tokens(self, texts: list[str]) -> Any:
        # SigLIP was trained on lower-case text padded to its full length, and pools the last position.
        length = self._model.config.text_config.max_position_embeddings
        lowered = [text.lower() for text in texts]
        return self._tokenizer(
            lowered, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        )


def _encoder(name: str) -> _SentenceEncoder | _TextTower:
    advice = ", or name a file of word vectors with --words"
    return load_once(_load, full_name(name), purpose="Embedding names", advice=advice)


def _load(name: str) -> _SentenceEncoder | _TextTower:
    return _TextTower(name) if _is_paired(name) else _SentenceEncoder(name)


def _is_paired(name: str) -> bool:
    from transformers import MODEL_MAPPING, AutoConfig, PreTrainedConfig

    # Some sentence encoders have no configuration of their own at the top.
    if "text_config" not in PreTrainedConfig.get_config_dict(name)[0]:
        return False
    model = MODEL_MAPPING[type(AutoConfig.from_pretrained(name, trust_remote_code=False))]
    return hasattr(model, "get_text_features") and hasattr(model, "get_image_features")
