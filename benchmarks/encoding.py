"""The rate of `images ingest` beside that of the bare model, on the same cores.

Ingest goes from JPEG files to a finished store. The bare model is given ready tensors, and runs in
float32 on the processor, in the better of two ways. Both are loaded before the clock starts.
It needs the extra `encoders`.
"""

import argparse
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import timing
from dask.system import CPU_COUNT
from PIL import Image

from firstsight import images
from firstsight.pipelines.images.encoders.loading import load_model
from firstsight.pipelines.images.encoders.pictures import picture_encoder
from firstsight.pipelines.images.ingest.encoding import BATCH
from firstsight.pipelines.images.settings import EncoderSettings


def write_pictures(folder, count, width):
    """Smooth shapes with grain, which compress about as photographs do. Gives their mean size in bytes."""
    random, height = np.random.default_rng(0), width * 3 // 4
    grain = random.normal(0, 6, (height, width, 3)).astype(np.int16)
    for number in range(count):
        shapes = Image.fromarray(random.integers(0, 256, (18, 24, 3), np.uint8)).resize((width, height))
        file = folder / f"class{number % 4}" / f"{number}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((np.asarray(shapes) + grain).clip(0, 255).astype(np.uint8)).save(file, quality=90)
    return np.mean([file.stat().st_size for file in folder.rglob("*.jpg")])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=int, default=160)
    parser.add_argument("--width", type=int, default=640, help="of the pictures; a phone's is 4032")
    parser.add_argument("--encoder", default=EncoderSettings().encoder)
    parser.add_argument("--size", type=int, help="as for ingest")
    parser.add_argument("--workers", type=int, default=CPU_COUNT)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()

    start = time.perf_counter()
    encoder = picture_encoder(options.encoder, options.size)
    loading = time.perf_counter() - start
    import torch

    model = load_model(options.encoder)[0]
    forward = getattr(model, "get_image_features", model.forward)
    tensors = torch.randn(options.pictures, 3, encoder.size, encoder.size)

    def bare(share, threads):
        torch.set_num_threads(threads)
        with torch.inference_mode():
            for batch in share.split(BATCH):
                forward(pixel_values=batch)

    def side_by_side():
        with ThreadPoolExecutor(options.workers) as pool:
            list(pool.map(bare, tensors.chunk(options.workers), [1] * options.workers))

    with tempfile.TemporaryDirectory() as name:
        folder, chosen = Path(name), {key: getattr(options, key) for key in ("encoder", "size", "workers")}
        size = write_pictures(folder / "pictures", options.pictures, options.width)

        def ingest(source="pictures"):
            images.ingest(folder / source, folder / uuid.uuid4().hex, **chosen)

        ingest("pictures/class0/0.jpg")  # imports
        ways = {
            "Bare model, torch's own threads": lambda: bare(tensors, options.workers),
            "Bare model, a thread for each core": side_by_side,
            "`images ingest`": ingest,
        }
        best = dict.fromkeys(ways, (np.inf, np.inf))
        for _ in range(options.rounds):
            for way, call in ways.items():
                start = time.process_time()
                best[way] = np.minimum(best[way], (timing.seconds(call), time.process_time() - start))

    fastest = min(wall for way, (wall, _) in best.items() if way.startswith("Bare"))
    print(f"{timing.machine()}; torch {torch.__version__}. Loading the encoder took {loading:.0f} s.")
    timing.table(
        f"{options.pictures} JPEGs, {options.width} pixels wide and {size / 1000:.0f} kB each; "
        f"{encoder.attribute}; {options.workers} cores; ingest in {encoder.precision.dtype}",
        ["Way", "Pictures a second", "Of the bare rate", "CPU ms a picture"],
        [
            (
                way,
                f"{options.pictures / wall:.1f}",
                f"{fastest / wall:.0%}",
                f"{1000 * cpu / options.pictures:.0f}",
            )
            for way, (wall, cpu) in best.items()
        ],
    )


if __name__ == "__main__":
    main()
