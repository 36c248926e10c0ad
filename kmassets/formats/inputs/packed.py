"""Long sequences, kept compressed. As Python objects, a million utterances would take half a gigabyte."""

import heapq
import marshal
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice, repeat
from operator import eq
from typing import Any, Self, TypeVar, overload

from kmassets.core.corpus import Utterance

T = TypeVar("T")

_CHUNK = 1024
_SORTED_AT_ONCE = 2**16


def batches(items: Iterable[T], size: int = _CHUNK) -> Iterator[list[T]]:
    """Consecutive lists of ``size`` items. The last may be shorter."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


class Packed(Sequence[T]):
    """Strings, numbers or plain tuples of them. It never changes, so threads may share it.

    A slice is a view. An item costs the unpacking of its chunk, unless it is near one that was just read.
    """

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._chunks: list[bytes] = []
        count = 0
        for batch in batches(items):
            # Version 2 does not look for repeated objects, which zlib finds anyway.
            self._chunks.append(zlib.compress(marshal.dumps(self._to_plain(batch), 2), 1))
            count += len(batch)
        self._span = range(count)

    @staticmethod
    def _to_plain(items: list[Any]) -> list[Any]:
        return items

    @staticmethod
    def _from_plain(plain: list[Any]) -> list[Any]:
        return plain

    @classmethod
    @lru_cache(8)  # Shared by all instances, so that a thousand views hold no more than one.
    def _unpack(cls, chunk: bytes) -> list[Any]:
        return cls._from_plain(marshal.loads(zlib.decompress(chunk)))  # noqa: S302 (our own bytes, never a file's)

    def __len__(self) -> int:
        return len(self._span)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> T | Self:
        if not isinstance(index, slice):
            chunk, place = divmod(self._span[index], _CHUNK)
            item: T = self._unpack(self._chunks[chunk])[place]
            return item
        if index.step not in (None, 1):
            return type(self)(map(self.__getitem__, range(len(self))[index]))
        view = type(self)()
        view._chunks, view._span = self._chunks, self._span[index]  # noqa: SLF001
        return view

    def __iter__(self) -> Iterator[T]:
        start, stop = self._span.start, self._span.stop
        return chain.from_iterable(
            self._unpack(self._chunks[first // _CHUNK])[max(start - first, 0) : stop - first]
            for first in range(start - start % _CHUNK, stop, _CHUNK)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Packed | list) and len(self) == len(other) and all(map(eq, self, other))

    __hash__ = None  # type: ignore[assignment]

    def __getstate__(self) -> dict[str, Any]:
        """A view is pickled without the items around it."""
        return vars(type(self)(self))


class PackedUtterances(Packed[Utterance]):
    """A sequence of utterances that is packed field by field, which compresses best."""

    @staticmethod
    def _to_plain(items: list[Any]) -> list[Any]:
        return list(zip(*items, strict=True))

    @staticmethod
    def _from_plain(plain: list[Any]) -> list[Any]:
        return list(map(tuple.__new__, repeat(Utterance), zip(*plain, strict=True)))


def merged(runs: Iterable[Sequence[str]]) -> Sequence[str]:
    """Some sorted sequences as one."""
    filled = list(filter(None, runs))
    return filled[0] if len(filled) == 1 else Packed(heapq.merge(*filled))


class Sorter:
    """Takes names in any order, and keeps all but the latest packed."""

    def __init__(self) -> None:
        self._runs: list[Sequence[str]] = []
        self._latest: list[str] = []

    def add(self, name: str) -> None:
        """Take one more name."""
        self._latest.append(name)
        if len(self._latest) == _SORTED_AT_ONCE:
            self._runs.append(Packed(sorted(self._latest)))
            self._latest.clear()

    def sorted(self) -> Sequence[str]:
        """All the names, sorted by code point."""
        return merged([*self._runs, sorted(self._latest)])
