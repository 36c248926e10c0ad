"""fairseq's ``.km``: a line for each utterance, of one cluster number for each frame."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np

from kmassets.compiled.jit import inlined, kernel
from kmassets.core.arrays import MAX_CLUSTERS, Int64s, Labels
from kmassets.core.errors import InputError
from kmassets.formats.inputs.text_file import quoted, read_lines
from kmassets.formats.labels.words import NEWLINE, SPACE, TAB, Bytes, read_pieces

Block = tuple[Labels, Int64s]
"""Consecutive labels, and the sorted offsets among them at which utterances end. An utterance may span blocks."""

DICTIONARY_NAME = "dict.km.txt"

_ZERO = ord("0")
_MAX_DIGITS = 10
_LABELS_AT_ONCE = 2**16


class KmWriter:
    """Writes consecutive blocks of numbers, which must not be negative."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._within_line = False

    def write(self, labels: Labels, ends: Int64s) -> None:
        """Write a block, with a line end at each of the sorted offsets ``ends``. A repeat makes a blank line."""
        labels, ends = np.ascontiguousarray(labels, np.int32), np.ascontiguousarray(ends, np.int64)
        if len(labels) and labels.min() < 0:
            raise ValueError("A label is negative.")
        if len(ends) and (ends[0] < 0 or ends[-1] > len(labels) or (ends[1:] < ends[:-1]).any()):
            raise ValueError("The ends are not sorted offsets within the block.")
        text = np.empty(min(len(labels), _LABELS_AT_ONCE) * (_MAX_DIGITS + 1) + len(ends), np.uint8)
        done = 0
        for start in range(0, max(len(labels), 1), _LABELS_AT_ONCE):
            part = labels[start : start + _LABELS_AT_ONCE]
            reached = int(ends.searchsorted(start + len(part), "right"))
            size = _spell(part, ends[done:reached] - start, text, within_line=self._within_line)
            self._file.write(text[:size].data)
            if size:
                self._within_line = bool(text[size - 1] != NEWLINE)
            done = reached


def read_km(path: Path) -> Iterator[Block]:
    """The labels of a file, in blocks of bounded size. A blank line is an utterance of no frames."""
    for line, text in read_pieces(path):
        labels, ends = np.empty(len(text) // 2, np.int32), np.empty(len(text), np.int64)
        count, lines, fault = _parse(text, labels, ends)
        if fault >= 0:
            word = text[fault:].tobytes().split(maxsplit=1)[0] if text[fault] > SPACE else bytes([text[fault]])
            cause = f"{quoted(word.decode())} is not a cluster number from 0 to {MAX_CLUSTERS - 1:,}"
            remedy = "Give a line for each utterance, of whole numbers with spaces between them and no name"
            raise InputError(path, cause, remedy, line + lines)
        yield labels[:count], ends[:lines].copy()


def of_stream(name: str, stream: str) -> str:
    """A split's name as a stream's files have it, such as ``train.L6``. An only stream has the name ``""``."""
    return f"{name}.{stream}" if stream else name


def dictionary_name(stream: str) -> str:
    """Where fairseq looks for the units of ``{split}.{stream}.km``."""
    return f"{of_stream('dict', stream)}.km.txt"


def separate_streams(blocks: Iterable[Block], paths: Sequence[Path]) -> None:
    """Write a ``.km`` for each stream, from lines that hold every stream's label of one frame after another."""
    with ExitStack() as files:
        writers, done = [KmWriter(files.enter_context(path.open("wb"))) for path in paths], 0
        for labels, ends in blocks:
            for stream, writer in enumerate(writers):
                first = (stream - done) % len(paths)
                writer.write(labels[first :: len(paths)], -((first - ends) // len(paths)))
            done += len(labels)


def read_utterances(path: Path) -> Iterator[Labels]:
    """The labels of each line."""
    begun: list[Labels] = []
    for labels, ends in read_km(path):
        *finished, rest = np.split(labels, ends)
        for part in finished:
            yield np.concatenate([*begun, part])
            begun = []
        begun.append(rest)


def line_lengths(blocks: Iterable[Block]) -> Int64s:
    """Frames in each utterance."""
    bounds, frames = [np.zeros(1, np.int64)], 0
    for labels, ends in blocks:
        bounds.append(ends + frames)
        frames += len(labels)
    joined: Int64s = np.concatenate(bounds)
    return joined[1:] - joined[:-1]


def fit_lines(path: Path, lengths: Int64s, count: int, other: str) -> Int64s:
    """A file's lengths for the ``count`` utterances that ``other`` has. Blank lines beyond them are dropped."""
    if lengths[count:].any() or len(lengths) < count:
        cause = f"has {len(lengths):,} lines, but {other} {count:,}"
        raise InputError(path, cause, "Give files of the same utterances, with one line for each")
    return lengths[:count]


def dictionary_text(k: int) -> str:
    """The content of ``dict.km.txt``."""
    return "".join(f"{label} 1\n" for label in range(k))


def read_cluster_count(dictionary: Path) -> int:
    """The k of a fairseq dictionary: one more than its highest number. Other symbols are passed over."""
    symbols = (line.split(maxsplit=1)[0] for _, line in read_lines(dictionary))
    k = max((int(symbol) + 1 for symbol in symbols if symbol.isdecimal() and len(symbol) <= _MAX_DIGITS), default=0)
    if not 0 < k <= MAX_CLUSTERS:
        cause = f"does not list cluster numbers from 0 to at most {MAX_CLUSTERS - 1:,}"
        raise InputError(dictionary, cause, "Write a line such as '0 1' for each cluster, or remove the file")
    return k


@inlined
def _put_digit(text: Bytes, at: int, number: np.uint32, place: int) -> int:
    """A leading zero is written and then overwritten, since a branch on the length would often be mispredicted."""
    text[np.uint64(at)] = _ZERO + number // np.uint32(place) % np.uint32(10)
    return at + int(number >= place)


@kernel
def _spell(labels: Labels, ends: Int64s, text: Bytes, within_line: bool) -> int:  # noqa: FBT001
    at, start = 0, 0
    for line in range(len(ends) + 1):
        stop = ends[line] if line < len(ends) else len(labels)
        for label in labels[start:stop]:
            text[np.uint64(at)] = SPACE
            at += within_line
            within_line = True
            number = np.uint32(label)
            if number >= 1000:
                if number >= 100_000:
                    for place in (10**9, 10**8, 10**7, 10**6, 10**5):
                        at = _put_digit(text, at, number, place)
                at = _put_digit(text, _put_digit(text, at, number, 10_000), number, 1000)
            at = _put_digit(text, _put_digit(text, at, number, 100), number, 10)
            _put_digit(text, at, number, 1)
            at += 1
        if line < len(ends):
            text[at] = NEWLINE
            at, start, within_line = at + 1, stop, False
    return at


@kernel
def _parse(text: Bytes, labels: Labels, ends: Int64s) -> tuple[int, int, int]:
    """Labels and lines read, and the offset of the first bad word or -1."""
    count, lines, number, start = 0, 0, 0, 0
    for at in range(len(text)):
        byte = text[at]
        if _ZERO <= byte < _ZERO + 10:
            number = number * 10 + (byte - _ZERO)
            if number >= MAX_CLUSTERS:
                return count, lines, start
        elif byte == SPACE or byte == NEWLINE or byte == TAB:  # noqa: PLR1714, SIM109 (a tuple would be a loop)
            if at > start:
                labels[count] = number
                count += 1
            if byte == NEWLINE:
                ends[lines] = count
                lines += 1
            number, start = 0, at + 1
        else:
            return count, lines, start
    return count, lines, -1
