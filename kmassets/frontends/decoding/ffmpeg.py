"""Decode compressed audio, and the audio of any container, with FFmpeg's libraries."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import PurePath
from typing import Any

import av
import av.logging
import numpy as np
import soundfile

from kmassets.core.arrays import Float32s
from kmassets.core.errors import InputError
from kmassets.frontends.decoding import amr, mpeg
from kmassets.frontends.decoding.parts import Part, parts_of
from kmassets.frontends.decoding.recording import Blocks, Facts
from kmassets.frontends.decoding.source import Source
from kmassets.frontends.decoding.tags import after_tags

# With no protocol allowed, a playlist cannot make FFmpeg open another file or an address.
_OPTIONS = {"protocol_whitelist": "none"}
_HEADERLESS = {".g722", ".g729", ".sln"}  # Telephony formats whose suffix alone gives their coding and rate.
_OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
_BLOCK_VALUES = 2**17
_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
# Formats whose header can be trusted to give the duration, to within these seconds, and whose loss FFmpeg keeps quiet.
_DURATION_SLACK = {"ape": 0.01, "asf": 0.5, "tak": 0.01, "tta": 0.01, "wv": 0.01}


class _Reader:
    """One part's audio stream, for one pass."""

    def __init__(self, source: Source, part: Part) -> None:
        self._source, self._part = source, part
        # FFmpeg passes over most damage with only a line in its log, which PyAV drops unless asked for it.
        av.logging.set_level(max(av.logging.get_level() or 0, av.logging.ERROR))
        av.logging.set_skip_repeated(False)
        with ExitStack() as cleanup:
            file = cleanup.enter_context(source.open(part.start, part.stop))
            if (suffix := PurePath(source.where).suffix.lower()) in _HEADERLESS:
                file.name = suffix
            options = _OPTIONS | ({"ignore_length": "1"} if part.format == "wav" else {})
            try:
                with av.logging.Capture() as log:
                    container = av.open(file, "r", part.format, container_options=options, metadata_errors="replace")
            except av.FFmpegError as error:
                if part.format:
                    raise source.damaged(log[0][2] if log else str(error.strerror)) from error
                raise _not_audio(source) from error
            self._container = cleanup.enter_context(container)
            self.format = container.format.name
            if not container.streams.audio:
                raise InputError(source.where, "this is not audio: it has no sound track", "Remove it")
            # FFmpeg ranks tracks without asking for a decoder, and has none for an iPhone's spatial audio.
            ranked = container.streams.best("audio"), *container.streams.audio
            stream: Any = next((own for own in ranked if own is not None and own.codec_context is not None), None)
            if stream is None:
                raise InputError(source.where, "FFmpeg has no decoder for this audio", "Convert it to wav or flac")
            self._stream, self.codec = stream, stream.codec_context
            if not (self.codec.sample_rate and self.codec.layout.nb_channels):
                raise source.damaged("its audio has no rate or no channels") if part.format else _not_audio(source)
            self.codec.thread_count = 1  # The log is captured by thread.
            if not self.codec.name.startswith("mp"):  # Some mp3 encoders write wrong checksums.
                self.codec.options = {"err_detect": "crccheck"}
            self._packets = cleanup.enter_context(closing(container.demux(stream)))  # type: ignore[type-var]
            self._opening_log = [line for line in log if self._is_container(line[1])]
            self.close = cleanup.pop_all().close

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """Refuse the file if FFmpeg complains of its container or its audio. Its video does not matter."""
        try:
            with av.logging.Capture() as log:
                yield
        except av.FFmpegError as error:
            raise self._source.damaged(log[0][2] if log else str(error.strerror)) from error
        for level, name, message in chain(self._opening_log, log):
            if level <= av.logging.ERROR and (name == self.codec.name or self._is_container(name)):
                raise self._source.damaged(message)

    def _is_container(self, names: str) -> bool:
        return self.format.split(",")[0] in names.split(",")

    def _whole_packets(self) -> Iterator[Any]:
        for packet in self._packets:
            # Where packets are only blocks of bytes, the last is short and FFmpeg flags that too.
            if packet.is_corrupt and self._part.format != "wav" and not self.codec.name.startswith("pcm"):
                raise self._source.damaged("a packet is incomplete")
            yield packet

    def seconds(self) -> float:
        """The duration, from the packets' times."""
        first, end, total = None, 0, 0
        with self._watched():
            for packet in self._whole_packets():
                # FFmpeg gives a last Ogg packet that is trimmed by more than its length a duration near 2**32.
                duration = packet.duration or 0
                duration -= 2**32 * (self.format == "ogg" and duration >= 2**31)
                total += duration
                if packet.pts is not None:
                    first, end = packet.pts if first is None else first, packet.pts + duration
        # Durations do not add up in Ogg, or in whole milliseconds. Samples before time 0 are the encoder's delay.
        adds_up = self.format != "ogg" and self._stream.time_base * 4000 <= 1
        ticks = total + min(first or 0, 0) if adds_up else end - max(first or 0, 0)
        return float(max(0, ticks) * self._stream.time_base)

    def blocks(self, values: int) -> Blocks:
        """Blocks of about ``values`` numbers, or fewer where the rate or the channels change."""
        is_amr = self.codec.name in amr.CODECS and self.codec.layout.nb_channels == 1
        decode = partial(amr.decode, self.codec) if is_amr else self.codec.decode
        frames = chain.from_iterable(map(decode, self._whole_packets()))
        with self._watched():
            frame = next(frames, None)
        seconds = 0.0
        while frame is not None:
            shape, fifo = _shape(frame), av.AudioFifo()
            with self._watched():
                while frame is not None and fifo.samples * shape[2] < values and _shape(frame) == shape:
                    frame.pts = None
                    fifo.write(frame)
                    frame = next(frames, None)
            if (joined := fifo.read()) is not None:
                seconds += joined.samples / shape[0]
                yield _floats(joined), shape[0]
        stated = (self._container.duration or 0) / av.time_base if len(self._container.streams.video) == 0 else 0
        if seconds + _DURATION_SLACK.get(self.format, math.inf) < stated:
            raise self._source.damaged(f"{seconds:.2f} s of {stated:.2f} s can be decoded")


