"""faiss's files for flat and inverted-file L2 indexes, in the layout that every version reads. Needs no faiss."""

import struct
from collections.abc import Iterator
from typing import IO

import numpy as np

from kmassets.core.arrays import Int64s, Matrix
from kmassets.core.streams import read_exactly
from kmassets.formats.raw_arrays import read_raw

TAG_PREFIXES = (b"Ix", b"Iw", b"Iv", b"IH")
"""How the files of faiss's common index types begin."""

_FLAT_L2 = b"IxF2"
_HEADER = struct.Struct("<4siqqq?i")  # Tag, columns, rows, two unused numbers, trained, metric.
_METRIC_L2 = 1


def _header(tag: bytes, rows: Matrix) -> bytes:
    return _HEADER.pack(tag, rows.shape[1], len(rows), 2**20, 2**20, True, _METRIC_L2)  # noqa: FBT003


def _float32_bytes(rows: Matrix) -> bytes:
    return rows.astype("<f4", copy=False).tobytes()


def encode_flat(rows: Matrix) -> Iterator[bytes]:
    """An ``IndexFlatL2`` of the rows."""
    yield _header(_FLAT_L2, rows) + struct.pack("<Q", rows.size)
    yield _float32_bytes(rows)


def encode_ivf(rows: Matrix, centroids: Matrix, lists: Int64s) -> Iterator[bytes]:
    """An ``IndexIVFFlat`` with ``nprobe`` 1, where row i has id i and lies in list ``lists[i]``."""
    n_lists = len(centroids)
    sizes = np.bincount(lists, minlength=n_lists)
    yield _header(b"IwFl", rows) + struct.pack("<QQ", n_lists, 1)
    yield from encode_flat(centroids)
    yield struct.pack("<BQ", 0, 0)  # No direct map.
    yield struct.pack("<4sQQ4sQ", b"ilar", n_lists, 4 * rows.shape[1], b"full", n_lists)
    yield sizes.astype("<u8").tobytes()
    for ids in np.split(np.argsort(lists, kind="stable"), np.cumsum(sizes)[:-1]):
        yield _float32_bytes(rows[ids])
        yield ids.astype("<i8").tobytes()


def ivf_size(rows: Matrix, centroids: Matrix) -> int:
    """How many bytes ``encode_ivf`` yields: those of an empty index, and each row's values and id."""
    return sum(map(len, encode_ivf(rows[:0], centroids, np.empty(0, np.int64)))) + 4 * rows.size + 8 * len(rows)


def read_flat(stream: IO[bytes]) -> Matrix:
    """The rows of an ``IndexFlatL2``."""
    tag, width, count, *_ = _HEADER.unpack(read_exactly(stream, _HEADER.size))
    if tag == b"IxFI":
        raise ValueError("it is a faiss index that ranks by inner product, and labels go by Euclidean distance")
    if tag != _FLAT_L2:
        raise ValueError("it is a faiss search index, and only a flat L2 index holds centroids")
    if struct.unpack("<Q", read_exactly(stream, 8)) != (count * width,):
        raise ValueError("the sizes in its header disagree")
    return read_raw(stream, (count, width), np.dtype("<f4"))
