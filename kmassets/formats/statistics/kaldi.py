"""Kaldi's statistics: a 2 x (d + 1) matrix of sums and the count over sums of squares and a zero."""

import re
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NoReturn

import numpy as np

from kmassets.core.arrays import Matrix
from kmassets.core.errors import InputError
from kmassets.core.moments import Moments
from kmassets.formats.kaldi_matrix import read_archive, read_matrix
from kmassets.formats.statistics.interface import CannotHoldError, StatisticsFormat
from kmassets.formats.statistics.values import from_sums, to_sums

_KEY = re.compile(r"[^\s\x00-\x1f\x7f\ud800-\udfff]+")


def from_matrix(matrix: Matrix) -> Moments:
    """The moments in Kaldi's matrix."""
    if matrix.ndim != 2 or len(matrix) != 2 or matrix.shape[1] < 2:
        raise ValueError(f"its matrix has shape {matrix.shape}, where statistics have two rows")
    if matrix[1, -1] != 0:
        raise ValueError("its second row does not end in the 0 that statistics have there")
    return from_sums(float(matrix[0, -1]), matrix[0, :-1], matrix[1, :-1])


def read_global(path: Path) -> Moments:
    """Read a matrix without a key, binary or text."""
    return from_matrix(read_matrix(path))


def read_speakers(path: Path) -> dict[str, Moments]:
    """Read an archive keyed by speaker."""
    speakers = {}
    for name, matrix in read_archive(path):
        if name in speakers:
            raise ValueError(f"speaker {name} is in it twice")
        try:
            speakers[name] = from_matrix(matrix)
        except ValueError as error:
            raise ValueError(f"under the key {name}, {error}") from error
    return speakers


def refuse_scp(_: Path) -> NoReturn:
    """Explain what to do with a ``cmvn.scp``."""
    raise ValueError("it only points into a Kaldi archive; give the archive itself")


def scp_text(ark: Path, speakers: Mapping[str, Moments]) -> str:
    """The ``cmvn.scp`` of the binary archive of ``speakers`` that will lie at ``ark``."""
    BINARY.check(ark, speakers)
    place = str(ark.absolute())  # Kaldi would start a relative path at whatever folder it runs in.
    if re.search(r"[\r\n]", place):
        raise InputError(ark, "an scp file cannot name a path with a line break", "Choose another folder")
    lines, offset = [], 0
    for key, matrix in _entries(speakers):
        lines.append(f"{key.decode()}{place}:{offset + len(key)}\n")
        offset += len(key) + len(matrix)
    return "".join(lines)


def _entries(speakers: Mapping[str, Moments]) -> Iterator[tuple[bytes, bytes]]:
    """Each key with its space, and its matrix. The order of code points is that of UTF-8's bytes, as Kaldi wants."""
    if not speakers:
        raise CannotHoldError("needs at least one speaker", "Give a speaker with frames")
    for name in sorted(speakers):
        if not _KEY.fullmatch(name):
            raise CannotHoldError(
                f"cannot have speaker {name!r} as a key", "Rename the speaker, without spaces or control characters"
            )
        yield f"{name} ".encode(), _encode_binary(speakers[name])


def _encode_speakers(speakers: Mapping[str, Moments]) -> bytes:
    return b"".join(key + matrix for key, matrix in _entries(speakers))


def _encode_binary(moments: Moments) -> bytes:
    count, sums, squares = to_sums(moments)
    values = np.concatenate([sums, [count], squares, [0]]).astype("<f8")
    return b"\0BDM " + struct.pack("<BiBi", 4, 2, 4, len(sums) + 1) + values.tobytes()


def _encode_text(moments: Moments) -> bytes:
    count, sums, squares = to_sums(moments)
    first, second = (" ".join(map(repr, row.tolist())) for row in (sums, squares))
    return f" [\n  {first} {count} \n  {second} 0 ]\n".encode()  # WeNet insists on "0", not "0.0".


BINARY = StatisticsFormat("kaldi", "cmvn.ark", _encode_binary, _encode_speakers)
TEXT = StatisticsFormat("kaldi-text", "global_cmvn.stats", _encode_text)
