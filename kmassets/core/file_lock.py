"""A lock on one file, which any user can take and which ends with its process."""

import errno
import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kmassets.core.errors import InputError

_POLL_SECONDS = 0.05
_BEAT_SECONDS = 2.0
_SILENT_SECONDS = 30.0
_NOTE_BYTES = 200
_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP}

if sys.platform == "win32":
    import msvcrt

    _FLAGS = 0

    def _set_lock(file: int, *, on: bool) -> None:
        os.lseek(file, _NOTE_BYTES, os.SEEK_SET)  # Past the note, since others cannot read a locked byte.
        msvcrt.locking(file, msvcrt.LK_NBLCK if on else msvcrt.LK_UNLCK, 1)
        os.lseek(file, 0, os.SEEK_SET)

else:
    import fcntl

    _FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK  # In /tmp, anyone can leave a link or a pipe under a lock's name.

    def _set_lock(file: int, *, on: bool) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if on else fcntl.LOCK_UN)


class LockTakenError(InputError):
    """Another job holds the lock."""

    def __init__(self, path: Path, holder: str, beat: int | None = None) -> None:
        super().__init__(path, f"it is held by {holder}", "Run again when that has ended")
        self.args = path, holder, beat
        self.path = path
        self.holder = holder
        """Such as ``process 4711 of ada on node3``."""
        self.beat = beat
        """On a disk without locks, a number that changes while the holder lives."""


@contextmanager
def file_lock(path: Path, *, wait: bool = True, guarding: str = "") -> Iterator[None]:
    """Hold the lock at ``path``, whose folder must exist. A file that cannot be opened raises ``OSError``.

    Without ``wait``, a taken lock raises ``LockTakenError``. A wait is logged once, with the name in ``guarding``.
    """
    with ExitStack() as held:
        said, beat, heard = False, None, time.monotonic()
        while True:
            try:
                held.enter_context(_taken(path))
                break
            except LockTakenError as taken:
                if not wait:
                    raise
                if not said:
                    logging.getLogger("kmassets").warning(
                        "Waiting for %s: %s holds it.", guarding or path, taken.holder
                    )
                    said = True
                if taken.beat is None or taken.beat != beat:
                    beat, heard = taken.beat, time.monotonic()
                elif time.monotonic() - heard > _SILENT_SECONDS:  # It may only be suspended, so it is not taken over.
                    cause = (
                        f"this disk has no file locks, and this file's holder, {taken.holder}, shows no sign of life"
                    )
                    raise InputError(taken.path, cause, "If that job has ended, delete this file") from None
            time.sleep(_POLL_SECONDS)
        yield


@contextmanager
def _taken(path: Path) -> Iterator[None]:
    with ExitStack() as held:
        file = _open(path)
        held.callback(os.close, file)
        try:
            _set_lock(file, on=True)
        except (BlockingIOError, PermissionError):
            raise LockTakenError(path, _holder(file)) from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:  # NFS locks only what is open for writing.
                code = errno.EACCES if error.errno == errno.EBADF else error.errno or errno.EIO
                raise OSError(code, os.strerror(code), path) from error
            held.enter_context(_marked(path.with_name(f"{path.name}.held")))
        else:
            held.callback(_set_lock, file, on=False)  # Closing would leave it held by a forked child.
            held.enter_context(_signed(file))
        yield


def _open(path: Path) -> int:
    with suppress(FileNotFoundError):  # Linux refuses O_CREAT on another user's file in a sticky folder.
        try:
            return os.open(path, os.O_RDWR | _FLAGS)
        except PermissionError:
            return os.open(path, os.O_RDONLY | _FLAGS)
    try:
        return _create(path)
    except FileExistsError:
        return _open(path)


def _create(path: Path) -> int:
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
    if sys.platform != "win32":
        with suppress(OSError):  # Some disks have no modes.
            os.fchmod(file, 0o666)  # Whatever the umask. The folder's rights decide who gets to it.
    return file


@contextmanager
def _signed(file: int) -> Iterator[None]:
    """Note the holder in the file, for those who wait. A lock holds without its note, as on a full disk."""
    user = os.environ.get("USER") or os.environ.get("USERNAME")
    note = f"process {os.getpid()}{f' of {user}' if user else ''} on {socket.gethostname()}\n"
    with suppress(OSError):
        os.write(file, note.encode(errors="replace")[:_NOTE_BYTES])
    try:
        yield
    finally:
        with suppress(OSError):
            os.ftruncate(file, 0)


def _holder(file: int) -> str:
    with suppress(OSError):
        os.lseek(file, 0, os.SEEK_SET)
        note = os.read(file, _NOTE_BYTES).decode(errors="replace").partition("\n")[0]
        if note and note.isprintable():
            return note
    return "another process"


@contextmanager
def _marked(marker: Path) -> Iterator[None]:
    """Lock on a disk without locks: the holder is whoever made the marker file, and touches it while it lives."""
    with ExitStack() as held:
        try:
            file = _create(marker)
        except FileExistsError:
            try:
                file = os.open(marker, os.O_RDONLY | _FLAGS)
            except FileNotFoundError:
                raise LockTakenError(marker, "another process") from None
            held.callback(os.close, file)
            raise LockTakenError(marker, _holder(file), os.fstat(file).st_mtime_ns) from None
        held.callback(marker.unlink, missing_ok=True)
        held.callback(os.close, file)
        held.enter_context(_signed(file))
        ended = threading.Event()

        def beat() -> None:
            while not ended.wait(_BEAT_SECONDS):
                with suppress(OSError):
                    os.utime(marker)

        threading.Thread(target=beat, daemon=True).start()
        held.callback(ended.set)
        yield
