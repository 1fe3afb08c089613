"""Features for pictures, from a pretrained vision model."""

import hashlib
import inspect
from collections.abc import Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from firstsight.pipelines.images.encoders.loading import encoder_attribute, load_once
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.images.pixels import decode

_METHOD_VERSION = 1  # raise it whenever the same weights would give a picture other features


class PictureEncoder:
    """A model that takes the whole picture, resized to a square of `size` pixels.

    Attributes:
        tag: A fingerprint of all that decides the features.
        attribute: What a store records as its `encoder`.
    """

    def __init__(self, name: str, size: int | None) -> None:
        import torch
        from transformers import AutoImageProcessor, AutoModel

        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        self.model, loading = AutoModel.from_pretrained(
            name, trust_remote_code=False, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
        # transformers fills in missing weights at random. A classifier's file often lacks a pooler.
        missing = set(loading["missing_keys"])
        if needed := sorted(key for key in missing if not key.startswith("pooler.")):
            raise InputError(
                f"the encoder {name} has no weights for {format_list(needed, 3)}: name a complete model"
            )
        self._pools = not missing
        self.forward: Any = getattr(self.model, "get_image_features", self.model.forward)
        if "interpolate_pos_encoding" in inspect.signature(self.forward).parameters:  # allows any size
            self.forward = partial(self.forward, interpolate_pos_encoding=True)
        self.size = size or _default_size(processor)
        self._mean, self._deviation = (
            255 * np.array(values if getattr(processor, "do_normalize", False) else neutral, np.float32)
            for values, neutral in ((processor.image_mean, 0), (processor.image_std, 1))
        )
        weights = hashlib.sha256()
        for key, tensor in self.model.state_dict().items():
            if key not in missing:
                weights.update(tensor.contiguous().numpy())
        self.tag = fingerprint(_METHOD_VERSION, weights.hexdigest(), self.size, self._mean, self._deviation)[
            :12
        ]
        self.attribute = encoder_attribute(name, self.size, self.tag)
        self.dims = self.encode([np.zeros((self.size, self.size, 3), np.uint8)]).shape[1]

    def pixels(self, content: bytes) -> NDArray[np.uint8]:
        """A picture file as the model takes it: shape (size, size, 3)."""
        resize = methodcaller("resize", (self.size, self.size), Image.Resampling.BICUBIC, reducing_gap=3)
        return np.asarray(decode(content, self.size, resize))

    def encode(self, pixels: Sequence[NDArray[np.uint8]]) -> NDArray[np.float32]:
        """Shape (picture, dim): the model's pooled output, or else its class token."""
        import torch

        torch.set_num_threads(1)  # Dask supplies the parallelism
        batch = torch.from_numpy((np.stack(pixels) - self._mean) / self._deviation).permute(0, 3, 1, 2)
        with torch.inference_mode():
            output = self.forward(pixel_values=batch)
        pooled = getattr(output, "pooler_output", None) if self._pools else None
        return np.array((output.last_hidden_state[:, 0] if pooled is None else pooled).flatten(1).numpy())


def picture_encoder(name: str, size: int | None) -> PictureEncoder:
    return load_once(PictureEncoder, name, size, purpose="Encoding pictures")


def _default_size(processor: Any) -> int:
    sizes = dict(processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size)
    return int(sizes.get("height") or sizes["shortest_edge"])
