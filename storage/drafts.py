"""Writing a plan into one folder: the stale blocks first, the root last."""

import json
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import zarr
from zarr.storage import StorePath

from firstsight.storage.encoding import blocked_arrays, frame_files
from firstsight.storage.errors import InputError
from firstsight.storage.fingerprints import fingerprint
from firstsight.storage.ledger import PRIVATE, Ledger, read_rows, report_done
from firstsight.storage.locations import Location
from firstsight.storage.plans import ROWS, Plan

ROOT = "zarr.json"


def read_attrs(store: Location) -> dict[str, Any] | None:
    """The attributes of a finished store; None if there is none."""
    try:
        return dict(json.loads((store / ROOT).read() or "")["attributes"])
    except (ValueError, KeyError, TypeError):
        return None


def continues(plan: Plan, ledger: Ledger) -> bool:
    """Whether the plan only lengthens the ledger's store, so that every chunk keeps its meaning."""
    return ledger.layout == _layout(plan) and all(
        size <= plan.sizes.get(dim, -1) and labels == _labels(plan, dim, size)
        for dim, (size, labels) in ledger.axes.items()
    )


def clear(store: Location) -> None:
    """Delete the dataset in a folder, root first. Files that we did not put there stay."""
    (store / ROOT).remove()
    members = Ledger.read(store).members
    Ledger(members=members).write(store)
    for name in [*members, f"{PRIVATE}/done", f"{PRIVATE}/rows.parquet", f"{PRIVATE}/records"]:
        (store / name).remove()


class BlockWriter:
    """Computes a block and writes its chunks, on a worker."""

    def __init__(self, store: Location, plan: Plan) -> None:
        self._store, self._grid, self._metadata = store, plan.grid, blocked_arrays(plan)

    def __call__(self, key: str, mark: str, compute: Callable[..., Mapping[str, Any]], *args: Any) -> None:
        values, region, store = compute(*args), self._grid.region(key), self._store.zarr_store()
        for name, metadata in self._metadata.items():
            array = zarr.Array(zarr.AsyncArray(metadata, StorePath(store, name)))
            index = tuple(region.get(dim, slice(None)) for dim in metadata.dimension_names)
            array[index] = np.asarray(values.get(name, metadata.fill_value), array.dtype)
        report_done(self._store, key, mark, values.get(ROWS))


class Draft:
    """A plan on its way into a folder. `stale` gives the fingerprint of each block that is to be written."""

    def __init__(self, store: Location, plan: Plan) -> None:
        self.store, self._plan = store, plan
        ledger = Ledger.read(store)
        if continues(plan, ledger):
            ledger.collect(store)
        else:
            clear(store)
            ledger = Ledger()
        layout = _layout(plan)
        self._wanted = {key: fingerprint(layout, block.inputs) for key, block in plan.blocks.items()}
        self.stale = {
            key: self._wanted.get(key, "")
            for key in self._wanted | ledger.blocks
            if self._wanted.get(key) != ledger.blocks.get(key)
        }
        self._ledger = Ledger(
            layout,
            sorted({*ledger.members, *plan.blocked, *map(str, plan.frame.variables)}),
            dict(plan.grid.chunks),
            {dim: (size, _labels(plan, dim, size)) for dim, size in plan.sizes.items()},
            dict(ledger.blocks),
        )
        self._ledger.doubt(list(self.stale))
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
        attrs = plan.frame.attrs | {"settings": dict(plan.settings)}
        attrs["fingerprint"] = fingerprint(ledger.layout, ledger.axes, self._wanted, plan.frame)
        if (read_attrs(store) or {}).get("fingerprint") == attrs["fingerprint"]:
            return
        groups = plan.groups(read_rows(store).drop(columns="block")) if plan.groups else {}
        if groups.keys() - ledger.members:
            ledger.members = sorted({*ledger.members, *groups})
            ledger.write(store)
        files = frame_files(plan, attrs, groups)
        root = files.pop(ROOT)
        # Chunks go before the metadata that announces them, for readers that ignore the root's copy.
        with ThreadPoolExecutor(8) as pool:
            for metadata in (False, True):
                paths = [path for path in files if path.endswith(ROOT) == metadata]
                list(pool.map(lambda path: (store / path).write(files[path]), paths))
        (store / ROOT).write(root)


def _layout(plan: Plan) -> str:
    arrays = {name: (plan.dtype(name).str, plan.chunks(name)) for name in plan.blocked}
    types = {str(name): array.dtype.kind for name, array in plan.frame.variables.items()}
    # The variables of a store with no blocks, such as a model, make sense only together: never mix them.
    return fingerprint(plan.kind.name, dict(plan.settings), arrays, types if arrays else plan.frame)


def _labels(plan: Plan, dim: str, size: int) -> str:
    return fingerprint(plan.frame[dim].values[:size]) if dim in plan.frame.coords else ""
