"""Read the samples of an uncompressed wav. Opening a decoder would take longer than reading a short file."""

import io
import struct
from functools import cache

import numpy as np
import soundfile

from kmassets.core.arrays import Float32s
from kmassets.frontends.decoding.recording import Blocks, Facts, Header
from kmassets.frontends.decoding.source import ByteRange, Source

FORMAT = struct.Struct("<HHIIHH8xH14s")
_EXTENSIBLE = 0xFFFE, bytes.fromhex("000000001000800000aa00389b71")  # A GUID with this end holds the code.
_SUBTYPES = {  # libsndfile's names, by the wav's code and the bits of a sample.
    (1, 8): "PCM_U8",
    (1, 16): "PCM_16",
    (1, 24): "PCM_24",
    (1, 32): "PCM_32",
    (3, 32): "FLOAT",
    (3, 64): "DOUBLE",
    (6, 8): "ALAW",
    (7, 8): "ULAW",
}
_WIDTHS = {subtype: bits // 8 for (_, bits), subtype in _SUBTYPES.items()}


def header(description: bytes, data_bytes: int) -> Header | None:
    """What a ``fmt`` chunk says of so many bytes, unless they need a decoder."""
    code, channels, rate, _, stride, bits, extended, guid = FORMAT.unpack(description.ljust(FORMAT.size, b"\0"))
    subtype = _SUBTYPES.get((extended if (code, guid) == _EXTENSIBLE else code, bits))
    if subtype is None or not 0 < stride == channels * bits // 8:
        return None
    return Header(rate, channels, subtype, data_bytes // stride)


class WavRecording:
    """The samples in the bytes ``first`` to ``stop`` of an open file, which it closes."""

    can_seek = True

    def __init__(self, source: Source, file: ByteRange, stated: Header, first: int, stop: int) -> None:
        self._source, self._file, self._first, self.close = source, file, first, file.close
        self.sample_rate, self.channels, self._subtype, self._stated_length = stated
        self.is_bounded = self._subtype not in {"FLOAT", "DOUBLE"}
        self._stride = self.channels * _WIDTHS[self._subtype]
        self._length = (stop - first) // self._stride

    def check(self) -> Facts:
        """Give the length. Nothing is left to check, since finding the end of the samples showed them to be whole."""
        is_plain = self._length <= self._stated_length
        # A header of no samples was always overruled, unless it has the size of the whole file right.
        is_streamed = not self._stated_length and int.from_bytes(self._file.at(4, 4), "little") + 8 != self._file.size
        return Facts(self._length, not (is_plain or is_streamed), is_plain)

    def blocks(self, start: int, stop: int | None, size: int) -> Blocks:
        """The samples ``start`` to ``stop``, ``size`` at a time."""
        stop = self._length if stop is None else min(stop, self._length)
        for at in range(start, stop, size):
            count = min(size, stop - at) * self._stride
            if len(data := self._file.at(self._first + at * self._stride, count)) < count:
                raise self._source.truncated()
            yield _floats(data, self._subtype).reshape(-1, self.channels), self.sample_rate


def _floats(data: bytes, subtype: str) -> Float32s:
    """Convert a wav's bytes to exactly the float32 values that libsndfile gives."""
    width = _WIDTHS[subtype]
    if width == 1:
        return _byte_values(subtype).take(np.frombuffer(data, np.uint8))
    if subtype == "FLOAT":
        return np.frombuffer(data, "<f4").astype(np.float32)
    if subtype == "DOUBLE":
        with np.errstate(all="ignore"):  # Values that are not finite are reported later.
            return np.frombuffer(data, "<f8").astype(np.float32)
    samples: Float32s
    if width == 3:  # Each is read with the byte before it, which the shift drops.
        samples = (np.ndarray(len(data) // 3, "<i4", b"\0" + data, strides=(3,)) >> 8).astype(np.float32)
    else:
        samples = np.frombuffer(data, f"<i{width}").astype(np.float32)
    samples *= 2.0 ** (1 - 8 * width)
    return samples


@cache
def _byte_values(subtype: str) -> Float32s:
    with soundfile.SoundFile(io.BytesIO(bytes(range(256))), "r", 8000, 1, subtype, format="RAW") as sound:
        return np.asarray(sound.read(dtype="float32"))
