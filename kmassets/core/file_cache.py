"""What was found out by reading large files, kept in the working folder until those files change."""

import hashlib
import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from kmassets.core import files
from kmassets.core.addresses import work_folder
from kmassets.core.copies import writing
from kmassets.core.errors import KmassetsError

T = TypeVar("T")
KEPT_FROM_BYTES = 2**24
"""Smaller files on a disk are read again, which is about as quick."""


def recalled(paths: Sequence[files.Name], question: object, find: Callable[[], T], kind: type[T]) -> T:
    """Call ``find``, unless its answer to this ``question`` is kept from when the files were last as they are now.

    The ``repr`` of the question must change whenever the same files would give another answer.
    """
    import msgspec  # Deferred: ``core`` imports with numpy alone.

    statuses = list(map(files.stat, paths))
    if sum(own.st_size for own in statuses) < KEPT_FROM_BYTES and not any(map(files.address_of, paths)):
        return find()
    state = repr([question, *((own.st_size, own.st_ino, own.st_mtime_ns, own.st_ctime_ns) for own in statuses)])
    kept = work_folder() / "indexes" / hashlib.sha256(os.fsencode(paths[0])).hexdigest()[:32]
    with suppress(OSError, zlib.error, msgspec.DecodeError):
        made_at, answer = msgspec.msgpack.decode(zlib.decompress(kept.read_bytes()), type=tuple[str, msgspec.Raw])
        if made_at == state:
            return msgspec.msgpack.decode(answer, type=kind)
    found = find()
    # It only saves time, so a folder that cannot be written, or a name that is not text, stops nothing.
    with suppress(OSError, KmassetsError, UnicodeEncodeError), writing(kept) as temporary:
        temporary.write_bytes(zlib.compress(msgspec.msgpack.encode((state, found)), 1))
    return found
