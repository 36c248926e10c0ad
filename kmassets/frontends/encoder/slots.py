"""Lets a long recording's chunks use the workers that other utterances leave idle."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Slots:
    """Room for ``count`` chunks under way. Every caller has one, and more only while some are free."""

    def __init__(self, count: int) -> None:
        self._count, self._free, self._lock = count, count, threading.Lock()

    def in_order(self, work: Callable[[T], R], chunks: Iterable[T]) -> Generator[R, None, None]:
        """Yield the result of each chunk in order. The next chunk is read while earlier ones are worked on."""
        running: deque[Future[R]] = deque()
        held, chunks, pool = self._take(anyway=True), iter(chunks), ThreadPoolExecutor(self._count)
        try:
            opening = deque(islice(chunks, 2))
            if len(opening) < 2:
                yield from map(work, opening)
                return
            for chunk in chain((opening.popleft() for _ in range(2)), chunks):
                while len(running) >= held:
                    if self._take():
                        held += 1
                        break
                    yield running.popleft().result()
                    if held > 1 and self._free < 0:  # Other utterances have come.
                        held -= self._give(1)
                running.append(pool.submit(work, chunk))
            while running:
                yield running.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
            self._give(held)

    def _take(self, *, anyway: bool = False) -> int:
        with self._lock:
            taken = int(anyway or self._free > 0)
            self._free -= taken
            return taken

    def _give(self, slots: int) -> int:
        with self._lock:
            self._free += slots
            return slots
