"""Reading from a binary file whose headers may lie."""

import mmap
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from kmassets.core import files
from kmassets.core.arrays import Matrix
from kmassets.core.copies import on_disk
from kmassets.core.errors import InputError

_MOST_BYTES_COPIED = 2**23  # A map holds its file open, and is slower than a short read.


@contextmanager
def open_binary(path: str | os.PathLike[str]) -> Iterator[BufferedReader]:
    """Open a regular file for reading, turning the system's errors into ours."""
    try:
        if stat.S_ISDIR(mode := files.stat(path).st_mode):
            raise InputError(path, "this is a folder, not a regular file", "Name the file that you mean")
        if not stat.S_ISREG(mode):
            raise InputError(path, "this is not a regular file", "Give a file on disk, not a pipe or a device")
        with files.open_file(path) as file:
            yield file
    except OSError as error:
        raise unreadable(path, error) from error


@contextmanager
def open_to_map(path: Path) -> Iterator[BufferedReader]:
    """Open a file that is to be mapped into memory. An object is first copied to the working folder, once."""
    try:
        copy = on_disk(path)
    except OSError as error:
        raise unreadable(path, error) from error
    with open_binary(copy) as file:
        yield file


def unreadable(path: str | os.PathLike[str], error: OSError) -> InputError:
    """Our error for a file or folder that the system refuses."""
    remedy = "Check the path" if isinstance(error, FileNotFoundError) else "Check the path and its permissions"
    return InputError(path, f"cannot be read ({error.strerror or error})", remedy)


def read_head(path: str | os.PathLike[str], size: int) -> bytes:
    """The first bytes of a file, by which its format is told."""
    with open_binary(path) as file:
        head = file.read(size)
    if not head:
        raise InputError(path, "is empty", "Copy or write the file again")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(path, "this is a Git LFS pointer, not the file it stands for", "Run `git lfs pull`")
    return head


def file_size(file: BufferedReader) -> int:
    """Bytes in an open file."""
    return (files.stat(file.name) if files.address_of(file.name) else os.fstat(file.fileno())).st_size


def require_bytes(file: BufferedReader, count: int, promised: str) -> None:
    """Refuse a file that has fewer than ``count`` bytes left, before anything is allocated for them."""
    left = file_size(file) - file.tell()
    if count > left:
        cause = f"is cut short: its header promises {promised} in {count:,} bytes, but {left:,} follow"
        raise InputError(file.name, cause, "Copy or write the file again")


def read_values(file: BufferedReader, dtype: DTypeLike, count: int) -> Matrix:
    """The next ``count`` values, as a flat array. Many are a read-only map, which is aligned only if they are."""
    size = count * np.dtype(dtype).itemsize
    if size <= _MOST_BYTES_COPIED or (files.address_of(file.name) and size <= file_size(file)):
        values = np.empty(count, dtype)
        if file.readinto(values.data) == size:
            return values
    elif (end := file.seek(size, os.SEEK_CUR)) <= file_size(file):
        before = (end - size) % mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(file.fileno(), before + size, access=mmap.ACCESS_READ, offset=end - size - before)
        return np.frombuffer(mapped, dtype, count, before)
    raise InputError(file.name, "is cut short", "Copy or write the file again")
