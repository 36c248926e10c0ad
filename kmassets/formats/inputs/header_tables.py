"""Tables with named columns: Common Voice's tsv, SpeechBrain's csv and JSON, and any with a column of audio."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from kmassets.core.corpus import Listing, Utterance
from kmassets.core.errors import InputError
from kmassets.core.locators import Samples
from kmassets.formats.inputs.column_names import AUDIO, IDS, NAME_THE_COLUMN, SPEAKERS, AudioColumn, find_column
from kmassets.formats.inputs.delimited import Header, find_header, read_rows
from kmassets.formats.inputs.json_record import Record
from kmassets.formats.inputs.list_file import ListFile
from kmassets.formats.inputs.listing import Entry, checked_span, collect, without_suffix
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.suffixes import AUDIO_SUFFIXES, suffix_of
from kmassets.formats.inputs.text_file import quoted

_SAMPLED_ROWS = 1000
_AUDIO = frozenset(AUDIO_SUFFIXES)
_PLACEHOLDER = re.compile(r"(?:\$?\{\w+\}|\$\w+)[/\\]+")  # SpeechBrain's {data_root}/ and $data_root/.
_SLICE = re.compile(r"(.+\.(zip|wav|flac|ogg)):(\d{1,18}):(\d{1,18})", re.IGNORECASE)  # As in fairseq's S2T tables.


class _Columns(NamedTuple):
    audio: str
    id: str | None
    speaker: str | None
    start: str | None
    end: str | None
    duration: str | None
    """Set only if there is a column of starts and none of ends. Otherwise a duration merely describes the file."""
    in_samples: bool


def _is_audio(cell: object) -> bool:
    if isinstance(cell, dict):
        cell = cell.get("file")
    return isinstance(cell, str) and (suffix_of(cell.strip()) in _AUDIO or bool(_SLICE.fullmatch(cell)))


def header_of(source: Path, root: Path | None, choice: AudioColumn, notes: Notes) -> Header | None:
    """None for a list that has no header. A single word is taken for a manifest's root wherever it could be one."""
    header = find_header(source, _is_audio, choice.name)
    if header and not any(header.columns[1:]) and not choice.name:
        folders = (str(base / header.columns[0]) for base in (source.parent, Path.cwd()))
        return None if root or not find_column(header.columns, AUDIO) or any(map(notes.is_folder, folders)) else header
    return header


def read_header_table(source: Path, header: Header, root: Path | None, choice: AudioColumn, notes: Notes) -> Listing:
    """The audio of a csv or tsv. Common Voice's paths start in the ``clips`` beside it."""
    is_common_voice = find_column(header.columns, ["client_id"]) and find_column(header.columns, ["path"])
    if is_common_voice and not root and notes.is_folder(str(clips := source.with_name("clips"))):
        _, first = next(read_rows(source, header, _is_audio), (0, []))
        root = None if any("/" in cell for cell in first if _is_audio(cell)) else clips
    table, width = ListFile(source, root, notes), len(header.columns)
    columns = [
        own if own and own not in header.columns[:n] else f"column {n + 1}" for n, own in enumerate(header.columns)
    ]

    def rows() -> Iterator[Record]:
        for number, cells in read_rows(source, header, _is_audio):
            fields: dict[str, object] = dict(zip(columns, cells + [""] * width, strict=False))
            yield Record(table, number, fields | {"": True} if any(cells[width:]) else fields)

    return collect(source, table_entries(rows(), choice, decimal_commas=header.delimiter == ";"))


def table_entries(rows: Iterable[Record], choice: AudioColumn, *, decimal_commas: bool = False) -> Iterator[Entry]:
    """An entry for each row. A field without a name marks one that has more cells than its header."""
    rows = iter(rows)
    if not (sample := list(islice(rows, _SAMPLED_ROWS))):
        return
    columns = _columns(sample, choice)
    order = list(sample[0].fields)
    # Whichever cell had a delimiter in it, the columns up to one that still names audio are in their places.
    is_safe = all(name in order[: order.index(columns.audio) + 1] for name in columns[:-1] if name and "" not in order)
    for row in chain(sample, rows):
        if decimal_commas:
            row.fields |= {name: row.fields[name].replace(",", ".") for name in columns[3:6] if name}
        if row.fields.get("") is True and not (is_safe and _is_audio(row.fields[columns.audio])):
            yield row.error("the row has more cells than the header", "Put quotes around text that has the separator")
        else:
            yield _entry(row, columns)


