"""The last stage of ingest: tallies are merged into the cells of each block, which become dense chunks.

A block's file has ``cell``, which counts along its rows, and ``count``. Its name is a digest of both, and
so is the block's fingerprint.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from firstsight.pipelines.runtime.cluster import run_tasks
from firstsight.pipelines.trends.ingest.dumps import share_threads
from firstsight.pipelines.trends.ingest.rows import MAX_TOPICS, STRETCH, Rows
from firstsight.pipelines.trends.ingest.state import Cells
from firstsight.pipelines.trends.ingest.tallies import Span
from firstsight.pipelines.trends.ingest.workspace import Range, keep, load, merged, workspace
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.files.threads import thread_map
from firstsight.storage.store.plans import Block, Grid

Shape = tuple[int, int]
Counts = tuple[NDArray[np.int64], NDArray[np.float64]]

# Up to so many topics: a block's topics and buckets. Few topics are cut finely, to give every core a block.
_SHAPES = ((32, 4, 65_536), (512, 64, 4096), (8192, 256, 2048), (MAX_TOPICS, 2048, 512))
_NO_COUNTS: Counts = np.empty(0, np.int64), np.empty(0)


def block_shape(topics: int) -> Shape:
    return next((rows, buckets) for most, rows, buckets in _SHAPES if topics <= most)


def place(old: Mapping[str, Cells], spans: Sequence[Span], rows: Rows, folder: Location) -> dict[str, Cells]:
    """The blocks once the spans have been counted again. A column of blocks belongs to one task."""
    _, width = shape = block_shape(rows.size)
    touching: dict[int, list[Span]] = {stretch * STRETCH // width: [] for stretch in rows.stretches}
    for span in spans:
        for column in range(span.start // width, (span.stop - 1) // width + 1):
            touching.setdefault(column, []).append(span)
    held: dict[int, dict[str, Cells]] = {}
    for key, cells in old.items():
        held.setdefault(int(key.partition(".")[2]), {})[key] = cells

    groups: dict[int | None, list[int]] = {}
    for column, found in touching.items():
        groups.setdefault(found[0].start if found else None, []).append(column)
    blocks, tasks = dict(old), []
    for columns, threads in zip(groups.values(), share_threads([1] * len(groups)), strict=True):
        tallies = {span.start: span for column in columns for span in touching[column]}.values()
        names = [span.name for span in tallies] + [rows.carried] * bool(rows.stretches)
        counted = merged([(span.start, span.stop) for span in tallies])
        own = {key: blocks.pop(key) for column in columns for key in held.get(column, ())}
        args = folder, names, rows.topics, shape, columns, counted, own, threads
        tasks.append((_place, args))
    for placed in run_tasks(tasks, "Placing"):
        blocks |= placed
    return blocks


def dense_blocks(
    blocks: Mapping[str, Cells], topics: int, buckets: int, folder: Location, dtype: type
) -> tuple[Grid, dict[str, Block]]:
    height, width = block_shape(topics)
    grid, dense = Grid({"topic": topics, "time": buckets}, {"topic": height, "time": width}), {}
    for key in sorted(blocks, key=lambda key: blocks[key].start):
        size = tuple(part.stop - part.start for part in grid.region(key).values())
        dense[key] = Block(blocks[key].name, _fill, (folder, blocks[key].name, size, width, dtype.__name__))
    return grid, dense


def _place(
    folder: Location,
    tallies: list[str],
    topics: str,
    shape: Shape,
    columns: list[int],
    counted: list[Range],
    old: Mapping[str, Cells],
    threads: int,
) -> dict[str, Cells]:
    """Some columns' blocks: the tallies, and what the `old` ones hold outside the `counted` buckets."""
    edges, width = np.ravel(counted), shape[1]

    def renew(key: str, new: Counts) -> Cells | None:
        (cell, count), start = new, int(key.partition(".")[2]) * width
        if key in old:
            before, values = _read(folder, old[key].name)
            holds = np.searchsorted(edges, start + np.arange(width), "right")[before % width] % 2 == 0
            cell, count = np.concatenate([before[holds], cell]), np.concatenate([values[holds], count])
            order = np.argsort(cell, kind="stable")
            cell, count = cell[order], count[order]
        if not len(cell):
            return None
        name, buckets = fingerprint(cell, count), cell % width + start
        if key not in old or name != old[key].name:
            table = pa.table({"cell": cell, "count": count})
            keep(
                folder, name, table, use_dictionary=["count"], column_encoding={"cell": "DELTA_BINARY_PACKED"}
            )
        return Cells(name, int(buckets.min()), int(buckets.max()) + 1, float(count.max()))

    def changes() -> Iterator[tuple[str, Counts]]:
        left = dict(old)
        for key, counts in _new_cells(folder, tallies, topics, shape, columns, threads):
            left.pop(key, None)
            yield key, counts
        for key, cells in left.items():
            if any(start < cells.stop and cells.start < stop for start, stop in counted):
                yield key, _NO_COUNTS

    renewed = dict(thread_map(lambda change: (change[0], renew(*change)), changes()))
    return {key: cells for key, cells in {**old, **renewed}.items() if cells}


def _new_cells(
    folder: Location, tallies: list[str], topics: str, shape: Shape, columns: list[int], threads: int
) -> Iterator[tuple[str, Counts]]:
    """The tallies' counts in these columns, a block at a time. Each gets one number to be sorted by."""
    height, width = shape
    size, down = height * width, MAX_TOPICS // height + 1
    with workspace(folder, {"tallies": tallies, "topics": [topics]}, threads) as space:
        reader = space.db.sql(
            f"""SELECT (bucket // {width})::BIGINT * {down * size} + row * {width} + bucket % {width}, count
            FROM tallies JOIN topics USING (topic)
            WHERE count > 0 AND bucket BETWEEN {min(columns) * width} AND {(max(columns) + 1) * width - 1}
                AND bucket // {width} IN (SELECT unnest({columns})) ORDER BY 1"""
        ).to_arrow_reader(1 << 18)

        def runs() -> Iterator[tuple[int, Counts]]:
            for batch in reader:
                (block, cell), count = np.divmod(batch[0].to_numpy(), size), batch[1].to_numpy()
                for start, stop in pairwise([0, *np.flatnonzero(np.diff(block)) + 1, len(block)]):
                    yield int(block[start]), (cell[start:stop], count[start:stop])

        for block, found in groupby(runs(), lambda run: run[0]):
            cell, count = map(np.concatenate, zip(*(counts for _, counts in found), strict=True))
            yield f"{block % down}.{block // down}", (cell, count)


def _read(folder: Location, name: str) -> Counts:
    table = load(folder, name)
    return table["cell"].to_numpy(), table["count"].to_numpy()


def _fill(folder: Location, name: str, size: Shape, width: int, dtype: str) -> dict[str, NDArray[Any]]:
    (cell, values), count = _read(folder, name), np.zeros(size, dtype)
    count[np.divmod(cell, width)] = values
    return {"count": count}
