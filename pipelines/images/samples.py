"""A bounded sample of a batch that depends on its content alone, and how it compares with training images."""

from typing import Any

import numpy as np
import pandas as pd

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.rows import feature_args, gather, read_features, row_blocks
from firstsight.pipelines.runtime.cluster import run_tasks
from firstsight.storage.store.inputs import Input

_IMAGES, _VALUES = 1 << 15, 1 << 26  # at most


def content_hashes(features: Array) -> Array:
    """64 bits for each row, the same in any order, chunking and float type that holds the values."""
    odd = np.random.default_rng(0).integers(1 << 62, size=features.shape[1], dtype=np.uint64) * 2 + 1
    hashes = np.empty(len(features), np.uint64)
    for start in range(0, len(features), 256):
        bits = features[start : start + 256].astype(np.float64).view(np.uint64)
        hashes[start : start + 256] = np.einsum("ij,j->i", bits ^ (bits >> 32), odd)
    return np.asarray(pd.util.hash_array(hashes, categorize=False))


def sample_rows(hashes: Array, dims: int) -> Array:
    """The rows with the lowest hashes, in their order. Copies of an image count once."""
    return np.unique(hashes, return_index=True)[1][: min(_IMAGES, _VALUES // dims)]


def batch_sample(source: Input) -> Array:
    """The features of `sample_rows`. It takes two passes, so that only a hash is held of the other rows."""
    tasks = [(_hashes, feature_args(source, rows)) for rows in row_blocks(source).values()]
    rows = sample_rows(np.concatenate(list(run_tasks(tasks, "Sampling"))), source.dataset.sizes["dim"])
    return gather(source, np.sort(rows))[np.argsort(np.argsort(rows))]


def class_weights(batch: tuple[Array, Array], known: tuple[Array, Array], count: int) -> tuple[Array, Array]:
    """How many images of the batch one training image of each class stands for, and the doubt about that.

    Each side is the best class of its images, and the cosine to it. Only images as close as the better
    half of the training images are counted, which leaves out most novel ones. The classes' ratios are
    drawn towards their common one, as far as chance explains their differences. The doubt is relative.
    """
    level = np.median(known[1])
    found, held = (np.bincount(best[cosine >= level], minlength=count) for best, cosine in (batch, known))
    common = (found.sum() + 1) / held.sum()
    expected = common * held
    beyond_chance = np.square(found - expected).sum() - (1 + common) * expected.sum()
    strength = 1 / max(beyond_chance / np.square(expected).sum(), 1e-4)
    doubt = np.sqrt(1 / (found + strength) + 1 / (held + strength))
    return common * (found + strength) / (expected + strength), np.minimum(doubt, 1)


def _hashes(*features: Any) -> Array:
    return content_hashes(read_features(*features))
