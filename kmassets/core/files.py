"""The one way to open, stat and list a file that is on a disk or at an address such as ``s3://bucket/key``.

Each function fails with ``OSError`` as its namesake in ``os`` does. A store that cannot be reached raises
``StorageError`` instead, so that an outage is never taken for a missing or bad file.
"""

# ruff: noqa: PTH100, PTH110, PTH112, PTH116, PTH123, PTH208 (a Path costs as much as the call, and there are millions)

import io
import os
import re
import stat as modes
from pathlib import Path
from typing import TYPE_CHECKING

from kmassets.core import objects
from kmassets.core.objects import Status

Name = str | os.PathLike[str]
_STARTS = tuple(f"{scheme}:" for scheme in objects.SCHEMES)
_ADDRESS = re.compile(rf"({'|'.join(objects.SCHEMES)}):[/\\]+(.*)", re.DOTALL)  # Path leaves one slash of the two.

if TYPE_CHECKING:
    _Path = Path
else:
    _Path = type(Path())  # Before Python 3.12, Path itself cannot be a base.


def address_of(name: Name) -> str | None:
    """The address, spelt ``s3://bucket/key`` even if it has been through ``Path``. None for a path on a disk."""
    text = os.fspath(name)
    return _spelt(text) if text.startswith(_STARTS) else None


def _spelt(text: str) -> str | None:
    found = _ADDRESS.fullmatch(text)
    return found and f"{found[1]}://{found[2].replace(os.sep, '/').rstrip('/')}"


class Address(_Path):
    """A path that keeps both slashes when it is printed, as do its parents and children. Only its name is a path's.

    Reach what it names through this module's functions, not through its methods.
    """

    __slots__ = ()

    def __str__(self) -> str:
        return _spelt(text := super().__str__()) or text


def as_path(name: Name) -> Path:
    """``Path(name)``, for what may be an address."""
    return Address(address) if (address := address_of(name)) else Path(name)


def absolute(name: Name) -> Path:
    """An address as it is, and a path from the top of its disk. A link keeps its name."""
    return as_path(address_of(name) or os.path.abspath(name))


def stat(name: Name) -> os.stat_result | Status:
    """What is known of a file without reading it. Of an object, this is asked once until ``objects.forget``."""
    return objects.stat(address) if (address := address_of(name)) else os.stat(name)


def open_file(name: Name) -> io.BufferedReader:
    """Open for reading and seeking. An object has no ``fileno``, and is fetched in large blocks that readers share."""
    if address := address_of(name):
        return io.BufferedReader(objects.Reader(address))
    return open(os.fspath(name), "rb", buffering=io.DEFAULT_BUFFER_SIZE)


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
