"""Finds torch's tensors, as well as numpy's arrays, in an inert pickle. A tensor's values lie outside the pickle."""

import zipfile
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import IO

import numpy as np

from kmassets.core.arrays import Matrix
from kmassets.core.inert_pickle import Record
from kmassets.core.streams import read_exactly
from kmassets.core.torch_pickle import arrange, name_storage, require_stored, trailing_storages
from kmassets.formats import pickled_arrays, torch_file
from kmassets.formats.unpacking import MAX_RATIO, SPARE_BYTES, open_member

ToArray = Callable[[object], Matrix]
"""The array that a value in the pickle stands for."""


def load_zipped(archive: zipfile.ZipFile, member: str) -> tuple[object, ToArray]:
    """The object in a zip of ``torch.save``, and a reader of its arrays for as long as the zip is open."""
    folder = member.removesuffix("data.pkl")

    def read(name: str) -> bytes:
        with open_member(archive, folder + name) as stream:
            return stream.read()

    def storage(key: str) -> bytes:
        if f"{folder}byteorder" in archive.NameToInfo and read("byteorder") != b"little":
            raise ValueError("a big-endian machine wrote it")
        return read(f"data/{key}")

    with open_member(archive, member) as stream:
        return pickled_arrays.load(stream), _Arrays(storage)


def load(stream: IO[bytes]) -> tuple[object, ToArray]:
    """Read the object in a pickle or in torch's older format, and give it with a reader of its arrays."""
    named: list[Record] = []
    value = torch_file.load_past_preamble(stream, named.append)
    storages = cache(lambda: _read_storages(stream, named))
    return value, _Arrays(lambda key: storages()[key])


def _read_storages(stream: IO[bytes], named: Sequence[object]) -> Mapping[str, bytearray]:
    return {key: read_exactly(stream, size) for key, size in trailing_storages(stream, named)}


class _Arrays:
    """Reads each storage once, however many tensors are views of it."""

    def __init__(self, read_storage: Callable[[str], bytes | bytearray]) -> None:
        self._read_storage = read_storage
        self._storages: dict[str | Record, bytes | bytearray] = {}
        self._room = SPARE_BYTES

    def __call__(self, value: object) -> Matrix:
        if not (isinstance(value, Record) and value.name.startswith("_rebuild_")):
            return pickled_arrays.to_array(value)
        tensor, storage = torch_file.describe(value, "its cluster centres are not a dense tensor of floats")
        data = self._bytes(storage)
        require_stored(tensor, len(data))
        array = arrange(np.frombuffer(data, tensor.dtype, tensor.span, tensor.start), tensor)
        self._room -= array.nbytes
        if self._room < 0:
            raise ValueError(f"its tensors repeat their stored values more than {MAX_RATIO} times")
        return array

    def _bytes(self, storage: Record) -> bytes | bytearray:
        inline = storage.name == torch_file.INLINE_STORAGE
        key = storage if inline else name_storage(storage)[1]
        if key not in self._storages:
            self._storages[key] = self._read_storage(key) if isinstance(key, str) else _read_inline(key)
            self._room += MAX_RATIO * len(self._storages[key])
        return self._storages[key]


def _read_inline(storage: Record) -> bytearray:
    named, stream = torch_file.open_inline(storage)
    return _read_storages(stream, [named])[name_storage(named)[1]]
