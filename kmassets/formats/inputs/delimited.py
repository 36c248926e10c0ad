"""The rows of a csv or tsv with a header, as corpora and spreadsheets write them."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kmassets.formats.inputs.fairseq_manifest import unquoted
from kmassets.formats.inputs.text_file import read_lines

_DELIMITERS = "\t", ",", ";", "|"
_PATH = re.compile(r"[/\\]|^[.~]|\.(?!path$)\w+$")
_OPENING_LINES = 30
_MOST_LINES_A_ROW = 200


class Header(NamedTuple):
    """The line that names the columns."""

    line: int
    delimiter: str
    columns: list[str]


def find_header(path: Path, is_audio: Callable[[str], bool], column: str | None) -> Header | None:
    """The fullest line that could head the first row of audio, or else that has the column. Any above are titles."""
    opening, found = list(islice(read_lines(path, str), _OPENING_LINES)), list[Header]()
    for delimiter in _DELIMITERS:
        above: list[Header] = []
        for number, cells in _records(iter(opening), delimiter, is_audio):
            if any(map(is_audio, cells)):
                found += (own for own in above if _heads(own.columns, cells, is_audio))
                break
            above.append(Header(number, delimiter, cells))
        else:
            found += (own for own in above if column and column.lower() in map(str.lower, own.columns))
    return max(found, key=lambda own: (_filled(own.columns), len(own.columns)), default=None)


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _heads(columns: list[str], row: list[str], is_audio: Callable[[str], bool]) -> bool:
    """Whether a line is a header above this row, and neither a manifest's root nor a row with an odd file."""
    names = [name for name, cell in zip(columns, row, strict=False) if name and is_audio(cell)]
    is_root = columns[0] and _filled(row) > 1 if _filled(columns) == 1 else len(row) == 1
    return bool(names) and not (is_root or any(map(str.isdecimal, columns)) or any(map(_PATH.search, names)))


def _cells(text: str, delimiter: str) -> list[str] | None:
    """Split a line into cells, or give None if a quotation mark is left open. One inside a cell is text."""
    cells = text.split(delimiter)
    if '"' in text:
        try:
            cells = next(csv.reader([text.strip(" ")], delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error as error:
            if "end of data" in str(error):
                return None
            cells = [unquoted(cell.strip()) for cell in cells]
    return [cell.strip() for cell in cells]


def read_rows(path: Path, header: Header, is_audio: Callable[[str], bool]) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with its line. Tables that were joined with ``cat`` may repeat their header."""
    rows = _records((own for own in read_lines(path, str) if own[0] >= header.line), header.delimiter, is_audio)
    return (row for row in rows if row[1] != header.columns)


def _records(
    lines: Iterator[tuple[int, str]], delimiter: str, is_audio: Callable[[str], bool]
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line and cells. A quoted cell runs on only over lines that are not rows of their own.

    A spreadsheet quotes a cell that has several lines, but Common Voice leaves a sentence's quotation mark open.
    """
    ahead, width = deque[tuple[int, str]](), 0

    def is_full(line: str) -> bool:
        return line.count(delimiter) + 1 == width

    def is_a_row(line: str, first: str) -> bool:
        has_audio = any(is_audio(cell.strip(' "')) for cell in line.split(delimiter))
        return has_audio and ('"' not in line or (is_full(first) and is_full(line)))

    while numbered := ahead.popleft() if ahead else next(lines, None):
        number, line = numbered
        cells, text, joined = _cells(line, delimiter), line, 0
        while cells is None and joined < _MOST_LINES_A_ROW:
            ahead.extend(islice(lines, joined == len(ahead)))
            if joined == len(ahead) or is_a_row(ahead[joined][1], line):
                break
            text, joined = f"{text}\n{ahead[joined][1]}", joined + 1
            cells = _cells(text, delimiter)
        if cells is None or (delimiter == "\t" and len(cells) != width and is_full(line)):
            cells, joined = [unquoted(cell.strip()) for cell in line.split(delimiter)], 0
        for _ in range(joined):
            ahead.popleft()
        if any(cells):
            width = width if width > 1 else len(cells)
            yield number, cells
