"""Work on threads whose results come in order."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
AHEAD = 4
"""Results that may wait for each thread."""


def in_order(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """``map`` on threads, running only a few items ahead of its reader."""
    if threads == 1:
        yield from map(work, items)
        return
    pool, items = ThreadPoolExecutor(threads), iter(items)
    running: deque[Future[R]] = deque()
    try:
        while True:
            running.extend(pool.submit(work, item) for item in itertools.islice(items, AHEAD * threads - len(running)))
            if not running:
                return
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
