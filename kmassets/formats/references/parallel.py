"""A label file of numbers or symbols, line for line with the labels that it judges."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from kmassets.core.arrays import Int64s
from kmassets.formats.labels.km import Block, fit_lines, line_lengths
from kmassets.formats.labels.words import Bytes, read_pieces
from kmassets.formats.references.interface import FrameFile, Reference, sorted_classes
from kmassets.formats.references.symbols import Symbols


def read_parallel(path: Path, file: FrameFile, needed: Int64s) -> Reference:
    """The reference for lines of labels that need so many frames each."""
    lengths, symbols = store_lines(path, (text for _, text in read_pieces(path)), file)
    if not needed[len(lengths) :].any():  # The labels end in blank lines.
        lengths = np.pad(lengths, (0, len(needed[len(lengths) :])))
    lengths = fit_lines(path, lengths, len(needed), "the labels have")
    return Reference(path, file, np.cumsum(lengths) - lengths, lengths, *sorted_classes(symbols))


def store_lines(source: Path, pieces: Iterable[Bytes], file: FrameFile) -> tuple[Int64s, list[str]]:
    """Write the numbers of a text's words to the file. Returns each line's length, and the words."""
    symbols = Symbols(source)

    def blocks() -> Iterator[Block]:
        for text in pieces:
            numbers, ends = symbols.number(text)
            file.write(numbers.data)
            yield numbers, ends

    return line_lengths(blocks()), symbols.words
