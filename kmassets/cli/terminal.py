"""What the user sees: progress on standard error, and results on standard output."""

import logging
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import click

from kmassets.core.wording import printable
from kmassets.execution.progress import Advance, Reporter

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 0.3  # Work that ends sooner needs no bar, nor the time that it takes to load one.


class _Bars(Reporter):
    """A bar with the time left for each piece of work under way."""

    def __init__(self) -> None:
        super().__init__(_note)
        self._bars: Progress | None = None
        self._lock = threading.Lock()
        self._stopping = False
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # A script's background jobs ignore it.
            signal.signal(signal.SIGINT, self._interrupt)

    def _interrupt(self, *_: object) -> None:
        """Stop at the first Ctrl-C once the threads finish their utterances, and kill the process at the second."""
        if self._stopping:
            if self._bars:
                self._bars.console.show_cursor()
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
        self._stopping = True
        _note("Stopping; the same command goes on from the finished work. Ctrl-C again stops at once.")
        raise KeyboardInterrupt

    @contextmanager
    def progress(self, work: str, total: int, unit: str) -> Iterator[Advance]:
        done, shown, closing = 0, [], ExitStack()

        def show() -> None:
            with self._lock:
                bars = self._bars = self._bars or _new_bars()
                if not bars.tasks:
                    closing.enter_context(bars)
                shown.append((bars, bars.add_task(printable(work), total=total, completed=done, unit=unit)))
                closing.callback(bars.remove_task, shown[0][1])

        def advance(amount: int) -> None:
            nonlocal done
            done += amount
            for bars, task in shown:
                bars.update(task, completed=min(done, total))

        timer = threading.Timer(_QUIET_SECONDS, show)
        timer.start()
        try:
            yield advance
        finally:
            timer.cancel()
            timer.join()
            with self._lock:
                closing.close()


def _new_bars() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    amount = TextColumn("{task.completed:,.0f} of {task.total:,.0f} {task.fields[unit]}")
    columns = TextColumn("{task.description}", markup=False), BarColumn(), amount, TimeRemainingColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True)


def _note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)  # noqa: T201  Unlike click.echo, it lands above the bars.


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _note(record.getMessage())


def reporter() -> Reporter:
    """Make the reporter of a command's progress, which draws bars on a terminal and plain lines in a log."""
    logger = logging.getLogger("kmassets")
    if not logger.handlers:
        logger.addHandler(_Notes())
        logger.setLevel(logging.INFO)
    return _Bars() if sys.stderr.isatty() else Reporter(_note)


def say(*parts: Iterable[str]) -> None:
    """Print lines of a summary."""
    for lines in parts:
        for line in lines:
            click.echo(printable(line))
