"""Arrays of real numbers from raw bytes, from ``.npy`` streams, and in zip files that repeat byte for byte."""

import math
import re
import zipfile
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from kmassets.core.arrays import MAX_CLUSTERS, MAX_WIDTH, Matrix
from kmassets.core.streams import read_exactly
from kmassets.formats.unpacking import open_member

NPY_MAGIC = b"\x93NUMPY"
ZIP_MAGIC = b"PK\x03\x04"

# numpy's parser compiles the header as Python, which takes longer than reading a short utterance.
_TYPE = re.compile(rb"""['"]descr['"]: *['"]([<>|](?:f[248]|[iu][1248]))['"]""")
_ORDER = re.compile(rb"""['"]fortran_order['"]: *(True|False)""")
_SHAPE = re.compile(rb"""['"]shape['"]: *\(((?: *\d{1,18}L? *,){0,64}(?: *\d{1,18}L?)?) *\)""")
_SIZE = re.compile(rb"\d+")
_MAX_HEADER_BYTES = 65_535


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
    """The shape, whether the order is Fortran's, and the type, which is one of real numbers."""
    magic = stream.read(8)
    length = int.from_bytes(stream.read(2 if magic[6:7] == b"\1" else 4), "little")
    text = stream.read(min(length, _MAX_HEADER_BYTES))
    order, shape, descr = _ORDER.search(text), _SHAPE.search(text), _TYPE.search(text)
    if not magic.startswith(NPY_MAGIC) or len(text) != length or not order or not shape:
        raise ValueError("it does not begin with a whole .npy header")
    if not descr:
        raise ValueError("it holds other values than real numbers of at most 64 bits")
    return tuple(map(int, _SIZE.findall(shape[1]))), order[1] == b"True", np.dtype(descr[1].decode())


def read_npy(stream: IO[bytes]) -> Matrix:
    """Like ``np.load``, which would first allocate whatever the header claims."""
    shape, fortran, dtype = read_npy_header(stream)
    return read_raw(stream, shape, dtype, fortran=fortran)


def read_member(archive: zipfile.ZipFile, name: str) -> Matrix:
    """The array that ``np.load`` calls ``name``."""
    if f"{name}.npy" not in archive.NameToInfo:
        raise KeyError(name)
    with open_member(archive, f"{name}.npy") as stream:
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
