"""Progress messages for long work."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_LOG = logging.getLogger("kmassets")

Advance = Callable[[int], None]
"""Is told of each amount of work as it is done."""


class Reporter:
    """Tells of long work in plain lines, a few a minute."""

    def __init__(self, note: Callable[[str], object] = _LOG.info) -> None:
        self.note = note

    @contextmanager
    def progress(self, work: str, total: int, unit: str) -> Iterator[Advance]:
        """Yield a function to call with each amount done."""
        started = told = time.monotonic()
        done = first = 0

        def advance(amount: int) -> None:
            nonlocal done, told, started, first
            done, now = done + amount, time.monotonic()
            if not first:  # The first amount also waited for a model to load or kernels to compile.
                started, first = now, done
            if done and now - told > 10:
                told, line = now, f"{work}: {done:,} of {total:,} {unit}"
                if first < done < total and now - started > 5:
                    left = (now - started) * (total - done) / (done - first)
                    line += f", about {timedelta(seconds=round(left))} left"
                self.note(line)

        yield advance
