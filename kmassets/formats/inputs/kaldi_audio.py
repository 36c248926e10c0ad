"""Kaldi's ``wav.scp``, with the ``segments`` and ``utt2spk`` beside it."""

import re
from collections.abc import Iterator
from pathlib import Path

from kmassets.core.corpus import Listing, Utterance
from kmassets.core.errors import InputError
from kmassets.formats.inputs.kaldi_tables import read_mapping, read_speakers, read_table
from kmassets.formats.inputs.list_file import ListFile
from kmassets.formats.inputs.listing import Entry, checked_span, collect
from kmassets.formats.inputs.text_file import is_count, quoted, read_lines

_WENET_SPAN = re.compile(r"(.+), ?([0-9.]{1,30}), ?([0-9.]{1,30})")
_IN_ARCHIVE = re.compile(r"\.ark:\d+$")


def read_wav_scp(source: Path, root: Path | None) -> Listing:
    """Each recording, or each segment where the list is a data folder's own ``wav.scp``."""
    scp, speakers, segments = ListFile(source, root), read_speakers(source.parent), source.with_name("segments")
    if source.name == "wav.scp" and segments.exists():
        return collect(source, _segments(scp, ListFile(segments, root), speakers))
    return collect(source, (_recording(scp, *row, speakers.get(row[1])) for row in read_table(source)))


def _recording(scp: ListFile, number: int, key: str, value: str, speaker: str | None) -> Entry:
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


def _segments(scp: ListFile, segments: ListFile, speakers: dict[str, str]) -> Iterator[Entry]:
    recordings = {
        key: _recording(scp, line, key, value, None) for key, (line, value) in read_mapping(scp.path).items()
    }
    for number, line in read_lines(segments.path):
        fields = line.split()
        if len(fields) != 4 and not (len(fields) == 5 and is_count(fields[4])):
            remedy = "Write an utterance, its recording, a start, an end and perhaps a channel"
            raise segments.error(f"{quoted(line)} is not a segment", remedy, number)
        key, recording = fields[0], recordings.get(fields[1])
        start, end = segments.seconds(fields[2], number), segments.seconds(fields[3], number)
        if recording is None:
            yield segments.error(f"wav.scp has no recording {quoted(fields[1])}", "Add it there", number)
        elif isinstance(recording, InputError):
            yield InputError(recording.place, f"for the segment {quoted(key)}, {recording.cause}", recording.remedy)
        elif recording.end is not None:
            yield segments.error(f"wav.scp already cuts {quoted(fields[1])}", "Give the times in one place", number)
        else:
            channel = int(fields[4]) if len(fields) == 5 else None
            segment = Utterance(key, recording.path, speakers.get(key), start, None if end == -1 else end, channel)
            yield checked_span(segment, segments.path, number)
