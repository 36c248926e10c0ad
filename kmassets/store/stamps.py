"""Whether a file has changed: by what the file system says of it, or failing that by its hash."""

import json
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import xxhash

from kmassets.core import files

_HASHED_AT_ONCE = 2**20
_MOST_REMEMBERED = 4096


class Stamp(NamedTuple):
    """What identifies a file's content at one moment. The size is -1 if it could not be found."""

    size: int
    modified: int
    changed: int = 0
    """With the inode, it tells apart files of one size and time. Both are 0 for our outputs, which get renamed."""
    inode: int = 0
    digest: str | None = None

    def fits(self, now: "Stamp") -> bool:
        """Whether nothing has touched the file since. Moving the folder that holds it is no touch."""
        return self[:4] == now[:4] if self.inode else self[:2] == now[:2]


Digests = Callable[[Sequence[str]], list[str | None]]
"""The hash of each file, or None where it cannot be had."""

_ABSENT, _UNSETTLED = Stamp(-1, 0, digest="absent"), Stamp(-2, 0)
_large_files: dict[Stamp, str] = {}


def look_at(path: str | os.PathLike[str] | int) -> Stamp:
    """The stamp of a file or of an open descriptor, without a digest."""
    try:
        status = os.fstat(path) if isinstance(path, int) else files.stat(path)
    except (OSError, ValueError):
        return _ABSENT
    # Tables hold 64-bit integers, and a file's time may be set to any year.
    return Stamp(status.st_size, status.st_mtime_ns % 2**63, status.st_ctime_ns, status.st_ino % 2**63)


def hash_file(path: str | os.PathLike[str], stopped: Callable[[], bool] = bool) -> str | None:
    """The hash of a file, or None if it is unreadable or ``stopped`` says so. A large one is read only once."""
    stamp, digest = look_at(path), xxhash.xxh3_128()
    if files.address_of(path):  # The store has a name for the content, so nothing is downloaded.
        return f"version {stamp.inode:x}" if stamp.inode else None
    if stamp in _large_files:
        return _large_files[stamp]
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            for start in range(0, stamp.size, _HASHED_AT_ONCE):
                if stopped():
                    return None
                digest.update(file.read(min(_HASHED_AT_ONCE, stamp.size - start)))
    except (OSError, ValueError):
        return None
    if stamp.size > _HASHED_AT_ONCE and stamp.inode:
        if len(_large_files) > _MOST_REMEMBERED:
            _large_files.clear()
        _large_files[stamp] = digest.hexdigest()
    return digest.hexdigest()


def hash_files(paths: Sequence[str], stopped: Callable[[], bool] = bool) -> list[str | None]:
    """The hash of each file, or None where it cannot be had."""
    return [None if stopped() else hash_file(path, stopped) for path in paths]


def holds(path: str | os.PathLike[str], stamp: Stamp) -> bool:
    """Whether the file has the content that it was stamped with. It is hashed only if nothing cheaper decides."""
    now = look_at(path)
    return stamp.fits(now) or (stamp.size == now.size and stamp.digest is not None and hash_file(path) == stamp.digest)


class InputFiles:
    """The stamps of a task's input files, taken before any work reads them.

    :param known: stamps with digests, by path, which spare hashing the files that they still fit.
    """

    def __init__(self, paths: Iterable[str], known: Mapping[str, Stamp] = {}) -> None:
        self.stamps = {path: look_at(path) for path in paths}
        self.hash_files: Digests = hash_files
        self._hashing = threading.Lock()  # The work and the thread beside it would both read the same files.
        for path in self.stamps.keys() & known.keys():
            if known[path].fits(self.stamps[path]):
                self._learn(path, known[path].digest)

    def _learn(self, path: str, digest: str | None) -> None:
        self.stamps[path] = Stamp(*self.stamps[path][:4], digest)

    def recall(self, earlier: Iterable[Stamp]) -> None:
        """Take over the digests of files that are untouched since, wherever they now stand in the list."""
        digests = {stamp[:4]: stamp.digest for stamp in earlier if stamp.digest and stamp.inode}
        for path, stamp in self.stamps.items():
            if not stamp.digest and stamp[:4] in digests:
                self._learn(path, digests[stamp[:4]])

    def change_since(self, earlier: Sequence[Stamp]) -> str | None:
        """The first difference from the same list of files at an earlier time. Paths play no part in it."""
        if len(earlier) != len(self.stamps):
            return f"it has {len(self.stamps):,} input files, not {len(earlier):,}"
        for (path, now), before in zip(self.stamps.items(), earlier, strict=True):
            if before.fits(now):
                self._learn(path, before.digest or now.digest)
            elif before.size != now.size or not before.digest or self.digests([path]) != [before.digest]:
                return f"{path} changed"
        return None

    def digests(self, paths: Sequence[str]) -> list[str | None]:
        """The hash of each of these files, or None for one that is unreadable or was touched since it was stamped."""
        with self._hashing:
            unknown = [path for path in dict.fromkeys(paths) if not self.stamps[path].digest]
            for path, digest in zip(unknown, self.hash_files(unknown) if unknown else (), strict=True):
                if digest:
                    self._learn(path, digest)
        return [self.stamps[path].digest if self._untouched(path) else None for path in paths]

    def settled(self) -> list[Stamp]:
        """The stamps to record after the work. One that no file fits stands for a file that was touched meanwhile."""
        return [stamp if self._untouched(path) else _UNSETTLED for path, stamp in self.stamps.items()]

    def _untouched(self, path: str) -> bool:
        return self.stamps[path].fits(look_at(path))


def digest_of(value: object) -> str:
    """A short name for any JSON value, or for bytes."""
    data = value if isinstance(value, bytes | memoryview) else json.dumps(value, sort_keys=True).encode()
    return xxhash.xxh3_128_hexdigest(data)[:24]
