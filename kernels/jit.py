"""How kernels are compiled, and when their cached machine code may be reused."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import config, njit

from firstsight.kernels.simd.lanes import WIDTH

_OPTIONS = {"nogil": True, "error_model": "numpy"}


@functools.cache
def _build_digest() -> str:
    """A digest of the build options and of every kernel module, as a kernel may inline any of them."""
    sources = [file.read_bytes() for file in sorted(Path(__file__).parent.rglob("*.py"))]
    return hashlib.sha256(repr((sources, WIDTH, config.BOUNDSCHECK)).encode()).hexdigest()[:12]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and cache it beside its source or in the user's cache folder.

    numba keys its cache on the processor, the function's name and its own file. It would miss an edit
    to a helper in another file, another vector width or bounds checks, so those go into the name.
    """
    function.__qualname__ += "_" + _build_digest()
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
