"""Applying a function to many items on several threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_IO_THREADS = 8  # a judgement: a small read or write on S3 is mostly waiting


def thread_map(function: Callable[[T], R], items: Iterable[T], threads: int = _IO_THREADS) -> Iterator[R]:
    """Like `map`: lazy, and in order. It runs only a few items ahead, so a stream takes little memory."""
    if threads == 1:
        yield from map(function, items)
        return
    running: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