def _not_audio(source: Source) -> InputError:
    return InputError(source.where, "this is not audio in a format that FFmpeg reads", "Convert it to wav or flac")


def _shape(frame: av.AudioFrame) -> tuple[int, str, int]:
    return frame.sample_rate, frame.format.name, frame.layout.nb_channels


def _floats(frame: av.AudioFrame) -> Float32s:
    """(samples, channels), with full scale at 1."""
    kind = np.dtype(_SAMPLE_TYPES[frame.format.packed.name])
    if frame.format.is_planar:
        planes = [av.audio.plane.AudioPlane(frame, index) for index in range(frame.layout.nb_channels)]
        values = np.stack([np.frombuffer(plane, kind, frame.samples) for plane in planes]).T  # type: ignore[call-overload]
    else:
        count = frame.samples * frame.layout.nb_channels
        values = np.frombuffer(av.audio.plane.AudioPlane(frame, 0), kind, count).reshape(frame.samples, -1)  # type: ignore[call-overload]
    samples: Float32s = values.astype(np.float32, copy=False)
    if kind.kind == "f":
        return samples
    return samples / np.float32(2 ** (8 * kind.itemsize - 1)) - np.float32(kind.kind == "u")


class FFmpegRecording:
    """A recording of any number of parts. Its rate and channels are those with which it starts."""

    can_seek = False
    is_bounded = False

    def __init__(self, source: Source, parts: Sequence[Part]) -> None:
        self._source, self._parts = source, parts
        self._reader = _Reader(source, parts[0])
        if parts[0].format is None and self._reader.format in {"mp3", "aac"}:  # It starts in the middle of a frame.
            self.close()
            with source.open() as file:
                self._parts = parts_of(source, file, mpeg.next_start(file, after_tags(file, 0)))
            if self._parts[0].format is None:
                raise _not_audio(source)
            self._reader = _Reader(source, self._parts[0])
        codec = self._reader.codec
        self._codec: str = codec.name
        self.sample_rate: int = codec.sample_rate
        self.channels: int = codec.layout.nb_channels
        if self._codec == "opus":
            # FFmpeg gives all Opus at 48 kHz. libsndfile, and so a list's lengths, go by the encoder's input.
            original = int.from_bytes((codec.extradata or b"")[12:16], "little")
            self.sample_rate = next((rate for rate in _OPUS_RATES if 0 < original <= rate), _OPUS_RATES[-1])

    def _readers(self) -> Iterator[tuple[Part, _Reader]]:
        for index, part in enumerate(self._parts):
            if index:
                self.close()
                self._reader = _Reader(self._source, part)
            yield part, self._reader

    def check(self) -> Facts:
        """Go through the packets, and refuse a truncated file. Nothing can be read afterwards."""
        seconds = 0.0
        for part, reader in self._readers():
            if part.format == "flac":  # Only decoding tells a cut flac from one that was shortened frame by frame.
                seconds += sum(len(block) / rate for block, rate in reader.blocks(_BLOCK_VALUES))
            else:
                seconds += reader.seconds() if part.seconds is None else part.seconds
        samples = round(seconds * self.sample_rate)
        return Facts(samples, revised=True, plain=self._is_plain(samples))

    def _is_plain(self, samples: int) -> bool:
        """Whether soundfile gives the same samples, as it does of Vorbis or mp3 if it agrees on where they end."""
        if self._codec.startswith("mp3") and len(self._parts) == 1:
            return self._parts[0].is_plain
        if self._codec == "vorbis" and len(self._parts) == 1:
            with suppress(soundfile.SoundFileError), self._source.open() as file, soundfile.SoundFile(file) as sound:
                return bool(sound.frames == samples)
        return False

    def blocks(self, start: int, stop: int | None, size: int) -> Blocks:  # noqa: ARG002
        """All the samples, about ``size`` at a time."""
        for _, reader in self._readers():
            yield from reader.blocks(min(_BLOCK_VALUES, size * self.channels))

    def close(self) -> None:
        """Release the file."""
        self._reader.close()
