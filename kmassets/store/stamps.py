"""Whether a file has changed: by its size and modification time, or failing that its hash."""

import json
import mmap
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

import xxhash

_HASHED_AT_ONCE = 2**24


class Stamp(NamedTuple):
    """A file at one moment. The size is -1 if it could not be found."""

    path: str
    size: int
    modified: int
    digest: str | None = None


# Every receipt that is read adds to this, so that a file is hashed once in its life rather than once a stage.
_digests: dict[tuple[str, int, int], str] = {}


def remember(stamps: Iterable[Stamp]) -> None:
    """Trust these digests for as long as their files keep their size and time."""
    _digests.update((stamp[:3], stamp.digest) for stamp in stamps if stamp.digest)


def look_at(path: str) -> Stamp:
    """The file's stamp, with its digest only if that is already known."""
    try:
        status = os.stat(path)  # noqa: PTH116  pathlib takes longer than the call, and there may be millions.
    except (OSError, ValueError):
        return Stamp(path, -1, 0, "absent")
    key = path, status.st_size, status.st_mtime_ns
    return Stamp(*key, _digests.get(key))


def hashed(stamp: Stamp, stopped: Callable[[], bool] = bool) -> Stamp:
    """The stamp with its digest. It stays without one if the file is unreadable or no longer the one stamped."""
    if stamp.digest or (known := _digests.get(stamp[:3])):
        return stamp if stamp.digest else stamp._replace(digest=known)
    digest = xxhash.xxh3_128()
    try:
        with open(stamp.path, "rb") as file:  # noqa: PTH123
            for start in range(0, stamp.size, _HASHED_AT_ONCE):
                size = min(_HASHED_AT_ONCE, stamp.size - start)
                with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ, offset=start) as part:
                    digest.update(part)  # type: ignore[arg-type,unused-ignore]
                if stopped():
                    return stamp
    except (OSError, ValueError):
        return stamp
    if look_at(stamp.path)[:3] != stamp[:3]:
        return stamp
    _digests[stamp[:3]] = digest.hexdigest()
    return stamp._replace(digest=digest.hexdigest())


def same_content(before: Stamp, now: Stamp) -> bool:
    """Whether ``now`` holds what ``before`` did. It is hashed only if nothing cheaper decides."""
    if before[:3] == now[:3]:
        return True
    return before.size == now.size and before.digest is not None and hashed(now).digest == before.digest


def digest_of(value: object) -> str:
    """A short name for any JSON value, or for bytes."""
    data = value if isinstance(value, bytes | memoryview) else json.dumps(value, sort_keys=True).encode()
    return xxhash.xxh3_128_hexdigest(data)[:24]
