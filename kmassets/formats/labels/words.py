"""A text file of short words on lines of any length, in pieces that kernels can scan."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kmassets.core.errors import InputError
from kmassets.formats.inputs.text_file import open_text, quoted

Bytes = NDArray[np.uint8]

TAB, NEWLINE, SPACE = b"\t\n "
MAX_WORD = 4096
PIECE = 2**18
"""Characters read at once: few enough that a piece and its labels stay in the processor's cache."""


def read_pieces(path: Path) -> Iterator[tuple[int, Bytes]]:
    """UTF-8 pieces that end between words, each with the number of its first line. Every line ends in a newline."""
    line, rest, last = 1, "", "\n"
    with open_text(path) as text:
        while chunk := text.read(PIECE):
            last, chunk = chunk[-1], rest + chunk
            cut = max(chunk.rfind(separator) for separator in " \t\n") + 1
            piece, rest = np.frombuffer(chunk[:cut].encode(), np.uint8), chunk[cut:]
            yield line, piece
            line += int(np.count_nonzero(piece == NEWLINE))
            if len(rest) > MAX_WORD:
                cause = f"the word {quoted(rest)} is longer than the limit of {MAX_WORD:,} characters"
                raise InputError(path, cause, "Give a file of labels, with spaces between them", line)
    if last != "\n":
        yield line, np.frombuffer(f"{rest}\n".encode(), np.uint8)
