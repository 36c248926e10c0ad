"""Locks on output folders, which any user who may write there can take."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kmassets.core.file_lock import file_lock
from kmassets.store.atomic import PRIVATE, writing_in


@contextmanager
def locked(folder: Path, name: str, *, wait: bool = True) -> Iterator[None]:
    """Hold the named lock of an output folder. Without ``wait``, a taken one raises ``InputError``."""
    with writing_in(folder):
        locks = private_folder(folder, "locks")
        with file_lock(locks / f"{name}.lock", wait=wait, guarding=f"{name} in {folder}"):
            yield


def private_folder(folder: Path, name: str) -> Path:
    """Make ``folder/.kmassets/name``, open to the same users as ``folder``, whatever the umask of the first."""
    wanted = folder.stat()
    for path in (folder / PRIVATE, folder / PRIVATE / name):
        path.mkdir(exist_ok=True)
        found = path.stat()
        if sys.platform != "win32" and (wanted.st_mode & ~found.st_mode & 0o077 or wanted.st_gid != found.st_gid):
            mode = stat.S_IMODE(found.st_mode | wanted.st_mode)
            try:
                os.chown(path, -1, wanted.st_gid)
            except OSError:  # Another group than the folder's gets only what everyone has.
                mode = mode & ~0o070 | found.st_mode & 0o070 | (mode & 0o007) << 3
            with suppress(OSError):  # Only its owner may, and some disks have no modes.
                path.chmod(mode)
    return path
