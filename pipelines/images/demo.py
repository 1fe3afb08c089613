"""Generated dumps for `firstsight demo`, and what a run found in them."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd

from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.evaluate import evaluate
from firstsight.pipelines.runtime.run_folder import RunFolder
from firstsight.storage.files.locations import Location, PathLike

_TRAITS = {
    "airplane": "machine flies large metal wings",
    "bicycle": "machine wheels road small metal",
    "bird": "animal flies small wings wild",
    "boat": "machine water cargo",
    "bus": "machine wheels road large metal",
    "car": "machine wheels road metal",
    "cat": "animal fur small pet hunts",
    "deer": "animal fur wild hooves",
    "dog": "animal fur pet hunts",
    "duck": "animal flies small wings water",
    "frog": "animal small water wild",
    "hamster": "animal fur small pet",
    "horse": "animal fur large hooves",
    "lion": "animal fur large wild hunts",
    "ship": "machine water large metal cargo",
    "train": "machine wheels large metal cargo",
    "truck": "machine wheels road large cargo",
    "whale": "animal water large wild",
}
_UNSEEN = ("cat", "truck")
_DIMS, _WORD_DIMS = 128, 50


@dataclass(frozen=True)
class DemoFeatures:
    """The arguments of `images run`."""

    train: str
    new: str
    words: str
    unseen: tuple[str, ...]


def generate(folder: PathLike) -> DemoFeatures:
    """Write labelled training shards, two days of new images, and word vectors. Always the same bytes.

    A class's name vector and its images are two noisy views of its traits, and each class also has a
    look of its own that no name foretells.
    """
    root, random = Location.of(folder), np.random.default_rng(2013)
    names = np.array(list(_TRAITS))
    traits = unit(pd.Series(_TRAITS).str.get_dummies(" ").to_numpy(float))

    def view(dims: int, own: float) -> Array:
        shared = traits @ random.normal(size=(traits.shape[1], dims))
        return np.asarray(shared + own * random.normal(size=(len(names), dims)))

    vectors, looks = view(_WORD_DIMS, 0.3), view(_DIMS, 0.5)
    backgrounds = random.normal(size=(12, _DIMS))

    def dump(prefix: str, classes: Array, count: int) -> pd.DataFrame:
        drawn = random.choice(classes, count)
        clarity = random.uniform(0.5, 1.3, (count, 1))
        noise = 0.5 * random.normal(size=(count, 12)) @ backgrounds + 1.3 * random.normal(size=(count, _DIMS))
        features = (clarity * looks[drawn] + noise + 1).astype(np.float32)
        ids = [f"{prefix}/{number:05}.jpg" for number in range(count)]
        return pd.DataFrame({"id": ids, "label": names[drawn], "features": list(features)})

    words = pd.DataFrame(vectors, names).to_csv(
        sep=" ", header=False, float_format="%.5f", lineterminator="\n"
    )
    (root / "words.txt").write_if_changed(words.encode())
    for shard in ("shard-0", "shard-1"):
        table = dump(shard, np.flatnonzero(~np.isin(names, _UNSEEN)), 1200)
        (root / f"train/{shard}.parquet").write_if_changed(table.to_parquet(index=False))
    for day in ("monday", "tuesday"):
        table = dump(day, np.arange(len(names)), 600)
        table["features"] = [row.astype(float).round(4).tolist() for row in table["features"]]
        lines = "".join(f"{json.dumps(row)}\n" for row in table.to_dict("records"))
        (root / f"new/{day}.jsonl").write_if_changed(lines.encode())
    return DemoFeatures((root / "train").url, (root / "new").url, (root / "words.txt").url, _UNSEEN)


def findings(run_dir: PathLike) -> str:
    """A few lines on how a run did on its new images, none of which it was fitted on."""
    result = evaluate(RunFolder(run_dir).store("predictions"))
    classes = result[["role", "images", "accuracy", "flagged"]].to_dataframe()
    flagged = round((classes["images"] * classes["flagged"]).sum())
    lines = [f"Flagged {flagged:,} of {classes['images'].sum():,} new images as novel."]
    for name, row in classes[classes["role"] == "unseen"].iterrows():
        lines.append(
            f"  {name}, never trained on: found and named {row['accuracy']:.0%} of {row['images']} images"
        )
    seen = (classes["role"] == "seen").sum()
    return "\n".join([*lines, f"  the {seen} trained classes: {float(result['seen_accuracy']):.0%} right"])
