"""What a scan saves with each block, so that the next scan redoes only the part that changed.

A checkpoint is an ``.npz`` file. It holds the block's alerts, digests of the counts behind its scores, and a
checksum of those scores, which shows whether a crash came between writing the one and the other.
"""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.util import hash_array

from firstsight.pipelines.trends.tiles import TOPIC_STRIDE
from firstsight.storage.store.drafts import StoredBlock
from firstsight.storage.store.ledger import decode_rows
from firstsight.storage.store.plans import Sparse

Digests = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Checkpoint:
    """A block's scores and alerts. `digests` is None where it is not known which counts gave the scores."""

    scores: Sparse
    alerts: pd.DataFrame
    digests: Digests | None

    @classmethod
    def read(cls, block: StoredBlock) -> Self:
        scores = sparse_scores(block.read("score"))
        if (content := block.state_file.read()) is None:
            return cls(scores, pd.DataFrame(), None)
        saved = dict(np.load(io.BytesIO(content)))
        alerts, checksum = decode_rows(saved.pop("_rows").tobytes()), saved.pop("_checksum")
        return cls(scores, alerts, saved if checksum == _checksum(scores) else None)


def encode_checkpoint(scores: Sparse, rows: bytes, digests: Digests | None) -> bytes:
    """`rows` are the alerts, from `encode_rows`."""
    arrays: dict[str, Any] = {"_rows": np.frombuffer(rows, np.uint8), "_checksum": _checksum(scores)}
    arrays.update(digests or {})
    np.savez(content := io.BytesIO(), **arrays)
    return content.getvalue()


def sparse_scores(block: NDArray[np.float32]) -> Sparse:
    """The cells of a block that have a score."""
    at = np.divmod(np.flatnonzero(block == block), block.shape[1])
    return Sparse(at, block[at])


def _checksum(scores: Sparse) -> np.uint64:
    """It does not depend on the order of the cells."""
    places = hash_array(scores.at[0] * TOPIC_STRIDE + scores.at[1])
    return np.uint64(hash_array(places + scores.values.view(np.uint32)).sum())
