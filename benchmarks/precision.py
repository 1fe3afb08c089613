"""How close the features of `images ingest` are to those of the same model in float32 on the processor.

python benchmarks/precision.py DATA [--pictures 1400]

DATA holds images/cifar10/pixels.npz. It needs the extra `encoders`, and uses a GPU if there is one.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from PIL import Image

from firstsight import images
from firstsight.pipelines.images.arrays import unit
from firstsight.pipelines.images.encoders.loading import load_model
from firstsight.pipelines.images.encoders.pictures import picture_encoder
from firstsight.pipelines.images.settings import EncoderSettings


def in_float32(pixels, name, size):
    import torch
    from transformers import AutoImageProcessor

    model, processor = load_model(name)[0], AutoImageProcessor.from_pretrained(name)
    resized = [Image.fromarray(one).resize((size, size), Image.Resampling.BICUBIC) for one in pixels]
    inputs = processor(resized, do_resize=False, do_center_crop=False, return_tensors="pt")["pixel_values"]
    with torch.inference_mode():
        return torch.cat([model(batch).pooler_output for batch in inputs.split(16)]).numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pictures", type=int, default=1400)
    parser.add_argument("--encoder", default=EncoderSettings().encoder, help="one with a pooled output")
    parser.add_argument("--size", type=int, help="as for ingest")
    options = parser.parse_args()
    pixels = np.load(options.data / "images/cifar10/pixels.npz")["images"]
    pixels = pixels[np.linspace(0, len(pixels) - 1, options.pictures).astype(int)]

    encoder, started = picture_encoder(options.encoder, options.size), time.perf_counter()
    found = images.ingest(pixels, encoder=options.encoder, size=options.size)["feature"].values
    rate = len(pixels) / (time.perf_counter() - started)
    print(f"{encoder.attribute}, {encoder.precision}: {len(pixels)} pictures at {rate:.0f} a second")
    cosines = (unit(found) * unit(in_float32(pixels, options.encoder, encoder.size))).sum(axis=1)
    print(f"Cosine to float32: least {cosines.min():.5f}, median {np.median(cosines):.5f}")


if __name__ == "__main__":
    main()
