"""Locks on output folders, which die with their process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kmassets.store.atomic import PRIVATE, writing_in


@contextmanager
def locked(folder: Path, name: str, *, wait: bool = True) -> Iterator[None]:
    """Hold the named lock of an output folder. Without ``wait``, a taken one raises ``InputError``."""
    from filelock import FileLock

    with writing_in(folder / PRIVATE / "locks"), FileLock(folder / PRIVATE / "locks" / name, blocking=wait):
        yield
