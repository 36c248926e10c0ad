"""Compiled kernels on disk, each in a file named for all that its code depends on.

numba's own cache numbers its files in an index that nothing locks. Two processes that compile at once can take the
same number, and one is then handed the code for the other's processor or argument types.
"""

import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize
from numba.extending import is_jitted

from kmassets.compiled.processor import FEATURES, NAME

_SEAL_BYTES = hashlib.sha256().digest_size


def build_of(function: Callable[..., Any]) -> str:
    """A short name for the processor, the compiler and the source that a kernel's code follows from."""
    folders = Path(__file__).parent, Path(function.__code__.co_filename).parent
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    facts = NAME, sorted(FEATURES), versions, [*map(_sources_in, folders)], [*_constants(function.__globals__, set())]
    return _digest(repr(facts))


@cache
def _sources_in(folder: Path) -> list[bytes]:
    """A hash of each source file. Times would not do: images and some installers give all files the same."""
    return [hashlib.sha256(path.read_bytes()).digest() for path in sorted(folder.glob("[!.]*.py"))]


def _constants(names: Mapping[str, Any], seen: set[str]) -> Iterator[object]:
    """The numbers that a module and its inlined helpers see. They are compiled in, wherever they were defined."""
    seen.add(names["__name__"])
    for name, value in names.items():
        if isinstance(value, int | float | np.number):
            yield name, value
        elif is_jitted(value) and value.py_func.__module__ not in seen:
            yield from _constants(value.py_func.__globals__, seen)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Keeps kernels in ``_Files``. numba chooses the folder, and raises ``RuntimeError`` if none can be written."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Files(Path(self.cache_path), function.__qualname__)


class _Files:
    """One file for each kernel. It starts with a hash of its name and content, so a damaged one counts as absent."""

    def __init__(self, folder: Path, kernel: str) -> None:
        self._folder, self._kernel = folder, kernel

    def load(self, key: object) -> object:
        path = self._path(key)
        with suppress(OSError):
            stored = path.read_bytes()
            if stored[:_SEAL_BYTES] == _seal(path, code := stored[_SEAL_BYTES:]):
                return pickle.loads(code)  # noqa: S301  As trusted as the .pyc files beside it.
        return None

    def save(self, key: object, compiled: object) -> None:
        path, code = self._path(key), serialize.dumps(compiled)
        temporary = path.with_name(f"{uuid.uuid4().hex}.partial")
        with suppress(OSError):  # On a full disk, the next process compiles again.
            try:
                temporary.write_bytes(_seal(path, code) + code)
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)

    def _path(self, key: object) -> Path:
        """The file for a key, which holds the argument types and the target."""
        return self._folder / f"{self._kernel}.{_digest(repr(key))}.nbc"


def _seal(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()
