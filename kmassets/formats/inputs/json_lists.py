"""Lists in JSON: an object on each line, or one array. An entry's keys say whose format it is."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from kmassets.core.corpus import Listing, Utterance
from kmassets.core.errors import InputError
from kmassets.core.files import as_path
from kmassets.formats.inputs import asr_records, lhotse
from kmassets.formats.inputs.column_names import AudioColumn
from kmassets.formats.inputs.header_tables import table_entries
from kmassets.formats.inputs.json_items import is_keyed, read_keyed_records, read_records
from kmassets.formats.inputs.json_record import Record
from kmassets.formats.inputs.list_file import ListFile
from kmassets.formats.inputs.listing import Entry, collect
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.tar_sets import Tars, shar_tar_of
from kmassets.formats.inputs.text_file import quoted

JSON_SUFFIXES = (".jsonl", ".json", ".jsonl.gz", ".json.gz")

# The first key that an entry has decides. NeMo's entries may have a "source" of their own.
_FORMATS: dict[str, Callable[[Record], Entry]] = {
    "audio_filepath": asr_records.nemo_entry,
    "audio_filename": asr_records.nemo_entry,
    "wav": asr_records.wenet_entry,
    "source": asr_records.funasr_entry,
    "sources": lhotse.recording_entry,
    "supervisions": lhotse.cut_entry,
    "recording": lhotse.cut_entry,
    "tracks": lhotse.cut_entry,
    "num_samples": lhotse.cut_entry,
}


def read_json_lists(
    source: Path, paths: Iterable[str | InputError], root: Path | None, choice: AudioColumn, notes: Notes
) -> Listing:
    """The audio of one list or of several, in their order."""
    lists = []
    for path in paths:
        if isinstance(path, InputError):
            raise path
        lists.append(ListFile(as_path(path), root, notes))
    empty, tars = list[str](), Tars(notes)

    def entries_of(list_file: ListFile) -> Iterator[Entry]:
        entries = _entries(list_file, root, choice, tars)
        if not (first := list(islice(entries, 1))):
            empty.append(str(list_file.path))
        return chain(first, entries)

    listing = collect(source, chain.from_iterable(map(entries_of, lists)))
    notes.leave_out(empty, "list", "with no entries")
    tars.finish()
    return listing


def _entries(list_file: ListFile, root: Path | None, choice: AudioColumn, tars: Tars) -> Iterator[Entry]:
    if tar := shar_tar_of(list_file.path, list_file.notes):
        return tars.entries(str(tar))
    if is_keyed(list_file.path):
        return table_entries(read_keyed_records(list_file), choice)
    if choice.name:
        return table_entries(read_records(list_file), choice)
    return _toolkit_entries(list_file, root, tars)


def _toolkit_entries(list_file: ListFile, root: Path | None, tars: Tars) -> Iterator[Entry]:
    for record in read_records(list_file):
        if "shard_id" in record.fields and "audio_filepath" in record.fields:
            yield from tars.of_nemo_manifest(record, root)
            continue
        for key, to_entry in _FORMATS.items():
            if key in record.fields:
                entry = to_entry(record)
                if to_entry is lhotse.cut_entry and isinstance(entry, Utterance) and not entry.speaker:
                    tars.shared += [entry.id] if lhotse.speakers_of(record) else []
                yield entry
                break
        else:
            cause = f"the entry names no audio: its keys are {quoted(list(record.fields))}"
            remedy = "Give a FunASR, WeNet or NeMo list, or lhotse's recordings or cuts; or use --audio-column"
            raise record.error(cause, remedy)
