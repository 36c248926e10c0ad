"""The decorators that compile kernels."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")

# No kernel allocates, so reference counting, which threads would fight over, is off.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first use and cache on disk. The kernel releases the GIL; its caller provides every array."""
    # numba watches only the kernel's own file, so a changed helper beside it or here would leave stale code.
    folders = {Path(__file__).parent, Path(function.__code__.co_filename).parent}
    changes = sorted(path.stat().st_mtime_ns for folder in folders for path in folder.glob("*.py"))
    function.__qualname__ += f"_{zlib.crc32(repr(changes).encode()):x}"
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # No folder can be written, as in a read-only container. Each run then compiles.
        compiled.enable_caching()
    return cast("Callable[P, R]", compiled)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a part of a kernel into its callers. It may take and return vectors."""
    return cast("Callable[P, R]", numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))
