"""Compressed content, which may not unpack to vastly more than the file that holds it."""

import io
import zipfile
from typing import IO, Any

SPARE_BYTES = 2**26
MAX_RATIO = 100  # Centroids hardly shrink at all; a model's `labels_` do, but seldom to under a tenth.


def _check(unpacked: int, packed: int) -> None:
    if unpacked > SPARE_BYTES + MAX_RATIO * packed:
        raise ValueError(f"it unpacks to more than {MAX_RATIO} times its size, so save it uncompressed")


class _Counted(io.RawIOBase):
    def __init__(self, stream: IO[bytes], packed: int) -> None:
        self._stream, self._packed, self._unpacked = stream, packed, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:  # noqa: ANN401  The buffer protocol has no type before Python 3.12.
        data = self._stream.read(len(buffer))
        self._unpacked += len(data)
        _check(self._unpacked, self._packed)
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._stream.close()
        super().close()


def capped(stream: IO[bytes], packed: int) -> IO[bytes]:
    """A decompressing stream that raises ``ValueError`` once it has given too much for its ``packed`` bytes."""
    return io.BufferedReader(_Counted(stream, packed))


def open_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """Open a member of a zip that numpy or torch could have written."""
    info = archive.getinfo(name)
    if info.compress_type not in {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:  # zipfile unpacks the rest unbounded.
        raise ValueError("its zip has a compression that neither numpy nor torch uses")
    _check(info.file_size, min(info.compress_size, archive.start_dir))  # The members end where the directory starts.
    return archive.open(info)
