"""Features for pictures, from a pretrained vision model."""

import inspect
import re
from collections.abc import Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from firstsight.pipelines.images.encoders.loading import (
    TAG_LENGTH,
    encoder_attribute,
    load_model,
    load_once,
    weights_digest,
)
from firstsight.pipelines.images.encoders.precision import Precision, fastest_precision
from firstsight.storage.errors import InputError
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.images.pixels import decode

_METHOD_VERSION = 1  # raise it whenever the same weights would give a picture other features
_CLASS_TOKEN = re.compile(r"cls_token|class_token|class_embedding")  # what transformers calls that weight
_ROUNDING = 1e-3  # a judgement: the relative difference up to which two results in float32 are the same


class PictureEncoder:
    """A model that takes the whole picture, resized to a square of `size` pixels.

    The model's own image processor does all but the resizing and cropping.

    Attributes:
        tag: A fingerprint of all that decides the features.
        attribute: What a store records as its `encoder`.
        precision: Where and how the model runs. It is no part of the tag, since features agree across it.
    """

    def __init__(self, name: str, size: int | None) -> None:
        from transformers import AutoImageProcessor

        self._name = name
        self._processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        self.model, untrained = load_model(name)
        if self.model.config.is_encoder_decoder:
            raise self._refusal("is a detector or has a decoder, and gives no one vector for a picture")
        self._trained_pooler = not untrained
        self._has_class_token = any(map(_CLASS_TOKEN.search, self.model.state_dict()))
        self.forward: Any = getattr(self.model, "get_image_features", self.model.forward)
        if "interpolate_pos_encoding" in inspect.signature(self.forward).parameters:  # allows any size
            self.forward = partial(self.forward, interpolate_pos_encoding=True)
        # A masked autoencoder hides patches at random, even outside training.
        unmasked = bool(getattr(self.model.config, "mask_ratio", 0))
        if unmasked:
            self.model.config.mask_ratio = 0.0
        self.size = size or _default_size(self._processor)

        probe, *others = _probes(self.size)
        batch = self._preprocess([probe, probe, *others])
        if batch.shape[1:] != (3, self.size, self.size):
            raise self._refusal("does not take a picture as one square of pixels")
        exact, pooling = self._pool(batch, Precision())
        first, second = exact[:2]
        if np.linalg.norm(first - second) > _ROUNDING * np.linalg.norm(first):
            raise self._refusal("gives the same picture other features each time")
        self.dims = len(first)

        # The usual steps add nothing to the tag, so that it is the one in stores of format version 1.
        mean, deviation = _normalisation(self._processor)
        is_usual = np.allclose(batch[0].permute(1, 2, 0), (probe - mean) / deviation, atol=_ROUNDING)
        unusual = [
            *([] if is_usual else [self._colour_map()]),
            *(["unmasked"] if unmasked else []),
            *([pooling] if pooling == "mean" else []),
        ]
        weights = weights_digest(self.model, untrained)
        self.tag = fingerprint(_METHOD_VERSION, weights, self.size, mean, deviation, *unusual)[:TAG_LENGTH]
        self.attribute = encoder_attribute(name, self.size, self.tag)
        self.precision = fastest_precision(self.model, lambda one: self._pool(batch[1:], one)[0], exact[1:])

    def pixels(self, content: bytes) -> NDArray[np.uint8]:
        """A picture file as the model takes it: shape (size, size, 3)."""
        resize = methodcaller("resize", (self.size, self.size), Image.Resampling.BICUBIC, reducing_gap=3)
        return np.asarray(decode(content, self.size, resize))

    def encode(self, pixels: Sequence[NDArray[np.uint8]]) -> NDArray[np.float32]:
        """Shape (picture, dim)."""
        batch = self._preprocess(pixels)
        features = self._pool(batch, self.precision)[0]
        if (overflowed := ~np.isfinite(features).all(axis=1)).any():  # float16 ends at 65,504
            features[overflowed] = self._pool(batch, Precision(self.precision.device))[0][overflowed]
        return features

    def _preprocess(self, pixels: Sequence[NDArray[np.uint8]]) -> Any:
        pictures = [Image.fromarray(picture) for picture in pixels]
        done = self._processor(pictures, do_resize=False, do_center_crop=False, return_tensors="pt")
        return done["pixel_values"].float()

    def _pool(self, batch: Any, precision: Precision) -> tuple[NDArray[np.float32], str]:
        """The model's pooled output, or else its class token, or else its mean patch; and which it is."""
        output = precision.run(self.forward, batch)
        if self._trained_pooler and (pooled := getattr(output, "pooler_output", None)) is not None:
            return np.array(pooled.flatten(1).float().cpu().numpy()), "pooler"
        hidden = getattr(output, "last_hidden_state", batch.new_zeros(0)).float().cpu().numpy()
        if hidden.ndim == 3:  # (picture, token, dim)
            return (np.array(hidden[:, 0]), "token") if self._has_class_token else (hidden.mean(1), "mean")
        if hidden.ndim == 4 and hidden.shape[2] == hidden.shape[3]:  # (picture, dim, row, column)
            return hidden.mean((2, 3)), "mean"
        raise self._refusal("has an output that is neither pooled, nor tokens, nor a map of features")

    def _colour_map(self) -> list[list[float]]:
        """What the processor makes of black, red, green and blue, to two decimals."""
        colours = 255 * np.eye(4, 3, -1, np.uint8)
        batch = self._preprocess([np.tile(colour, (self.size, self.size, 1)) for colour in colours])
        return [[round(value, 2) + 0.0 for value in pixel] for pixel in batch[:, :, 0, 0].tolist()]

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"the encoder {self._name} {reason}: choose another")


def picture_encoder(name: str, size: int | None) -> PictureEncoder:
    return load_once(PictureEncoder, name, size, purpose="Encoding pictures")


def _probes(size: int) -> list[NDArray[np.uint8]]:
    """Pictures to try a model on: noise, and smooth shapes that are more like photographs."""
    random = np.random.default_rng(0)
    grids = (Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)) for side in (size, 3, 12))
    return [np.asarray(grid.resize((size, size), Image.Resampling.BICUBIC)) for grid in grids]


def _default_size(processor: Any) -> int:
    sizes = dict(processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size)
    return int(sizes.get("height") or sizes["shortest_edge"])


def _normalisation(processor: Any) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The mean and the standard deviation by which most processors scale pixels from 0 to 255."""
    normalises = getattr(processor, "do_normalize", False)
    mean, deviation = (processor.image_mean, processor.image_std) if normalises else (0, 1)
    return 255 * np.array(mean, np.float32), 255 * np.array(deviation, np.float32)
