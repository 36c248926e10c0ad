"""Lists in JSON: an object on each line, or one array. An entry's keys say whose format it is."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from kmassets.core.corpus import Listing, Utterance
from kmassets.core.errors import InputError
from kmassets.core.files import as_path
from kmassets.formats.inputs import asr_records, lhotse
from kmassets.formats.inputs.json_record import Record
from kmassets.formats.inputs.list_file import ListFile
from kmassets.formats.inputs.listing import Entry, collect
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.text_file import first_character, open_text, quoted, read_lines

JSON_SUFFIXES = (".jsonl", ".json", ".jsonl.gz", ".json.gz")
MAX_ARRAY_CHARACTERS = 2**28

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
_BLANKS = re.compile(r"\s*")
_AFTER_ITEM = re.compile(r"\s*(?:,\s*|(?=\]))")
_decode = json.JSONDecoder().raw_decode


def read_json_list(source: Path, root: Path | None, notes: Notes) -> Listing:
    """The audio of one list."""
    return _collect([ListFile(source, root, notes)], source, notes)


def read_list_of_lists(source: Path, root: Path | None, notes: Notes) -> Listing:
    """The audio of several lists, whose paths are the lines of a file, as FunASR takes them."""
    outer, lists = ListFile(source, root, notes), []
    for number, line in read_lines(source):
        path = outer.locate(line, number)
        if isinstance(path, InputError):
            raise path
        lists.append(ListFile(as_path(path), root, notes))
    return _collect(lists, source, notes)


def _collect(lists: list[ListFile], source: Path, notes: Notes) -> Listing:
    empty, shared = list[str](), list[str]()

    def entries_of(list_file: ListFile) -> Iterator[Entry]:
        entries = _entries(list_file, shared)
        if not (first := list(islice(entries, 1))):
            empty.append(str(list_file.path))
        return chain(first, entries)

    listing = collect(source, chain.from_iterable(map(entries_of, lists)))
    notes.leave_out(empty, "list", "with no entries")
    notes.leave_out(shared, "cut", "from the speakers' shares only, for having several speakers")
    return listing


def _entries(list_file: ListFile, shared: list[str]) -> Iterator[Entry]:
    """``shared`` gathers the ids of cuts in which several people speak."""
    source = list_file.path
    for number, fields in _array_items(source) if first_character(source) == "[" else _line_items(source):
        record = Record(list_file, number, fields)
        for key, to_entry in _FORMATS.items():
            if key in record.fields:
                entry = to_entry(record)
                if to_entry is lhotse.cut_entry and isinstance(entry, Utterance) and not entry.speaker:
                    shared += [entry.id] if lhotse.speakers_of(record) else []
                yield entry
                break
        else:
            cause = f"the entry names no audio: its keys are {quoted(list(record.fields))}"
            raise record.error(cause, "Give a FunASR, WeNet or NeMo list, or lhotse's recordings or cuts")


def _line_items(source: Path) -> Iterator[tuple[int, object]]:
    for number, line in read_lines(source):
        item, end = _parse(source, line, 0, number)
        if end != len(line) and line[end:] != ",":
            raise InputError(source, "text follows the entry", "Put one JSON object on each line", number)
        yield number, item


def _array_items(source: Path) -> Iterator[tuple[int, object]]:
    """Items are parsed one by one, which gives each its line and keeps only one in memory."""
    with open_text(source) as file:
        text = file.read(MAX_ARRAY_CHARACTERS + 1)
    if len(text) > MAX_ARRAY_CHARACTERS:
        cause = f"the array is longer than the limit of {MAX_ARRAY_CHARACTERS:,} characters"
        raise InputError(source, cause, "Save it as .jsonl, which has no such limit")
    position = len(text) - len(text.partition("[")[2].lstrip())
    number, counted = 1, 0
    while not text.startswith("]", position):
        number, counted = number + text.count("\n", counted, position), position
        item, end = _parse(source, text, position, 1)
        yield number, item
        if not (separator := _AFTER_ITEM.match(text, end)):
            raise InputError(source, "neither a comma nor ] follows the entry", "Check that the file is whole", number)
        position = separator.end()
    if not _BLANKS.fullmatch(text, position + 1):
        raise InputError(source, "text follows the array", "Keep one array, or put one object on each line")


def _parse(source: Path, text: str, position: int, first_line: int) -> tuple[object, int]:
    remedy = "Put one whole JSON object on each line, or all of them in one array"
    try:
        return _decode(text, position)
    except json.JSONDecodeError as error:
        cause = f"this is not JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
        raise InputError(source, cause, remedy, first_line + error.lineno - 1) from None
    except (ValueError, RecursionError):
        raise InputError(source, "the JSON has an endless number or nesting", remedy, first_line) from None
