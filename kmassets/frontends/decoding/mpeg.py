"""Runs of mp3, mp2 and AAC frames. These have no container, so only their frames show where they end."""

import re
from functools import lru_cache
from typing import NamedTuple

from kmassets.frontends.decoding.source import ByteRange
from kmassets.frontends.decoding.tags import after_tags

_MPEG_RATES = (44100, 48000, 32000)
_AAC_RATES = (96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000, 7350)
_LOW_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_KILOBITS = {  # By whether it is MPEG-1, and the layer.
    (True, 1): tuple(range(32, 449, 32)),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): _LOW_KILOBITS,
    (False, 3): _LOW_KILOBITS,
}
# An encoder's first frame, which counts the others and holds no sound.
_COUNT = re.compile(rb".{6}\0{7,32}(?:(?:Xing|Info)\0\0\0(?P<flags>.)|VBRI.{10})(?P<frames>.{4})", re.DOTALL)
_COUNT_SLACK = 2  # Encoders disagree on which frames count.
_DECODER_DELAY = 529
_PROOF_FRAMES = 4  # Other data, such as samples near silence, can look like a frame or two.
_BLOCK_BYTES = 2**16


class Kind(NamedTuple):
    """What all frames of a run share."""

    format: str
    rate: int
    samples: int
    channels: int


class Run(NamedTuple):
    """Frames of one kind, with nothing between them."""

    format: str
    stop: int
    seconds: float
    is_counted: bool
    """Whether the first frame says how many there are."""
    is_short: bool
    """Whether some are known to be missing."""
    is_plain: bool
    """Whether libsndfile finds the same start and end. It trusts a count, and without one guesses from the size."""


@lru_cache(maxsize=1024)
def _header(head: bytes) -> tuple[Kind, int] | None:
    """The kind of the frame that opens with these four bytes, and its size unless it is AAC."""
    if len(head) < 4 or head[0] != 255 or head[1] < 0xE0:
        return None
    version, layer, bits, rate = head[1] >> 3 & 3, 4 - (head[1] >> 1 & 3), head[2] >> 4, head[2] >> 2 & 3
    if layer == 4:
        rate, channels = head[2] >> 2 & 15, (head[2] & 1) << 2 | head[3] >> 6
        return (Kind("aac", _AAC_RATES[rate], 1024, channels), 0) if version > 1 and rate < 13 else None
    if version == 1 or bits in {0, 15} or rate == 3:
        return None
    rate = _MPEG_RATES[rate] >> (2, 0, 1, 0)[version]
    samples, slot = (384, 4) if layer == 1 else (576 if layer == 3 and version < 3 else 1152, 1)
    slots = samples * 125 * _KILOBITS[version == 3, layer][bits - 1] // rate // slot + (head[2] >> 1 & 1)
    return Kind("mp3", rate, samples, 1 if head[3] >> 6 == 3 else 2), slots * slot


def _frame(block: bytes, at: int) -> tuple[Kind | None, int]:
    if (header := _header(block[at : at + 4])) is None:
        return None, 0
    return header[0], header[1] or max(7, int.from_bytes(block[at + 3 : at + 6]) >> 5 & 8191)


def starts_at(file: ByteRange, at: int) -> bool:
    """Whether a run starts here."""
    head = file.at(at, 64)
    first, size = _frame(head, 0)
    if first and _COUNT.match(head):
        return True
    for count in range(1, _PROOF_FRAMES if first else 0):
        at += size
        kind, size = _frame(file.at(at, 6), 0)
        if kind is None or first is None or kind[:3] != first[:3]:
            return count > 1 and at <= file.size and after_tags(file, at) == file.size
    return first is not None


def next_start(file: ByteRange, at: int) -> int:
    """Where the next run starts, or the size of the file."""
    for offset in range(at, file.size, _BLOCK_BYTES):
        for sync in re.finditer(rb"\xff(?=[\xe0-\xff])", file.at(offset, _BLOCK_BYTES + 1)):
            if starts_at(file, offset + sync.start()):
                return offset + sync.start()
    return file.size


def run_from(file: ByteRange, start: int) -> Run:
    """Follow the frames from ``start``, where one is known to begin, until another file or something else does."""
    offset, block = start, file.at(start, _BLOCK_BYTES)
    kind, at = _frame(block, 0)
    assert kind is not None  # noqa: S101
    count = _COUNT.match(block) if kind.format == "mp3" else None
    stated, trimmed = _stated(count) if count else (0, 0)
    frames, first_size = int(count is None), at
    while True:
        if at + 64 > len(block):
            offset, at, block = offset + at, 0, file.at(offset + at, _BLOCK_BYTES)
        found, size = _frame(block, at)
        if found is None or (found != kind and (frames or found[:3] != kind[:3])) or _COUNT.match(block, at):
            break
        kind, at, frames = found, at + size, frames + 1
    stop = offset + at
    is_short = (
        not frames
        or frames + _COUNT_SLACK < stated
        or (stop > file.size and (kind.format == "aac" or frames <= stated))
    )
    seconds = max(0, frames * kind.samples - trimmed) / kind.rate
    is_plain = (trimmed > 0 and frames == stated) if count else stop - start == frames * first_size
    is_counted = stated > 0 and frames <= stated + _COUNT_SLACK
    return Run(kind.format, stop, seconds, is_counted, is_short, is_plain and stop <= file.size)


def _stated(count: re.Match[bytes]) -> tuple[int, int]:
    """The frames that follow the first, and the samples of them that are the encoder's delay and padding."""
    if count["flags"] is None:
        return int.from_bytes(count["frames"]), 0
    flags = count["flags"][0]
    at = count.start("frames") + sum(size for bit, size in enumerate((4, 4, 100, 4)) if flags >> bit & 1)
    encoder = count.string[at : at + 24]
    delay, padding = divmod(int.from_bytes(encoder[21:]), 4096)
    trimmed = delay + max(padding, _DECODER_DELAY) if encoder[:4] in {b"LAME", b"Lavf", b"Lavc"} else 0
    return int.from_bytes(count["frames"]) * (flags & 1), trimmed
