"""Lends the cores that no caller is using to the callers that are left."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


@contextmanager
def one_thread(afterwards: int) -> Iterator[None]:
    """Keep torch on the calling thread: with more, the order of its sums would follow their number."""
    before = torch.get_num_threads()  # Also makes torch set this thread up now, not later over our setting.
    torch.set_num_threads(1)
    try:
        with torch.inference_mode():
            yield
    finally:
        # A new thread starts from the last setting of any thread, so only the main one's is surely the program's.
        torch.set_num_threads(before if threading.current_thread() is threading.main_thread() else afterwards)


class Cores:
    """Shares parts of a computation among idle cores. Each runs on one thread, so no result depends on who helps."""

    def __init__(self, count: int) -> None:
        self._count, self._busy, self._lock = count, 0, threading.Lock()
        self._pool, self.torch_threads = ThreadPoolExecutor(count), torch.get_num_threads()

    @property
    def spare(self) -> int:
        """How many cores could help a caller now."""
        return max(0, self._count - max(1, self._busy))

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Count the calling thread as busy, and keep torch on it."""
        self._add(1)
        try:
            with one_thread(self.torch_threads):
                yield
        finally:
            self._add(-1)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """The results in order, from the calling thread and any spare cores."""
        waiting, results, helpers = deque(enumerate(items)), {}, []

        def take_one() -> bool:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return False
            results[index] = function(item)
            return True

        def help_out() -> None:
            try:
                with one_thread(self.torch_threads):
                    while self._busy <= self._count and take_one():  # A new caller gets its core back.
                        pass
            finally:
                self._add(-1)

        try:
            while waiting:
                helpers += [self._pool.submit(help_out) for _ in range(self._borrow(len(waiting) - 1))]
                take_one()
        finally:
            waiting.clear()
            # One that has not begun is not needed. In a forked process, whose pool has no threads, none ever begins.
            begun = [helper for helper in helpers if not helper.cancel()]
            self._add(len(begun) - len(helpers))
            wait(begun)
        for helper in begun:
            helper.result()
        return [results[index] for index in range(len(results))]

    def _add(self, threads: int) -> None:
        with self._lock:
            self._busy += threads

    def _borrow(self, wanted: int) -> int:
        with self._lock:
            lent = max(0, min(wanted, self.spare))
            self._busy += lent
            return lent


ONE_CORE = Cores(1)
