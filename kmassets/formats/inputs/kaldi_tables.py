"""The tables of a Kaldi data folder, whose lines are a key and a value."""

from collections.abc import Iterator
from pathlib import Path

from kmassets.core.errors import InputError
from kmassets.formats.inputs.text_file import quoted, read_lines


def read_table(path: Path) -> Iterator[tuple[int, str, str]]:
    """Each line's number, its key, and the rest of it."""
    for number, line in read_lines(path):
        fields = line.split(None, 1)
        if len(fields) < 2:
            raise InputError(path, f"{quoted(line)} has one field", "Write a key, a space and its value", number)
        yield number, fields[0], fields[1]


def read_mapping(path: Path) -> dict[str, tuple[int, str]]:
    """The line and value of each key, for a table in which others look keys up."""
    mapping: dict[str, tuple[int, str]] = {}
    for number, key, value in read_table(path):
        first_number, first_value = mapping.setdefault(key, (number, value))
        if first_value != value:
            cause = f"{quoted(key)} has another value on line {first_number}"
            raise InputError(path, cause, "Keep one line for each key", number)
    return mapping


def read_speakers(folder: Path) -> dict[str, str]:
    """The speaker of each utterance in ``utt2spk``, if the folder has one."""
    path = folder / "utt2spk"
    return {key: speaker for key, (_, speaker) in read_mapping(path).items()} if path.exists() else {}
