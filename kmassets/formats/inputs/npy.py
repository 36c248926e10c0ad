"""Matrices in ``.npy`` files. Only real numbers are accepted, so nothing is ever unpickled."""

import mmap
from io import BufferedReader
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from kmassets.core.arrays import MAX_WIDTH, Matrix
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.formats.binary_file import file_size, open_binary, open_to_map, read_values, require_bytes
from kmassets.formats.raw_arrays import read_npy_header


class _Header(NamedTuple):
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    order: Literal["C", "F"]


class NpyReader:
    """Reads features that are stored as one (frames, columns) file for each utterance."""

    def shape(self, utterance: Utterance) -> tuple[int, int]:
        """Give an utterance's frames and columns, from the file's header alone."""
        with open_binary(utterance.path) as file:
            return _read_header(file).shape

    def read(self, utterance: Utterance) -> Matrix:
        """Read an utterance's frames, as a copy or, if they are many, as a read-only map."""
        with open_binary(utterance.path) as file:
            (rows, columns), dtype, order = _read_header(file)
            return read_values(file, dtype, rows * columns).reshape((rows, columns), order=order)


def map_npy(path: Path) -> Matrix:
    """A read-only view of a whole file."""
    with open_to_map(path) as file:
        shape, dtype, order = _read_header(file)
        return np.ndarray(shape, dtype, map_file(file), file.tell(), order=order)


def map_file(file: BufferedReader) -> mmap.mmap:
    """A read-only map, which lasts as long as the arrays over it."""
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def check_width(path: str | Path, columns: int) -> None:
    """Refuse frames that have no columns, or more than we handle."""
    if not 0 < columns <= MAX_WIDTH:
        cause = f"its frames have {columns:,} columns, but widths go from 1 to {MAX_WIDTH:,}"
        raise InputError(path, cause, "Check that the file is whole and is not transposed")


def require_nothing_more(file: BufferedReader, rows: int, row_bytes: int) -> None:
    """Refuse a file with more rows than its header counts, as when several arrays were saved to one."""
    if (excess := file_size(file) - file.tell() - rows * row_bytes) >= row_bytes:
        cause = f"{excess:,} bytes follow the {rows:,} rows that its header counts, and would be left out"
        raise InputError(file.name, cause, "Save all the rows as one array")


def _read_header(file: BufferedReader) -> _Header:
    try:
        shape, fortran, dtype = read_npy_header(file)
    except ValueError as error:
        raise InputError(file.name, str(error), "Write it again with numpy.save, as float32") from None
    if not dtype.isnative:
        raise InputError(file.name, "does not hold little-endian real numbers", "Save the array as float32")
    if len(shape) != 2:
        raise InputError(file.name, f"its shape is {shape}", "Save the features as (frames, columns)")
    rows, columns = shape
    check_width(file.name, columns)
    require_bytes(file, rows * columns * dtype.itemsize, f"{rows:,} frames of {columns:,} columns")
    require_nothing_more(file, rows, columns * dtype.itemsize)
    return _Header((rows, columns), dtype, "F" if fortran else "C")
