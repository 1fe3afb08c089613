"""What a step means to write: a small frame, and large variables in blocks."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import DTypeLike, NDArray

from firstsight.storage.schemas import Kind, portable_dtype

ROWS = "rows"
"""Under this name a block may return a DataFrame for `Plan.table`, or its bytes from `encode_rows`."""

STATE = "state"
"""Under this name a block may return bytes for the step's own use, which are moved and deleted with it."""


@dataclass(frozen=True)
class Grid:
    """Dimensions cut into blocks of one shape. A block's key is its indices, as in ``3.17``."""

    sizes: Mapping[str, int]
    chunks: Mapping[str, int]

    def keys(self, **within: slice) -> Iterator[str]:
        """The blocks that touch a region; all of them if none is given."""
        spans = []
        for dim, chunk in self.chunks.items():
            start, stop, _ = within.get(dim, slice(None)).indices(self.sizes[dim])
            spans.append(range(start // chunk, -(-stop // chunk)) if start < stop else range(0))
        return (".".join(map(str, index)) for index in itertools.product(*spans))

    def region(self, key: str) -> dict[str, slice]:
        return {
            dim: slice(index * chunk, min((index + 1) * chunk, self.sizes[dim]))
            for (dim, chunk), index in zip(self.chunks.items(), map(int, key.split(".")), strict=True)
        }


@dataclass(frozen=True)
class Sparse:
    """A block's part of a variable that has its fill value but for some `values`, at the index `at`."""

    at: tuple[NDArray[np.intp], ...]
    values: NDArray[Any]


@dataclass(frozen=True)
class Block:
    """``compute(*args)`` returns the block's part of each variable, by name: an array, or else `Sparse`.

    A variable that it leaves out gets its fill value. `inputs` is a fingerprint of all that the result
    depends on, except for the plan's settings. The block is computed again only when it changes.
    In a plan that has `Runs`, a block needs nothing else.
    """

    inputs: str
    compute: Callable[..., Mapping[str, Any]] | None = None
    args: Sequence[Any] = ()


@dataclass(frozen=True)
class Runs:
    """Blocks that follow each other along the last dimension are computed together, and share what they read.

    `work` takes the keys of at most `length` such blocks, and gives a function and its arguments. That yields
    the values of each block in turn. When a store is written it also gets ``stored=``, with a `StoredBlock`
    for each, to reuse earlier work.
    """

    length: int
    work: Callable[[Sequence[str]], tuple[Callable[..., Iterator[Mapping[str, Any]]], Sequence[Any]]]

    def cut(self, keys: Collection[str]) -> Iterator[list[str]]:
        """The keys, in runs.

        >>> list(Runs(2, print).cut(["1.3", "0.0", "0.1", "0.2", "0.4"]))
        [['0.0', '0.1'], ['0.2'], ['0.4'], ['1.3']]
        """
        run: list[str] = []
        for key in sorted(keys, key=lambda key: list(map(int, key.split(".")))):
            band, dot, index = key.rpartition(".")
            if run and (len(run) == self.length or run[-1] != f"{band}{dot}{int(index) - 1}"):
                yield run
                run = []
            run.append(key)
        yield from [run] if run else []


@dataclass(frozen=True)
class TableRows:
    """The rows that a store's blocks have returned. A page holds those of the blocks with one last index.

    Attributes:
        is_update: Whether the store shows earlier rows, which can stay. Otherwise all must be written.
        changed: The first page that differs from those, if any does.
        read: Gives the number of rows before a page, and the rows from that page on.
    """

    is_update: bool
    changed: int | None
    read: Callable[[int], tuple[int, pd.DataFrame]]


@dataclass(frozen=True)
class TableGroup:
    """A Zarr sub-group that holds the rows which the blocks return, ordered by the blocks' last index.

    `dataset` sorts a DataFrame of rows, which may be empty, into variables whose first dimension is the row.
    Where rows depend on those of other blocks, `derive` makes this group and the `derived` ones when the
    store is published. For each, it gives the number of rows that stay, and the rows that follow them.
    """

    name: str
    dataset: Callable[[pd.DataFrame], xr.Dataset]
    derived: Sequence[str] = ()
    derive: Callable[["Plan", TableRows], Mapping[str, tuple[int, xr.Dataset]]] | None = None


@dataclass(frozen=True)
class Plan:
    """A dataset that is yet to be computed.

    Attributes:
        settings: JSON values. A store with other settings is replaced only on request.
        frame: The coordinates, small variables and attributes, from `Kind.dataset`.
        grid: The blocks. Its sizes also give the dimensions that have no coordinate in the frame.
        blocked: The type of each variable that blocks fill in. A block is one chunk of each.
        blocks: By key. A block that is left out holds the fill value, and costs nothing.
        table: Where the blocks' rows go. An update rewrites it from the first that changed.
        records: Files to keep with the store for the next run; see `Output.record`.
        runs: How the blocks are computed, if not one by one.
        kept_blocks: The keys of blocks to leave as the store holds them.
        base_settings: A store that began with these settings is updated in place, though `settings` differ.
        former_layouts: What `layout` gave for this plan in earlier formats. Such a store is updated in place.
    """

    kind: Kind
    settings: Mapping[str, Any]
    frame: xr.Dataset
    grid: Grid = field(default_factory=lambda: Grid({}, {}))
    blocked: Mapping[str, DTypeLike] = field(default_factory=dict)
    blocks: Mapping[str, Block] = field(default_factory=dict)
    table: TableGroup | None = None
    records: Mapping[str, bytes] = field(default_factory=dict)
    runs: Runs | None = None
    kept_blocks: Collection[str] = ()
    base_settings: Mapping[str, Any] | None = None
    former_layouts: Collection[str] = ()

    @property
    def sizes(self) -> dict[str, int]:
        return {str(dim): size for dim, size in self.frame.sizes.items()} | dict(self.grid.sizes)

    def dtype(self, name: str) -> np.dtype[Any]:
        dtype = portable_dtype(np.dtype(self.blocked[name]))
        return np.dtypes.StringDType() if dtype.kind == "O" else dtype

    def fill(self, name: str) -> NDArray[Any]:
        fill = self.kind.variables[name].fill
        return np.array(fill or "" if self.dtype(name).kind == "T" else fill, self.dtype(name))

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.sizes[dim] for dim in self.kind.variables[name].dims)

    def chunks(self, name: str) -> tuple[int, ...]:
        dims = self.kind.variables[name].dims
        return tuple(self.grid.chunks.get(dim, max(self.sizes[dim], 1)) for dim in dims)
