"""One file of vectors: ``.npy``, faiss's ``.fvecs``, ``.bvecs`` and ``.ivecs``, or DiskANN's ``.fbin`` and kin."""

from functools import partial
from pathlib import Path

import numpy as np

from kmassets.core.arrays import Matrix
from kmassets.core.corpus import Stack, Stacks
from kmassets.core.errors import InputError
from kmassets.formats.binary_file import file_size, open_to_map, read_values, require_bytes
from kmassets.formats.inputs.fairseq_shards import open_stack
from kmassets.formats.inputs.npy import check_width, map_file, map_npy, require_nothing_more

Rows = tuple[int, int | None]
"""The first row, and the one after the last; None is the end of the file."""

_RECORD_TYPES = {".fvecs": "<f4", ".bvecs": "u1", ".ivecs": "<i4"}
_BIN_TYPES = {".fbin": "<f4", ".u8bin": "u1", ".i8bin": "i1"}
VECTOR_SUFFIXES = (".npy", *_BIN_TYPES, *_RECORD_TYPES)


def read_vectors(source: Path, rows: Rows | None) -> Stacks:
    """List a file of vectors as one shard. A ``.len`` beside it cuts it into utterances, unless rows are chosen."""
    return Stacks(source, 1, partial(_open, source, rows))


def _open(source: Path, rows: Rows | None, rank: int) -> Stack:
    if rank != 0:
        raise InputError(source, f"is one shard, so it has no rank {rank}", "Choose rows instead of a rank")
    suffix = source.suffix.lower()
    if suffix == ".npy" and rows is None and source.with_suffix(".len").exists():
        return open_stack(source, source.with_suffix(".len"))
    frames = (map_npy if suffix == ".npy" else _map_bin if suffix in _BIN_TYPES else _map_records)(source)
    if rows is not None:
        first, stop = rows
        if not 0 <= first < min(len(frames), len(frames) if stop is None else stop):
            cause = f"rows {first} to {'the end' if stop is None else stop} select none of its {len(frames):,}"
            raise InputError(source, cause, "Give a first row inside the file, and a later end")
        frames = frames[first:stop]
    return Stack(frames, None, (source,))


def _map_records(path: Path) -> Matrix:
    """Map a file whose records are each a width and then the values, as a strided view of the values."""
    dtype = np.dtype(_RECORD_TYPES[path.suffix.lower()])
    with open_to_map(path) as file:
        (columns,) = read_values(file, "<i4", 1).tolist()
        check_width(path, columns)
        record = 4 + columns * dtype.itemsize
        count, excess = divmod(file_size(file), record)
        if excess:
            cause = f"ends {excess:,} bytes into a record of {record:,} ({columns} values)"
            raise InputError(path, cause, "Copy it again, and check that its suffix is right")
        mapped = map_file(file)
    # A few widths from all over the file: checking every one would read all of it.
    widths = np.ndarray(count, "<i4", mapped, 0, (record,))[np.linspace(0, count - 1, 16, dtype=np.int64)]
    if (widths != columns).any():
        raise InputError(path, f"not every record has {columns} values", "Check that its suffix is right")
    return np.ndarray((count, columns), dtype, mapped, 4, (record, dtype.itemsize))


def _map_bin(path: Path) -> Matrix:
    dtype = np.dtype(_BIN_TYPES[path.suffix.lower()])
    with open_to_map(path) as file:
        count, columns = read_values(file, "<u4", 2).tolist()
        check_width(path, columns)
        require_bytes(file, dtype.itemsize * count * columns, f"{count:,} rows of {columns:,} columns")
        require_nothing_more(file, count, dtype.itemsize * columns)
        return np.ndarray((count, columns), dtype, map_file(file), 8)
