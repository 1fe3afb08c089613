"""Turning a plan into a dataset: written to a store block by block, or left lazy."""

import logging
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from firstsight.pipelines.runtime.cluster import Task, as_node, check_visible, run_tasks
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.schemas import Kind
from firstsight.storage.store.attributes import decoded, portable
from firstsight.storage.store.drafts import BlockWriter, StaleBlock, read_attrs
from firstsight.storage.store.inputs import open_store
from firstsight.storage.store.ledger import read_record
from firstsight.storage.store.outputs import Output, open_output
from firstsight.storage.store.plans import Plan, Sparse

log = logging.getLogger(__name__)


def write(output: Output, plan: Plan, description: str) -> xr.Dataset:
    """Compute the blocks whose fingerprint differs from the store's, publish it, and open it."""
    draft = output.begin(plan)
    if draft.stale:
        check_visible(output)
        writer = BlockWriter(draft, plan, output.lease.permit)
        tasks = [
            (writer, ([StaleBlock(key, draft.stale[key], key in draft.held) for key in keys], *work))
            for keys, work in _work(plan, draft.stale)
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


def _work(plan: Plan, stale: Collection[str]) -> Iterator[tuple[list[str], tuple[Any, ...]]]:
    """The keys of each task, and the function that computes them followed by its arguments."""
    for key in stale:
        if not (block := plan.blocks.get(key)):
            yield [key], ()
        elif block.compute:
            yield [key], (block.compute, *block.args)
    if plan.runs:
        for keys in plan.runs.cut(plan.blocks.keys() & stale):
            compute, args = plan.runs.work(keys)
            yield keys, (compute, *args)


def _task(plan: Plan, key: str) -> Task:
    """Computes one block, and writes nothing."""
    if plan.runs:
        compute, args = plan.runs.work([key])
        return _first, (compute, *args)
    block = plan.blocks[key]
    assert block.compute
    return block.compute, block.args


def _first(compute: Callable[..., Iterator[Any]], *args: Any) -> Any:
    return next(compute(*args))


def _lazy(plan: Plan) -> xr.Dataset:
    """The plan as Dask arrays. The variables of one block share one task."""
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    nodes: dict[str, Any] = {key: as_node(_task(plan, key)) for key in plan.blocks}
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
    found = (values or {}).get(name)
    if found is not None and not isinstance(found, Sparse):
        return np.asarray(found, fill.dtype)
    chunk = np.full(shape, fill)
    if found:
        chunk[found.at] = found.values
    return chunk
