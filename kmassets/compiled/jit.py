"""The decorators that compile kernels."""

from collections.abc import Callable
from contextlib import suppress
from typing import ParamSpec, TypeVar, cast

import numba

from kmassets.compiled.cache import KernelCache, build_of

P = ParamSpec("P")
R = TypeVar("R")

# No kernel allocates, so reference counting, which threads would fight over, is off.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first use and cache on disk. The kernel releases the GIL; its caller provides every array."""
    function.__qualname__ += f"_{build_of(function)}"
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # No folder can be written, as in a read-only container. Each run then compiles.
        compiled._cache = KernelCache(function)  # noqa: SLF001  What `enable_caching` does with its own.
    return cast("Callable[P, R]", compiled)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a part of a kernel into its callers. It may take and return vectors."""
    return cast("Callable[P, R]", numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))
