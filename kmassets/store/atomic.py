"""Files that appear whole or not at all."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kmassets.core.errors import InputError

PRIVATE = ".kmassets"
"""The hidden folder beside outputs, for receipts, locks and unfinished work."""


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Make a folder, and turn a failure to write there into a message."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        full = error.errno in {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
        remedy = "Free some space and run again: finished work is kept" if full else "Check the path and its rights"
        shown = Path(os.fsdecode(error.filename)) if isinstance(error.filename, str | bytes | Path) else folder
        if PRIVATE in shown.parts:
            shown = Path(*shown.parts[: shown.parts.index(PRIVATE)])
        raise InputError(shown, (error.strerror or str(error)).lower(), remedy) from error


def flush(path: Path) -> None:
    """Put a file on the disk, so that a power cut cannot leave its final name without its content."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path, which becomes ``path`` if the block succeeds."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    with writing_in(path.parent):
        try:
            yield temporary
            if durable:
                flush(temporary)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
