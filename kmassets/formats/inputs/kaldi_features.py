"""Kaldi's ``feats.scp`` and bare archives. A locator is the offset with any range, such as ``17[0:9,2:4]``."""

import re
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path

import numpy as np

from kmassets.core.arrays import Matrix
from kmassets.core.corpus import Listing, Utterance
from kmassets.core.errors import InputError
from kmassets.formats.binary_file import open_binary
from kmassets.formats.inputs.hashes import Hashes
from kmassets.formats.inputs.kaldi_tables import Speakers, read_keys, read_table
from kmassets.formats.inputs.list_file import ListFile
from kmassets.formats.inputs.listing import Entry, collect
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.npy import check_width
from kmassets.formats.inputs.text_file import is_count, quoted, read_lines
from kmassets.formats.kaldi_matrix import Layout, decode, read_layout, scan_archive

_RANGE = re.compile(r"\[(?::|(\d{1,18}):(\d{1,18}))(?:,(?::|(\d{1,18}):(\d{1,18})))?\]")
_ROWS_PAST_THE_END = 3  # Kaldi's allowance for ranges that were computed from rounded times.


class ArkReader:
    """Reads matrices from Kaldi archives. It opens the archive for each, so threads share nothing."""

    def shape(self, utterance: Utterance) -> tuple[int, int]:
        """Give an utterance's frames and columns, from its header alone unless the matrix is text."""
        with open_binary(utterance.path) as file:
            _, rows, columns = _find(file, utterance)
        return rows.stop - rows.start, columns.stop - columns.start

    def read(self, utterance: Utterance) -> Matrix:
        """Read an utterance's frames. Compressed and text matrices become float32, as in Kaldi."""
        with open_binary(utterance.path) as file:
            layout, rows, columns = _find(file, utterance)
            values = decode(file, layout)[rows, columns]
        if layout.kind != "text":
            return values
        with np.errstate(over="ignore"):
            return values.astype(np.float32)


def points_at_features(value: str) -> bool:
    """Whether the value of an scp line names a matrix rather than audio."""
    path, _ = _split_value(value)
    return path != value or path.lower().endswith((".ark", ".mat"))


def read_feats_scp(source: Path, root: Path | None, notes: Notes) -> Listing:
    """The matrices that an scp points at."""
    speakers, keys = Speakers(source.parent, notes), Hashes()
    entries = _scp_entries(ListFile(source, root, notes), speakers, keys)
    listing = collect(source, entries, reader=ArkReader(), rate=_frame_rate(source.parent, notes))
    speakers.note_unnamed(listing.utterances)
    if source.name == "feats.scp":
        if audio := next(filter(notes.has, map(source.with_name, ("segments", "wav.scp"))), None):
            lacking = keys.lacking(read_keys(audio))
            notes.leave_out(lacking, "utterance", f"named in {audio.name} but not in feats.scp")
            keys.update(lacking)
        speakers.note_absent(keys, "feats.scp")
    return listing


def read_ark(source: Path, notes: Notes) -> Listing:
    """Every matrix of an archive, found by hopping from header to header."""
    speakers, path = Speakers(source.parent, notes), str(source)
    with open_binary(source) as file:
        entries = (Utterance(key, path, speakers.of(key), locator=str(at)) for key, at, _ in scan_archive(file))
        listing = collect(source, entries, reader=ArkReader(), rate=_frame_rate(source.parent, notes))
    speakers.note_unnamed(listing.utterances)
    return listing


def _scp_entries(scp: ListFile, speakers: Speakers, keys: Hashes) -> Iterator[Entry]:
    archives: dict[str, str] = {}
    for number, key, value in read_table(scp.path):
        keys.add(key)
        archive, locator = _split_value(value)
        if "[" in locator and not _RANGE.fullmatch(locator, locator.index("[")):
            raise scp.error(f"the range in {quoted(value)} is malformed", "Write it as [0:9] or [0:9,2:4]", number)
        path = archives.get(archive) or scp.locate(archive, number)
        if isinstance(path, InputError):
            yield path
        elif archive not in archives and not scp.notes.exists(path):
            yield scp.error(f"there is no {path}", "If the paths start elsewhere, give that folder as --root", number)
        else:
            archives[archive] = path
            yield Utterance(key, path, speakers.of(key), 0.0, None, None, None, locator)


def _split_value(value: str) -> tuple[str, str]:
    """The file and the locator in ``file:offset[range]``, where the offset and the range are optional."""
    cut = value.rfind("[") if value[-1] == "]" else -1
    place, selection = (value[:cut], value[cut:]) if cut > 0 else (value, "")
    path, _, offset = place.rpartition(":")
    return (path, offset + selection) if path and is_count(offset) else (place, f"0{selection}")


def _frame_rate(folder: Path, notes: Notes) -> float | None:
    path = folder / "frame_shift"
    if not notes.has(path):
        return None
    number, line = next(read_lines(path), (1, ""))
    shift = ListFile(path, folder, notes).seconds(line, number)
    if shift < 1e-6:
        raise InputError(path, f"the frame shift is {quoted(line)}", "Give it in seconds, such as 0.01", number)
    return 1 / shift


def _find(file: BufferedReader, utterance: Utterance) -> tuple[Layout, slice, slice]:
    """The matrix of an utterance, and its rows and columns. Kaldi's ranges include both ends."""
    offset = utterance.locator.partition("[")[0]
    layout = read_layout(file, int(offset))
    if layout.rows:  # Kaldi writes a matrix without frames as (0, 0).
        check_width(utterance.path, layout.columns)
    selection = _RANGE.fullmatch(utterance.locator, len(offset))
    bounds = selection.groups() if selection else (None,) * 4
    slices = []
    for first, last, size, allowance in (
        (*bounds[:2], layout.rows, _ROWS_PAST_THE_END),
        (*bounds[2:], layout.columns, 0),
    ):
        if first is None or last is None:
            slices.append(slice(0, size))
        elif int(first) <= int(last) < size + allowance and int(first) < size:
            slices.append(slice(int(first), min(int(last) + 1, size)))
        else:
            cause = (
                f"the range {first}:{last} of {utterance.id} is outside its ({layout.rows}, {layout.columns}) matrix"
            )
            raise InputError(utterance.path, cause, "Correct the scp; ranges count from 0 and include both ends")
    return layout, slices[0], slices[1]
