"""Lines of a text file, as people save them."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from typing import TextIO

from kmassets.core.arrays import MAX_LINE_BYTES
from kmassets.core.errors import InputError
from kmassets.formats.binary_file import open_binary

_BLOCK_CHARACTERS = 2**16
_HEAD_BYTES = 512
_GZIP = b"\x1f\x8b"
COMPRESSED = _GZIP, b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!"
"""What compressed files begin with."""
_EXPORT = "Write what it holds to files, and give their folder or a list of them"
_UNZIP = "If it holds recordings, unpack it and give the folder"
# Where a kind's signature lies, the signature, the kind, and what to do.
_NOT_TEXT = (
    (0, (b"\xff\xfe", b"\xfe\xff"), "UTF-16 text", "Save it as UTF-8"),
    (0, (b"PAR1",), "a Parquet file, not text", "End its name in .parquet"),
    (0, (b"ARROW1", b"\xff\xff\xff\xff"), "an Arrow file, not text", "End its name in .arrow"),
    (0, (b"\x89HDF",), "an HDF5 file, not text", _EXPORT),
    (0, (b"SQLite format",), "an SQLite database, not text", _EXPORT),
    (0, (b"\x93NUMPY",), "a NumPy array, not text", "If it holds features, end its name in .npy"),
    (0, (b"PK\3\4", b"PK\5\6"), "a zip archive (as .npz, .pt and .xlsx files are), not text", _UNZIP),
    (257, (b"ustar",), "a tar archive, not text", "End its name in .tar"),
    (0, (_GZIP,), "compressed with gzip", "Unpack it, or end its name in .gz"),
    (0, COMPRESSED, "compressed", "Unpack it"),
    (0, (b"RIFF", b"fLaC", b"OggS", b"ID3", b"NIST_1A"), "audio, not text", "Give it its usual suffix, such as .wav"),
)


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open UTF-8 text, which is compressed if its name ends in ``.gz``."""
    with open_binary(path) as file:
        stream, head = gzip.GzipFile(fileobj=file) if path.suffix.lower() == ".gz" else file, b""
        try:
            head = stream.read(_HEAD_BYTES)
            stream.seek(0)
            if head.count(0) > 1:  # An archive of text files, or UTF-16, may well decode. One NUL is a line's fault.
                raise _not_text(path, head)
            with io.TextIOWrapper(stream, encoding="utf-8-sig") as text:
                yield text
        except UnicodeDecodeError:
            raise _not_text(path, head) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(path, f"is not a whole gzip file ({error})", "Copy or write it again") from None


def _not_text(path: Path, head: bytes) -> InputError:
    for offset, signatures, kind, remedy in _NOT_TEXT:
        if head.startswith(signatures, offset):
            return InputError(path, f"is {kind}", remedy)
    if b"\0" in head:
        return InputError(path, "holds binary data, not UTF-8 text", "Check that this is the file that you mean")
    return InputError(path, "is not UTF-8 text", "If it is a list, save it as UTF-8")


def read_lines(path: Path, trim: Callable[[str], str] = str.strip) -> Iterator[tuple[int, str]]:
    """Each line of which ``trim`` leaves something, with its number from 1."""
    with open_text(path) as text:
        number = 1
        while block := text.read(_BLOCK_CHARACTERS):
            lines = (block + text.readline(MAX_LINE_BYTES + 1)).removesuffix("\n").split("\n")
            if len(lines[-1]) > MAX_LINE_BYTES:
                cause = f"the line is longer than the limit of {MAX_LINE_BYTES:,} characters"
                raise InputError(path, cause, "Put one entry on each line", number + len(lines) - 1)
            yield from filter(itemgetter(1), enumerate(map(trim, lines), number))
            number += len(lines)


def first_character(path: Path) -> str:
    """The first character that is not white space, however long its line is."""
    with open_text(path) as text:
        while chunk := text.read(4096):
            if stripped := chunk.lstrip():
                return stripped[0]
    return ""


def is_count(text: str) -> bool:
    """Whether the text is a whole number that fits 64 bits."""
    return text.isdecimal() and len(text) <= 18


def quoted(value: object) -> str:
    """A user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
