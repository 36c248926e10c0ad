"""An utterance's samples: checked, cut to its span, mixed to one channel and resampled, a block at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import soundfile

from kmassets.core.arrays import Float32s
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.frontends.containers import Container
from kmassets.frontends.options import SAMPLE_RATES

BLOCK_SAMPLES = 2**18
DECODING_BYTES = 8 * 2**20  # What a pass holds: a block of every channel, its copies, the decoder and the resampler.
MAX_AMPLITUDE = 1e8  # Full scale is 1. Much beyond this, a power spectrum overflows float32.
MAX_OVERSHOOT_SECONDS = 0.5  # Kaldi's.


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
    """Whether ``soundfile.read``, with which fairseq loads audio, gives the same samples of this file."""

    def __iter__(self) -> Iterator[int]:
        """Unpack as ``samples, sample_rate``."""
        return iter((self.samples, self.sample_rate))


def probe(utterance: Utterance) -> AudioInfo:
    """Check an utterance without decoding it. The length of an mp3 may be a little off."""
    with open_audio(utterance) as audio:
        audio.check_complete()
        return AudioInfo(audio.stop - audio.start, audio.sample_rate, revised=audio.moved, plain=True)


@contextmanager
def open_audio(utterance: Utterance) -> Iterator["Audio"]:
    """Open an utterance for one pass. Within the block, the decoder's failures become ``InputError``."""
    with ExitStack() as cleanup:
        container = Container(utterance, cleanup)
        try:
            yield Audio(container, utterance)
        except soundfile.LibsndfileError as error:
            cause = f"the audio is truncated or damaged ({error.error_string.removeprefix('Error : ').rstrip('.')})"
            raise InputError(container.where, cause, "Copy it again or remove it") from error


class Audio:
    """The samples ``start`` to ``stop`` of an open recording."""

    def __init__(self, container: Container, utterance: Utterance) -> None:
        self._container, self._sound, self._utterance = container, container.sound, utterance
        self.sample_rate: int = self._sound.samplerate
        self.decoded = 0
        if self.sample_rate not in SAMPLE_RATES:
            remedy = f"Rates from {SAMPLE_RATES[0]} to {SAMPLE_RATES[-1]} Hz are read"
            raise InputError(container.where, f"the sample rate is {self.sample_rate} Hz", remedy)
        if utterance.channel is not None and not 0 <= utterance.channel < self._sound.channels:
            cause = f"{utterance.id} asks for channel {utterance.channel} of {self._sound.channels}"
            raise InputError(container.where, cause, "Channels are numbered from 0")
        self.start, self.stop = self._span(self._length())

    def _length(self) -> int:
        length: int = self._sound.frames
        if length >= 2**62:  # A flac written to a pipe does not state it.
            length = self._skip(length)
            self._sound.seek(0)
        return length

    def _skip(self, samples: int) -> int:
        skipped, size = 0, BLOCK_SAMPLES // self._sound.channels
        while count := len(self._sound.read(min(size, samples - skipped), "int16")):
            skipped += count
        return skipped

    def _span(self, length: int) -> tuple[int, int]:
        start, end, duration = self._utterance.start, self._utterance.end, length / self.sample_rate
        until = duration if end is None else end
        if not (0 <= start <= until < duration + MAX_OVERSHOOT_SECONDS and (start < duration or start == 0)):
            cause = f"{self._utterance.id} runs from {start:g} s to {until:g} s of a recording of {duration:g} s"
            raise InputError(self._container.where, cause, "Correct the times, which are in seconds")

        def span(sample: Callable[[float], int]) -> tuple[int, int]:
            last = length if end is None else min(length, sample(end * self.sample_rate))
            return min(last, sample(start * self.sample_rate)), last

        chosen = span((lambda place: math.floor(round(place, 8) + 0.5)) if self._utterance.rounds else int)
        self.moved = chosen != span(int)
        return chosen

    def check_complete(self) -> None:
        """Refuse a truncated file. Nothing can be read afterwards."""
        if self._container.is_cut_short():
            raise self._truncated()

    def _truncated(self) -> InputError:
        return InputError(self._container.where, "the file is truncated", "Copy it again or remove it")

    def blocks(
        self, rate: int, mix: str, size: int = BLOCK_SAMPLES, resampler: Callable[[int, int], Resampler] | None = None
    ) -> Iterator[tuple[Float32s, bool]]:
        """Yield about ``size`` mono samples at a time, at ``rate``, and whether they are the last."""
        stream = None if rate == self.sample_rate else (resampler or _soxr)(self.sample_rate, rate)
        if self.start and self._sound.can_seek:
            self._sound.seek(self.start)
        elif self.start:
            self._skip(self.start)
        size = max(1, min(size * self.sample_rate // rate, size, 2 * BLOCK_SAMPLES // self._sound.channels))
        last = False
        while not last:
            wanted = min(size, self.stop - self.start - self.decoded)
            samples = self._sound.read(wanted, "float32")
            if len(samples) < wanted and self._sound.format != "MP3":
                raise self._truncated()
            samples = self._mono(samples, mix)
            self._check_values(samples)
            self.decoded += len(samples)
            last = len(samples) < wanted or self.start + self.decoded == self.stop
            yield samples if stream is None else stream.resample_chunk(samples, last), last

    def _mono(self, samples: Float32s, mix: str) -> Float32s:
        if samples.ndim == 1:
            return samples
        if self._utterance.channel is not None or mix == "first":
            return np.ascontiguousarray(samples[:, self._utterance.channel or 0])
        with np.errstate(all="ignore"):  # Values that are not finite are reported next.
            return np.asarray(sum(samples.T) / samples.shape[1])  # Far quicker than a mean along the short axis.

    def _check_values(self, samples: Float32s) -> None:
        if self._sound.subtype.startswith("PCM") or (valid := np.abs(samples) <= MAX_AMPLITUDE).all():
            return
        index = int(valid.argmin())
        cause = f"sample {self.start + self.decoded + index} (in {self._utterance.id}) is {samples[index]:g}"
        raise InputError(self._container.where, cause, "Samples must be finite, with full scale at 1")


def _soxr(from_rate: int, to_rate: int) -> Resampler:
    import soxr

    stream: Resampler = soxr.ResampleStream(from_rate, to_rate, 1)
    return stream
