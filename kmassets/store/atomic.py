"""Files that appear whole or not at all."""

import errno
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kmassets.core import files
from kmassets.core.errors import InputError

PRIVATE = ".kmassets"
"""The hidden folder beside outputs, for receipts, locks and unfinished work."""
_ADDRESS = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:")  # What Path leaves of "s3://". A drive has one letter.


def absolute(path: Path) -> Path:
    """The absolute path of an output. Links keep their names, and an address such as ``s3://bucket`` is refused."""
    if path.parts and _ADDRESS.fullmatch(path.parts[0]):
        address = f"{path.parts[0]}//{'/'.join(path.parts[1:])}"
        raise InputError(address, "is an address that this cannot write to", "Write to a folder, then copy it there")
    return files.absolute(path)


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Make a folder, and turn a failure to write there into a message."""
    try:
        absolute(folder).mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        full = error.errno in {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
        remedy = "Free some space and run again: finished work is kept" if full else "Check the path and its rights"
        shown = Path(os.fsdecode(error.filename)) if isinstance(error.filename, str | bytes | Path) else folder
        if PRIVATE in shown.parts:
            shown = Path(*shown.parts[: shown.parts.index(PRIVATE)])
        if isinstance(error, FileExistsError | NotADirectoryError):
            for path in filter(Path.is_file, (shown, *shown.parents)):
                raise InputError(path, "is a file, and a folder is needed here", "Name another output") from error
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


@contextmanager
def making_folder(path: Path) -> Iterator[Path]:
    """Yield a hidden folder, which becomes ``path`` if the block succeeds. The caller must hold a lock."""
    unfinished = path.parent / PRIVATE / "unfinished"
    shutil.rmtree(unfinished, ignore_errors=True)
    with writing_in(unfinished):
        yield unfinished
        unfinished.rename(path)


def remove_folder(path: Path) -> None:
    """Delete a folder. It is renamed first, so that half a folder never looks like a whole one."""
    leaving = path.parent / PRIVATE / "leaving"
    with writing_in(leaving.parent):
        shutil.rmtree(leaving, ignore_errors=True)
        path.rename(leaving)
        shutil.rmtree(leaving)
