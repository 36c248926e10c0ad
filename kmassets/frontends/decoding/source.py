"""The bytes of a recording: a whole file, a range of an archive, a row of a table, or bytes in memory."""

import io
import os
import stat
from typing import Any, BinaryIO

import xxhash

from kmassets.core import files, locators
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.frontends.decoding import rows

_COPY_AGAIN = "Copy it again or remove it"


class ByteRange(io.RawIOBase):
    """A part of an open file, as a file of its own."""

    name = ""

    def __init__(self, file: BinaryIO, offset: int, size: int) -> None:
        self._file, self._offset, self.size, self._position = file, offset, size, 0

    def readable(self) -> bool:
        """Say that the range can be read."""
        return True

    def seekable(self) -> bool:
        """Say that the range can be entered anywhere."""
        return True

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        """Move within the range."""
        self._position = max(0, position + (0, self._position, self.size)[whence])
        return self._position

    def at(self, position: int, count: int) -> bytes:
        """Up to ``count`` bytes from ``position``."""
        if position >= self.size:
            return b""
        self._file.seek(self._offset + position)
        return self._file.read(min(count, self.size - position))

    def read(self, count: int = -1) -> bytes:
        """The next bytes."""
        data = self.at(self._position, self.size if count < 0 else count)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:  # noqa: ANN401
        """Read the next bytes into a buffer, as libsndfile asks."""
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        """Close the range and the file beneath it."""
        self._file.close()
        super().close()


class Source:
    """Where an utterance's recording lies. It holds nothing open, and equals another of the same unchanged bytes."""

    def __init__(self, utterance: Utterance) -> None:
        self._path, locator, self._content = utterance.path, utterance.locator, utterance.content
        self.conversion = locators.conversion_of(locator) if locator else None
        place = "" if self.conversion else locator
        self.where = f"{self._path}:{locators.member_of(place) or place}" if place else self._path
        self.path = None if place or self._content is not None or files.address_of(self._path) else self._path
        """The file, if the recording is all of it and it is on a disk."""
        if self._content is not None:
            version: tuple[int, ...] = (xxhash.xxh3_128_intdigest(self._content),)
        else:
            version = self._version()
            if place and (row := locators.row_of(place)):
                self._content = self._row(version, row)
        self.in_memory = self._content is not None
        """Whether it holds the bytes themselves, so that nothing may remember it."""
        self._offset, self.size = self._range(place, version[0]) if self._content is None else (0, len(self._content))
        if not self.size:
            remedy = "Give the content of an audio file" if utterance.content is not None else _COPY_AGAIN
            raise InputError(self.where, "it has no bytes", remedy)
        self._identity = (self._path, locator, *version)

    def _version(self) -> tuple[int, ...]:
        """The file's size, and other numbers that change when it does."""
        try:
            status = files.stat(self._path)
        except (OSError, ValueError) as error:
            raise self._unreadable(error) from error
        if not stat.S_ISREG(status.st_mode):
            raise InputError(self.where, "this is not a regular file", "Name an audio file")
        if status.st_size == 0:
            raise InputError(self.where, "the file is empty", _COPY_AGAIN)
        return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns

    def _row(self, version: tuple[int, ...], row: locators.Row) -> bytes:
        try:
            return rows.read_row(self._path, version, row)
        except OSError as error:
            raise self._unreadable(error) from error
        except ValueError as error:
            raise self.damaged(str(error)) from error

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def _range(self, locator: str, size: int) -> tuple[int, int]:
        found = locators.bytes_of(locator) if locator else (0, size)
        if found is None or sum(found) > size:
            if locators.member_of(locator):  # We found the range, so the archive has been cut since.
                raise self.truncated()
            cause = f"this is not a range within the archive's {size} bytes"
            raise InputError(self.where, cause, "Write archive.zip:offset:length, in bytes")
        return found

    def open(self, start: int = 0, stop: int | None = None) -> ByteRange:
        """The recording's bytes from ``start`` to ``stop``."""
        return ByteRange(self._holder(), self._offset + start, (self.size if stop is None else stop) - start)

    def _holder(self) -> BinaryIO:
        if self._content is not None:
            return io.BytesIO(self._content)
        try:
            return files.open_file(self._path)
        except OSError as error:
            raise self._unreadable(error) from error

    def _unreadable(self, error: Exception) -> InputError:
        reason = getattr(error, "strerror", None) or str(error)
        remedy = "Check the path and its permissions; --root says where a list's paths start"
        return InputError(self.where, f"the file cannot be opened ({reason})", remedy)

    def truncated(self) -> InputError:
        """The error for a file that ends too soon."""
        return InputError(self.where, "the file is truncated", _COPY_AGAIN)

    def damaged(self, detail: str) -> InputError:
        """The error for a file of which some audio cannot be decoded."""
        return InputError(self.where, f"the file is truncated or damaged ({detail.strip().rstrip('.!')})", _COPY_AGAIN)
