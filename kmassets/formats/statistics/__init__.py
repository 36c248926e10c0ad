"""CMVN statistics files. Reading goes by content; writing goes by the file's customary name."""

import codecs
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from kmassets.core.errors import InputError
from kmassets.formats.binary_file import read_head
from kmassets.formats.raw_arrays import NPY_MAGIC, ZIP_MAGIC
from kmassets.formats.statistics import am_mvn, espnet, fairseq, json_sums, kaldi, speaker_table
from kmassets.formats.statistics.interface import Statistics, StatisticsFormat
from kmassets.formats.statistics.kaldi import scp_text
from kmassets.formats.untrusted import parsing

__all__ = [
    "STATISTICS_FORMATS",
    "Statistics",
    "StatisticsFormat",
    "choose_format",
    "format_named",
    "is_statistics",
    "read_statistics",
    "scp_text",
]

STATISTICS_FORMATS: Mapping[str, StatisticsFormat] = {
    form.name: form
    for form in (
        json_sums.FUNASR,
        am_mvn.FORMAT,
        json_sums.WENET,
        kaldi.BINARY,
        kaldi.TEXT,
        espnet.FORMAT,
        fairseq.FORMAT,
    )
}
"""By the name that ``--to`` takes."""

# Neither .json nor .npz is here: each has two formats, and the wrong one would fail only in the consumer.
_BY_SUFFIX = {".mvn": am_mvn.FORMAT, ".ark": kaldi.BINARY, ".mat": kaldi.BINARY, ".txt": kaldi.TEXT}
# How each format begins, once leading space is gone. An archive comes first, since its key may be anything.
_READERS: tuple[tuple[bytes, Callable[[Path], Statistics]], ...] = (
    (rb"[^\0- ]+(?: \0B[A-Z]|(?<!:)[ \t]+\[\s*[-+.\d])", kaldi.read_speakers),
    (rb"\0B|\[", kaldi.read_global),
    (rb"(?i)<(?:Nnet|Splice|AddShift|Rescale)>", am_mvn.read),
    (rb'\{\s*["}]', json_sums.read),
    (rb"[^\0- ]+[ \t]+[^\0-\x1f]+\.ark:\d+\s", kaldi.refuse_scp),
)
_ZIP_READERS: Mapping[str, Callable[[Path], Statistics]] = {
    "sum_square.npy": espnet.read,
    "std.npy": fairseq.read,
    "speakers.npy": speaker_table.read_speaker_table,
}


def choose_format(path: Path, to: str | None = None) -> StatisticsFormat:
    """The format that ``to`` names, or else the one that goes by this file name or suffix."""
    remedy = f"Pass --to with one of {', '.join(STATISTICS_FORMATS)}"
    if to is not None:
        if to.lower() not in STATISTICS_FORMATS:
            raise InputError(path, f"{to!r} is not a statistics format", remedy)
        return STATISTICS_FORMATS[to.lower()]
    form = format_named(path)
    if form is None:
        raise InputError(path, "the name does not say which statistics format to write", remedy)
    return form


def format_named(path: Path) -> StatisticsFormat | None:
    """The format that goes by this file name or suffix."""
    by_name = {form.file_name: form for form in STATISTICS_FORMATS.values()}
    return by_name.get(path.name.lower()) or _BY_SUFFIX.get(path.suffix.lower())


def read_statistics(path: Path) -> Statistics:
    """Read any statistics file: one set of moments, or one for each speaker."""
    with parsing(path, "CMVN statistics"), np.errstate(all="ignore"):
        read = _find_reader(path)
        if read is None:
            start = repr(read_head(path, 16)).removeprefix("b")
            raise ValueError(f"it begins {start}, so it is not a FunASR, WeNet, Kaldi, ESPnet or fairseq file")
        return read(path)


def is_statistics(path: Path) -> bool:
    """Whether the file begins as statistics do, rather than as a codebook. It may still prove damaged."""
    with parsing(path, "a codebook or CMVN statistics"):
        return _find_reader(path) is not None


def _find_reader(path: Path) -> Callable[[Path], Statistics] | None:
    head = read_head(path, 4096)
    if head.startswith(NPY_MAGIC):
        return espnet.read_kaldi_npy if espnet.is_kaldi_npy(path) else None
    if head.startswith(ZIP_MAGIC):
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        return next((read for member, read in _ZIP_READERS.items() if member in names), None)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(path, "is UTF-16 text", "Save it as UTF-8")  # As PowerShell's > writes.
    text = head.removeprefix(codecs.BOM_UTF8).lstrip()
    return next((read for start, read in _READERS if re.match(start, text)), None)
