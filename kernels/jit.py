"""How kernels are compiled, and when their cached machine code may be reused."""

import functools
import hashlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import config, njit

from firstsight.kernels.lanes import WIDTH

_OPTIONS = {"nogil": True, "error_model": "numpy"}


@functools.cache
def _sources(file: Path) -> frozenset[str]:
    """The text of a kernel module and of every other that it builds on."""
    text = file.read_text(encoding="utf-8")
    modules = re.findall(r"^from firstsight\.kernels\.(\w+) import", text, re.MULTILINE)
    return frozenset([text]).union(*(_sources(file.with_name(f"{module}.py")) for module in modules))


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and cache it beside its source or in the user's cache folder.

    numba keys its cache on the processor, the function's name and its own file. It would miss an edit
    to a helper in another file, another vector width or bounds checks, so those go into the name.
    """
    build = repr((sorted(_sources(Path(inspect.getfile(function)))), WIDTH, config.BOUNDSCHECK))
    function.__qualname__ += "_" + hashlib.sha256(build.encode()).hexdigest()[:12]
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return njit(**_OPTIONS)(function)


def inlined(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a helper that LLVM merges into each kernel that calls it. It cannot allocate arrays."""
    bare = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return njit(forceinline=True, **bare, **_OPTIONS, **options)(function)


def inlined_sums(function: Callable[..., Any]) -> Any:
    """An `inlined` helper whose sums LLVM may reorder, and so vectorise. NaN keeps its meaning."""
    return inlined(function, fastmath={"reassoc", "contract"})
