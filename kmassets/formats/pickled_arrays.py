"""Finds numpy arrays in an inert pickle, in each of the ways that numpy, joblib and we have stored them."""

import math
import re
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from kmassets.core import inert_pickle
from kmassets.core.arrays import Matrix
from kmassets.core.inert_pickle import Record
from kmassets.core.streams import read_exactly
from kmassets.formats.raw_arrays import from_bytes, read_raw

_SKIP_BYTES = 2**20


def load(stream: IO[bytes], on_reference: Callable[[Record], None] = lambda _: None) -> object:
    """The next pickle in the stream, which joblib may have written. ``on_reference`` sees each persistent id."""

    def on_build(record: Record) -> Matrix | None:
        if record.name == inert_pickle.PERSISTENT_ID:
            on_reference(record)
        return _read_inline_array(stream, record)

    return inert_pickle.load(stream, on_build)


def to_array(value: object) -> Matrix:
    """The array that a value from ``load`` stands for."""
    match value:
        case Record(payload=np.ndarray() as array):
            return array
        case Record(name="_reconstruct", state=(_, shape, dtype, fortran, data)):
            return from_bytes(to_bytes(data), shape, _to_dtype(dtype), fortran=bool(fortran))
        case Record(name="_frombuffer", args=(data, dtype, shape, "C" | "F" as order, *_)):
            return from_bytes(to_bytes(data), shape, _to_dtype(dtype), fortran=order == "F")
        case Record(name="ndarray", args=(shape, dtype, data)):
            return from_bytes(to_bytes(data), shape, _to_dtype(dtype), fortran=False)
        case Record(name="NDArrayWrapper" | "ZNDArrayWrapper"):
            raise ValueError("joblib before 0.10 wrote it, with the centres in a side file; give that .npy instead")
        case _:
            raise ValueError("it holds no numpy matrix of cluster centres")


def _read_inline_array(stream: IO[bytes], record: Record) -> Matrix | None:
    """Joblib puts an array's values straight after its wrapper, in the midst of the pickle."""
    if record.name != "NumpyArrayWrapper":
        return None
    shape, dtype = record.state["shape"], _to_dtype(record.state["dtype"])
    if dtype.hasobject:  # Such as the names of the features, which are a pickle of their own.
        inert_pickle.load(stream, lambda _: None)
        return None
    if record.state.get("numpy_array_alignment_bytes") is not None:
        read_exactly(stream, read_exactly(stream, 1)[0])
    if len(shape) == 2:
        return read_raw(stream, shape, dtype, fortran=record.state["order"] == "F")
    if len(shape) > 64 or not all(isinstance(size, int) and 0 <= size < 2**63 for size in shape):
        raise ValueError("an array in it has an impossible shape")
    for left in range(math.prod(shape) * dtype.itemsize, 0, -_SKIP_BYTES):  # `labels_` can dwarf the centres.
        read_exactly(stream, min(left, _SKIP_BYTES))
    return None


def _to_dtype(value: object) -> np.dtype[Any]:
    match value:
        case Record(name="dtype", args=(str(code), *_), state=(_, str(byte_order), *_)):
            return _to_dtype(byte_order + code)
        case str() if re.fullmatch(r"[<>|=]O[48]?", value):
            return np.dtype(object)
        case str() if re.fullmatch(r"[<>|=][biufcSUV]\d{1,6}", value):
            return np.dtype(value)
        case _:
            raise ValueError("an array in it has an unknown type")


def to_bytes(value: object) -> bytes | bytearray:
    """The bytes that a value from ``load`` stands for."""
    match value:
        case bytes() | bytearray():
            return value
        case str():  # Python 2's bytes, and how protocol 2 spells Python 3's.
            return value.encode("latin-1")
        case Record(name="encode" | "bytearray", args=(data, *_)):
            return to_bytes(data)
        case _:
            raise ValueError("its cluster centres are not plain numbers")
