"""Where a flac ends, and whether its header tells the truth about its length."""

import re

from kmassets.frontends.decoding.recording import Header
from kmassets.frontends.decoding.source import ByteRange
from kmassets.frontends.decoding.tags import find

SIGNATURE = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_HEADER_BYTES = 16
_SEARCH_BYTES = 2**13
_LARGEST_FRAME_BYTES = 2**21
_SUBTYPES = {8: "PCM_S8", 16: "PCM_16", 24: "PCM_24"}
_FOLLOWERS = {b"TAG": 0, b"ID3": 0, b"APETAGEX": 0, b"RIFF": 0, b"OggS": 0, b"ftyp": 4}  # And their place in a file.


def extent(file: ByteRange, start: int) -> tuple[int, bool, Header | None]:
    """Where the flac at ``start`` ends, and whether its frames run from 0 to the length it states, if any.

    The header comes too if that length is proven. The last frame alone cannot prove it, since two joined flacs of
    one length end just as one does.
    """
    head, first, is_last = file.at(start, 26), start + 4, False
    while not is_last and len(block := file.at(first, 4)) == 4:
        first, is_last = first + 4 + int.from_bytes(block[1:]), block[0] > 127
    stop = first
    while (stop := find(file, b"fLaC", stop)) < file.size and not SIGNATURE.match(file.at(stop, 8)):
        stop += 1
    model = file.at(first, 5)
    if len(model) < 5 or (last := _last_frame(file, first, stop, model, int.from_bytes(head[10:12]))) is None:
        return stop, True, None
    (at, length), fields = last, int.from_bytes(head[18:])
    stated, end = fields % 2**36, _end_of_frame(file, at, stop)
    regular, subtype = model[4] == 0 and stated in {0, length}, _SUBTYPES.get((fields >> 36 & 31) + 1)
    header = Header(fields >> 44, (fields >> 41 & 7) + 1, subtype, length) if subtype and stated and end else None
    return end or stop, regular, header if regular else None


def _last_frame(file: ByteRange, first: int, stop: int, model: bytes, block_size: int) -> tuple[int, int] | None:
    """The byte at which it starts, and the sample at which it ends. ``model`` is the opening of the first frame."""
    for end in range(stop, first, -_SEARCH_BYTES):
        offset = max(first, end - _SEARCH_BYTES)
        block, at = file.at(offset, min(stop, end + _HEADER_BYTES) - offset), end - offset
        while (at := block.rfind(model[:2], 0, at + 1)) >= 0:
            head = block[at : at + _HEADER_BYTES].ljust(_HEADER_BYTES, b"\0")
            is_alike = head[2] % 16 == model[2] % 16 and head[3] % 16 == model[3] % 16
            if is_alike and (length := _last_sample(head, block_size)):
                return offset + at, length
    return None


def _last_sample(head: bytes, block_size: int) -> int:
    """The sample at which the frame with this header ends, or 0 if it is no header."""
    code, rate = divmod(head[2], 16)
    width = 8 - (head[4] ^ 255).bit_length()  # The frame's number is coded as UTF-8 is.
    number, end = head[4] & 127 >> width, 4 + max(1, width)
    for byte in head[5:end]:
        number = number << 6 | byte & 63
    extra = {6: 1, 7: 2}.get(code, 0)
    if not (code and _header_is_intact(head[: end + extra + {12: 1, 13: 2, 14: 2}.get(rate, 0) + 1])):
        return 0
    coded_size = 192 if code == 1 else (144 if code < 6 else 1) << code
    size = int.from_bytes(head[end : end + extra]) + 1 if extra else coded_size
    return number * (1 if head[1] & 1 else block_size) + size


def _end_of_frame(file: ByteRange, at: int, stop: int) -> int | None:
    """Find where a frame ends, which it does not state: at ``stop``, a tag or another file, if its checksum holds."""
    block = file.at(at, min(stop - at, _LARGEST_FRAME_BYTES))
    if at + len(block) == stop and _frame_is_intact(block):
        return stop
    ends = sorted(index - place for mark, place in _FOLLOWERS.items() if (index := block.find(mark)) > place)
    return next((at + end for end in ends if _frame_is_intact(block[:end])), None)


def _header_is_intact(data: bytes) -> bool:
    """Whether a frame header's CRC holds, which makes it a multiple of the polynomial x^8 + x^2 + x + 1."""
    value = int.from_bytes(data)
    while high := value >> 8:
        value = value & 255 ^ high ^ high << 1 ^ high << 2
    return not value


def _frame_is_intact(data: bytes) -> bool:
    """Whether a frame's CRC holds, which makes it a multiple of (x + 1)(x^15 + x + 1).

    Modulo the second factor, x^15n equals x^n + 1 if n is a power of two, so each step about halves the number.
    """
    value = whole = int.from_bytes(data)
    while (bits := value.bit_length()) > 15:
        n = 1 << ((bits - 1) // 15).bit_length() - 1
        high = value >> 15 * n
        value ^= high << 15 * n ^ high << n ^ high
    return not value and whole.bit_count() % 2 == 0
