"""The cells of a counts store that have posts, which for words are fewer than one in a hundred.

Ingest keeps a Parquet file for each block, with a row for each such cell. Its column ``cell`` is a row-major
index into the block, and the others are ``count`` and, where the dumps name authors, the `AUTHOR_COLUMNS`.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.files.parquet import from_parquet
from firstsight.storage.files.threads import thread_map
from firstsight.storage.schemas.trends import AUTHOR_SPANS
from firstsight.storage.store.generations import Snapshot
from firstsight.storage.store.inputs import Input
from firstsight.storage.store.ledger import PRIVATE, read_record
from firstsight.storage.store.plans import Grid

Cells = dict[str, NDArray[Any]]

COUNTS_RECORD = "counts.json"
"""The record in which ingest names each block's file."""

AUTHOR_TYPES: dict[str, type] = {"authors": np.float32, "texts": np.float32, "recent_authors": np.uint16}
"""The variables that a store has only if its dumps name authors."""

RECENT_COLUMNS = tuple(f"recent_{span}" for span in AUTHOR_SPANS)
AUTHOR_COLUMNS = ("authors", "texts", *RECENT_COLUMNS)


def as_variables(columns: Mapping[str, NDArray[Any]]) -> Cells:
    """A file's columns as the store's variables, each with a row for each cell."""
    cells = {name: values for name, values in columns.items() if name not in ("cell", *RECENT_COLUMNS)}
    if "authors" in cells:
        cells["recent_authors"] = np.column_stack([columns[name] for name in RECENT_COLUMNS])
    return cells


@dataclass(frozen=True)
class CellSlab:
    """A region within one block. It is small to pickle, and `read` works on any worker.

    Attributes:
        types: The type of each variable to read.
        dense: The store that has the chunks, or the variables' slabs. None if the block is empty.
        file: The block's file of cells, if it is current. `block` is the shape that it indexes.
    """

    topic: slice
    time: slice
    types: Mapping[str, str]
    dense: Snapshot | Mapping[str, Any] | None = None
    file: Location | None = None
    block: tuple[int, int] = (1, 1)

    def read(self) -> Cells:
        """``topic`` and ``step`` of the cells with posts, sorted in that order, and each variable there."""
        content = self.file.read() if self.file else None  # a later ingest may have deleted it
        topic, step, values = self._from_file(content) if content else self._from_chunks()
        typed = {name: values[name].astype(dtype, copy=False) for name, dtype in self.types.items()}
        return {"topic": topic, "step": step, **typed}

    def _from_file(self, content: bytes) -> tuple[NDArray[np.int64], NDArray[np.int64], Cells]:
        table = from_parquet(content)
        height, width = self.block
        topic, step = np.divmod(table["cell"].to_numpy(), width)
        topic += self.topic.start // height * height
        step += self.time.start // width * width
        is_inside = (topic >= self.topic.start) & (topic < self.topic.stop)
        at = np.flatnonzero(is_inside & (step >= self.time.start) & (step < self.time.stop))
        values = as_variables({name: table[name].to_numpy()[at] for name in table.column_names})
        return topic[at], step[at], values

    def _from_chunks(self) -> tuple[NDArray[np.int64], NDArray[np.int64], Cells]:
        def read(name: str) -> NDArray[Any]:
            if isinstance(self.dense, Snapshot):
                return np.asarray(self.dense.open(name)[self.topic, self.time])
            if self.dense is None:
                return np.empty((0, 0, len(AUTHOR_SPANS)) if name == "recent_authors" else (0, 0))
            return np.asarray(self.dense[name])

        count = read("count")
        at = np.nonzero((count != 0) & ~np.isnan(count))  # a pivot leaves NaN where a topic had no row
        values = {name: (count if name == "count" else read(name))[at] for name in self.types}
        return at[0] + self.topic.start, at[1] + self.time.start, values


class StoredCells:
    """Reads a counts dataset sparsely: from the blocks' files where they are current, else from chunks."""

    def __init__(self, counts: Input) -> None:
        self._counts, dataset = counts, counts.dataset
        self._types = {name: dataset[name].dtype.str for name in ("count", *AUTHOR_TYPES) if name in dataset}
        record = read_record(counts.store, COUNTS_RECORD) if counts.store else None
        self._names = {key: block[0] for key, block in json.loads(record or "{}").get("blocks", {}).items()}

    def totals(self) -> NDArray[Any]:
        """Each topic's posts over all time."""
        count, ledger = self._counts.dataset["count"], self._counts.ledger
        if not (self._counts.store and ledger.chunks):
            return np.asarray(count.sum("time"))
        grid = Grid({dim: count.sizes[dim] for dim in ledger.chunks}, ledger.chunks)
        totals = np.zeros(count.sizes["topic"], np.result_type(count.dtype, np.int64))
        slabs = (self.slab(**grid.region(key)) for key in grid.keys() if key in ledger.blocks)  # noqa: SIM118
        for cells in thread_map(CellSlab.read, slabs):
            np.add.at(totals, cells["topic"], cells["count"])
        return totals

    def slab(self, topic: slice, time: slice) -> CellSlab:
        """The cells of a region that lies within one block."""
        store, sizes, ledger = self._counts.store, self._counts.dataset.sizes, self._counts.ledger
        topic, time = slice(*topic.indices(sizes["topic"])[:2]), slice(*time.indices(sizes["time"])[:2])
        if not (store and ledger.chunks):
            slabs = {name: self._counts.slab(name, topic=topic, time=time) for name in self._types}
            return CellSlab(topic, time, self._types, slabs)
        height, width = block = ledger.chunks["topic"], ledger.chunks["time"]
        row, column = topic.start // height, time.start // width
        if topic.stop > (row + 1) * height or time.stop > (column + 1) * width:
            raise ValueError(f"topics {topic} at steps {time} are not within one block of {block}")
        if (key := f"{row}.{column}") not in ledger.blocks:
            return CellSlab(topic, time, self._types)
        name = self._names.get(key)
        is_current = ledger.blocks[key] == fingerprint(ledger.layout, name)
        file = store / PRIVATE / "parts" / f"{name}.parquet" if is_current else None
        chunks = Snapshot(store, {}, {name: self._counts.snapshot.arrays[name] for name in self._types})
        return CellSlab(topic, time, self._types, chunks, file, block)
