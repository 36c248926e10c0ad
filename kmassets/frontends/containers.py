"""Open an audio file with libsndfile, and tell whether it was cut short, which libsndfile mostly keeps quiet about."""

import io
import os
import re
import stat
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import soundfile

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError

_HEAD_BYTES = 4096
_OVERSTATED_SIZE = re.compile(r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
# What programs that write to a pipe put in place of a length: close to 2**31, 2**32 or 2**63.
_PLACEHOLDER_SIZES = (range(0x7F00_0000, 0x8000_1000), range(0xFFFF_0000, 0x1_0000_1000), range(2**62, 2**64))
_MP3_SLACK = 4 * 1152  # Encoders disagree on whether the padding frames count.


class Sound(soundfile.SoundFile):  # type: ignore[misc]
    """A sound file that is read straight through."""

    def seekable(self) -> bool:
        """Stop soundfile from seeking after every read, which is slow in flac and changes the samples of mp3."""
        return False

    @property
    def can_seek(self) -> bool:
        """Whether ``seek`` works."""
        return bool(super().seekable())


class _ByteRange(io.RawIOBase):
    """A part of an open file, as a file of its own."""

    def __init__(self, file: BinaryIO, offset: int, length: int) -> None:
        self._file, self._offset, self._length, self._position = file, offset, length, 0

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, position + (0, self._position, self._length)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:  # noqa: ANN401
        self._file.seek(self._offset + min(self._position, self._length))
        data = self._file.read(max(0, min(len(buffer), self._length - self._position)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class Container:
    """The bytes of one recording, a whole file or a member of an archive, and their decoder ``sound``."""

    def __init__(self, utterance: Utterance, cleanup: ExitStack) -> None:
        self.where = f"{utterance.path}:{utterance.locator}" if utterance.locator else utterance.path
        self._path, self._cleanup = utterance.path, cleanup
        self._offset, self._length = self._locate(utterance.locator)
        path = self._path if os.name == "nt" else os.fsencode(self._path)  # A name need not be valid text.
        try:
            self.sound = cleanup.enter_context(Sound(self._bytes_from(0) if utterance.locator else path))
        except (soundfile.SoundFileError, TypeError) as error:  # TypeError is soundfile's answer to the suffix .raw.
            self._bytes_from(0)  # If the cause is a permission, this says so.
            raise InputError(
                self.where, "this is not audio in a format that libsndfile reads", "Convert it to wav or flac"
            ) from error
        if self.sound.frames == 0 and self.sound.format in {"WAV", "WAVEX"}:
            self._reopen_unsized_wav()

    def _locate(self, locator: str) -> tuple[int, int]:
        try:
            status = os.stat(self._path)  # noqa: PTH116  Path objects cost as much as the call.
        except (OSError, ValueError) as error:
            raise self._unreadable(error) from error
        if not stat.S_ISREG(status.st_mode):
            raise InputError(self.where, "this is not a regular file", "Name an audio file")
        if status.st_size == 0:
            raise InputError(self.where, "the file is empty", "Copy it again or remove it")
        if not locator:
            return 0, status.st_size
        numbers = re.fullmatch(r"([0-9]{1,19}):([0-9]{1,19})", locator)
        if numbers is None or int(numbers[1]) + int(numbers[2]) > status.st_size:
            cause = f"this is not a range within the archive's {status.st_size} bytes"
            raise InputError(self.where, cause, "Write archive.zip:offset:length, in bytes")
        return int(numbers[1]), int(numbers[2])

    def _unreadable(self, error: Exception) -> InputError:
        reason = getattr(error, "strerror", None) or str(error)
        return InputError(
            self.where,
            f"the file cannot be opened ({reason})",
            "Check the path and its permissions; --root says where a list's paths start",
        )

    def _bytes_from(self, start: int) -> _ByteRange:
        try:
            file = self._cleanup.enter_context(Path(self._path).open("rb"))  # noqa: SIM115
        except OSError as error:
            raise self._unreadable(error) from error
        return _ByteRange(file, self._offset + start, self._length - start)

    def _head(self, start: int = 0) -> bytes:
        return self._bytes_from(start).read(_HEAD_BYTES) or b""

    def _reopen_unsized_wav(self) -> None:
        """Read the samples behind a header that was written before them and never corrected."""
        head, sound = self._head(), self.sound
        start = head.find(b"data\0\0\0\0") + 8
        if 8 < start < self._length and int.from_bytes(head[4:8], "little") + 8 != self._length:
            try:
                raw = Sound(
                    self._bytes_from(start), "r", sound.samplerate, sound.channels, sound.subtype, "LITTLE", "RAW"
                )
            except soundfile.SoundFileError as error:
                raise InputError(self.where, "the header gives no length", "Convert it to PCM wav or flac") from error
            self.sound = self._cleanup.enter_context(raw)

    def is_cut_short(self) -> bool:
        """Whether the file ends before its header says. This moves the read position."""
        sound = self.sound
        match sound.format:
            case "FLAC":
                return sound.frames < 2**62 and not self._decodes_at(sound.frames - 1)
            case "MP3":
                return self._mp3_states_length() and not self._decodes_at(max(0, sound.frames - _MP3_SLACK))
            case "OGG":
                return "Last page lacks an end-of-stream bit" in sound.extra_info
            case "NIST":
                stated = re.search(rb"sample_count -i (\d{1,19})", self._head())
                return stated is not None and int(stated[1]) > sound.frames
        return any(
            int(stated) > int(found) + 1  # The byte that pads a chunk to an even size is often left out.
            and not any(int(stated) in sizes for sizes in _PLACEHOLDER_SIZES)
            for stated, found in _OVERSTATED_SIZE.findall(sound.extra_info)
        )

    def _decodes_at(self, sample: int) -> bool:
        try:
            self.sound.seek(sample)
            return len(self.sound.read(1, np.float32)) == 1
        except soundfile.SoundFileError:
            return False

    def _mp3_states_length(self) -> bool:
        """Without a Xing or Info frame, the length of an mp3 is only a guess from its size."""
        head = self._head()
        if head.startswith(b"ID3"):
            head = self._head(10 + sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:10]))))
        return b"Xing" in head[:48] or b"Info" in head[:48]
