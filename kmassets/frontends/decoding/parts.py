"""Where each of the files that were joined into one recording starts and ends. Most recordings have one part.

Decoders stop at the end of the first part, or at a length that a header understates, and do not say so. Only the
framing is read here.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kmassets.frontends.decoding import flac, mpeg, wav
from kmassets.frontends.decoding.recording import Header
from kmassets.frontends.decoding.source import ByteRange, Source
from kmassets.frontends.decoding.tags import after_tags, find

# What programs that write to a pipe put in place of a length: close to 2**31, 2**32 or 2**63.
_PLACEHOLDER_SIZES = (range(0x7F00_0000, 0x8000_1000), range(0xFFFF_0000, 0x1_0000_1000), range(2**62, 2**64))
_STRAY_BYTES = 128  # So few, missing from a wav or left over, are a writer's miscount.
_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
# Openings long enough that their next occurrence is another file's: AMR, wma, CAF, FLV, NIST, W64, TTA and AU.
_SIGNATURE = re.compile(
    rb"#!AMR(-WB)?\n|\x30\x26\xb2\x75\x8e\x66\xcf\x11|caff\0\x01\0\0desc|FLV\x01.\0\0\0\x09|NIST_1A\n"
    rb"|riff\x2e\x91\xcf\x11|TTA1\x01\0|\.snd\0\0\0",
    re.DOTALL,
)


class Part(NamedTuple):
    """The bytes of one file within a recording."""

    start: int
    stop: int
    format: str | None
    """FFmpeg's name for it; None leaves that to the decoder."""
    regular: bool = True
    """False for a wav or flac whose header misstates the length, so that libsndfile would not give all of it."""
    samples_at: int = 0
    """Where the samples of a wav start."""
    seconds: float | None = None
    """The duration, if finding the end has shown it."""
    header: Header | None = None
    """That of an uncompressed wav, or of a flac whose last frame is whole and ends where the header says."""
    is_plain: bool = False
    """Of mp3: see ``mpeg.Run``."""


def is_placeholder(size: int) -> bool:
    """Whether a stated size stands for one that the writer did not know."""
    return any(size in sizes for sizes in _PLACEHOLDER_SIZES)


def parts_of(source: Source, file: ByteRange, start: int = 0) -> list[Part]:
    """The parts from byte ``start``, without the tags and padding around them. Refuses one that is cut."""
    parts: list[Part] = []
    while start < file.size and (reader := _reader(file, start := after_tags(file, start))):
        part, start = reader(source, file, start)
        parts.append(part)
    return parts or [Part(0, source.size, None)]


def _reader(file: ByteRange, start: int) -> Callable[[Source, ByteRange, int], tuple[Part, int]] | None:
    """The function that gives the part at ``start``, and where to look for the next."""
    head = file.at(start, 12)
    for opening, reader in _READERS:
        if opening.match(head):
            return reader
    return _mpeg if mpeg.starts_at(file, start) else None


def _sized(source: Source, file: ByteRange, start: int) -> tuple[Part, int]:
    head = file.at(start, 8)
    size = int.from_bytes(head[4:], "little" if head[:4] == b"RIFF" else "big")
    stop = start + 8 + size
    if head[:4] == b"RIFF" and stop > file.size + _STRAY_BYTES and not is_placeholder(size):
        raise source.truncated()
    stop = stop if _reader(file, stop) else file.size
    return Part(start, stop, None), stop


def _signed(_source: Source, file: ByteRange, start: int) -> tuple[Part, int]:
    signature = _SIGNATURE.match(file.at(start, 12))
    stop = find(file, signature[0], start + 1) if signature else file.size
    return Part(start, stop, None), stop


def _caf(source: Source, file: ByteRange, start: int) -> tuple[Part, int]:
    part, stop = _signed(source, file, start)
    at = start + 8
    while at + 12 <= stop and _CHUNK_NAME.fullmatch(name := (head := file.at(at, 12))[:4]):
        size = int.from_bytes(head[4:])
        at += 12 + size
        if at > stop + 1 and name in {b"data", b"pakt"} and not is_placeholder(size):
            raise source.truncated()
    return part, stop


def _chunks(file: ByteRange, at: int) -> Iterator[tuple[bytes, int, int]]:
    """The name, first byte and stated size of each RIFF chunk."""
    while len(head := file.at(at, 8)) == 8:
        size = int.from_bytes(head[4:], "little")
        yield head[:4], at + 8, size
        at += 8 + size + size % 2


def _wav(source: Source, file: ByteRange, start: int) -> tuple[Part, int]:
    description = b""
    for name, first, stated in _chunks(file, start + 12):
        if name == b"fmt ":
            description = file.at(first, min(stated, wav.FORMAT.size))
        elif name == b"data" or not name.strip(b"\0"):
            break
    else:
        name = b""
    if name != b"data":
        return Part(start, file.size, None), file.size
    stop, following = _end_of_samples(source, file, start, first, stated)
    return Part(start, stop, "wav", stop <= first + stated, first, None, wav.header(description, stated)), following


