"""What lies around audio in a file and is not audio: tags, which may hold a picture, and padding."""

import numpy as np

from kmassets.frontends.decoding.source import ByteRange

_SEARCH_BYTES = 2**18


def find(file: ByteRange, needle: bytes, start: int) -> int:
    """Where ``needle``, of four bytes or more, next occurs, or the size of the file."""
    opening = int.from_bytes(needle[:4], "little")
    for at in range(start, file.size, _SEARCH_BYTES):
        block = file.at(at, _SEARCH_BYTES + len(needle))
        # Every flac is searched, and numpy rules a block out four times as quickly as bytes.find.
        words = (np.frombuffer(block, "<u4", (len(block) - shift) // 4, shift) for shift in range(min(4, len(block))))
        if any(np.count_nonzero(word == opening) for word in words) and (index := block.find(needle)) >= 0:
            return at + index
    return file.size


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
