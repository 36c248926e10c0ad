"""How ``torch.save`` describes tensors, as an inert pickle has them. Features, codebooks and encoders all come so."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np

from kmassets.core import inert_pickle
from kmassets.core.arrays import Matrix
from kmassets.core.inert_pickle import Record
from kmassets.core.streams import read_exactly

BFLOAT16 = "<u2"
"""The type that stands in for bfloat16, which numpy lacks."""

_TORCH_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_TYPES = {"HalfStorage": "<f2", "FloatStorage": "<f4", "DoubleStorage": "<f8", "BFloat16Storage": BFLOAT16}
_ITEM_BYTES = {
    f"{name}Storage": size
    for size, names in {
        1: ("Bool", "Byte", "Char"),
        2: ("BFloat16", "Half", "Short"),
        4: ("Float", "Int"),
        8: ("ComplexFloat", "Double", "Long"),
        16: ("ComplexDouble",),
    }.items()
    for name in names
}


class Tensor(NamedTuple):
    """Where a tensor's values lie in its file."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In values."""
    span: int
    """Values from its first to its last."""
    start: int
    """The byte at which the first begins."""


def past_preamble(load: Callable[[], object]) -> object:
    """The first pickle that ``load`` gives, or the fourth in a file of torch's from before it used zip."""
    value = load()
    if value == _TORCH_MAGIC_NUMBER:
        for _ in range(3):
            value = load()
    return value


def trailing_storages(stream: IO[bytes], named: Sequence[object]) -> Iterator[tuple[str, int]]:
    """The key and bytes of each storage after the object in such a file. The caller reads or skips those bytes."""
    kinds = {key: kind for kind, key in map(name_storage, named)}
    keys = inert_pickle.load(stream, lambda _: None)
    if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
        raise ValueError("its list of tensors is malformed")
    for key in keys:
        yield key, int.from_bytes(read_exactly(stream, 8), "little") * _ITEM_BYTES[kinds[key]]


def describe_tensor(
    value: object, refusal: str, named: Callable[[Record], object] = lambda storage: storage
) -> tuple[Tensor, Record]:
    """A pickled tensor of floats, starting from its storage, and that storage. ``named`` gives its persistent id."""
    match value:
        case Record(name="_rebuild_parameter" | "_rebuild_parameter_with_state", args=(data, *_)):
            value = data
        case Record(name="_rebuild_from_type_v2", args=(Record(name=name), _, args, _)):  # It has attributes.
            value = Record(name, args)
    match value:
        case Record(name="_rebuild_tensor_v2", args=(Record() as storage, offset, [*shape], [*strides], _, _)) if all(
            type(n) is int and 0 <= n < 2**48 for n in (offset, *shape, *strides)
        ):
            kind, _ = name_storage(named(storage))
            if kind in _TYPES:
                span = 0 if 0 in shape else 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
                start = offset * np.dtype(_TYPES[kind]).itemsize if span else 0
                return Tensor(_TYPES[kind], tuple(shape), tuple(strides), span, start), storage
    raise ValueError(refusal)


def name_storage(storage: object) -> tuple[str, str]:
    """The type and the key of the storage that a persistent id refers to."""
    match storage:
        case Record(args=[("storage", Record(name=kind), str(key), *_)]):
            return kind, key
        case _:
            raise ValueError("a tensor in it does not say where its values are")


def require_stored(tensor: Tensor, stored: int) -> None:
    """Refuse a view that claims more than the ``stored`` bytes of its storage."""
    size = np.dtype(tensor.dtype).itemsize
    if max(tensor.start + tensor.span * size, math.prod(tensor.shape) * size) > stored:
        raise ValueError("its tensor is larger than its stored values")


def strided(values: Matrix, tensor: Tensor) -> Matrix:
    """The tensor as a view of the values that it spans."""
    if not tensor.span:
        return values.reshape(tensor.shape)
    return np.ndarray(tensor.shape, values.dtype, values, 0, [stride * values.itemsize for stride in tensor.strides])


def widened(values: Matrix) -> Matrix:
    """bfloat16 as float32, and any other type as it is."""
    return (values.astype(np.uint32) << 16).view(np.float32) if values.dtype == BFLOAT16 else values


def arrange(values: Matrix, tensor: Tensor) -> Matrix:
    """The tensor, in a type that numpy can compute with."""
    return strided(widened(values), tensor)
