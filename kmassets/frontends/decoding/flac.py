"""Where a flac ends, and whether its header tells the truth about its length."""

import re

from kmassets.frontends.decoding.source import ByteRange
from kmassets.frontends.decoding.tags import find

SIGNATURE = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_HEADER_BYTES = 16
_SEARCH_BYTES = 2**14
_LARGEST_FRAME_BYTES = 2**21
_FOLLOWERS = {b"TAG": 0, b"ID3": 0, b"APETAGEX": 0, b"RIFF": 0, b"OggS": 0, b"ftyp": 4}  # And their place in a file.


def extent(file: ByteRange, start: int) -> tuple[int, bool]:
    """Where the flac at ``start`` ends, and whether its frames run from 0 to the length it states, if any."""
    head, first, is_last = file.at(start, 26), start + 4, False
    while not is_last and len(block := file.at(first, 4)) == 4:
        first, is_last = first + 4 + int.from_bytes(block[1:]), block[0] > 127
    stop = first
    while (stop := find(file, b"fLaC", stop)) < file.size and not SIGNATURE.match(file.at(stop, 8)):
        stop += 1
    model = file.at(first, 5)
    if len(model) < 5 or (last := _last_frame(file, first, stop, model, int.from_bytes(head[10:12]))) is None:
        return stop, True
    at, length = last
    return _end_of_frame(file, at, stop), model[4] == 0 and int.from_bytes(head[21:]) % 2**36 in {0, length}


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
    if not code or _checksum(head[: end + extra + {12: 1, 13: 2, 14: 2}.get(rate, 0) + 1], 0x107):
        return 0
    coded_size = 192 if code == 1 else (144 if code < 6 else 1) << code
    size = int.from_bytes(head[end : end + extra]) + 1 if extra else coded_size
    return number * (1 if head[1] & 1 else block_size) + size


def _end_of_frame(file: ByteRange, at: int, stop: int) -> int:
    """A frame does not state its size. It ends early if its checksum holds where a tag or another file starts."""
    block = file.at(at, min(stop - at, _LARGEST_FRAME_BYTES))
    ends = sorted(index - place for mark, place in _FOLLOWERS.items() if (index := block.find(mark)) > place)
    return next((at + end for end in ends if not _checksum(block[:end], 0x18005)), stop)


def _checksum(data: bytes, polynomial: int) -> int:
    """The cyclic redundancy check, which is 0 for data that ends in its own."""
    value, bits = 0, polynomial.bit_length() - 1
    for byte in data:
        value ^= byte << bits - 8
        for _ in range(8):
            value = value << 1 ^ polynomial if value >> bits - 1 else value << 1
    return value
