"""Sequences whose items stay on disk, so that a corpus of millions of utterances costs a few ranks' memory."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any, TypeVar, overload

import numpy as np

from kmassets.core.arrays import Int64s

T = TypeVar("T")
_RANKS_HELD = 8


class _View(Sequence[T]):
    def _at(self, index: int) -> T:
        raise NotImplementedError

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[T]: ...
    def __getitem__(self, index: int | slice) -> T | Sequence[T]:
        chosen = range(len(self))[index]
        return Picked(self, chosen) if isinstance(chosen, range) else self._at(chosen)

    def __reduce__(self) -> tuple[type[list[T]], tuple[list[T]]]:
        return list, (list(self),)  # Another machine may not see our files.


class Stored(_View[T]):
    """Items that ``load`` reads whenever they are wanted. Only the last few such sequences stay in memory."""

    def __init__(self, length: int, load: Callable[[], list[T]]) -> None:
        self._length, self.load = length, load

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        return iter(_loaded(self))

    def _at(self, index: int) -> T:
        item: T = _loaded(self)[index]
        return item


@lru_cache(_RANKS_HELD)
def _loaded(stored: Stored[Any]) -> list[Any]:
    return stored.load()


class Picked(_View[T]):
    """The items at some indices of another sequence."""

    def __init__(self, items: Sequence[T], indices: Int64s | range) -> None:
        self._items, self._indices = items, indices

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[T]:
        return map(self._items.__getitem__, np.asarray(self._indices).tolist())

    def _at(self, index: int) -> T:
        return self._items[int(self._indices[index])]


class Joined(_View[T]):
    """Several sequences, one after another."""

    def __init__(self, parts: Sequence[Sequence[T]]) -> None:
        self._parts, self._starts = parts, [0, *accumulate(map(len, parts))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[T]:
        return chain.from_iterable(self._parts)

    def _at(self, index: int) -> T:
        part = bisect_right(self._starts, index) - 1
        return self._parts[part][index - self._starts[part]]


class Mapped(_View[T]):
    """The items of another sequence, each changed when it is wanted."""

    def __init__(self, items: Sequence[T], change: Callable[[T], T]) -> None:
        self._items, self._change = items, change

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[T]:
        return map(self._change, self._items)

    def _at(self, index: int) -> T:
        return self._change(self._items[index])
