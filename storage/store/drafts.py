"""Writing a plan into one folder: first the blocks that are out of date, and last the root metadata."""

import json
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstsight.storage.errors import InputError
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.store.attributes import decode_attrs
from firstsight.storage.store.chunks import (
    as_chunk_type,
    encode_chunk,
    encode_sparse_chunk,
    first_chunk_key,
    read_chunk,
    region_spans,
)
from firstsight.storage.store.encoding import Tail, blocked_arrays, frame_files
from firstsight.storage.store.generations import (
    ROOT,
    Snapshot,
    blank_leftovers,
    disown,
    retire,
)
from firstsight.storage.store.layouts import axis_labels, continues, layout, table_columns
from firstsight.storage.store.lease import Permit
from firstsight.storage.store.ledger import (
    PRIVATE,
    Ledger,
    count_rows,
    done_marker,
    encode_rows,
    first_change,
    read_rows,
)
from firstsight.storage.store.plans import ROWS, STATE, Plan, Sparse, TableRows

_BLOCK_STATES = f"{PRIVATE}/notes"
DATASET_FOLDERS = [f"{PRIVATE}/rows", f"{PRIVATE}/records", _BLOCK_STATES]
"""The private folders that are deleted or moved with the dataset."""


def read_attrs(store: Location) -> dict[str, Any] | None:
    """The attributes of a finished store; None if there is none."""
    try:
        return decode_attrs(json.loads((store / ROOT).read() or "")["attributes"])
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def in_writing_order(paths: Collection[str]) -> list[list[str]]:
    """Chunks go before the metadata that announces them, for readers that ignore the root's copy of it."""
    return [[path for path in paths if path.endswith(ROOT) == is_metadata] for is_metadata in (False, True)]


def _put(store: Location, files: Mapping[str, bytes]) -> None:
    for paths in in_writing_order(files):
        store.write_inside({path: files[path] for path in paths})


def _clear(store: Location) -> None:
    """Delete the unpublished dataset in a folder. Files that we did not put there stay."""
    (store / ROOT).remove()
    members = Ledger.read(store).members
    Ledger(members=members).write(store)
    for name in [*members, f"{PRIVATE}/done", *DATASET_FOLDERS]:
        (store / name).remove()


@dataclass(frozen=True)
class StoredBlock:
    """What an earlier run may have written of a block.

    Attributes:
        read: Gives the block's stored part of a variable, by name.
        state_file: Holds what the block returned as its `STATE`.
    """

    read: Callable[[str], NDArray[Any]]
    state_file: Location


class StaleBlock(NamedTuple):
    """A block to write: its key, its fingerprint, and whether an earlier run may have written it."""

    key: str
    digest: str
    exists: bool


class BlockWriter:
    """Computes blocks and writes their chunks, on a worker."""

    def __init__(self, draft: "Draft", plan: Plan, permit: Permit) -> None:
        self._store, self._grid, self._permit = draft.store, plan.grid, permit
        self._metadata, self._in_runs = blocked_arrays(plan, draft.generation), bool(plan.runs)

    def __call__(
        self, blocks: Sequence[StaleBlock], compute: Callable[..., Any] | None = None, *args: Any
    ) -> None:
        """Write one block, or a run of them. With no `compute`, the block is reset to the fill value."""
        results: Iterable[Mapping[str, Any]] = [{}]
        if compute and self._in_runs:
            results = compute(*args, stored=[self._stored(b.key) if b.exists else None for b in blocks])
        elif compute:
            results = [compute(*args)]
        files: dict[str, bytes] = {}
        markers: dict[str, bytes] = {}
        for (key, digest, exists), values in zip(blocks, results, strict=True):
            for name, metadata in self._metadata.items():
                index = self._index(name, key)
                if content := _encode(metadata, index, values.get(name, metadata.fill_value), exists):
                    files[f"{name}/{first_chunk_key(metadata, index)}"] = content
            if STATE in values:
                files[f"{_BLOCK_STATES}/{key}"] = values[STATE]
            rows = values.get(ROWS)
            markers[done_marker(key, digest)] = rows if isinstance(rows, bytes) else encode_rows(key, rows)
        self._permit.confirm()
        if self._in_runs and not compute:
            (self._store / _BLOCK_STATES / blocks[0].key).remove()
        for contents in (files, markers):
            _put(self._store, contents)

    def _index(self, name: str, key: str) -> tuple[slice, ...]:
        region = self._grid.region(key)
        return tuple(region.get(dim, slice(None)) for dim in self._metadata[name].dimension_names)

    def _stored(self, key: str) -> StoredBlock:
        def read(name: str) -> NDArray[Any]:
            return read_chunk(self._store / name, self._metadata[name], self._index(name, key))

        return StoredBlock(read, self._store / _BLOCK_STATES / key)


