"""Lines of a text file, as people save them."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from kmassets.core.arrays import MAX_LINE_BYTES
from kmassets.core.errors import InputError
from kmassets.formats.binary_file import open_binary


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open UTF-8 text, which is compressed if its name ends in ``.gz``."""
    with open_binary(path) as file:
        stream = gzip.GzipFile(fileobj=file) if path.suffix.lower() == ".gz" else file
        try:
            with io.TextIOWrapper(stream, encoding="utf-8-sig") as text:
                yield text
        except UnicodeDecodeError:
            raise InputError(path, "is not UTF-8 text", "If it is a list, save it as UTF-8") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(path, f"is not a whole gzip file ({error})", "Copy or write it again") from None


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, stripped, with its number from 1."""
    with open_text(path) as text:
        for number, line in enumerate(iter(partial(text.readline, MAX_LINE_BYTES + 1), ""), 1):
            if len(line) > MAX_LINE_BYTES:
                cause = f"the line is longer than the limit of {MAX_LINE_BYTES:,} characters"
                raise InputError(path, cause, "Put one entry on each line", number)
            if stripped := line.strip():
                yield number, stripped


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
