"""The tables of a Kaldi data folder, whose lines are a key and a value."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.formats.inputs.notes import Notes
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


def unique_rows(path: Path, values: dict[str, str]) -> Iterator[tuple[int, str, str]]:
    """The rows of a table in which others look keys up, each key once. ``values`` gathers them."""
    for row in read_table(path):
        number, key, value = row
        if key not in values:
            values[key] = value
            yield row
        elif values[key] != value:
            first = next(line for line, other, _ in read_table(path) if other == key)
            raise InputError(path, f"{quoted(key)} has another value on line {first}", "Keep one line a key", number)


class Speakers:
    """The speaker of each utterance in ``utt2spk``, if a folder has one."""

    def __init__(self, folder: Path, notes: Notes) -> None:
        self._notes, self._listed = notes, notes.has(folder / "utt2spk")
        self._of: dict[str, str] = {}
        self.of = self._of.get
        if self._listed:
            for _ in unique_rows(folder / "utt2spk", self._of):
                pass
        elif notes.has(folder / "spk2utt"):
            notes.leave_out(list(read_keys(folder / "spk2utt")), "speaker name", "in spk2utt, as there is no utt2spk")

    def note_unnamed(self, utterances: Sequence[Utterance]) -> None:
        """Count the utterances that are in no speaker's share."""
        if self._listed:
            unnamed = [utterance.id for utterance in utterances if utterance.speaker is None]
            self._notes.leave_out(
                unnamed, "utterance", "from the speakers' shares only, for want of a line in utt2spk"
            )

    def note_absent(self, keys: set[str], table: str) -> None:
        """Count the lines of ``utt2spk`` whose utterances are not among the keys of the folder's own table."""
        if not self._of.keys() <= keys:
            absent = [key for key in self._of if key not in keys]
            self._notes.leave_out(absent, "utterance", f"named in utt2spk but not in {table}")
