"""Copies of objects in the working folder, each with a note of the version that it was last the same as."""

import errno
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from kmassets.core import objects
from kmassets.core.addresses import address_behind, address_of, work_folder, working_path
from kmassets.core.objects import Status, StorageError

_FETCHED_AT_ONCE = 2**25
in_use: set[Path] = set()
"""The copies that work under way started from. If one is missing, that work has deleted it."""


class Note(NamedTuple):
    """An object's version, and the size and time that its copy had when the two were the same."""

    version: int
    size: int
    modified: int

    @classmethod
    def of(cls, status: Status, copy: Path) -> "Note":
        """Make the note of a copy that has the object's content now."""
        own = copy.stat()
        return cls(status.version, own.st_size, own.st_mtime_ns)


def note_of(address: str) -> Note | None:
    """Read an object's note. None if it has been neither fetched nor published from here."""
    with suppress(OSError, ValueError, TypeError):
        return Note(*json.loads(working_path(address, "notes").read_bytes()))
    return None


def note(address: str, status: Status | None) -> None:
    """Record that the copy is that version of the object, or with None, that there is no object."""
    if status is None:
        working_path(address, "notes").unlink(missing_ok=True)
        return
    with writing(working_path(address, "notes")) as temporary:
        temporary.write_text(json.dumps(Note.of(status, working_path(address))), encoding="ascii")


def is_copy(address: str, status: Status | None) -> bool:
    """Whether the copy is that version of the object, and untouched since."""
    copy = working_path(address)
    return status is not None and copy.is_file() and note_of(address) == Note.of(status, copy)


def parts_of(address: str, status: Status) -> Iterator[bytes]:
    """Fetch all of an object in parts, so that a dropped connection costs only one."""
    for start in range(0, status.st_size, _FETCHED_AT_ONCE):
        yield objects.fetch(address, status, start, min(start + _FETCHED_AT_ONCE, status.st_size))


def download(address: str, status: Status) -> Path:
    """Fetch an object to its place in the working folder, whole or not at all."""
    with writing(working_path(address)) as temporary, temporary.open("wb") as file:
        file.writelines(parts_of(address, status))
    note(address, status)
    return working_path(address)


def on_disk(path: Path) -> Path:
    """The path itself, or an up-to-date copy of the object at that address."""
    if not (address := address_of(path)):
        return path
    status = objects.stat(address)
    if status == objects.FOLDER:
        raise IsADirectoryError(errno.EISDIR, "It is a prefix, not an object", address)
    return working_path(address) if is_copy(address, status) else download(address, status)


def brought(path: Path) -> Path:
    """The path of an output, made to show what is at its address, if it stands for one.

    Work that is not yet published stays for as long as the object stays as it was.
    """
    if not (address := address_behind(path)):
        return path
    status, known = objects.file_at(address), note_of(address)
    if known and known.version != (status and status.version):  # Another process may just have published it.
        status = objects.look(address)
    if status and not (known and known.version == status.version and (path in in_use or path.exists())):
        download(address, status)
    elif known and not status:
        path.unlink(missing_ok=True)
        note(address, None)
    return path


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """A temporary file in the working folder, which becomes ``path`` once it is whole."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        temporary.replace(path)
    except OSError as error:
        if address_of(str(error.filename)):
            raise
        remedy = "Free some space there, or name another folder with KMASSETS_WORK"
        raise StorageError(f"{work_folder()}: a copy cannot be written ({error.strerror}). {remedy}.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()
