"""Running tasks on Dask: this machine's cores, or a cluster."""

import itertools
import logging
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import dask.config
from dask.base import compute
from dask.callbacks import Callback
from dask.delayed import Delayed, delayed
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits

from firstsight.pipelines.runtime.faults import NoSchedulerError
from firstsight.pipelines.runtime.progress import progress
from firstsight.pipelines.runtime.settings import Settings
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.store.outputs import Output

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)

Task = tuple[Callable[..., Any], Sequence[Any]]
"""A function and its arguments. Dask arrays among them arrive computed, and a `Shared` as its value."""

_CONNECT_SECONDS = 10  # a judgement: a wrong address should fail soon
_POLL_SECONDS = 0.1  # a judgement: short beside a task
_TASKS_PER_THREAD = 32  # in one batch. A judgement: the graph stays small, and few threads idle at its end


class Shared:
    """A value that many tasks need, such as a model. A cluster sends it to each worker once."""

    def __init__(self, value: Any) -> None:
        self.node: Delayed = delayed(value, traverse=False)


@contextmanager
def use_cluster(settings: Settings) -> Iterator[None]:
    """Run on the cluster or the number of cores that the settings name; else on whatever is current."""
    if settings.scheduler and settings.workers:
        raise InputError("--workers limits a run on this machine: leave it out with --scheduler")
    if settings.scheduler:
        from distributed import Client

        try:
            client = Client(settings.scheduler, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise NoSchedulerError(f"no Dask scheduler answers at {settings.scheduler}: {error}") from None
        with client, _watching_scheduler():
            yield
    elif settings.workers:
        with dask.config.set(scheduler="threads", num_workers=settings.workers), threadpool_limits(1):
            yield
    else:
        with _watching_scheduler():
            yield


@contextmanager
def _watching_scheduler() -> Iterator[None]:
    """Dask reports a lost scheduler as cancelled tasks or a closed client. Both are a lost connection."""
    try:
        yield
    except Exception as error:
        module = sys.modules.get("distributed.client")
        if module and isinstance(error, CancelledError | module.ClosedClientError):
            raise ConnectionError("lost the Dask scheduler: run again to finish the work") from error
        raise


def current_client() -> "Client | None":
    # With no import there can be no client, and importing costs a third of a second.
    if sys.modules.get("distributed") and dask.config.get("scheduler", None) not in ("threads", "sync"):
        with suppress(ValueError):
            client: Client = sys.modules["distributed"].get_client()
            return client
    return None


def thread_count() -> int:
    """How many tasks run at once."""
    if client := current_client():
        return max(sum(client.nthreads().values()), 1)
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def share_threads(sizes: Sequence[float]) -> list[int]:
    """DuckDB's threads for each task, so that one large task can use the cores that others leave idle."""
    client, total, whole = current_client(), thread_count(), sum(sizes) or 1
    most = min(client.nthreads().values(), default=1) if client else total
    return [max(1, min(most, round(total * size / whole))) for size in sizes]


def check_visible(*paths: Location | Output | None) -> None:
    """Refuse at once a path that the cluster's workers cannot see. One is tried from each folder."""
    if not (client := current_client()):
        return
    # A worker may have a folder of an output's name. It is the same folder only if this run's lease is in it.
    names = dict((p.lease.file, p.store) if isinstance(p, Output) else (p, p) for p in paths if p)
    for path in {path.url.rpartition("/")[0]: path for path in names}.values():
        if not all(client.run(path.exists).values()):
            raise InputError(
                f"{names[path]}: the cluster's workers cannot see this path. Use shared storage, such as S3"
            )


def as_node(task: Task) -> Delayed:
    function, args = task
    node: Delayed = delayed(function, pure=False)(*(a.node if isinstance(a, Shared) else a for a in args))
    return node


def run_tasks(tasks: Sequence[Task], description: str) -> Iterator[Any]:
    """Each task's result, in order. They run in bounded batches, behind a progress bar on stderr."""
    if not tasks:
        return
    client = current_client()
    if client and not client.nthreads():
        log.warning("The cluster has no workers: waiting for one to join")
    with progress(description, len(tasks)) as advance:
        if client:
            tasks = _persist_shared(tasks, client)
        queue = map(as_node, tasks)
        while batch := list(itertools.islice(queue, _TASKS_PER_THREAD * thread_count())):
            if client:
                yield from _on_cluster(batch, client, advance)
            else:
                yield from _on_threads(batch, advance)


def _persist_shared(tasks: Sequence[Task], client: "Client") -> list[Task]:
    """The tasks, with each shared value held by the cluster, which restores it if a worker dies."""
    shared = {arg for _, args in tasks for arg in args if isinstance(arg, Shared)}
    with warnings.catch_warnings():  # a model is large, and is sent only this once
        warnings.filterwarnings("ignore", "Sending large graph")
        held = {arg: client.persist(arg.node) for arg in shared}
    return [(function, [held[a] if isinstance(a, Shared) else a for a in args]) for function, args in tasks]


def _on_cluster(batch: list[Delayed], client: "Client", advance: Callable[[], None]) -> list[Any]:
    from distributed import as_completed

    # Assigned round robin, or all would start on the worker that holds a shared value. Stealing is allowed.
    slots: list[Any] = [[worker] for worker, threads in client.nthreads().items() for _ in range(threads)]
    futures = [
        client.compute(node, workers=slot, allow_other_workers=bool(slot))
        for node, slot in zip(batch, itertools.cycle(slots or [None]))
    ]
    try:
        for _ in as_completed(futures, with_results=True):
            advance()
        results = list(client.gather(futures))
    except BaseException:
        _stop(futures, client)
        raise
    client.cancel(futures)
    return results


def _stop(futures: list[Any], client: "Client") -> None:
    """Cancel tasks, and wait for those that have begun, so that none writes once its run has ended."""
    keys = {future.key for future in futures}
    client.cancel(futures)
    with suppress(OSError):  # a task that cannot be reached checks the run's lease before it writes a block
        while client.status == "running" and any(client.run(_is_at_work, keys).values()):
            time.sleep(_POLL_SECONDS)


def _is_at_work(keys: set[Any], dask_worker: Any) -> bool:
    tasks = [dask_worker.state.tasks.get(key) for key in keys]
    return any(task and task.state not in ("memory", "error", "released", "forgotten") for task in tasks)


def _on_threads(batch: list[Delayed], advance: Callable[[], None]) -> tuple[Any, ...]:
    keys = {node.key for node in batch}
    watch = Callback(posttask=lambda key, *_: advance() if key in keys else None)
    # A pool of our own is waited for after an error, so that no task writes once its run has ended.
    with ThreadPoolExecutor(thread_count()) as pool, threadpool_limits(1):
        return tuple(compute(*batch, scheduler="threads", pool=pool, callbacks=[watch._callback]))
