"""Kaldi's ``wav.scp``, with the ``segments`` and ``utt2spk`` beside it."""

import re
from collections.abc import Iterator
from pathlib import Path

from kmassets.core.corpus import Listing, Utterance
from kmassets.core.errors import InputError
from kmassets.formats.inputs.hashes import Hashes
from kmassets.formats.inputs.kaldi_tables import Speakers, read_keys, read_table, unique_rows
from kmassets.formats.inputs.leftovers import note_unlisted
from kmassets.formats.inputs.list_file import ListFile
from kmassets.formats.inputs.listing import Entry, checked_span, collect
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.pipes import pipe_entry
from kmassets.formats.inputs.text_file import first_character, is_count, quoted, read_lines

_WENET_SPAN = re.compile(r"(.+), ?([0-9.]{1,30}), ?([0-9.]{1,30})")
_IN_ARCHIVE = re.compile(r"\.ark:\d+$")


def read_data_folder(folder: Path, root: Path | None, notes: Notes) -> Listing:
    """What a folder's ``wav.scp`` lists. Audio in the folder that it does not name is counted."""
    listing = read_wav_scp(folder / "wav.scp", root, notes)
    note_unlisted(folder, _mentioned_files(listing.source), notes, "in the folder but not in its wav.scp")
    return listing


def read_wav_scp(source: Path, root: Path | None, notes: Notes) -> Listing:
    """Each recording, or each segment where the list is a data folder's own ``wav.scp``."""
    scp, speakers, segments = (
        ListFile(source, root, notes),
        Speakers(source.parent, notes),
        source.with_name("segments"),
    )
    is_own, has_segments, keys = source.name == "wav.scp", notes.has(segments), Hashes()
    if is_own and has_segments:
        listing = collect(source, _segments(scp, ListFile(segments, root, notes), speakers, keys))
    else:
        listing = collect(source, _recordings(scp, speakers, keys))
    speakers.note_unnamed(listing.utterances)
    if is_own:
        speakers.note_absent(keys, "segments" if has_segments else "wav.scp")
    elif has_segments:
        listed = set(read_keys(source))
        uncut = [line.split()[0] for _, line in read_lines(segments) if not listed.isdisjoint(line.split()[1:2])]
        notes.leave_out(uncut, "line", "of segments, which cuts only a list named wav.scp")
    return listing


def _mentioned_files(source: Path) -> Iterator[str]:
    """Every value and each of its words, so that the file in a pipe or before WeNet's times is among them."""
    for _, _, value in read_table(source):
        yield value
        yield from re.split(r"""[\s\\|'"]""", value)
        yield from re.split("['\"]", value)
        yield value.rpartition("\\")[2].rsplit(",", 2)[0]


def _recordings(scp: ListFile, speakers: Speakers, keys: Hashes) -> Iterator[Entry]:
    for number, key, value in read_table(scp.path):
        keys.add(key)
        yield _recording(scp, number, key, value, speakers.of(key))


def _recording(scp: ListFile, number: int, key: str, value: str, speaker: str | None) -> Entry:
    if value[-1] == "|":
        return pipe_entry(scp, value, number, key, speaker)
    if ".ark:" in value and _IN_ARCHIVE.search(value):
        return scp.error("audio inside an ark cannot be read", "Extract it to a file, and list that", number)
    span = _WENET_SPAN.fullmatch(value) if "," in value else None
    path = scp.locate(span[1] if span else value, number)
    if isinstance(path, InputError):
        return path
    if span is None:
        return Utterance(key, path, speaker)
    start, end = scp.seconds(span[2], number), scp.seconds(span[3], number)
    return checked_span(Utterance(key, path, speaker, start, end), scp.path, number)


def _segments(scp: ListFile, segments: ListFile, speakers: Speakers, keys: Hashes) -> Iterator[Entry]:
    recordings: dict[str, str | Entry] = {}
    for number, key, value in unique_rows(scp.path):
        entry = _recording(scp, number, key, value, None)
        # There may be millions, so of a whole file only the path is kept.
        recordings[key] = entry.path if isinstance(entry, Utterance) and entry == Utterance(key, entry.path) else entry
    if not recordings:
        raise InputError(scp.path, "is empty", "List the recordings that segments names")
    if not first_character(segments.path):
        raise InputError(segments.path, "is empty", "List the utterances in it, or remove it to take whole recordings")
    cut = Hashes()
    for number, line in read_lines(segments.path):
        fields = line.split()
        if len(fields) != 4 and not (len(fields) == 5 and is_count(fields[4])):
            remedy = "Write an utterance, its recording, a start, an end and perhaps a channel"
            raise segments.error(f"{quoted(line)} is not a segment", remedy, number)
        key, recording = fields[0], recordings.get(fields[1])
        keys.add(key)
        cut.add(fields[1])
        start, end = segments.seconds(fields[2], number), segments.seconds(fields[3], number)
        if recording is None:
            yield segments.error(f"wav.scp has no recording {quoted(fields[1])}", "Add it there", number)
        elif isinstance(recording, InputError):
            yield InputError(recording.place, f"for the segment {quoted(key)}, {recording.cause}", recording.remedy)
        elif isinstance(recording, Utterance) and recording.end is not None:
            yield segments.error(f"wav.scp already cuts {quoted(fields[1])}", "Give the times in one place", number)
        else:
            until, channel = None if end == -1 else end, int(fields[4]) if len(fields) == 5 else None
            path, piped = (recording, None) if isinstance(recording, str) else (recording.path, recording)
            segment = Utterance(key, path, speakers.of(key), start, until, channel, None, "", rounds=True)
            yield checked_span(_of_pipe(segment, piped) if piped else segment, segments.path, number)
    scp.notes.leave_out(cut.lacking(recordings), "recording", "in wav.scp with no segment")


def _of_pipe(segment: Utterance, piped: Utterance) -> Utterance:
    """Give a segment the conversion of its recording's pipe. A channel that the pipe picks overrules its own."""
    return segment._replace(locator=piped.locator, channel=segment.channel if piped.channel is None else piped.channel)
