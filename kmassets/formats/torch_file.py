"""Files of ``torch.save``, as a zip or in the form from before torch 1.6, read without torch."""

import io
import struct
import zipfile
from collections.abc import Callable
from functools import lru_cache
from io import BufferedReader
from typing import IO, NamedTuple

import numpy as np

from kmassets.core.arrays import Matrix
from kmassets.core.inert_pickle import Record
from kmassets.core.streams import read_exactly
from kmassets.core.torch_pickle import Tensor, arrange, describe_tensor, name_storage, past_preamble, require_stored
from kmassets.formats import pickled_arrays
from kmassets.formats.binary_file import read_values, require_bytes
from kmassets.formats.raw_arrays import ZIP_MAGIC

INLINE_STORAGE = "_load_from_bytes"
"""How pickle and joblib keep a tensor's storage: as the bytes of a whole file of torch's older form."""

_MAX_PICKLE_BYTES = 4096  # A tensor's takes about 150.
_MAX_DIRECTORY_BYTES = 2**16
_END = struct.Struct("<4s8xII2x")  # A zip's last record: its directory's size and start.
_ENTRY = struct.Struct("<10xH12xIHHH8xI")  # In the directory: method, size, the lengths of three texts, and place.
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # Before a member: the lengths of its name and its padding.
_NO_TENSOR = "it holds something other than one tensor of floats"


class _Member(NamedTuple):
    method: int
    size: int
    header: int


def find_pickle(archive: zipfile.ZipFile) -> str | None:
    """The member that holds the object, if torch wrote the zip."""
    return next((name for name in archive.namelist() if name.endswith("/data.pkl")), None)


def load_past_preamble(stream: IO[bytes], on_storage: Callable[[Record], None] = lambda _: None) -> object:
    """The first pickle, or the fourth in a file of torch's from before it used zip."""
    return past_preamble(lambda: pickled_arrays.load(stream, on_storage))


def locate_tensor(file: BufferedReader) -> Tensor:
    """The layout of the file's only content. Raises ``ValueError`` and the like for anything else."""
    zipped = file.read(4) == ZIP_MAGIC
    file.seek(0)
    tensor, stored = _seek_storage_in_zip(file) if zipped else _seek_storage_after_pickles(file)
    require_stored(tensor, stored)
    require_bytes(file, stored, "a tensor")
    return tensor._replace(start=file.tell() + tensor.start)


def read_tensor(file: BufferedReader, tensor: Tensor) -> Matrix:
    """Read the values of a tensor that ``locate_tensor`` found, and give them its shape."""
    file.seek(tensor.start)
    return arrange(read_values(file, tensor.dtype, tensor.span), tensor)


def _seek_storage_in_zip(file: BufferedReader) -> tuple[Tensor, int]:
    """The tensor, starting from its storage, and that storage's bytes."""
    members = _list_members(file)
    if b"byteorder" in members and members[b"byteorder"].size != len("little"):
        raise ValueError("a big-endian machine wrote it")
    if (size := _seek_member(file, members[b"data.pkl"])) > _MAX_PICKLE_BYTES:
        raise ValueError(_NO_TENSOR)
    tensor, key = _parse(file.read(size))
    return tensor, _seek_member(file, members[f"data/{key}".encode()])


def _list_members(file: BufferedReader) -> dict[bytes, _Member]:
    """List a zip's members by their names below its top folder. ``zipfile`` takes longer than reading the tensor."""
    file.seek(-_END.size, io.SEEK_END)
    magic, size, start = _END.unpack(file.read(_END.size))
    if magic != b"PK\5\6":
        raise ValueError("it is cut short")
    if size > _MAX_DIRECTORY_BYTES or start == 2**32 - 1:
        raise ValueError(f"{_NO_TENSOR}, or is past the limit of 4 GiB")
    file.seek(start)
    directory, members, at = file.read(size), {}, 0
    while at < size:
        method, length, name_bytes, extra_bytes, comment_bytes, header = _ENTRY.unpack_from(directory, at)
        at += _ENTRY.size
        members[directory[at : at + name_bytes].partition(b"/")[2]] = _Member(method, length, header)
        at += name_bytes + extra_bytes + comment_bytes
    return members


def _seek_member(file: BufferedReader, member: _Member) -> int:
    if member.method != zipfile.ZIP_STORED:
        raise ValueError("it is compressed, which torch's files are not")
    file.seek(member.header)
    magic, *lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    if magic != ZIP_MAGIC:
        raise ValueError("its table of contents is damaged")
    file.seek(sum(lengths), io.SEEK_CUR)
    return member.size


def _seek_storage_after_pickles(file: BufferedReader) -> tuple[Tensor, int]:
    tensor, key = _to_tensor(load_past_preamble(file))
    if pickled_arrays.load(file) != [key]:
        raise ValueError(_NO_TENSOR)
    return tensor, int.from_bytes(read_exactly(file, 8), "little") * np.dtype(tensor.dtype).itemsize


@lru_cache(4096)  # Tensors of one shape have the same pickle.
def _parse(pickled: bytes) -> tuple[Tensor, str]:
    return _to_tensor(pickled_arrays.load(io.BytesIO(pickled)))


def _to_tensor(value: object) -> tuple[Tensor, str]:
    tensor, storage = describe(value, _NO_TENSOR)
    return tensor, name_storage(storage)[1]


def describe(value: object, refusal: str) -> tuple[Tensor, Record]:
    """``describe_tensor``, also for a tensor that pickle or joblib wrote."""
    return describe_tensor(value, refusal, lambda own: open_inline(own)[0] if own.name == INLINE_STORAGE else own)


def open_inline(storage: Record) -> tuple[object, IO[bytes]]:
    """The persistent id in an inline storage, and the rest of that storage."""
    stream = io.BytesIO(pickled_arrays.to_bytes(storage.args[0]))
    return load_past_preamble(stream), stream
