"""Kaldi's matrices, binary, compressed or text, alone in a file or keyed in an archive.

A vector is read as a matrix of one row. Text is read as float64.
"""

import codecs
import re
import struct
from collections.abc import Iterator
from io import BufferedReader
from os import PathLike
from typing import NamedTuple

import numpy as np

from kmassets.core.arrays import MAX_LINE_BYTES, MAX_WIDTH, Float32s, Matrix
from kmassets.core.errors import InputError
from kmassets.formats.binary_file import file_size, open_binary, read_values, require_bytes

_TYPE = re.compile(rb"\0B(FM|DM|FV|DV|CM|CM2|CM3) ")
_KEY = re.compile(rb"([^\0-\x20]+)[ \t]")
_MAX_KEY_BYTES = 4096
_STORED_TYPES = {"FM": "<f4", "FV": "<f4", "DM": "<f8", "DV": "<f8", "CM": "u1", "CM2": "<u2", "CM3": "u1"}
_AUDIO = (b"RIFF", b"fLaC", b"AUDIO")


class Layout(NamedTuple):
    """What a matrix's header says, checked against the size of the file."""

    kind: str
    """Kaldi's type token, or ``text``."""
    rows: int
    columns: int
    start: int
    """Where the values begin."""
    end: int
    minimum: float = 0.0
    span: float = 0.0
    """With ``minimum``, the range of a compressed matrix."""


def read_matrix(path: str | PathLike[str], offset: int = 0) -> Matrix:
    """The matrix, without a key, that begins at byte ``offset``."""
    with open_binary(path) as file:
        return decode(file, read_layout(file, offset))


def read_archive(path: str | PathLike[str]) -> Iterator[tuple[str, Matrix]]:
    """Each key of an ark with its matrix."""
    with open_binary(path) as file:
        for key, _, layout in scan_archive(file):
            yield key, decode(file, layout)


def scan_archive(file: BufferedReader) -> Iterator[tuple[str, int, Layout]]:
    """Each key of an ark with the offset that an scp would give it. Values are skipped, not decoded."""
    position = 0
    while head := _skip_blanks(file, position):
        position = file.tell()
        key = _KEY.match(head) or _KEY.match(file.read(_MAX_KEY_BYTES))
        if key is None:
            raise _malformed(file, position, "a key and a space should begin here, as in a Kaldi archive")
        offset = position + key.end()
        layout = read_layout(file, offset)
        try:
            yield key[1].decode(), offset, layout
        except UnicodeDecodeError:
            raise _malformed(file, position, "the key is not UTF-8") from None
        position = layout.end


def read_layout(file: BufferedReader, offset: int) -> Layout:
    """The type, shape and extent of the matrix at ``offset``."""
    if offset >= file_size(file):
        raise _malformed(file, offset, "the file ends before the matrix")
    file.seek(offset)
    head = file.read(22)
    if token := _TYPE.match(head):
        return _binary_layout(file, offset, token[1].decode(), head, token.end())
    if head.startswith(b"PKL"):
        raise InputError(file.name, "holds a pickle, which could run code", "Write the features as plain matrices")
    if head.startswith(_AUDIO):
        raise InputError(file.name, "holds audio, not features", "Extract the audio to files, and list those")
    if not _skip_blanks(file, offset).startswith(b"["):
        raise _malformed(file, offset, "there is no matrix of floats here (alignments are not features)")
    return _text_layout(file, file.tell() + 1)


def decode(file: BufferedReader, layout: Layout) -> Matrix:
    """The values of a matrix, in C order."""
    file.seek(layout.start)
    shape = layout.rows, layout.columns
    if layout.kind == "text":
        return _decode_text(file, layout)
    with np.errstate(over="ignore", invalid="ignore"):  # Whoever uses the frames reports those that are not finite.
        if layout.kind == "CM":
            return _decode_by_column(file, layout)
        values = read_values(file, _STORED_TYPES[layout.kind], layout.rows * layout.columns).reshape(shape)
        return _dequantise(values, layout) if layout.kind.startswith("CM") else values


def _malformed(file: BufferedReader, offset: int, cause: str) -> InputError:
    return InputError(
        file.name, f"at byte {offset}, {cause}", "Check that the file is whole and any scp belongs to it"
    )


def _skip_blanks(file: BufferedReader, position: int) -> bytes:
    """Move to the first byte from ``position`` on that is not white space, and return a few bytes from there."""
    file.seek(position)
    if position == 0 and file.read(3) != codecs.BOM_UTF8:
        file.seek(0)
    while chunk := file.read(256):
        if head := chunk.lstrip():
            file.seek(-len(head), 1)
            return head
    return b""


def _binary_layout(file: BufferedReader, offset: int, kind: str, head: bytes, token_bytes: int) -> Layout:
    fields = "<ffii" if kind.startswith("CM") else "<xi" if kind.endswith("V") else "<xixi"
    header_bytes = token_bytes + struct.calcsize(fields)
    if len(head) < header_bytes:
        raise _malformed(file, offset, "the file ends inside a header")
    header = struct.unpack_from(fields, head, token_bytes)
    *value_range, rows, columns = (int(header[0] > 0), *header) if kind.endswith("V") else header
    # Statistics have one column more than their features.
    if rows < 0 or not (0 < columns <= MAX_WIDTH + 1 or rows == columns == 0):
        raise _malformed(file, offset, f"the shape is ({rows}, {columns}), but widths go from 1 to {MAX_WIDTH:,}")
    size = rows * columns * np.dtype(_STORED_TYPES[kind]).itemsize + (8 * columns if kind == "CM" else 0)
    start = file.seek(offset + header_bytes)
    require_bytes(file, size, f"a ({rows}, {columns}) matrix")
    return Layout(kind, rows, columns, start, start + size, *value_range)


def _text_layout(file: BufferedReader, start: int) -> Layout:
    rows = columns = 0
    file.seek(start)
    while line := file.readline(MAX_LINE_BYTES + 1):
        if len(line) > MAX_LINE_BYTES:
            raise _malformed(file, start, f"a row is longer than {MAX_LINE_BYTES:,} bytes")
        values, bracket, rest = line.partition(b"]")
        for row in values.split(b"\r"):
            if row.strip():
                rows += 1
                columns = columns or len(row.split())
        if bracket:
            return Layout("text", rows, columns, start, file.tell() - len(rest))
    raise _malformed(file, start, "a matrix opens with [ and never closes")


def _decode_text(file: BufferedReader, layout: Layout) -> Matrix:
    if layout.rows == 0:
        return np.empty((0, 0))
    lines = file.read(layout.end - layout.start - 1).splitlines()
    try:
        values = np.loadtxt(lines, ndmin=2, comments=None, encoding="ascii")
    except ValueError as error:
        cause = f"the text is not a table of numbers: {str(error).partition(';')[0].rstrip('.')}"
        raise _malformed(file, layout.start, cause) from None
    if values.shape != (layout.rows, layout.columns):
        raise _malformed(file, layout.start, "the text holds control characters")
    return values


def _dequantise(codes: Matrix, layout: Layout) -> Float32s:
    step = np.float32(layout.span) * np.float32(1 / np.iinfo(codes.dtype).max)
    return np.float32(layout.minimum) + step * codes.astype(np.float32)


def _decode_by_column(file: BufferedReader, layout: Layout) -> Float32s:
    from kmassets.formats.kaldi_columns import expand

    rows, columns = layout.rows, layout.columns
    quartiles = _dequantise(read_values(file, "<u2", 4 * columns).reshape(columns, 4), layout)
    return expand(quartiles, read_values(file, "u1", rows * columns).reshape(columns, rows))
