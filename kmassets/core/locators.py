"""The locator of an utterance of audio: where in its file the recording lies, or how the file is to be taken.

| Locator | Meaning |
| --- | --- |
| ``512:9000`` | So many bytes from an offset, as fairseq names a member of a zip |
| ``512:9000|a/b.wav`` | The same in a tar or an Arrow file, with the member's name |
| ``row 3:17:audio.bytes|b.wav`` | Row 17 of row group 3 of a Parquet column |
| ``samples 160:480`` | From one sample to another, or with no second number to the end |
| ``as 8000:1`` | Resampled to this rate unless it is 0, and with 1 mixed to one channel |
"""

import re
from typing import NamedTuple

_NUMBER = "([0-9]{1,19})"
_BYTES = re.compile(rf"{_NUMBER}:{_NUMBER}(?:\||\Z)")
_ROW = re.compile(rf"row {_NUMBER}:{_NUMBER}:([^|]*)\|")
_SAMPLES = re.compile(rf"samples {_NUMBER}:{_NUMBER}?")
_CONVERSION = re.compile(rf"as {_NUMBER}:([01])")


class Row(NamedTuple):
    """A cell of a Parquet file."""

    group: int
    number: int
    """The row's number within its row group."""
    column: str

    def __str__(self) -> str:
        return f"row {self.group}:{self.number}:{self.column}"


class Samples(NamedTuple):
    """A segment whose list counts samples, at a rate that only the file tells."""

    first: int
    stop: int | None

    def __str__(self) -> str:
        return f"samples {self.first}:{'' if self.stop is None else self.stop}"


class Conversion(NamedTuple):
    """What a Kaldi pipe would have done to the file."""

    rate: int = 0
    mixed: bool = False

    def __str__(self) -> str:
        return f"as {self.rate}:{self.mixed:d}" if any(self) else ""


def named(place: str, member: str) -> str:
    """The locator of a member, given its bytes or its row."""
    return f"{place}|{member}"


def member_of(locator: str) -> str:
    """The name that the recording has inside its archive, if it has one."""
    return locator.partition("|")[2]


def bytes_of(locator: str) -> tuple[int, int] | None:
    """The offset and the length of a member's bytes, if the locator gives them."""
    found = _BYTES.match(locator)
    return (int(found[1]), int(found[2])) if found else None


def row_of(locator: str) -> Row | None:
    """The Parquet cell that the locator names, if it names one."""
    found = _ROW.match(locator)
    return Row(int(found[1]), int(found[2]), found[3]) if found else None


def samples_of(locator: str) -> Samples | None:
    """The range of samples that the locator names, if it names one."""
    found = _SAMPLES.fullmatch(locator)
    return Samples(int(found[1]), int(found[2]) if found[2] else None) if found else None


def conversion_of(locator: str) -> Conversion | None:
    """The resampling or mixing that the locator asks for, if it asks for any."""
    found = _CONVERSION.fullmatch(locator)
    return Conversion(int(found[1]), found[2] == "1") if found else None
