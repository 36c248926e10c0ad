"""Numbers the words of a text as they first appear."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kmassets.compiled.jit import kernel
from kmassets.core.arrays import Int64s, Labels
from kmassets.core.errors import InputError
from kmassets.formats.labels.km import Block
from kmassets.formats.labels.words import NEWLINE, SPACE, Bytes

MAX_SYMBOLS = 2**20

_SLOT_BITS = 21
_FNV_OFFSET, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Symbols:
    """Gives each distinct word of one file a number. Words are told apart by 64-bit hashes."""

    def __init__(self, source: Path) -> None:
        self.words: list[str] = []
        self._source = source
        self._slots = np.zeros(2**_SLOT_BITS, np.int32)
        self._hashes = np.empty(MAX_SYMBOLS, np.uint64)
        self._spans = np.empty((MAX_SYMBOLS, 2), np.int64)

    def number(self, text: Bytes) -> Block:
        """The numbers of the words in UTF-8 text that ends in white space, and the offsets at which lines end."""
        numbers, ends = np.empty(len(text) // 2, np.int32), np.empty(len(text), np.int64)
        count, lines, known = _number(text, self._slots, self._hashes, self._spans, len(self.words), numbers, ends)
        if known > MAX_SYMBOLS:
            cause = f"has more than the limit of {MAX_SYMBOLS:,} different symbols"
            raise InputError(self._source, cause, "Give a phone or a unit for each frame")
        self.words += [text[start:stop].tobytes().decode() for start, stop in self._spans[len(self.words) : known]]
        return numbers[:count], ends[:lines].copy()


@kernel
def _number(
    text: Bytes, slots: Labels, hashes: NDArray[np.uint64], spans: Int64s, known: int, numbers: Labels, ends: Int64s
) -> tuple[int, int, int]:
    """Words and lines read, and symbols known. A slot holds one more than a symbol's number, or zero."""
    count, lines, start, hashed = 0, 0, 0, _FNV_OFFSET
    for at in range(len(text)):
        byte = text[at]
        if byte > SPACE:
            hashed = (hashed ^ np.uint64(byte)) * _FNV_PRIME
            continue
        if at > start:
            slot = np.int64(hashed * _GOLDEN_RATIO >> np.uint64(64 - _SLOT_BITS))
            while slots[slot] and hashes[slots[slot] - 1] != hashed:
                slot = (slot + 1) & (2**_SLOT_BITS - 1)
            if not slots[slot]:
                if known == MAX_SYMBOLS:
                    return count, lines, known + 1
                hashes[known], spans[known, 0], spans[known, 1] = hashed, start, at
                known += 1
                slots[slot] = known
            numbers[count] = slots[slot] - 1
            count += 1
        if byte == NEWLINE:
            ends[lines] = count
            lines += 1
        start, hashed = at + 1, _FNV_OFFSET
    return count, lines, known
