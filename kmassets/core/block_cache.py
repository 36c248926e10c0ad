"""The blocks of objects that were fetched last: a few in memory and, during a job, many more on disk.

A job reads its audio more than once: to list a container's members, to check them, and to decode them.
"""

import shutil
import tempfile
import threading
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress

from kmassets.core.addresses import work_folder

MEMORY_BYTES, _MEMORY_BLOCKS = 2**26, 1024
DISK_BYTES, _DISK_BLOCKS = 2**34, 2**17  # The second bounds the memory that their keys take.
_FREE_SHARE = 0.1  # Of the disk, since other jobs and the outputs need it too.
_FILES = 8  # When the room is used up, the oldest of so many files goes.


class _File:
    """Some blocks in a file without a name, which the system removes even if the process is killed."""

    def __init__(self) -> None:
        (folder := work_folder()).mkdir(parents=True, exist_ok=True)
        self.room = min(DISK_BYTES, int(_FREE_SHARE * shutil.disk_usage(folder).free)) // _FILES
        self.places: dict[Hashable, tuple[int, int]] = {}
        self.stream, self._end = tempfile.TemporaryFile(dir=folder), 0  # noqa: SIM115

    def has_room(self, data: bytes) -> bool:
        return self._end + len(data) <= self.room and len(self.places) < _DISK_BLOCKS // _FILES

    def write(self, key: Hashable, data: bytes) -> None:
        self.stream.seek(self._end)
        self.stream.write(data)
        self.stream.flush()
        self.places[key], self._end = (self._end, len(data)), self._end + len(data)

    def read(self, key: Hashable) -> bytes:
        start, size = self.places[key]
        self.stream.seek(start)
        return self.stream.read(size)

    def close(self) -> None:
        with suppress(OSError):  # It tries again to write what a full disk refused.
            self.stream.close()


class BlockCache:
    """Blocks by a key that names their content, for any number of threads. A disk that fails only costs downloads."""

    def __init__(self) -> None:
        self._lock, self._jobs = threading.Lock(), 0
        self._memory: OrderedDict[Hashable, bytes] = OrderedDict()
        self._files: deque[_File] = deque()

    def get(self, key: Hashable) -> bytes | None:
        """The block, if it is still kept."""
        with self._lock, suppress(OSError):
            return self._memory.get(key) or next((own.read(key) for own in self._files if key in own.places), None)
        return None

    def put(self, key: Hashable, data: bytes) -> None:
        """Keep a block as the one that was used last."""
        with self._lock:
            self._memory[key] = data
            self._memory.move_to_end(key)
            while len(self._memory) > _MEMORY_BLOCKS or sum(map(len, self._memory.values())) > MEMORY_BYTES:
                oldest = self._memory.popitem(last=False)
                if self._jobs:
                    with suppress(OSError):
                        self._spill(*oldest)

    def clear(self) -> None:
        """Drop the blocks in memory."""
        with self._lock:
            self._memory.clear()

    @contextmanager
    def using_disk(self) -> Iterator[None]:
        """Move blocks to disk rather than drop them, until the last job that asked for this has ended."""
        with self._lock:
            self._jobs += 1
        try:
            yield
        finally:
            with self._lock:
                self._jobs -= 1
                while self._files and not self._jobs:
                    self._files.pop().close()

    def _spill(self, key: Hashable, data: bytes) -> None:
        if any(key in own.places for own in self._files):
            return
        if not (self._files and self._files[-1].has_room(data)):
            if len(self._files) == _FILES:
                self._files.popleft().close()
            self._files.append(_File())
        if self._files[-1].has_room(data):
            self._files[-1].write(key, data)
