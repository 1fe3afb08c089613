"""Turning a plan into a dataset: written to a store block by block, or left lazy."""

import logging
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from firstsight.pipelines.runtime.cluster import as_node, check_visible, run_tasks
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.schemas import Kind
from firstsight.storage.store.attributes import decoded, portable
from firstsight.storage.store.drafts import BlockWriter, read_attrs
from firstsight.storage.store.inputs import open_store
from firstsight.storage.store.ledger import read_record
from firstsight.storage.store.outputs import Output, open_output
from firstsight.storage.store.plans import Block, Plan

log = logging.getLogger(__name__)


def write(output: Output, plan: Plan, description: str) -> xr.Dataset:
    """Compute the blocks whose fingerprint differs from the store's, publish it, and open it."""
    draft = output.begin(plan)
    if draft.stale:
        check_visible(output)
        writer = BlockWriter(draft, plan, output.lease.permit)
        tasks = [
            (writer, (key, digest, key in draft.held, *_work(plan.blocks.get(key))))
            for key, digest in draft.stale.items()
        ]
        for _ in run_tasks(tasks, description):
            pass
    output.commit(draft)
    if plan.blocked:
        total = len(plan.blocks) + len(plan.kept_blocks)
        log.debug("%s: computed %s of %s blocks", output.store, len(draft.stale), total)
    return open_store(output.store)


def deliver(plan: Plan, out: PathLike | None, overwrite: bool, description: str) -> xr.Dataset:
    """The plan's dataset: written to `out`, or as Dask arrays if there is no `out`."""
    if out is None:
        return _lazy(plan)
    with open_output(out, plan.kind, overwrite) as output:
        return write(output, plan, description)


def deliver_whole(
    build: Callable[[], xr.Dataset],
    kind: Kind,
    settings: Mapping[str, Any],
    inputs: str,
    out: PathLike | None,
    overwrite: bool,
) -> xr.Dataset:
    """A small dataset, such as a model, in memory. It is built only if `out` lacks it for these inputs."""
    if out is None:
        return portable(build().assign_attrs(settings=dict(settings)))
    with open_output(out, kind, overwrite) as output:
        output.check_settings(settings)
        if output.record("inputs") == inputs.encode():
            log.info("%s is up to date", output.store)
        else:
            plan = Plan(kind, dict(settings), decoded(build()), records={"inputs": inputs.encode()})
            write(output, plan, "Writing")
        return open_store(output.store, lazy=False).load()


def made_from(path: PathLike) -> tuple[bytes | None, Any]:
    """The inputs and settings of a store from `deliver_whole`."""
    store = Location.of(path)
    return read_record(store, "inputs"), (read_attrs(store) or {}).get("settings")


def _work(block: Block | None) -> tuple[Any, ...]:
    return (block.compute, *block.args) if block else ()


def _lazy(plan: Plan) -> xr.Dataset:
    """The plan as Dask arrays. The variables of one block share one task."""
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    nodes: dict[str, Any] = {key: as_node((block.compute, block.args)) for key, block in plan.blocks.items()}
    arrays = {}
    for name in plan.blocked:
        dims, fill = plan.kind.variables[name].dims, plan.fill(name)
        chunks = da.core.normalize_chunks(plan.chunks(name), plan.shape(name))
        label = f"{name}-{uuid.uuid4().hex}"
        layer: dict[Any, Any] = {}
        for index in np.ndindex(*map(len, chunks)):
            node = nodes.get(".".join(str(index[dims.index(dim)]) for dim in plan.grid.chunks))
            shape = [sizes[at] for sizes, at in zip(chunks, index, strict=True)]
            layer[label, *index] = (partial(_pick, name, shape, fill), None if node is None else node.key)
        graph = HighLevelGraph.from_collections(label, layer, list(nodes.values()))
        arrays[name] = da.Array(graph, label, chunks, meta=np.empty((0,) * len(dims), fill.dtype))
    dataset = plan.frame.assign(plan.kind.dataset(arrays).variables)
    return portable(dataset.assign_attrs(settings=dict(plan.settings)))


def _pick(name: str, shape: list[int], fill: NDArray[Any], values: Mapping[str, Any] | None) -> NDArray[Any]:
    return np.asarray(values[name], fill.dtype) if values and name in values else np.full(shape, fill)
