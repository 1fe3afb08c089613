"""Importing a job's public names on first use, from the list in its .pyi file."""

from collections.abc import Callable
from typing import Any

import lazy_loader

import firstsight


def attach_job(file: str) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """``__getattr__``, ``__dir__`` and ``__all__`` for the module of a job."""
    # A stub's imports are relative to the package, so lazy_loader also stores each name there.
    load, list_names, names = lazy_loader.attach_stub(firstsight.__name__, file)

    def find(name: str) -> Any:
        found = load(name)
        vars(firstsight).pop(name, None)
        return found

    return find, list_names, names
