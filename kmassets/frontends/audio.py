"""An utterance's samples: checked, cut to its span, mixed to one channel and resampled, a block at a time."""

import math
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby
from typing import Protocol

import numpy as np
import soundfile

from kmassets.core.arrays import Float32s
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.locators import samples_of
from kmassets.frontends.decoding import replay, rows
from kmassets.frontends.decoding.converted import ConvertedRecording
from kmassets.frontends.decoding.parts import Part, parts_of
from kmassets.frontends.decoding.recording import Blocks, Facts, Recording
from kmassets.frontends.decoding.sndfile import SndfileRecording
from kmassets.frontends.decoding.source import ByteRange, Source
from kmassets.frontends.decoding.wav import WavRecording
from kmassets.frontends.options import SAMPLE_RATES

BLOCK_SAMPLES = 2**18
DECODING_BYTES = 8 * 2**20  # What a pass holds: a block of every channel, its copies, the decoder and the resampler.
MAX_AMPLITUDE = 1e8  # Full scale is 1. Much beyond this, a power spectrum overflows float32.
MAX_OVERSHOOT_SECONDS = 0.5  # Kaldi's.
_CANCELLING_RATIO = 100  # Two channels cancel if their sum is 20 dB weaker than their difference.
_CANCELLING_STEP = 31  # Only every so many samples are looked at for that.
_AUDIBLE_POWER = 1e-6
_REMEMBERED_FILES = 2**13
_REMEMBERED_FLACS = 2**20
_LONGEST_SECONDS = 2**40  # Stands for a length that only decoding will tell.


class Resampler(Protocol):
    """Changes the rate of a waveform that comes in blocks."""

    def resample_chunk(self, samples: Float32s, last: bool, /) -> Float32s:  # noqa: FBT001
        """The samples that this block completes; after the last block, all that remain."""


@dataclass(frozen=True)
class AudioInfo:
    """What is known of an utterance before it is decoded."""

    samples: int
    """Per channel, at ``sample_rate``."""
    sample_rate: int
    revised: bool
    """Whether the samples may differ from those that libsndfile alone and truncated times gave."""
    plain: bool
    """Whether ``soundfile.read``, with which fairseq loads audio, gives this file's samples (to within 1e-5)."""
    channels: int


def probe(utterance: Utterance) -> AudioInfo:
    """Check an utterance without decoding it. A recording is looked through once for all its segments.

    The length is exact for wav, flac and the other files that libsndfile decodes. For the others it is an estimate
    from the packets, which may be off by a packet or two, or by a pause in their times. ``Audio.decoded`` is exact.
    """
    file = _file(utterance := _in_seconds(utterance))
    facts, rate, channels = file.checked()
    _check_format(file.source, utterance, rate, channels)
    length = facts.samples
    if not _lies_within(utterance, length / rate):
        length = file.exact_length()  # An estimate must not refuse anything.
        _check_span(file.source, utterance, length / rate)
    start, stop = _span(utterance, rate, length)
    moved = utterance.rounds and (start, stop) != _span(utterance._replace(rounds=False), rate, length)
    return AudioInfo(stop - start, rate, facts.revised or moved, facts.plain, channels)


@contextmanager
def open_audio(utterance: Utterance) -> Iterator["Audio"]:
    """Open an utterance for one pass."""
    utterance = _in_seconds(utterance)
    with closing(Audio(_file(utterance), utterance)) as audio:
        yield audio


def release_recordings() -> None:
    """Close the decoders and delete the temporary files that segments have shared. Safe at any time."""
    replay.release()
    rows.release()


