"""Decode flac and other lossless files with libsndfile, which opens them sooner than FFmpeg and seeks exactly."""

import os
import re
from contextlib import ExitStack, suppress

import soundfile

from kmassets.frontends.decoding.parts import Part, is_placeholder
from kmassets.frontends.decoding.recording import Blocks, Facts
from kmassets.frontends.decoding.source import Source

_OVERSTATED_SIZE = re.compile(r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
_UNKNOWN_LENGTH = 2**62  # A flac written to a pipe states none.
_COUNTING_SAMPLES = 2**16


class _Sound(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Stop soundfile from seeking after every read, which is slow in flac."""
        return False


class SndfileRecording:
    """A recording of one part. Making one raises ``soundfile.SoundFileError`` if it is FFmpeg's to decode."""

    def __init__(self, source: Source, part: Part) -> None:
        self._source, self._part = source, part
        with ExitStack() as cleanup:
            self._sound = sound = cleanup.enter_context(self._open(cleanup))
            subtype: str = sound.subtype
            if subtype.startswith("MPEG"):
                raise soundfile.SoundFileError
            self.close = cleanup.pop_all().close
        self.sample_rate: int = sound.samplerate
        self.channels: int = sound.channels
        self.is_bounded = subtype.startswith("PCM")
        self._length: int | None = sound.frames if sound.frames < _UNKNOWN_LENGTH else None
        self.can_seek = bool(self._length is not None and soundfile.SoundFile.seekable(sound))

    def _open(self, cleanup: ExitStack) -> _Sound:
        path, part = self._source.path, self._part
        if part.format is None:
            with self._source.open(part.start) as file:
                if re.match(rb"ID3|\xff[\xe0-\xff]", file.read(3)):  # libsndfile's mp3 decoder prints its complaints.
                    raise soundfile.SoundFileError
        if part.format == "flac" and part.stop < self._source.size:
            return _Sound(cleanup.enter_context(self._source.open(part.start, part.stop)))
        # Given such a name, libsndfile goes by it and not by the content.
        if path is None or part.start or path.lower().endswith((".raw", ".mp3")):
            return _Sound(cleanup.enter_context(self._source.open(part.start)))
        return _Sound(path if os.name == "nt" else os.fsencode(path))  # A name need not be valid text.

    def check(self) -> Facts:
        """Refuse a truncated file. Nothing can be read afterwards."""
        if self._length is None:
            counted = sum(len(block) for block, _ in self.blocks(0, None, _COUNTING_SAMPLES))
            return Facts(counted, revised=False, plain=False)
        if self._is_cut_short(self._length):
            raise self._source.truncated()
        return Facts(self._length, revised=False, plain=True)

    def _is_cut_short(self, length: int) -> bool:
        if self._part.format == "wav":  # Finding its end has told.
            return False
        if self._sound.format == "FLAC":
            with suppress(soundfile.SoundFileError):
                self._sound.seek(length - 1)
                return len(self._sound.read(1, "float32")) == 0
            return True
        if self._sound.format == "NIST":
            with self._source.open() as file:
                stated = re.search(rb"sample_count -i (\d{1,19})", file.read(4096))
            return stated is not None and int(stated[1]) > length
        return any(
            int(stated) > int(found) + 1  # The byte that pads a chunk to an even size is often left out.
            and not is_placeholder(int(stated))
            for stated, found in _OVERSTATED_SIZE.findall(self._sound.extra_info)
        )

    def blocks(self, start: int, stop: int | None, size: int) -> Blocks:
        """The samples ``start`` to ``stop``, ``size`` at a time."""
        if self._length is not None:
            stop = self._length if stop is None else min(stop, self._length)
        try:
            if start and (stop is None or start < stop):
                self._sound.seek(start)
            while (wanted := size if stop is None else min(size, stop - start)) > 0:
                samples = self._sound.read(wanted, "float32", always_2d=True)
                if len(samples) < wanted and self._length is not None:
                    raise self._source.truncated()
                if not len(samples):
                    return
                start += len(samples)
                yield samples, self.sample_rate
        except soundfile.LibsndfileError as error:
            raise self._source.damaged(error.error_string.removeprefix("Error : ")) from error
