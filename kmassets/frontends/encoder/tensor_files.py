"""The tensors in a file of safetensors or ``torch.save``, mapped without torch. Nothing that a file names is run."""

import json
import math
import mmap
import os
import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from kmassets.core import inert_pickle
from kmassets.core.arrays import Matrix
from kmassets.core.errors import InputError, KmassetsError
from kmassets.core.inert_pickle import Record
from kmassets.core.streams import read_exactly
from kmassets.core.torch_pickle import (
    BFLOAT16,
    describe_tensor,
    name_storage,
    past_preamble,
    require_stored,
    strided,
    trailing_storages,
)

Arrays = dict[str, Matrix]
"""Read-only views of a file, by name. Pass their values through ``widened``."""

_TYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8", "BF16": BFLOAT16}
_LOCAL_HEADER = struct.Struct("<26xHH")  # Before a member of a zip: the lengths of its name and its padding.


class TensorFile(NamedTuple):
    """What a file holds at its top, and a reader of the tensors in any dict of it."""

    content: Mapping[Any, Any]
    arrays: Callable[[object], Arrays]


def entries(value: object) -> Mapping[Any, Any]:
    """A pickled dict, ``Namespace`` or OmegaConf configuration as a dict. Anything else has no entries."""
    match value:
        case dict():
            return value
        case Record(state={"_content": dict(content)}):
            return {key: _leaf(node) for key, node in content.items()}
        case Record(name="Namespace", state=dict(state)):
            return state
        case Record():
            return value.entries
        case _:
            return {}


def _leaf(node: object) -> object:
    return node.state["_val"] if isinstance(node, Record) and "_val" in entries(node.state) else node


@contextmanager
def opened(path: Path) -> Iterator[TensorFile]:
    """Map a file of tensors. Any error inside the block is blamed on the file, and the arrays outlive the block."""
    try:
        with path.open("rb") as file:
            head = file.read(32)
            if head.startswith(b"version https://git-lfs"):
                raise ValueError("it is a Git LFS pointer, which `git lfs pull` replaces")  # noqa: TRY301
            data = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
            file.seek(0)
            yield _safetensors(file, data) if head[8:9] == b"{" else _torch(file, data, zipped=head[:2] == b"PK")
    except KmassetsError:
        raise
    except PermissionError as error:
        raise InputError(path, f"the file cannot be read ({error.strerror})", "Check its permissions") from error
    except Exception as error:  # zipfile, json, pickletools and numpy raise a dozen types.
        cause = f"this is damaged, or is no file of torch or safetensors ({str(error)[:200]})"
        raise InputError(path, cause, "Check that it is the right file and that it is whole") from error


def _safetensors(file: IO[bytes], data: Matrix) -> TensorFile:
    header = json.loads(read_exactly(file, int.from_bytes(file.read(8), "little")))
    data, arrays = data[file.tell() :], {}
    for name, own in header.items():
        if name != "__metadata__" and own["dtype"] in _TYPES:
            values = np.frombuffer(data, _TYPES[own["dtype"]], math.prod(own["shape"]), own["data_offsets"][0])
            arrays[name] = values.reshape(own["shape"])
    return TensorFile(arrays, lambda value: dict(entries(value)))


def _torch(file: IO[bytes], data: Matrix, *, zipped: bool) -> TensorFile:
    content, storages = _zipped(file, data) if zipped else _unzipped(file, data)

    def arrays(value: object) -> Arrays:
        floats = {}
        for name, own in entries(value).items():
            with suppress(ValueError):  # Such as a count of batches. If a weight is left out, it is missed later.
                floats[str(name)] = describe_tensor(own, "")
        found = {}
        for name, (tensor, storage) in floats.items():
            stored = storages[name_storage(storage)[1]]
            require_stored(tensor, len(stored))
            found[name] = strided(np.frombuffer(stored, tensor.dtype, tensor.span, tensor.start), tensor)
        return found

    return TensorFile(entries(content), arrays)


def _zipped(file: IO[bytes], data: Matrix) -> tuple[object, Arrays]:
    with zipfile.ZipFile(file) as archive:
        members = {own.filename.partition("/")[2]: own for own in archive.infolist()}
        if any(own.compress_type != zipfile.ZIP_STORED for own in members.values()):
            raise ValueError("it is compressed, which torch's files are not")
        if "data.pkl" not in members or "constants.pkl" in members:
            raise ValueError("it is another kind of zip, such as a TorchScript program")
        if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
            raise ValueError("a big-endian machine wrote it")
        with archive.open(members["data.pkl"]) as stream:
            content = inert_pickle.load(stream, lambda _: None)
    storages = {}
    for name, own in members.items():
        file.seek(own.header_offset)
        start = own.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
        storages[name.removeprefix("data/")] = data[start : start + own.file_size]
    return content, storages


def _unzipped(file: IO[bytes], data: Matrix) -> tuple[object, Arrays]:
    """Read the format that ``torch.save`` wrote before torch 1.6."""
    built: list[Record] = []
    content, storages = past_preamble(lambda: inert_pickle.load(file, built.append)), {}
    named = [record for record in built if record.name == inert_pickle.PERSISTENT_ID]
    for key, size in trailing_storages(file, named) if named else ():
        storages[key] = data[file.tell() : file.seek(size, os.SEEK_CUR)]
    return content, storages
