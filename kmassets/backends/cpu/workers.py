"""Threads that share a list of tasks, each with scratch memory of its own."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from kmassets.core.arrays import Matrix

T = TypeVar("T")
_ALIGNMENT = 64


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Matrix:
    """An array that starts on a cache line, as the kernels' vector loads require."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.__array_interface__["data"][0] % _ALIGNMENT)


class Workers:
    """The calling thread and ``threads - 1`` more, which start when first needed."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(max(1, threads - 1))
        self._local = threading.local()

    def run(self, work: Callable[[T], object], tasks: Sequence[T], most_threads: int | None = None) -> None:
        """Do every task. If some fail, raise the error of the earliest, whichever thread met it."""
        if len(tasks) == 1:
            work(tasks[0])
            return
        waiting = enumerate(tasks)
        failures: dict[int, BaseException] = {}

        def drain() -> None:
            for index, task in waiting:
                try:
                    work(task)
                except BaseException as error:  # noqa: BLE001  Raised below; Ctrl-C must stop the other threads too.
                    failures[index] = error
                if failures:
                    return

        helpers = [
            self._pool.submit(drain) for _ in range(min(self.threads, len(tasks), most_threads or self.threads) - 1)
        ]
        drain()
        wait([helper for helper in helpers if not helper.cancel()])
        if failures:
            raise failures[min(failures)]

    def scratch(self, name: str, key: object, make: Callable[[], T]) -> T:
        """The calling thread's scratch of that name, made anew when its key changes."""
        held: tuple[object, T] | None = getattr(self._local, name, None)
        if held is None or held[0] != key:
            held = key, make()
            setattr(self._local, name, held)
        return held[1]
