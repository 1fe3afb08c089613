"""Public names that are imported on first use, so that a command loads only what it needs."""

import ast
import functools
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any


def lazy_names(module: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """``__getattr__`` and ``__dir__`` that give a module the imports in its ``if TYPE_CHECKING`` block.

    Type checkers and editors read that same block, so each name is written once.
    """

    @functools.cache
    def homes() -> dict[str, str]:
        source = ast.parse(Path(str(sys.modules[module].__file__)).read_bytes())
        block = next(node for node in source.body if isinstance(node, ast.If))
        imports = [node for node in block.body if isinstance(node, ast.ImportFrom)]
        return {alias.name: str(node.module) for node in imports for alias in node.names}

    def find(name: str) -> Any:
        if name == "__all__":
            return sorted(homes())
        if name not in homes():
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        if homes()[name] == module:
            return import_module(f"{module}.{name}")
        return getattr(import_module(homes()[name]), name)

    return find, lambda: sorted(homes())