def _columns(sample: list[Record], choice: AudioColumn) -> _Columns:
    names, source = list(dict.fromkeys(name for row in sample for name in row.fields)), sample[0].list_file.path
    evident: dict[str, str] = {}
    for name in names:
        cells = [row.fields.get(name) for row in sample]
        if 2 * sum(map(_is_audio, cells)) >= sum(map(bool, cells)) > 0:
            evident.setdefault(repr(cells), name)  # Columns that repeat each other leave no doubt.
    key = find_column(names, IDS)
    rivals = [name for name in evident.values() if name != key] or list(evident.values())
    if key == "ID" and "wav" in rivals and not choice.name:  # SpeechBrain's own name for the utterance.
        rivals.remove("wav")
        sample[0].list_file.notes.leave_out(rivals, "column", "of other audio than wav")
        rivals = ["wav"]
    audio = choice.among(source, names, rivals)
    if audio is None:
        raise InputError(source, f"none of its columns names audio files: {quoted(names)}", NAME_THE_COLUMN)
    speaker, start, stop = (find_column(names, own) for own in (SPEAKERS, ["start"], ["stop"]))
    if start and stop:
        if key != "ID" and not (find_column(names, ["id"]) and find_column([audio], ["wav"])):
            remedy = "For seconds, name them start and end. For samples, name the ids ID, as SpeechBrain does"
            raise InputError(source, "its start and stop could be seconds or samples", remedy)
        return _Columns(audio, key, speaker, start, stop, None, in_samples=True)
    start = find_column(names, ["start", "start_time", "begin_time", "offset"])
    end = find_column(names, ["end", "end_time"])
    duration = find_column(names, ["duration"]) if start and not end else None
    return _Columns(audio, key, speaker, start, end, duration, in_samples=False)


def _entry(row: Record, columns: _Columns) -> Entry:
    cell = row.fields.get(columns.audio)
    if isinstance(cell, dict) and isinstance(cell.get("file"), str):  # SpeechBrain's segment.
        row = row.inner(row.fields | {"start": cell.get("start"), "stop": cell.get("stop")})
        cell, columns = cell["file"], columns._replace(start="start", end="stop", duration=None, in_samples=True)
    if not (isinstance(cell, str) and (text := cell.strip())):
        return row.error(f"the row has no file in the column {columns.audio!r}", "Give one path, or remove the row")
    text = text[found.end() :] if (found := _PLACEHOLDER.match(text)) else text
    part = _SLICE.fullmatch(text)
    path = row.list_file.locate(part[1] if part else text, row.line)
    if isinstance(path, InputError):
        return path
    key, speaker = ((row.name(name) or "").strip() if name else "" for name in (columns.id, columns.speaker))
    whole = Utterance(key or (text if part else without_suffix(text)).replace("\\", "/"), path, speaker or None)
    if part:
        first, count = int(part[3]), int(part[4])
        return whole._replace(
            locator=f"{first}:{count}" if part[2].lower() == "zip" else str(Samples(first, first + count))
        )
    return _segment(whole, row, columns)


def _segment(whole: Utterance, row: Record, columns: _Columns) -> Entry:
    start, end, duration = (name if name and row.fields.get(name) not in (None, "") else None for name in columns[3:6])
    if columns.in_samples:
        first, stop = (
            row.inner({name: str(row.fields[name]).removesuffix(".0")}).count(name) if name else None
            for name in (start, end)
        )
        samples = Samples(first or 0, None if stop == (first or 0) else stop)  # Equal ones mean the rest of the file.
        if samples.stop is not None and samples.stop < samples.first:
            return row.error(f"it starts at sample {first} and stops at {stop}", "Give a later stop")
        return whole._replace(locator=str(samples)) if samples.first or samples.stop else whole
    begins, ends, lasts = (row.seconds(name) if name else None for name in (start, end, duration))
    until = ends if lasts is None else (begins or 0.0) + lasts
    segment = whole._replace(start=begins or 0.0, end=until, rounds=bool(begins or until))
    return checked_span(segment, row.list_file.path, row.line)
