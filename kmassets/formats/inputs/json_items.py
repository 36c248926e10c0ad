"""The objects of a JSON list: one on each line, the items of an array, or the values of one object."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from kmassets.core.errors import InputError
from kmassets.formats.inputs.json_record import Record
from kmassets.formats.inputs.list_file import ListFile
from kmassets.formats.inputs.text_file import first_character, open_text, read_lines

MAX_ARRAY_CHARACTERS = 2**28
_OPENING_CHARACTERS = 2**16
_BLANKS = re.compile(r"\s*")
_KEY = re.compile(r'("(?:[^"\\]|\\.)*")\s*:\s*')
_FIRST_KEY = re.compile(rf"\s*\{{\s*{_KEY.pattern}\{{")
_AFTER_ITEM = re.compile(r"\s*(?:,\s*|(?=[\]}]))")
_decode = json.JSONDecoder().raw_decode


def read_records(list_file: ListFile) -> Iterator[Record]:
    """Yield the entries of a JSON list that has one on each line, or that is one array."""
    source = list_file.path
    if first_character(source) == "[":
        return (Record(list_file, number, item) for number, _, item in _enclosed_items(source, "]"))
    return (Record(list_file, number, item) for number, item in _line_items(source))


def is_keyed(source: Path) -> bool:
    """Whether it is one object whose values are the entries, as SpeechBrain's lists are."""
    with open_text(source) as file:
        opening = file.read(_OPENING_CHARACTERS)
    if not _FIRST_KEY.match(opening):
        return False
    with suppress(ValueError, RecursionError):  # An entry on a line of its own may begin with an object too.
        first, end = _decode(opening, opening.index("{"))
        return all(isinstance(value, dict) for value in first.values()) and not opening[end:].strip()
    return True


def read_keyed_records(list_file: ListFile) -> Iterator[Record]:
    """Yield the values of one JSON object as entries, each with its key as the field ``ID``."""
    for number, key, item in _enclosed_items(list_file.path, "}"):
        yield Record(list_file, number, {**Record(list_file, number, item).fields, "ID": key})


def parsed_or_empty(text: bytes) -> dict[str, Any]:
    """The fields of a JSON object, and none for anything else."""
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text), dict):
            return fields
    return {}


def _line_items(source: Path) -> Iterator[tuple[int, object]]:
    for number, line in read_lines(source):
        item, end = _parse(source, line, 0, number)
        if end != len(line) and line[end:] != ",":
            raise InputError(source, "text follows the entry", "Put one JSON object on each line", number)
        yield number, item


def _enclosed_items(source: Path, closer: str) -> Iterator[tuple[int, object, object]]:
    """Yield the line, key and value of each item of an array or object, parsing one at a time to save memory."""
    with open_text(source) as file:
        text, whole = file.read(MAX_ARRAY_CHARACTERS + 1), "array" if closer == "]" else "object"
    if len(text) > MAX_ARRAY_CHARACTERS:
        cause = f"the {whole} is longer than the limit of {MAX_ARRAY_CHARACTERS:,} characters"
        raise InputError(source, cause, f"Save it as {'.jsonl' if closer == ']' else '.csv'}, which has no such limit")
    position = len(text) - len(text.lstrip()[1:].lstrip())
    number, counted, key = 1, 0, None
    while not text.startswith(closer, position):
        number, counted = number + text.count("\n", counted, position), position
        if closer == "}":
            if not (found := _KEY.match(text, position)):
                raise InputError(source, "the entry has no key", "Check that the file is whole", number)
            key, position = _parse(source, text, position, 1)[0], found.end()
        item, end = _parse(source, text, position, 1)
        yield number, key, item
        if not (separator := _AFTER_ITEM.match(text, end)):
            cause = f"neither a comma nor {closer} follows the entry"
            raise InputError(source, cause, "Check that the file is whole", number)
        position = separator.end()
    if not _BLANKS.fullmatch(text, position + 1):
        raise InputError(source, f"text follows the {whole}", f"Keep one {whole}, or put one object on each line")


def _parse(source: Path, text: str, position: int, first_line: int) -> tuple[object, int]:
    remedy = "Put one whole JSON object on each line, or all of them in one array"
    try:
        return _decode(text, position)
    except json.JSONDecodeError as error:
        cause = f"this is not JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
        raise InputError(source, cause, remedy, first_line + error.lineno - 1) from None
    except (ValueError, RecursionError):
        raise InputError(source, "the JSON has an endless number or nesting", remedy, first_line) from None
