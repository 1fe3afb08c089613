"""A bounded sample of a batch, chosen by content alone, and its mix of classes beside the training set's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.reviews import Reviews
from firstsight.pipelines.images.rows import feature_args, gather, read_features, row_blocks
from firstsight.pipelines.runtime.cluster import run_tasks
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.store.inputs import Input

# Judgements that bound the time and memory of refinement and discovery.
_MAX_IMAGES = 1 << 15
_MAX_VALUES = 1 << 26  # 256 MB in float32


def content_hashes(features: Array) -> Array:
    """A 64-bit hash of each row. It is the same for any float type that holds the row's values."""
    odd = np.random.default_rng(0).integers(1 << 62, size=features.shape[1], dtype=np.uint64) * 2 + 1
    hashes = np.empty(len(features), np.uint64)
    for start in range(0, len(features), 256):
        bits = features[start : start + 256].astype(np.float64).view(np.uint64)
        hashes[start : start + 256] = np.einsum("ij,j->i", bits ^ (bits >> 32), odd)
    return np.asarray(pd.util.hash_array(hashes, categorize=False))


@dataclass(frozen=True)
class Verdicts:
    """The labels of reviewed images by their content, so that a verdict holds under any id."""

    hashes: Array  # in ascending order
    labels: Array  # empty for an image that was dismissed

    @classmethod
    def of(cls, reviews: Reviews) -> Self:
        hashes, latest = np.unique(
            content_hashes(reviews.features.astype(np.float32))[::-1], return_index=True
        )
        return cls(hashes, reviews.labels[::-1][latest].astype(object))

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.hashes, self.labels)

    def find(self, features: Array) -> tuple[Array, Array]:
        """Which of the images were reviewed, and the labels of those."""
        if not len(self.hashes):
            return np.zeros(len(features), bool), self.labels
        hashes = content_hashes(features.astype(np.float32, copy=False))
        places = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        found = self.hashes[places] == hashes
        return found, self.labels[places[found]]


def sample_rows(hashes: Array, dims: int) -> Array:
    """The rows with the lowest hashes, in the order of those hashes. Copies of an image count once."""
    return np.unique(hashes, return_index=True)[1][: min(_MAX_IMAGES, _MAX_VALUES // dims)]


def batch_sample(source: Input) -> Array:
    """The features of `sample_rows`. It takes two passes, so that only a hash is held of the other rows."""
    tasks = [(_hashes, feature_args(source, rows)) for rows in row_blocks(source).values()]
    rows = sample_rows(np.concatenate(list(run_tasks(tasks, "Sampling"))), source.dataset.sizes["dim"])
    return gather(source, np.sort(rows))[np.argsort(np.argsort(rows))]


def class_weights(batch: Sequence[Array], known: Sequence[Array], count: int) -> tuple[Array, Array]:
    """For each class: how many batch images one training image stands for, and the relative standard error.

    `batch` and `known`, the training images, each give their images' best seen class and the cosine to it.
    Only images above the training images' median cosine are counted, which leaves out most novel ones.
    The ratios are shrunk towards their common value as far as chance explains their spread (empirical Bayes).
    """
    level = np.median(known[1])
    found, held = (np.bincount(best[cosine >= level], minlength=count) for best, cosine in (batch, known))
    common = (found.sum() + 1) / held.sum()
    expected = common * held
    beyond_chance = np.square(found - expected).sum() - (1 + common) * expected.sum()
    strength = 1 / max(beyond_chance / np.square(expected).sum(), 1e-4)
    error = np.sqrt(1 / (found + strength) + 1 / (held + strength))
    return common * (found + strength) / (expected + strength), np.minimum(error, 1)


def _hashes(*features: Any) -> Array:
    return content_hashes(read_features(*features))
