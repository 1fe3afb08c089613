"""The figures for a paired image-text encoder in docs/images-accuracy.md.

python benchmarks/paired.py DATA FOLDER

DATA holds images/cifar10/pixels.npz. FOLDER keeps the encoded pictures, so that a second run is quick.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pandas as pd

from firstsight import images
from firstsight.pipelines.images.encoders.text import embed_texts

ENCODER = "google/siglip-base-patch16-224"


def encoded(data, folder, part, each):
    pictures = np.load(data / "images/cifar10/pixels.npz")
    rows = np.flatnonzero(np.strings.startswith(pictures["ids"], part))
    rows = pd.Series(rows).groupby(pictures["labels"][rows]).head(each).to_numpy()
    return images.ingest(
        pictures["images"][rows], folder / f"{part}.zarr", labels=pictures["labels"][rows], encoder=ENCODER
    ).compute()


def accuracies(given, among_unseen, truth, unseen):
    """In percent. Every class has as many images, so these are also means over classes."""
    is_unseen, right = np.isin(truth, unseen), given == truth
    shares = right, right[~is_unseen], right[is_unseen], (among_unseen == truth)[is_unseen]
    return dict(
        zip(("All", "Seen", "Unseen", "Zero-shot"), (100 * share.mean() for share in shares), strict=True)
    )


def figures(train, test):
    """For ten pairs of unseen classes: the encoder alone, which gives the nearest name, and firstsight."""
    truth = test["label"].values
    names = np.unique(truth)
    scores = test["feature"].values @ embed_texts(names.tolist(), ENCODER).T
    rows = {}
    for unseen in [("cat", "truck"), *list(itertools.combinations(names.tolist(), 2))[::5]]:
        among_unseen = np.where(np.isin(names, unseen), scores, -np.inf).argmax(axis=1)
        alone = names[scores.argmax(axis=1)], names[among_unseen]
        found = images.predict(test, images.fit(train, unseen=unseen)).compute()
        ours = found["label"].values, found["unseen_label"].values
        for method, labels in (("SigLIP alone", alone), ("firstsight", ours)):
            rows[method, " and ".join(unseen)] = accuracies(*labels, truth, unseen)
    return pd.DataFrame(rows).T


def show(table):
    print("Means over the pairs", table.groupby(level=0).mean().round(1), sep="\n")
    print("Cat and truck", table.xs("cat and truck", level=1).round(1), sep="\n")
    gain = table.loc["firstsight", "All"] - table.loc["SigLIP alone", "All"]
    print(
        f"Better for {(gain > 0).sum()} pairs and worse for {(gain < 0).sum()}, at worst by {-gain.min():.1f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--each", type=int, default=40, help="the most pictures of a class in each part")
    arguments = parser.parse_args()
    show(
        figures(
            *(encoded(arguments.data, arguments.folder, part, arguments.each) for part in ("train", "test"))
        )
    )
