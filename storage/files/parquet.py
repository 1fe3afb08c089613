"""Small Parquet files as bytes, which a `Location` reads and writes whole."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq


def to_parquet(table: pa.Table, **options: Any) -> bytes:
    """The `options` are those of `pyarrow.parquet.write_table`."""
    pq.write_table(table, content := pa.BufferOutputStream(), **options)
    return bytes(content.getvalue())


def from_parquet(content: bytes, columns: Sequence[str] | None = None) -> pa.Table:
    """The table, read on this thread alone.

    >>> from_parquet(to_parquet(pa.table({"a": [1], "b": [2]})), ["b"]).to_pydict()
    {'b': [2]}
    """
    return pq.ParquetFile(pa.BufferReader(content)).read(columns, use_threads=False)
