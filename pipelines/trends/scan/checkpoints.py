"""What a scan saves with each block, so that the next scan redoes only the part that changed.

A checkpoint is an ``.npz`` file. It holds the block's alerts, digests of the counts behind its scores, and a
checksum of those scores, which shows whether a crash came between writing the one and the other.
"""

import io
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstsight.storage.store.drafts import StoredBlock
from firstsight.storage.store.ledger import decode_rows, encode_rows

Digests = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Checkpoint:
    """A block's scores and alerts. `digests` is None where it is not known which counts gave the scores."""

    scores: NDArray[Any]
    alerts: pd.DataFrame
    digests: Digests | None

    @classmethod
    def read(cls, block: StoredBlock) -> Self:
        """The scores come in the block's present shape, with NaN for topics and buckets that are new."""
        scores = block.read("score")
        if (content := block.state_file.read()) is None:
            return cls(scores, pd.DataFrame(), None)
        saved = dict(np.load(io.BytesIO(content)))
        rows, shape, checksum = (saved.pop(name) for name in ("_rows", "_shape", "_checksum"))
        alerts = decode_rows(rows.tobytes())
        return cls(scores, alerts, saved if _checksum(scores[tuple(map(slice, shape))]) == checksum else None)

    def write(self, block: StoredBlock) -> bytes:
        """Returns the alerts as it has encoded them, for the block to return as its rows."""
        rows = encode_rows(block.key, self.alerts)
        arrays: dict[str, Any] = dict(self.digests or {})
        arrays.update(
            _rows=np.frombuffer(rows, np.uint8), _shape=self.scores.shape, _checksum=_checksum(self.scores)
        )
        np.savez(content := io.BytesIO(), **arrays)
        block.state_file.write(content.getvalue())
        return rows


def _checksum(scores: NDArray[Any]) -> int:
    return zlib.crc32(np.ascontiguousarray(scores).data)
