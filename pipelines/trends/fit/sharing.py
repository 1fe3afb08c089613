"""Training folds side by side on threads, and computing what they have in common only once."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from typing import Any, TypeVar, cast

from dask.system import CPU_COUNT

from firstsight.pipelines.runtime.cluster import thread_count

T = TypeVar("T")
R = TypeVar("R")
Function = TypeVar("Function", bound=Callable[..., Any])

_this_thread = threading.local()


def side_by_side(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Like `map`, on this machine's cores. A call from inside another stays on its thread."""
    threads = min(thread_count(), CPU_COUNT)
    if threads == 1 or hasattr(_this_thread, "is_worker"):
        return list(map(function, items))
    with ThreadPoolExecutor(threads, initializer=setattr, initargs=(_this_thread, "is_worker", True)) as pool:
        return list(pool.map(function, items))


def shared(function: Function, most: int | None = None) -> Function:
    """Like `lru_cache`, but a thread waits for a result that another is computing."""
    lock = threading.Lock()

    @lru_cache(most)
    def slot(*args: Any) -> tuple[threading.Lock, list[Any]]:
        return threading.Lock(), []

    def call(*args: Any) -> Any:
        with lock:
            own_lock, result = slot(*args)
        with own_lock:
            if not result:
                result.append(function(*args))
        return result[0]

    return cast(Function, call)


class shared_property(cached_property[T]):
    """A `cached_property` with a lock for each instance. Python 3.11 has one for all, and 3.12 has none."""

    def __get__(self, instance: Any, owner: Any = None) -> T:  # type: ignore[override]
        if instance is None:
            return cast(T, self)
        values = vars(instance)
        with values.setdefault(f"{self.attrname} lock", threading.Lock()):
            if self.attrname not in values:
                values[self.attrname] = self.func(instance)
        return cast(T, values[self.attrname])
