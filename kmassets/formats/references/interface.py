"""A reference, whatever its format: a symbol for each frame of each line of labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile

import numpy as np

from kmassets.core.arrays import Int64s, Labels

FrameFile = SpooledTemporaryFile[bytes]
"""Symbol numbers as int32. References come in any order and size, so they are read once into such a file."""

MISSING = -1
_STRESSED = re.compile(r"(A[AEHOWXY]|AXR|E[HRY]|I[HXY]|O[WY]|U[HWX])[012](_[BIES])?", re.IGNORECASE)


@dataclass(frozen=True)
class Reference:
    """A symbol, such as a phone, for each frame of some lines of labels.

    ``starts`` and ``lengths`` say where in ``file`` each line lies. A line that it lacks has the length ``MISSING``.
    """

    source: Path
    file: FrameFile
    starts: Int64s
    lengths: Int64s
    names: list[str]
    """The distinct symbols in order, with numbers sorted by their value."""
    classes: Labels
    """For each symbol number in the file, its place in ``names``."""
    rate: float | None = None
    """Frames a second, where the frames were made from times."""

    def read(self, line: int, start: int, count: int) -> Labels:
        """Places in ``names`` of ``count`` frames of an utterance, or of as many as it has left."""
        self.file.seek(4 * (int(self.starts[line]) + start))
        count = max(0, min(count, int(self.lengths[line]) - start))
        return self.classes.take(np.frombuffer(self.file.read(4 * count), np.int32))


def sorted_classes(symbols: Sequence[str]) -> tuple[list[str], Labels]:
    """The distinct symbols in order, and the place of each symbol among them."""
    names = sorted(set(symbols), key=lambda name: (0, len(name), name) if name.isdecimal() else (1, 0, name))
    places = {name: place for place, name in enumerate(names)}
    return names, np.array([places[symbol] for symbol in symbols], np.int32)


def without_stress(phones: Sequence[str]) -> list[str]:
    """The phones less ARPAbet's stress marks, as fairseq measures them: ``AH0`` and ``AH1`` become ``AH``.

    Any other digit tells phones apart, as in SAMPA's ``2:``. A few syllables of pinyin, such as ``ao1``, look like
    stressed vowels, so marks are removed only where most of the phones with a digit are such vowels.
    """
    numbered = {phone for phone in phones if re.search("[0-9]", phone) and not phone.isdecimal()}
    stressed = set(filter(_STRESSED.fullmatch, numbered))
    if 2 * len(stressed) <= len(numbered):
        return list(phones)
    return [re.sub("[012]", "", phone) if phone in stressed else phone for phone in phones]
