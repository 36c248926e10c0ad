"""The tables of a Kaldi data folder, whose lines are a key and a value."""

import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.formats.inputs.hashes import Hashes
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.packed import Packed
from kmassets.formats.inputs.text_file import quoted, read_lines


def read_table(path: Path) -> Iterator[tuple[int, str, str]]:
    """Each line's number, its key, and the rest of it."""
    for number, line in read_lines(path):
        fields = line.split(None, 1)
        if len(fields) < 2:
            raise InputError(path, f"{quoted(line)} has one field", "Write a key, a space and its value", number)
        yield number, fields[0], fields[1]


def read_keys(path: Path) -> Iterator[str]:
    """The first word of each line."""
    return (line.split(None, 1)[0] for _, line in read_lines(path))


def unique_rows(path: Path) -> Iterator[tuple[int, str, str]]:
    """The rows of a table in which others look keys up, each key once."""
    repeated, firsts = Hashes(read_keys(path)).repeated(), dict[str, tuple[int, str, str]]()
    for row in read_table(path):
        number, key, value = row
        first = firsts.setdefault(key, row) if hash(key) in repeated else row
        if first is row:
            yield row
        elif first[2] != value:
            cause = f"{quoted(key)} has another value on line {first[0]}"
            raise InputError(path, cause, "Keep one line a key", number)


class Speakers:
    """The speaker of each utterance in ``utt2spk``, if a folder has one."""

    def __init__(self, folder: Path, notes: Notes) -> None:
        self._notes, self._listed = notes, notes.has(folder / "utt2spk")
        self._rows = Packed(row[1:] for row in (unique_rows(folder / "utt2spk") if self._listed else ()))
        self._ahead, self._all_named = iter(self._rows), True
        if not self._listed and notes.has(folder / "spk2utt"):
            notes.leave_out(list(read_keys(folder / "spk2utt")), "speaker name", "in spk2utt, as there is no utt2spk")

    def of(self, key: str) -> str | None:
        """Give an utterance's speaker. The next row is tried first, since Kaldi sorts a folder's tables alike."""
        if (row := next(self._ahead, None)) and row[0] == key:
            return row[1]
        speaker = self._index.get(key)
        self._all_named &= speaker is not None
        return speaker

    @cached_property
    def _index(self) -> dict[str, str]:
        return {key: sys.intern(speaker) for key, speaker in self._rows}

    def note_unnamed(self, utterances: Sequence[Utterance]) -> None:
        """Count the utterances to which ``utt2spk`` gives no speaker."""
        if self._listed and not self._all_named:
            unnamed = [utterance.id for utterance in utterances if utterance.speaker is None]
            self._notes.leave_out(
                unnamed, "utterance", "from the speakers' shares only, for want of a line in utt2spk"
            )

    def note_absent(self, keys: Hashes, table: str) -> None:
        """Count the lines of ``utt2spk`` whose utterances are not among the keys of the folder's own table."""
        absent = keys.lacking(key for key, _ in self._rows)
        self._notes.leave_out(absent, "utterance", f"named in utt2spk but not in {table}")
