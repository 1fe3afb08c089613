"""Folders of generated pictures, and a stand-in for an encoder, for tests that need no real model."""

import numpy as np
from PIL import Image

from firstsight.pipelines.images.encoders.loading import encoder_attribute
from firstsight.pipelines.images.encoders.pictures import PictureEncoder


def paint(path, colour, noise=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    grain = np.random.default_rng(list(str(path.name).encode(errors="ignore"))).normal(0, noise, (4, 4, 3))
    picture = Image.fromarray((grain + colour).clip(0, 255).astype(np.uint8))
    picture.resize((40, 32), Image.Resampling.NEAREST).save(path, "PNG")
    return path


class Colours(PictureEncoder):
    """The features of a picture are its colours at 16 places. `encoded` counts the pictures."""

    encoded = 0

    def __init__(self, name, size):
        self.size, self.dims = size or 32, 48
        self.tag = f"{len(name):06}{self.size:06}"
        self.attribute = encoder_attribute(name, self.size, self.tag)

    def encode(self, pixels):
        Colours.encoded += len(pixels)
        step = self.size // 4
        return np.stack(pixels)[:, step // 2 :: step, step // 2 :: step].reshape(-1, 48).astype(np.float32)
