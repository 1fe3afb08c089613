"""The last stage of ingest: tallies are merged into sparse blocks, which become the store's dense chunks.

A sparse block is a file with a row for each cell that has posts (see `storage.trends.stored.cells`).
Its name is a digest of its content, and serves as the block's fingerprint.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from firstsight.pipelines.runtime.cluster import run_tasks, share_threads
from firstsight.pipelines.trends.ingest.counting.rows import MAX_TOPICS, STRETCH, TopicRows
from firstsight.pipelines.trends.ingest.counting.state import SparseBlock
from firstsight.pipelines.trends.ingest.counting.tallies import Span
from firstsight.pipelines.trends.ingest.workspace import (
    Range,
    merge_ranges,
    read_parquet,
    workspace,
    write_parquet,
)
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.files.threads import thread_map
from firstsight.storage.store.plans import Block, Grid, Sparse
from firstsight.storage.trends.stored.cells import AUTHOR_COLUMNS, Cells, as_variables

Shape = tuple[int, int]
Rows = NDArray[np.intp]

# (most topics in the store, topics in a block, buckets in a block). The sizes are judgements. A store with
# few topics has few in each block, so that every core gets one.
_SHAPES = ((32, 4, 65_536), (512, 64, 4096), (8192, 256, 2048), (MAX_TOPICS, 2048, 512))
_ENCODING = {"use_dictionary": ["count", *AUTHOR_COLUMNS], "column_encoding": {"cell": "DELTA_BINARY_PACKED"}}


def block_shape(topics: int) -> Shape:
    return next((rows, buckets) for most, rows, buckets in _SHAPES if topics <= most)


def merge_tallies(
    old: Mapping[str, SparseBlock], spans: Sequence[Span], rows: TopicRows, folder: Location
) -> dict[str, SparseBlock]:
    """Update the `old` blocks with the spans' tallies. One task owns all the blocks of a range of time."""
    _, width = shape = block_shape(rows.size)
    touching: dict[int, list[Span]] = {stretch * STRETCH // width: [] for stretch in rows.stretches}
    for span in spans:
        for column in range(span.start // width, (span.stop - 1) // width + 1):
            touching.setdefault(column, []).append(span)
    held: dict[int, dict[str, SparseBlock]] = {}
    for key, cells in old.items():
        held.setdefault(int(key.partition(".")[2]), {})[key] = cells

    groups: dict[int | None, list[int]] = {}
    for column, found in touching.items():
        groups.setdefault(found[0].start if found else None, []).append(column)
    blocks, tasks = dict(old), []
    for columns, threads in zip(groups.values(), share_threads([1] * len(groups)), strict=True):
        tallies = {span.start: span for column in columns for span in touching[column]}.values()
        names = [span.name for span in tallies] + [rows.carried] * bool(rows.stretches)
        counted = merge_ranges([(span.start, span.stop) for span in tallies])
        own = {key: blocks.pop(key) for column in columns for key in held.get(column, ())}
        args = folder, names, rows.topics, shape, columns, counted, own, threads
        tasks.append((_merge_tallies, args))
    for placed in run_tasks(tasks, "Placing"):
        blocks |= placed
    return blocks


def active_rows(blocks: Mapping[str, SparseBlock], topics: int, since: int, folder: Location) -> Rows:
    """The rows that have posts from bucket `since` on."""
    shape = block_shape(topics)
    bands = _by_band({key: cells for key, cells in blocks.items() if cells.stop > since})
    tasks = [(_active_rows, (folder, band, shape, since)) for band in bands.values()]
    return np.sort(np.concatenate([np.empty(0, np.intp), *run_tasks(tasks, "Dropping")]))


def move_blocks(
    blocks: Mapping[str, SparseBlock], old: Shape, new: Shape, rows: Rows, since: int, folder: Location
) -> dict[str, SparseBlock]:
    """Blocks of the `new` shape, with the cells of some rising `rows` from bucket `since` on."""
    bands, tasks = _by_band({key: cells for key, cells in blocks.items() if cells.stop > since}), []
    for band, first in enumerate(range(0, len(rows), new[0])):
        own = rows[first : first + new[0]]
        found = {key: cells for at in np.unique(own // old[0]) for key, cells in bands.get(at, {}).items()}
        tasks.append((_move_band, (folder, found, old, new[1], band, own, since)))
    return {key: cells for moved in run_tasks(tasks, "Moving") for key, cells in moved.items()}


def dense_blocks(
    blocks: Mapping[str, SparseBlock], topics: int, buckets: int, folder: Location
) -> tuple[Grid, dict[str, Block]]:
    height, width = block_shape(topics)
    grid = Grid({"topic": topics, "time": buckets}, {"topic": height, "time": width})
    in_order = sorted(blocks.items(), key=lambda item: item[1].start)
    return grid, {key: Block(cells.name, _as_chunks, (folder, cells.name, width)) for key, cells in in_order}


def _by_band(blocks: Mapping[str, SparseBlock]) -> dict[int, dict[str, SparseBlock]]:
    """The blocks by their first index. Those of a band have the same topics."""
    bands: dict[int, dict[str, SparseBlock]] = {}
    for key, cells in blocks.items():
        bands.setdefault(int(key.partition(".")[0]), {})[key] = cells
    return bands


def _locate(key: str, cells: Cells, shape: Shape) -> tuple[Rows, Rows]:
    """The row of the store and the bucket of each of a block's cells."""
    (band, column), (row, bucket) = map(int, key.split(".")), np.divmod(cells["cell"], shape[1])
    return band * shape[0] + row, column * shape[1] + bucket


def _active_rows(folder: Location, blocks: Mapping[str, SparseBlock], shape: Shape, since: int) -> Rows:
    def active(key: str) -> Rows:
        row, bucket = _locate(key, _read(folder, blocks[key].name, ["cell"]), shape)
        return np.unique(row[bucket >= since])

    return np.unique(np.concatenate(list(thread_map(active, blocks))))


def _move_band(
    folder: Location,
    blocks: Mapping[str, SparseBlock],
    shape: Shape,
    width: int,
    band: int,
    rows: Rows,
    since: int,
) -> dict[str, SparseBlock]:
    """One band of new blocks, from old ones of `shape`. They are read in order of time, and each once."""
    pieces: dict[int, list[Cells]] = {}
    moved = {}

    def save_before(bucket: float) -> None:
        for column in [column for column in pieces if (column + 1) * width <= bucket]:
            cells = _in_order(pieces.pop(column))
            moved[f"{band}.{column}"] = _save(folder, cells, column * width, width)

    for key in sorted(blocks, key=lambda key: blocks[key].start):
        save_before(blocks[key].start - since)
        row, bucket = _locate(key, cells := _read(folder, blocks[key].name), shape)
        place = np.searchsorted(rows, row)
        column, step = np.divmod(bucket - since, width)
        column[rows.take(place, mode="clip") != row] = -1
        for at in np.unique(column[column >= 0]).tolist():
            pieces.setdefault(at, []).append(_take(cells | {"cell": place * width + step}, column == at))
    save_before(np.inf)
    return moved


def _merge_tallies(
    folder: Location,
    tallies: list[str],
    topics: str,
    shape: Shape,
    columns: list[int],
    counted: list[Range],
    old: Mapping[str, SparseBlock],
    threads: int,
) -> dict[str, SparseBlock]:
    """Some columns of the grid of blocks: the tallies, plus `old` counts outside the `counted` buckets."""
    edges, width = np.ravel(counted), shape[1]

    def renew(key: str, cells: Cells) -> SparseBlock | None:
        start = int(key.partition(".")[2]) * width
        if key in old:
            before = _read(folder, old[key].name)
            holds = np.searchsorted(edges, start + np.arange(width), "right")[before["cell"] % width] % 2 == 0
            cells = _in_order([_take(before, holds), cells] if cells else [_take(before, holds)])
        return _save(folder, cells, start, width, old.get(key)) if len(cells["cell"]) else None

    def changes() -> Iterator[tuple[str, Cells]]:
        left = dict(old)
        for key, counts in _new_cells(folder, tallies, topics, shape, columns, threads):
            left.pop(key, None)
            yield key, counts
        for key, cells in left.items():
            if any(start < cells.stop and cells.start < stop for start, stop in counted):
                yield key, {}

    renewed = dict(thread_map(lambda change: (change[0], renew(*change)), changes()))
    return {key: cells for key, cells in {**old, **renewed}.items() if cells}


def _new_cells(
    folder: Location, tallies: list[str], topics: str, shape: Shape, columns: list[int], threads: int
) -> Iterator[tuple[str, Cells]]:
    """The tallies' counts in these columns of blocks, a block at a time, sorted by one combined index."""
    height, width = shape
    size, down = height * width, MAX_TOPICS // height + 1
    with workspace(folder, threads, tallies=tallies, topics=[topics]) as space:
        names = [name for name in ("count", *AUTHOR_COLUMNS) if name in space.db.view("tallies").columns]
        reader = space.db.sql(
            f"""SELECT (bucket // {width})::BIGINT * {down * size} + row * {width} + bucket % {width},
                {", ".join(names)}
            FROM tallies JOIN topics USING (topic)
            WHERE count > 0 AND bucket BETWEEN {min(columns) * width} AND {(max(columns) + 1) * width - 1}
                AND bucket // {width} IN (SELECT unnest({columns})) ORDER BY 1"""
        ).to_arrow_reader(1 << 18)

        def runs() -> Iterator[tuple[int, Cells]]:
            for batch in reader:
                block, cell = np.divmod(batch[0].to_numpy(), size)
                cells = {"cell": cell} | {name: batch[name].to_numpy() for name in names}
                for start, stop in pairwise([0, *np.flatnonzero(np.diff(block)) + 1, len(block)]):
                    yield int(block[start]), _take(cells, slice(start, stop))

        for block, found in groupby(runs(), lambda run: run[0]):
            yield f"{block % down}.{block // down}", _concatenate([cells for _, cells in found])


def _take(cells: Cells, rows: Any) -> Cells:
    return {name: values[rows] for name, values in cells.items()}


def _concatenate(pieces: Sequence[Cells]) -> Cells:
    return {name: np.concatenate([cells[name] for cells in pieces]) for name in pieces[0]}


def _in_order(pieces: Sequence[Cells]) -> Cells:
    cells = _concatenate(pieces)
    return _take(cells, np.argsort(cells["cell"], kind="stable"))


def _save(
    folder: Location, cells: Cells, start: int, width: int, old: SparseBlock | None = None
) -> SparseBlock:
    """Write the cells of a block that begins at bucket `start`, unless they are the `old` ones."""
    name, buckets = fingerprint(*cells.values()), cells["cell"] % width + start
    if not old or name != old.name:
        write_parquet(folder, name, pa.table(cells), **_ENCODING)
    return SparseBlock(name, int(buckets.min()), int(buckets.max()) + 1, float(cells["count"].max()))


def _read(folder: Location, name: str, columns: list[str] | None = None) -> Cells:
    table = read_parquet(folder, name, columns)
    return {column: table[column].to_numpy() for column in table.column_names}


def _as_chunks(folder: Location, name: str, width: int) -> dict[str, Sparse]:
    cells = _read(folder, name)
    at = np.divmod(cells["cell"], width)
    return {variable: Sparse(at, values) for variable, values in as_variables(cells).items()}
