"""Gathers the calls of several threads into batches."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Generic, TypeVar

from kmassets.core.gpu_errors import is_out_of_memory

T = TypeVar("T")
R = TypeVar("R")
Lane = Callable[[Sequence[T]], Sequence[R]]


class Batcher(Generic[T, R]):
    """Hands waiting items to lanes, which run a batch at a time. A free lane takes up to a size of ``limit``.

    No call waits for company: batches grow only while the lanes are busy. Once memory has run out, items go one at a
    time on one lane, and only an item that fails even so gets the error.
    """

    def __init__(self, lanes: Sequence[Lane[T, R]], limit: int) -> None:
        self._limit, self._spare_lanes, self._sparing = limit, len(lanes) - 1, False
        self._free: SimpleQueue[Lane[T, R]] = SimpleQueue()
        for lane in lanes:
            self._free.put(lane)
        self._waiting: deque[tuple[T, int, Future[R]]] = deque()
        self._lock, self._threads = threading.Lock(), ThreadPoolExecutor(len(lanes), "encoder")

    def __call__(self, item: T, size: int) -> R:
        """Wait for an item's result."""
        future: Future[R] = Future()
        self._waiting.append((item, size, future))
        self._threads.submit(self._serve)
        return future.result()

    def _serve(self) -> None:
        batch: list[tuple[T, Future[R]]] = []
        with self._lock:
            room = 0 if self._sparing else self._limit
            while self._waiting and (not batch or self._waiting[0][1] <= room):
                item, size, future = self._waiting.popleft()
                batch.append((item, future))
                room -= size
            is_final = self._sparing
        if batch and not self._attempt(batch, is_final=is_final):
            with self._lock:
                for _ in range(0 if self._sparing else self._spare_lanes):
                    self._free.get()
                self._sparing = True
            for each in batch:
                self._attempt([each], is_final=True)

    def _attempt(self, batch: Sequence[tuple[T, Future[R]]], *, is_final: bool) -> bool:
        """Run a batch and settle its futures, unless it failed in a way that a smaller batch may not."""
        lane = self._free.get()
        try:
            results = lane([item for item, _ in batch])
        except BaseException as error:  # noqa: BLE001  The callers raise it.
            if is_out_of_memory(error) and not is_final:
                return False
            for _, future in batch:
                future.set_exception(error)
        else:
            for (_, future), result in zip(batch, results, strict=True):
                future.set_result(result)
        finally:
            self._free.put(lane)
        return True
