"""Which column of a table holds what, going by the names that corpora use."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike

from kmassets.core.errors import InputError
from kmassets.formats.inputs.text_file import quoted

IDS = "id", "utt_id", "utterance_id", "key", "segment_id"
SPEAKERS = "speaker", "speaker_id", "spk_id", "spk", "speaker_name", "client_id"
AUDIO = "path", "wav", "audio", "file", "file_name", "filename", "audio_path", "audio_filepath", "filepath", "wav_path"
NAME_THE_COLUMN = "Name the column with --audio-column (audio_column in Python and in a project's split)"


def plain_name(column: str) -> str:
    """Spell a column's name in the form that is compared: ``Speaker ID`` becomes ``speaker_id``."""
    return column.strip().lower().replace(" ", "_").replace("-", "_")


def find_column(columns: Iterable[str], wanted: Sequence[str]) -> str | None:
    """The column with the first of the wanted names that any has."""
    by_name = {plain_name(column): column for column in columns}
    return next((by_name[name] for name in wanted if name in by_name), None)


@dataclass
class AudioColumn:
    """Chooses a table's column of audio, by the name that the user gave or else by its content."""

    name: str | None = None
    was_asked: bool = False
    """Whether the input proved to have columns."""

    def among(self, source: str | PathLike[str], columns: Collection[str], evident: Sequence[str]) -> str | None:
        """The column that is named, or else the one that is evident. None if there is neither."""
        self.was_asked = True
        if self.name is None and len(evident) > 1:
            raise InputError(source, f"has several columns of audio: {quoted(list(evident))}", NAME_THE_COLUMN)
        if self.name is None:
            return next(iter(evident), None)
        if found := self.name if self.name in columns else find_column(columns, [plain_name(self.name)]):
            return found
        raise InputError(source, f"has no column {self.name!r}, only {quoted(list(columns))}", NAME_THE_COLUMN)
