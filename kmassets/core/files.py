"""The one way to open, stat and list a file that is on a disk or at an address such as ``s3://bucket/key``.

Each function fails with ``OSError`` as its namesake in ``os`` does. A store that cannot be reached raises
``StorageError`` instead, so that an outage is never taken for a missing or bad file.
"""

# ruff: noqa: PTH100, PTH110, PTH112, PTH116, PTH123, PTH208 (a Path costs as much as the call, and there are millions)
# ruff: noqa: D102, ARG002 (the methods are those of Path)

import io
import os
import stat as modes
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Self, cast

from kmassets.core import objects
from kmassets.core.addresses import address_behind, address_of
from kmassets.core.objects import Status

Name = str | os.PathLike[str]
__all__ = ["Address", "absolute", "address_of", "as_path", "exists", "is_folder", "names_in", "open_file", "stat"]

if TYPE_CHECKING:
    _Path = Path
else:
    _Path = type(Path())  # Before Python 3.12, Path itself cannot be a base.


class Address(_Path):
    """A path that keeps both slashes, as do its parents and children. These methods reach the store; no others do."""

    __slots__ = ()

    def __str__(self) -> str:
        return address_of(text := super().__str__()) or text

    def absolute(self) -> Self:
        return self

    def resolve(self, strict: bool = False) -> Self:  # noqa: FBT001, FBT002
        return self

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return cast("os.stat_result", stat(self))

    def exists(self, *, follow_symlinks: bool = True) -> bool:
        return exists(self)

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return is_folder(self)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return exists(self) and not is_folder(self)

    def iterdir(self) -> Generator[Self, None, None]:
        return (self / name for name in names_in(self))

    def samefile(self, other_path: Name) -> bool:
        return str(self) in {address_of(other_path), address_behind(other_path)}


def as_path(name: Name) -> Path:
    """``Path(name)``, for what may be an address."""
    return Address(address) if (address := address_of(name)) else Path(name)


def absolute(name: Name) -> Path:
    """An address as it is, and a path from the top of its disk. A link keeps its name, unless ``..`` follows."""
    if address := address_of(name):
        return as_path(address)
    parts = Path(name).parts
    if os.pardir in parts:  # For every other program, link/.. is the parent of what the link leads to.
        end = len(parts) - parts[::-1].index(os.pardir)
        name = Path(os.path.realpath(Path(*parts[:end])), *parts[end:])
    return as_path(os.path.abspath(name))


def stat(name: Name) -> os.stat_result | Status:
    """What is known of a file without reading it. Of an object, this is asked once until ``objects.forget``."""
    return objects.stat(address) if (address := address_of(name)) else os.stat(name)


def open_file(name: Name) -> io.BufferedReader:
    """Open for reading and seeking. An object has no ``fileno``, and is fetched in large blocks that readers share."""
    if address := address_of(name):
        return io.BufferedReader(objects.Reader(address))
    return cast("io.BufferedReader", open(os.fspath(name), "rb", buffering=io.DEFAULT_BUFFER_SIZE))


def names_in(folder: Name) -> list[str]:
    """The files and folders directly in a folder, in no order. ``objects.under`` gives all below an address."""
    return objects.names_in(address) if (address := address_of(folder)) else os.listdir(folder)


def exists(name: Name) -> bool:
    """Whether there is such a file or folder."""
    return bool(_mode(address)) if (address := address_of(name)) else os.path.exists(name)


def is_folder(name: Name) -> bool:
    """Whether it is a folder, or a prefix that has objects under it."""
    return modes.S_ISDIR(_mode(address)) if (address := address_of(name)) else os.path.isdir(name)


def _mode(address: str) -> int:
    try:
        return objects.stat(address).st_mode
    except OSError:
        return 0
