"""The array type of the images job, and the operations on rows that its steps share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_CHUNK_ROWS = 4096  # a judgement: bounds the size of intermediate arrays, and changes no result


def row_lengths(vectors: Array) -> Array:
    return np.asarray(np.sqrt(np.vecdot(vectors, vectors)))


def row_max(scores: Array) -> Array:
    """The largest of each row. For short rows, NumPy finds its place four times as fast as its value."""
    return np.asarray(scores[np.arange(len(scores)), scores.argmax(axis=1)])


def relative_odds(logits: Array) -> tuple[Array, Array]:
    """A softmax in two parts: the exponentials of each row, scaled to a largest of 1, and their sum."""
    odds = logits - row_max(logits)[:, None]
    return np.exp(odds, out=odds), np.einsum("ij->i", odds)


def unit(vectors: Array) -> Array:
    """Rows scaled to length 1. A row of zeros stays as it is."""
    lengths = row_lengths(vectors)
    scaled: Array = vectors / np.where(lengths > 0, lengths, 1)[:, None]
    return scaled


def row_chunks(rows: Array) -> list[Array]:
    return np.split(rows, range(_CHUNK_ROWS, len(rows), _CHUNK_ROWS))


def concat_columns(parts: Iterable[Sequence[Array]]) -> list[Array]:
    """Given tuples of arrays, concatenate their first arrays, their second arrays, and so on."""
    return [np.concatenate(column) for column in zip(*parts, strict=True)]
