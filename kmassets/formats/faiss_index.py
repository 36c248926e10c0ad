"""faiss's files for flat and inverted-file L2 indexes, written as every version reads them. Needs no faiss."""

import struct
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from kmassets.core.arrays import Int64s, Matrix
from kmassets.core.streams import read_exactly
from kmassets.formats.raw_arrays import read_raw

TAG_PREFIXES = (b"Ix", b"Iw", b"Iv", b"IH")
"""How the files of faiss's common index types begin."""

_FLAT_L2, _INVERTED_FLAT, _PROJECTED, _GRAPH = b"IxF2", b"IwFl", b"IxPT", b"IHNf"
_INVERTED = b"Iw"  # How the tags of inverted files begin, whatever their codes.
_PLAIN_PROJECTIONS = b"LTra", b"rrot"
_PCA_SETTINGS = {b"PcAm": "<f?i", b"Pcam": "<ff?i"}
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
    yield _header(_INVERTED_FLAT, rows) + struct.pack("<QQ", n_lists, 1)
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


class Projection(NamedTuple):
    """What an index does to a vector before it searches: ``matrix @ vector + bias``."""

    matrix: Matrix
    bias: Matrix


def read_centroids(stream: IO[bytes]) -> tuple[list[Projection], Matrix]:
    """An index's projections, in order, and the rows that it then compares a vector with first.

    Those are a flat index's own rows, or an inverted file's coarse centroids. The codes that follow are not read.
    """
    projections = []
    tag, width, count = _read_header(stream)
    if tag == _INVERTED_FLAT:
        raise ValueError("it is a retrieval index of frames, as RVC's are, and not a codebook")
    if tag == _PROJECTED:
        projections = [_read_projection(stream) for _ in range(*_unpack(stream, "<i"))]
        tag, width, count = _read_header(stream)
    if tag.startswith(_INVERTED):
        _unpack(stream, "<QQ")  # How many lists there are, and how many a search visits.
        tag, width, count = _read_header(stream)
        if tag == _GRAPH:  # It only makes the search of its rows approximate.
            for item_bytes in (8, 4, 4, 8, 4):
                _read_vector(stream, f"<u{item_bytes}")
            _unpack(stream, "<5i")
            tag, width, count = _read_header(stream)
    if tag != _FLAT_L2:
        raise ValueError(f"it is a faiss index that stores no plain centroids (its type is {tag.decode('latin-1')!r})")
    if _unpack(stream, "<Q") != (count * width,):
        raise ValueError("the sizes in its header disagree")
    return projections, read_raw(stream, (count, width), np.dtype("<f4"))


def _unpack(stream: IO[bytes], layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, read_exactly(stream, struct.calcsize(layout)))


def _read_vector(stream: IO[bytes], dtype: str = "<f4") -> Matrix:
    (count,) = _unpack(stream, "<Q")
    return np.frombuffer(read_exactly(stream, count * np.dtype(dtype).itemsize), dtype)


def _read_header(stream: IO[bytes]) -> tuple[bytes, int, int]:
    tag, width, count, _, _, trained, metric = _unpack(stream, _HEADER.format)
    if metric != _METRIC_L2:
        measure = "inner product" if metric == 0 else "another measure"
        raise ValueError(f"it is a faiss index that ranks by {measure}, and labels go by Euclidean distance")
    if not trained:
        raise ValueError("it is a faiss index that was saved before it was trained")
    return tag, width, count


def _read_projection(stream: IO[bytes]) -> Projection:
    (tag,) = _unpack(stream, "4s")
    if tag in _PCA_SETTINGS:
        _unpack(stream, _PCA_SETTINGS[tag])
        for _ in range(3):  # The mean, the eigenvalues and all components, from which the projection was made.
            _read_vector(stream)
    elif tag not in _PLAIN_PROJECTIONS:
        raise ValueError(
            f"it is a faiss index whose transform {tag.decode('latin-1')!r} is not OPQ, PCA or a rotation"
        )
    (has_bias,), matrix, bias = _unpack(stream, "?"), _read_vector(stream), _read_vector(stream)
    columns, rows, _ = _unpack(stream, "<ii?")
    if min(rows, columns) < 1 or len(matrix) < rows * columns or (has_bias and len(bias) != rows):
        raise ValueError("the sizes of its projection disagree")
    return Projection(matrix[: rows * columns].reshape(rows, columns), bias if has_bias else np.zeros(rows))