class _File:
    """What has been found out about a recording, so that its segments need not find it out again."""

    def __init__(self, source: Source) -> None:
        self.source, self._lock = source, threading.RLock()
        self._parts: list[Part] | None = None
        self._checked: tuple[Facts, int, int] | InputError | None = None
        self._length: int | None = None
        self.sequential_format: tuple[int, int] | None = None
        """The rate and the channels, once the recording is known not to seek."""

    def open(self) -> Recording:
        if (mark := hash(self.source)) in _whole_flacs:
            _whole_flacs.discard(mark)
            self._parts = [Part(0, self.source.size, "flac")]
            return self._taken(_decoder(self.source, self._parts))
        return self._recording(*self._opened())

    def _opened(self) -> tuple[ByteRange, list[Part]]:
        file = self.source.open()
        try:
            with self._lock:
                self._parts = self._parts or parts_of(self.source, file)
        except BaseException:
            file.close()
            raise
        return file, self._parts

    def _recording(self, file: ByteRange, parts: list[Part]) -> Recording:
        """Choose the decoder. An uncompressed wav keeps the open file, and any other decoder opens its own."""
        first = parts[0]
        if len(parts) == 1 and first.format == "wav" and first.header:
            return self._taken(WavRecording(self.source, file, first.header, first.samples_at, first.stop))
        file.close()
        return self._taken(_decoder(self.source, parts))

    def _taken(self, recording: Recording) -> Recording:
        if self.source.conversion:
            recording = ConvertedRecording(recording, self.source.conversion)
        if not recording.can_seek:
            self.sequential_format = recording.sample_rate, recording.channels
        return recording

    def _check(self) -> tuple[Facts, int, int]:
        file, parts = self._opened()
        if parts[0][:3] == (0, file.size, "flac") and (header := parts[0].header) and not self.source.conversion:
            file.close()
            if len(_whole_flacs) < _REMEMBERED_FLACS:
                _whole_flacs.add(hash(self.source))
            return Facts(header.samples, revised=False, plain=True), header.sample_rate, header.channels
        with closing(self._recording(file, parts)) as recording:
            return recording.check(), recording.sample_rate, recording.channels

    def checked(self) -> tuple[Facts, int, int]:
        """Check the recording once, and give what that found, its sample rate and its number of channels."""
        with self._lock:
            if self._checked is None:
                try:
                    self._checked = self._check()
                except InputError as error:
                    self._checked = InputError(*error.args)  # A copy, without the traceback and all that it holds.
            if isinstance(self._checked, InputError):
                raise InputError(*self._checked.args)
            return self._checked

    def exact_length(self) -> int:
        with self._lock:
            if self._length is None:
                exact = self.sequential_format is None
                self._length = self.checked()[0].samples if exact else sum(map(len, self.whole(0)))
            return self._length

    def whole(self, channel: int | None) -> Generator[Float32s, None, None]:
        with closing(self.open()) as recording:
            blocks = recording.blocks(0, None, BLOCK_SAMPLES // recording.channels)
            yield from _mono(self.source, blocks, recording.sample_rate, channel)


_whole_flacs: set[int] = set()
"""The hashes of sources that a check found to be one whole flac, so that decoding need not search them again."""
_shared_file = lru_cache(maxsize=_REMEMBERED_FILES)(_File)


def _file(utterance: Utterance) -> _File:
    source = Source(utterance)
    return (_shared_file if utterance.start and not source.in_memory else _File)(source)


def _in_seconds(utterance: Utterance) -> Utterance:
    """A segment that its list gave in samples, as one with times. Times that it has already count from its start."""
    if not (utterance.locator and (samples := samples_of(utterance.locator))):
        return utterance
    whole = utterance._replace(locator="", rounds=True)
    rate = max(1, _shared_file(Source(whole)).checked()[1])
    first, stop = samples.first / rate, None if samples.stop is None else samples.stop / rate
    return whole._replace(start=first + whole.start, end=stop if whole.end is None else first + whole.end)


def _decoder(source: Source, parts: list[Part]) -> Recording:
    first = parts[0]
    if len(parts) == 1 and first.regular and first.format in {"wav", "flac", None}:
        with suppress(soundfile.SoundFileError):
            return SndfileRecording(source, first)
    from kmassets.frontends.decoding.ffmpeg import FFmpegRecording  # Deferred: wav and flac do without its libraries.

    return FFmpegRecording(source, parts)


class Audio:
    """An open utterance. ``decoded`` counts its samples so far, at ``sample_rate``."""

    def __init__(self, file: _File, utterance: Utterance) -> None:
        self._file, self._utterance, self.decoded = file, utterance, 0
        self._recording: Recording | None = None
        if utterance.start and file.sequential_format:
            self.sample_rate, self._channels = file.sequential_format
        else:
            self._recording = file.open()
            self.sample_rate, self._channels = self._recording.sample_rate, self._recording.channels

    def close(self) -> None:
        """Release the file."""
        if self._recording:
            self._recording.close()
        if self._file.source.in_memory and self._utterance.start:
            replay.forget(self._file.source)

    def blocks(
        self, rate: int, mix: str, size: int = BLOCK_SAMPLES, resampler: Callable[[int, int], Resampler] | None = None
    ) -> Iterator[tuple[Float32s, bool]]:
        """Yield at most about ``size`` mono samples at a time, at ``rate``, and whether they are the last.

        :param resampler: makes one from the file's rate and ``rate``, if they differ. The default is soxr's.
        """
        _check_format(self._file.source, self._utterance, self.sample_rate, self._channels)
        stream = None if rate == self.sample_rate else (resampler or _soxr)(self.sample_rate, rate)
        size = max(1, min(size * self.sample_rate // rate, size, 2 * BLOCK_SAMPLES // self._channels))
        channel = 0 if mix == "first" and self._utterance.channel is None else self._utterance.channel
        for samples, last in _marking_last(self._checked_samples(channel, size)):
            yield samples if stream is None else stream.resample_chunk(samples, last), last

    def _checked_samples(self, channel: int | None, size: int) -> Iterator[Float32s]:
        utterance, source, recording = self._utterance, self._file.source, self._recording
        if not _lies_within(utterance, _LONGEST_SECONDS):
            _check_span(source, utterance, self._file.exact_length() / self.sample_rate)
        start, stop = _span(utterance, self.sample_rate, _LONGEST_SECONDS * self.sample_rate)
        if recording and (recording.can_seek or not start):
            blocks = _mono(source, recording.blocks(start, stop, size), self.sample_rate, channel)
        else:
            blocks = replay.segment((source, channel), partial(self._file.whole, channel), start, stop, size)
        for block in blocks:
            wanted = block[: stop - start - self.decoded]
            if not (recording and recording.is_bounded):
                self._check_values(wanted, start + self.decoded)
            self.decoded += len(wanted)
            yield from (wanted[at : at + size] for at in range(0, len(wanted), size))
            if start + self.decoded == stop:
                return
        length = start + self.decoded if self.decoded else self._file.exact_length()
        _check_span(source, utterance, length / self.sample_rate)

    def _check_values(self, samples: Float32s, first: int) -> None:
        if not (valid := np.abs(samples) <= MAX_AMPLITUDE).all():
            index = int(valid.argmin())
            cause = f"sample {first + index} (in {self._utterance.id}) is {samples[index]:g}"
            raise InputError(self._file.source.where, cause, "Samples must be finite, with full scale at 1")


def _check_format(source: Source, utterance: Utterance, rate: int, channels: int) -> None:
    _check_rate(source, rate)
    if utterance.channel is not None and not 0 <= utterance.channel < channels:
        cause = f"{utterance.id} asks for channel {utterance.channel} of {channels}"
        raise InputError(source.where, cause, "Channels are numbered from 0")


def _check_rate(source: Source, rate: int) -> None:
    if rate not in SAMPLE_RATES:
        remedy = f"Rates from {SAMPLE_RATES[0]} to {SAMPLE_RATES[-1]} Hz are read"
        raise InputError(source.where, f"the sample rate is {rate} Hz", remedy)


def _lies_within(utterance: Utterance, duration: float) -> bool:
    start, until = utterance.start, duration if utterance.end is None else utterance.end
    until = min(until, duration) if utterance.clips else until
    return 0 <= start <= until < duration + MAX_OVERSHOOT_SECONDS and (start < duration or start == 0)


def _check_span(source: Source, utterance: Utterance, duration: float) -> None:
    if not _lies_within(utterance, duration):
        until = duration if utterance.end is None else utterance.end
        cause = f"{utterance.id} runs from {utterance.start:g} s to {until:g} s of a recording of {duration:g} s"
        raise InputError(source.where, cause, "Correct the times, which are in seconds")


def _span(utterance: Utterance, rate: int, length: int) -> tuple[int, int]:
    """The first sample, and the one after the last."""

    def sample(seconds: float) -> int:
        exact = min(seconds * rate, length)
        # Halves go up, as in lhotse, even where the product falls a hair short of one.
        return math.floor(round(exact, 8) + 0.5) if utterance.rounds else int(exact)

    return sample(utterance.start), length if utterance.end is None else sample(utterance.end)


def _mono(source: Source, blocks: Blocks, rate: int, channel: int | None) -> Iterator[Float32s]:
    """Yield one channel, or the mean of all, at one rate even if the recording's rate changes."""
    for found, run in groupby(_mixable(source, blocks) if channel is None else blocks, key=lambda block: block[1]):
        mixed = (_mix(source, samples, channel) for samples, _ in run)
        if found == rate:
            yield from mixed
        else:
            _check_rate(source, found)
            stream = _soxr(found, rate)
            yield from (stream.resample_chunk(samples, last) for samples, last in _marking_last(mixed))


def _mixable(source: Source, blocks: Blocks) -> Blocks:
    """Pass the blocks on, and refuse the recording at its end if the mean of its channels has lost their sound."""
    seen, apart, mixed = 0, 0.0, 0.0
    for samples, rate in blocks:
        if samples.shape[1] == 2:
            with np.errstate(all="ignore"):  # Values that are not finite are reported later.
                left, right = samples[-seen % _CANCELLING_STEP :: _CANCELLING_STEP].astype(np.float64).T
                apart, mixed = apart + np.square(left - right).sum(), mixed + np.square(left + right).sum()
            seen += len(samples)
        yield samples, rate
    if math.inf > apart > max(_CANCELLING_RATIO * mixed, _AUDIBLE_POWER * seen / _CANCELLING_STEP):
        cause = "one channel is the other inverted, so mixing them leaves silence"
        raise InputError(source.where, cause, "Save one channel as a mono file, or pass --option channels=first")


def _mix(source: Source, samples: Float32s, channel: int | None) -> Float32s:
    channels = samples.shape[1]
    if channels == 1:  # A mono stretch of a recording stands for each of its channels.
        return np.ascontiguousarray(samples[:, 0])
    if channel is None:
        with np.errstate(all="ignore"):  # Values that are not finite are reported later.
            return np.asarray(sum(samples.T) / channels)  # Far quicker than a mean along the short axis.
    if channel >= channels:
        cause = f"channel {channel} is asked for, and a part of the recording has only {channels}"
        raise InputError(source.where, cause, "Channels are numbered from 0")
    return np.ascontiguousarray(samples[:, channel])


def _marking_last(blocks: Iterable[Float32s]) -> Iterator[tuple[Float32s, bool]]:
    """Each block with whether it is the last. No blocks give one empty one."""
    blocks = iter(blocks)
    held = next(blocks, np.empty(0, np.float32))
    for block in blocks:
        yield held, False
        held = block
    yield held, True


def _soxr(from_rate: int, to_rate: int) -> Resampler:
    import soxr

    stream: Resampler = soxr.ResampleStream(from_rate, to_rate, 1)
    return stream