def _encode(metadata: Any, index: tuple[slice, ...], values: Any, exists: bool) -> bytes | None:
    """A block's chunk of a variable. None if it does not exist yet, and would hold only the fill value."""
    if isinstance(values, Sparse):
        is_needed = exists or len(values.values) > 0
        return encode_sparse_chunk(metadata, values.at, values.values) if is_needed else None
    chunk, fill = as_chunk_type(metadata, values), metadata.fill_value

    def is_empty(part: NDArray[Any]) -> bool:
        return bool((part != part if fill != fill else part == fill).all())

    # The first value settles it for most chunks.
    is_needed = exists or not (is_empty(chunk.flat[:1]) and is_empty(chunk))
    shape = [len(span) for span in region_spans(metadata, index)]
    return encode_chunk(metadata, np.broadcast_to(chunk, shape)) if is_needed else None


class Draft:
    """A plan that is being written into a folder.

    `stale` gives the fingerprint of each block to write, and `held` the blocks that the folder may have.
    `live` is what readers see: the store in this folder, if any, or else the one that the draft succeeds.
    """

    def __init__(self, store: Location, plan: Plan, live: Snapshot, generation: int) -> None:
        self.store, self.generation, self._plan, self._live = store, generation, plan, live
        ledger = Ledger.read(store)
        if continues(plan, ledger) and ledger.generation == generation:
            ledger.collect(store)
        else:
            _clear(store)
            ledger = Ledger()
        mark, columns = layout(plan), table_columns(plan)
        self._wanted = {key: fingerprint(mark, block.inputs) for key, block in plan.blocks.items()}
        self._wanted |= {key: ledger.blocks[key] for key in plan.kept_blocks}
        self.held = set(ledger.blocks)
        self.stale = {
            key: self._wanted.get(key, "")
            for key in self._wanted | ledger.blocks
            if self._wanted.get(key) != ledger.blocks.get(key)
        }
        tables = [plan.table.name, *plan.table.derived] if plan.table else []
        self._ledger = replace(
            ledger,
            layout=mark,
            generation=generation,
            members=sorted({*ledger.members, *plan.blocked, *map(str, plan.frame.variables), *tables}),
            chunks=dict(plan.grid.chunks),
            axes={dim: (size, axis_labels(plan, dim, size)) for dim, size in plan.sizes.items()},
            blocks=dict(ledger.blocks),
        )
        if columns != ledger.columns:  # the table is written again, from the rows that the blocks gave
            self._ledger = replace(self._ledger, columns=columns, shown={}, publishing=True)
        self._ledger.invalidate(list(self.stale))
        if self.stale or json.dumps(vars(self._ledger)) != json.dumps(vars(ledger)):
            self._ledger.write(store)

    def finish(self) -> None:
        """Write the frame and then the root, which shows the new store to readers."""
        plan, store, ledger = self._plan, self.store, self._ledger
        ledger.collect(store)
        if ledger.blocks != self._wanted:
            raise InputError(
                f"{store}: some blocks did not arrive. Every worker must see this same folder: "
                "use shared storage, such as S3"
            )
        for name, content in plan.records.items():
            (store / PRIVATE / "records" / name).write_if_changed(content)
        attrs = decode_attrs(plan.frame.attrs) | {"settings": dict(plan.settings)}
        attrs["fingerprint"] = fingerprint(ledger.layout, ledger.axes, self._wanted, plan.frame)
        is_behind = ledger.publishing or ledger.shown != ledger.pages
        if is_behind or (read_attrs(store) or {}).get("fingerprint") != attrs["fingerprint"]:
            self._publish(attrs)

    def _publish(self, attrs: Mapping[str, Any]) -> None:
        plan, store, ledger = self._plan, self.store, self._ledger
        had_rows = bool(ledger.shown)
        if (first := first_change(ledger.shown, ledger.pages)) is not None:
            ledger.shown = {page: held for page, held in ledger.shown.items() if int(page) < first}
        ledger.publishing = True
        ledger.write(store)
        tails, live = self._tails(had_rows, first), self._live
        files = frame_files(plan, attrs, self.generation, tails, live)
        root = files.pop(ROOT)
        if live.store == store and live.arrays:  # an update, in which a table may be a new generation
            new = Snapshot.read(store, root)
            retire(live, ledger.superseded)
            blank_leftovers(new, new.apart_from(live), files)
            disown(live, new)
            ledger.superseded = live.apart_from(new)
        _put(store, files)
        (store / ROOT).write(root)
        store.sync()
        ledger.shown, ledger.publishing = dict(ledger.pages), False
        ledger.write(store)

    def _tails(self, had_rows: bool, changed: int | None) -> list[Tail]:
        """The end of each table, from the first page of rows that has `changed`, or from an earlier one."""
        store, table, pages = self.store, self._plan.table, self._ledger.pages

        def read(first: float) -> tuple[int, pd.DataFrame]:
            before = {page: held for page, held in pages.items() if int(page) < first}
            return count_rows(before), read_rows(store, pages.keys() - before).drop(columns="block")

        if table is None:
            return []
        if table.derive is None:
            start, rows = read(math.inf if changed is None else changed)
            return [Tail(store, table.name, start, table.dataset(rows))]
        is_update = had_rows and self._live.store == store and all(map(self._live.columns, table.derived))
        tails = table.derive(self._plan, TableRows(is_update, changed, read))
        return [Tail(store, name, start, rows) for name, (start, rows) in tails.items()]
