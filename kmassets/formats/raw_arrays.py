"""Arrays of real numbers from raw bytes, from ``.npy`` streams, and in zip files that repeat byte for byte."""

import math
import zipfile
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from kmassets.core.arrays import MAX_CLUSTERS, MAX_WIDTH, Matrix
from kmassets.formats.untrusted import read_exactly

NPY_MAGIC = b"\x93NUMPY"
ZIP_MAGIC = b"PK\x03\x04"


def check_layout(shape: Sequence[int], dtype: np.dtype[Any]) -> None:
    """Refuse, from a header alone, an array that can be neither centroids nor statistics."""
    if dtype.kind not in "fiu" or dtype.itemsize > 8:
        raise ValueError(f"it holds {dtype} values, not real numbers of at most 64 bits")
    if len(shape) > 2 or not all(isinstance(size, int) and size >= 0 for size in shape):
        raise ValueError("it holds an array that is not a matrix")
    # Kaldi's statistics have one column more than the frames.
    if shape and (shape[0] > MAX_CLUSTERS or shape[-1] > MAX_WIDTH + 1):
        raise ValueError(f"its shape {shape} is past the limits of {MAX_CLUSTERS:,} rows and {MAX_WIDTH:,} columns")


def from_bytes(data: bytes | bytearray, shape: Sequence[int], dtype: np.dtype[Any], *, fortran: bool) -> Matrix:
    """A view of ``data``, which must be just as long as the shape says."""
    check_layout(shape, dtype)
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")


def read_raw(stream: IO[bytes], shape: Sequence[int], dtype: np.dtype[Any], *, fortran: bool = False) -> Matrix:
    """The array whose values come next in the stream."""
    check_layout(shape, dtype)
    return from_bytes(read_exactly(stream, math.prod(shape) * dtype.itemsize), shape, dtype, fortran=fortran)


def read_npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether the order is Fortran's, and the type."""
    major, _ = npy.read_magic(stream)
    return npy.read_array_header_1_0(stream) if major == 1 else npy.read_array_header_2_0(stream)


def read_npy(stream: IO[bytes]) -> Matrix:
    """Like ``np.load``, which would first allocate whatever the header claims."""
    shape, fortran, dtype = read_npy_header(stream)
    return read_raw(stream, shape, dtype, fortran=fortran)


def read_member(archive: zipfile.ZipFile, name: str) -> Matrix:
    """The array that ``np.load`` calls ``name``."""
    if f"{name}.npy" not in archive.NameToInfo:
        raise KeyError(name)
    with archive.open(f"{name}.npy") as stream:
        array = read_npy(stream)
        if stream.read(1):  # Reaching the end is also what makes zipfile test the checksum.
            raise ValueError(f"the array {name} is longer than its header says")
    return array


def create_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """Open a member for writing, with no trace of the time or the system."""
    info = zipfile.ZipInfo(name)
    info.create_system = 3
    info.external_attr = 0o644 << 16
    return archive.open(info, "w", force_zip64=True)


def write_member(archive: zipfile.ZipFile, name: str, array: Matrix) -> None:
    """Add the array that ``np.load`` will call ``name``."""
    with create_member(archive, f"{name}.npy") as stream:
        npy.write_array(stream, np.asarray(array, order="C"), allow_pickle=False)
