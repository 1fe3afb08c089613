"""The labelled sets that the images benchmarks share, and their tables."""

import argparse
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from firstsight import images

NAMES = ("cifar10", "cifar100", "grocery", "banking77")


class Sets:
    """Each set's training and test images. For `validation`, both come from its training file."""

    def __init__(self, data, validation=False):
        self.data, self.validation = data, validation
        self.training, self.split, self.fit = cache(self._training), cache(self._split), cache(self._fit)

    def _training(self, name):
        return images.ingest(self.data / "images" / name / "train.npz")

    def _split(self, name):
        train = self.training(name)
        if not self.validation:
            return train, images.ingest(self.data / "images" / name / "test.npz")
        is_held = places_in_class(train, 0) < 0.3
        return train.isel(image=~is_held), train.isel(image=is_held)

    def classes(self, name):
        return np.unique(labels(self.training(name))).tolist()

    def drawn(self, name, count, seed):
        """Some classes. Validation draws others than the test does."""
        random = np.random.default_rng(seed + 100 * self.validation)
        return tuple(random.choice(self.classes(name), count, replace=False).tolist())

    def words(self, name):
        return self.data / "words" / f"{name}.txt.gz"

    def _fit(self, name, words=None, unseen=(), without=(), **options):
        train = less(self.split(name)[0], without)
        return images.fit(train, words and self.words(words), unseen=unseen, text_encoder="none", **options)


def labels(dataset, name="label"):
    return np.array(dataset[name].values.tolist())


def less(dataset, classes):
    return dataset.isel(image=~np.isin(labels(dataset), classes))


def places_in_class(dataset, seed):
    """Each image's place in a shuffle of its class, from 0 to under 1."""
    chance = pd.Series(np.random.default_rng(seed).random(dataset.sizes["image"]))
    by_class = chance.groupby(labels(dataset))
    return ((by_class.rank() - 1) / by_class.transform("size")).to_numpy()


def leaders(clusters, batch):
    """The commonest true class of each discovered group."""
    truth = batch["label"].to_series()[clusters["image"].values]
    return [members.mode()[0] for _, members in truth.groupby(clusters["image_cluster"].values)]


def header(*titles):
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")


def row(title, *values, scale=100):
    print(f"| {title} | {' | '.join(f'{scale * value:.1f}' for value in values)} |", flush=True)


def run_parts(description, *parts):
    """Run the functions that the command line names, or all of them, on the sets in DATA."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(by_name)}; by default all")
    parser.add_argument("--validation", action="store_true", help="leave the test files unread")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(by_name):
        parser.error(f"no such part: {', '.join(unknown)}")
    sets = Sets(arguments.data, arguments.validation)
    for name in arguments.parts or by_name:
        by_name[name](sets)
