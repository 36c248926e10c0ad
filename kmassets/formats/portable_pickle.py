"""Writes pickles that old consumers load.

Python's own pickler would name ``numpy._core``, which numpy before 1.26.1 lacks, and would need scikit-learn or faiss
imported only to name them. Its bytes also depend on which equal objects happen to be identical.
"""

import pickle
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np


@dataclass(frozen=True)
class Call:
    """A value that is unpickled as ``module.name(*args)``, with the attributes in ``state``."""

    module: str
    name: str
    args: tuple[Any, ...]
    state: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Items:
    """A value that is unpickled as a dict. Its pairs are made one at a time, as they are written."""

    pairs: Iterable[tuple[Any, Any]]


@dataclass(frozen=True)
class Streamed:
    """A value that is unpickled as ``size`` bytes. Its parts are made one at a time, as they are written."""

    size: int
    parts: Iterable[bytes]


def array_of(shape: tuple[int, ...], dtype: str, values: Streamed) -> Call:
    """Make a value that is unpickled as a writable array, which scikit-learn needs."""
    return Call("numpy", "ndarray", (shape, dtype, Call("builtins", "bytearray", (values,))))


def dump(value: object, file: IO[bytes]) -> None:
    """Pickle Python scalars, tuples, mappings, arrays, and the classes above under protocol 4."""
    file.write(pickle.PROTO + b"\x04")
    file.writelines(_encode(value))
    file.write(pickle.STOP)


def _encode(value: object) -> Iterator[bytes]:
    match value:
        case Call():
            yield pickle.GLOBAL + f"{value.module}\n{value.name}\n".encode()
            yield from _encode(value.args)
            yield pickle.REDUCE
            if value.state is not None:
                yield from _encode(value.state)
                yield pickle.BUILD
        case Items() | Mapping():
            yield pickle.EMPTY_DICT
            for key, item in value.pairs if isinstance(value, Items) else value.items():
                yield from _encode(key)
                yield from _encode(item)
                yield pickle.SETITEM
        case tuple():
            yield pickle.MARK
            for item in value:
                yield from _encode(item)
            yield pickle.TUPLE
        case np.ndarray():
            yield from _encode(array_of(value.shape, value.dtype.str, Streamed(value.nbytes, [value.tobytes()])))
        case Streamed():
            yield pickle.BINBYTES8 + struct.pack("<Q", value.size)
            yield from value.parts
        case _:
            yield _encode_scalar(value)


def _encode_scalar(value: object) -> bytes:
    match value:
        case None:
            return pickle.NONE
        case int():
            return pickle.LONG1 + struct.pack("<Bq", 8, value)
        case float():
            return pickle.BINFLOAT + struct.pack(">d", value)
        case str():
            text = value.encode("utf-8", "surrogatepass")
            return pickle.BINUNICODE + struct.pack("<I", len(text)) + text
        case _:
            raise TypeError(f"{type(value).__name__} has no portable pickle.")