def _end_of_samples(source: Source, file: ByteRange, start: int, first: int, stated: int) -> tuple[int, int]:
    """Where a wav's samples stop, and where to look for the next part."""
    if not (missing := first + stated - file.size):
        return file.size, file.size
    stated_end = start + 8 + int.from_bytes(file.at(start + 4, 4), "little")
    header = first - start  # Some recorders count it, or some of it, among the samples.
    is_miscount = missing <= min(header, _STRAY_BYTES) or missing == header or stated_end == file.size
    if not (is_miscount or is_placeholder(stated)):
        raise source.truncated()
    for stop in range(first + stated, file.size + 1, 2**32):  # The size of a file over 4 GB wraps around.
        for end in dict.fromkeys((stop + stated % 2, stop)):  # The byte that pads a chunk is often left out.
            following = _after_chunks(file, end)
            rest = after_tags(file, following)
            is_padding = (stated or following > end) and file.size - rest <= _STRAY_BYTES
            if end < following <= stated_end + 1 or is_padding or _reader(file, rest) not in {None, _mpeg}:
                return stop, following
    return file.size, file.size


def _after_chunks(file: ByteRange, at: int) -> int:
    """Pass the chunks of metadata that follow a wav's samples."""
    for name, first, size in _chunks(file, at):
        fits = first + size <= file.size or name in {b"LIST", b"id3 ", b"ID3 "}
        if name in {b"RIFF", b"fLaC", b"OggS"} or not (_CHUNK_NAME.fullmatch(name) and fits):
            break
        at = first + size + size % 2
    return at


def _flac(_source: Source, file: ByteRange, start: int) -> tuple[Part, int]:
    stop, regular, header = flac.extent(file, start)
    return Part(start, stop, "flac", regular, header=header), stop


def _ogg(source: Source, file: ByteRange, start: int) -> tuple[Part, int]:
    """One link of a chain. Its last page need not be flagged as the last, but must be whole."""
    at, opening, ended, unfinished = start, True, False, False
    expected: dict[bytes, int] = {}
    while (head := file.at(at, 27 + 255))[:4] == b"OggS":
        if len(head) < 27:
            raise source.truncated()
        if head[5] & 2 and not opening:
            break
        lacing, serial, number = head[27 : 27 + head[26]], head[14:18], int.from_bytes(head[18:22], "little")
        if number > expected.get(serial, number):
            raise source.damaged(f"pages are missing before byte {at}")
        if 0 < int.from_bytes(head[6:14], "little") < 2**63:  # A recorded broadcast skips ahead after its headers.
            expected[serial] = number + 1
        elif serial in expected:
            expected[serial] += 1
        opening, ended, unfinished = bool(head[5] & 2), bool(head[5] & 4), lacing[-1:] == b"\xff"
        at += 27 + head[26] + sum(lacing)
    if at > file.size or (unfinished and not ended):
        raise source.truncated()
    following = after_tags(file, at)
    if not ended and following < file.size and not _reader(file, following):
        raise source.damaged(f"no page starts at byte {at}")
    if not ended and head[:1] == b"\0":
        raise source.truncated()
    return Part(start, at, "ogg"), following if _reader(file, following) else find(file, b"OggS\0\2", following)


def _mp4(source: Source, file: ByteRange, start: int) -> tuple[Part, int]:
    at = start
    while _CHUNK_NAME.fullmatch(name := (head := file.at(at, 16))[4:8]) and (name != b"ftyp" or at == start):
        size = int.from_bytes(head[:4])
        size = int.from_bytes(head[8:]) if size == 1 else size
        if at + size > file.size and name in {b"mdat", b"moov", b"moof"} and not is_placeholder(size):
            raise source.truncated()
        if size < 8:
            break
        at += size
    stop = at if name == b"ftyp" and at > start else file.size
    return Part(start, stop, "mp4"), stop


def _matroska(source: Source, file: ByteRange, start: int) -> tuple[Part, int]:
    at = start
    for _element in ("header", "segment"):
        head = file.at(at + 4, 8).ljust(8, b"\0")
        width = 9 - head[0].bit_length()
        size = int.from_bytes(head[:width]) % 2 ** (7 * width)
        if size == 2 ** (7 * width) - 1 or width > 8:  # Written live, so only the next header shows the end.
            stop = find(file, file.at(start, 16), at + 1)
            return Part(start, stop, "matroska"), stop
        at += 4 + width + size
    if at > file.size:
        raise source.truncated()
    stop = at if _reader(file, after_tags(file, at)) else file.size
    return Part(start, stop, "matroska"), stop


def _mpeg(source: Source, file: ByteRange, start: int) -> tuple[Part, int]:
    run = mpeg.run_from(file, start)
    if run.is_short:
        raise source.truncated() if run.stop >= file.size else source.damaged(f"frames are missing by byte {run.stop}")
    following = after_tags(file, run.stop)
    is_tagged = bool(file.at(run.stop, min(following - run.stop, 2**16)).strip(b"\0"))
    if not (is_tagged or run.is_counted or following in {run.stop, file.size}) or not _reader(file, following):
        following = mpeg.next_start(file, following)
        if following < file.size and not (is_tagged or run.is_counted):
            raise source.damaged(f"no frame starts at byte {run.stop}")
    is_plain = run.is_plain and (run.is_counted or is_tagged or run.stop == file.size)  # Padding makes it give up.
    return Part(start, min(run.stop, file.size), run.format, seconds=run.seconds, is_plain=is_plain), following


_READERS = (
    (re.compile(rb"RIFF....WAVE", re.DOTALL), _wav),
    (flac.SIGNATURE, _flac),
    (re.compile(rb"OggS\0"), _ogg),
    (re.compile(rb"....ftyp", re.DOTALL), _mp4),
    (re.compile(rb"\x1a\x45\xdf\xa3"), _matroska),
    (re.compile(rb"RIFF....AVI |FORM....AIF[FC]", re.DOTALL), _sized),
    (re.compile(rb"caff\0\x01\0\0desc"), _caf),
    (_SIGNATURE, _signed),
)
