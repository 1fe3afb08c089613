"""What a block leaves for its next computation, so that it need redo only the part that changed."""

import io
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstsight.storage.files.locations import Location


@dataclass(frozen=True)
class Previous:
    """A block as it was last written.

    Attributes:
        values: The variable that the plan revises, in the block's present shape.
        rows: The rows that it returned.
        notes: The arrays that it returned as its notes. None if a crash left them at odds with `values`.
    """

    values: NDArray[Any]
    rows: pd.DataFrame
    notes: Mapping[str, NDArray[Any]] | None

    @classmethod
    def read(cls, file: Location, values: NDArray[Any]) -> Self:
        if (content := file.read()) is None:
            return cls(values, pd.DataFrame(), None)
        notes = dict(np.load(io.BytesIO(content)))
        rows, shape, checksum = (notes.pop(name) for name in ("_rows", "_shape", "_checksum"))
        table = pd.read_parquet(io.BytesIO(rows.tobytes())) if len(rows) else pd.DataFrame()
        return cls(values, table, notes if _checksum(values[tuple(map(slice, shape))]) == checksum else None)


def write_notes(file: Location, values: NDArray[Any], rows: bytes, notes: Mapping[str, Any]) -> None:
    own = {"_rows": np.frombuffer(rows, np.uint8), "_shape": values.shape, "_checksum": _checksum(values)}
    arrays: dict[str, Any] = {**own, **notes}
    np.savez(content := io.BytesIO(), **arrays)
    file.write(content.getvalue())


def _checksum(values: NDArray[Any]) -> int:
    return zlib.crc32(np.ascontiguousarray(values).data)
