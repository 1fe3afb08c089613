"""What is under way, shown on stderr if that is a terminal."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

# A terminal has room for one live display, so all work shares it, a line each.
_display = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    TaskProgressColumn("{task.completed}/{task.total}"),
    TimeElapsedColumn(),
    console=Console(stderr=True),
    refresh_per_second=4,
    transient=True,
    redirect_stdout=False,
)
_lock = threading.Lock()


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Show a bar while the block runs, and give the function that advances it. With no `total` it pulses."""
    if not _display.console.is_terminal:
        yield lambda: None
        return
    with _lock:
        _display.start()
        bar = _display.add_task(description, total=total)
    try:
        yield lambda: _display.advance(bar)
    finally:
        with _lock:
            _display.remove_task(bar)
            if not _display.tasks:
                _display.stop()
