"""What lies around audio in a file and is not audio: tags, which may hold a picture, and padding."""

import numpy as np

from kmassets.frontends.decoding.source import ByteRange

_SEARCH_BYTES = 2**18


def find(file: ByteRange, needle: bytes, start: int) -> int:
    """Where ``needle`` next occurs, or the size of the file."""
    for at in range(start, file.size, _SEARCH_BYTES):
        block = file.at(at, _SEARCH_BYTES + len(needle))
        if (index := _index(block, needle)) >= 0:
            return at + index
    return file.size


def _index(block: bytes, needle: bytes) -> int:
    """As ``block.find``, and three times as quick, for a needle of three bytes or more. Every flac is searched."""
    pairs = np.frombuffer(block, "<u2", len(block) // 2)
    for shift in (0, 1):  # Its first or its second byte lies at an even place.
        places = (pairs == int.from_bytes(needle[shift : shift + 2], "little")).nonzero()[0].tolist()
        if any(block.startswith(needle, 2 * place - shift) for place in places):
            return block.find(needle)
    return -1


def after_tags(file: ByteRange, at: int) -> int:
    """The first byte from ``at`` that belongs to no tag and is not padding."""
    while head := file.at(at, 32):
        if head[:3] == b"ID3" and len(head) >= 10 and head[3] < 5:
            size = sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:10])))
            at += size + (20 if head[5] & 16 else 10)
        elif head[:8] == b"APETAGEX" and len(head) == 32:
            at += 32 + (int.from_bytes(head[12:16], "little") if head[23] & 32 else 0)
        elif head[:3] == b"TAG":
            at += 227 if head[3:4] == b"+" and file.at(at + 227, 3) == b"TAG" else 128
        elif head[0] == 0 and head[4:8] != b"ftyp":
            block = file.at(at, _SEARCH_BYTES)
            zeros = len(block) - len(block.lstrip(b"\0"))
            at += zeros - 3 if zeros > 3 and block[zeros + 1 : zeros + 5] == b"ftyp" else zeros
        else:
            break
    return min(at, file.size)
