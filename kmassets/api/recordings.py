"""What a caller of ``Codebook.encode`` gives, as utterances. All of it is then decoded as a file would be."""

import io
import os
from collections.abc import Sequence
from numbers import Number, Real
from pathlib import PurePath
from typing import IO, Any, TypeVar, cast

import numpy as np
import soundfile

from kmassets.core.arrays import Float32s, from_torch
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.formats.inputs.listing import without_suffix
from kmassets.frontends.audio import probe
from kmassets.frontends.options import SAMPLE_RATES

T = TypeVar("T")
_WAV_BYTES = 2**31
_LOUDEST = 256  # Beyond any clipping, and any waveform that was scaled to unit variance.
_MOST_CHANNELS = 8  # More are far likelier a batch, which must not be mixed into one.


def is_several(audio: object) -> bool:
    """Whether it is a list of recordings. A list of numbers is one waveform."""
    return isinstance(audio, list | tuple) and not (audio and isinstance(audio[0], Number))


def read_once(audio: object) -> object:
    """The rest of an open binary file, since a recording may be decoded more than once. All else stays."""
    is_file = hasattr(audio, "read") and not isinstance(audio, io.TextIOBase)  # Web frameworks wrap their uploads.
    return content if is_file and isinstance(content := cast("IO[bytes]", audio).read(), bytes) else audio


def for_each(value: T | Sequence[T], count: int, name: str) -> list[T]:
    """One value for all recordings, or one for each."""
    values: Any = from_torch(value)
    values = values.tolist() if isinstance(values, np.ndarray | np.generic) else values
    if not isinstance(values, list | tuple):
        return [values] * count
    if len(values) != count:
        raise InputError(name, f"it has {len(values):,} values for {count:,} recordings", "Give one, or one for each")
    return list(values)


def as_utterance(audio: object, where: str, rate: float | None, name: str | None, speaker: str | None) -> Utterance:
    """Checked as an input of ``kmassets label`` is. ``where`` is what messages call audio that has no path."""
    if isinstance(audio, str | os.PathLike):
        path = os.fsdecode(audio)
        own = without_suffix(PurePath(path).name)
        utterance = Utterance(own if name is None else name, path, speaker)
    elif isinstance(audio, bytes | bytearray | memoryview):
        utterance = Utterance(name or where, where, speaker, content=bytes(audio))
    else:
        return Utterance(name or where, where, speaker, content=_as_wav(_samples(audio, where), rate, where))
    probe(utterance)
    return utterance


def _samples(audio: object, where: str) -> Float32s:
    """(samples, channels), with the values that a file of that sample type is read as."""
    try:
        wave = np.asarray(from_torch(audio))
    except ValueError:
        wave = np.asarray(None)
    if wave.dtype.kind not in "iuf" or not wave.ndim:
        remedy = "Give an array or tensor of samples, a path or bytes, and the rate as the second argument"
        raise InputError(where, f"this {type(audio).__name__} is not audio", remedy)
    if wave.ndim > 2 or (wave.ndim == 2 and min(wave.shape) > _MOST_CHANNELS):
        remedy = f"Give one waveform of up to {_MOST_CHANNELS} channels, or a batch as a list of waveforms"
        raise InputError(where, f"its shape is {wave.shape}", remedy)
    wave = wave.reshape(-1, 1) if wave.ndim == 1 or not wave.size else wave.T if len(wave) < wave.shape[1] else wave
    with np.errstate(over="ignore"):  # The decoder reports what is not finite.
        samples = wave.astype(np.float32, copy=False)
    if wave.dtype.kind == "f":
        if _LOUDEST < (peak := max(samples.max(initial=0), -samples.min(initial=0))) < np.inf:
            cause = f"its samples reach {peak:,.0f}, and floats have full scale at 1"
            raise InputError(where, cause, "If they were 16-bit integers, give those, or divide by 32768")
        return samples
    if wave.dtype.str[1:] not in {"u1", "i1", "i2", "i4"}:
        remedy = "Give int16, int32, int8 or uint8 samples, or floats with full scale at 1"
        raise InputError(where, f"{wave.dtype} does not say what the full scale of its samples is", remedy)
    return samples * np.float32(2.0 ** (1 - 8 * wave.itemsize)) - np.float32(wave.dtype.kind == "u")


def _as_wav(samples: Float32s, rate: float | None, where: str) -> bytes:
    if not (isinstance(rate, Real) and SAMPLE_RATES[0] <= rate <= SAMPLE_RATES[-1] and rate == int(rate)):
        cause = "a waveform needs its sample rate" if rate is None else f"{rate!r} is not a sample rate"
        raise InputError(where, cause, "Give it in Hz, as in encode(wave, 16000)")
    soundfile.write(
        file := io.BytesIO(), samples, int(rate), "FLOAT", format="WAV" if samples.nbytes < _WAV_BYTES else "RF64"
    )
    return file.getvalue()
