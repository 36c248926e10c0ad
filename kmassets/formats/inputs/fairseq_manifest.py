"""fairseq's ``{split}.tsv``: a root line, then ``relative/path<TAB>samples``. Root and counts may be absent."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from kmassets.core.corpus import Listing, Utterance
from kmassets.core.errors import InputError
from kmassets.core.files import as_path
from kmassets.formats.inputs.list_file import ListFile
from kmassets.formats.inputs.listing import (
    Entry,
    collect,
    common_folder,
    first_folder,
    folder_prefix,
    without_suffix,
)
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.packed import Packed
from kmassets.formats.inputs.suffixes import AUDIO_SUFFIXES, SOUND_SUFFIXES, suffix_of
from kmassets.formats.inputs.text_file import is_count, quoted, read_lines

_ZIP_SLICE = re.compile(r"(.+\.zip):(\d{1,18}:\d{1,18})", re.IGNORECASE)
_USUAL_ROW = re.compile(r"([^\t]+\.[a-zA-Z0-9]+)\t([0-9]{1,18})")
_EXPONENT = re.compile(r"[0-9](\.[0-9]+)?[eE]\+[01][0-9]")
_OTHER_SEPARATORS = " ,;|"

_Row = tuple[str | InputError, int | None, str]
"""The file, its samples and its place in a zip."""


def manifest_line(root: Path, path: str, samples: int, locator: str = "") -> str:
    """One line of the manifest that we write. A file outside the root keeps its absolute path, as fairseq allows."""
    relative = path.removeprefix(folder_prefix(root)).replace(os.sep, "/")
    if relative[0].isspace() or relative.startswith(("~/", "|")):  # It would be trimmed, or taken for something else.
        relative = f"./{relative}"
    return f"{relative}:{locator}\t{samples}\n" if locator else f"{relative}\t{samples}\n"


def can_be_listed(path: str) -> bool:
    """Whether fairseq finds a file by this path. But for three suffixes, it takes a colon for a place in a zip."""
    return ":" not in path or path.endswith((".wav", ".flac", ".ogg"))


def rows_for_fairseq(manifest: Path) -> Iterator[tuple[str, str]]:
    """Each file and its length as fairseq reads them, which forgives none of the slips that ``read_manifest`` does."""
    with manifest.open(encoding="utf-8", errors="replace") as lines:
        root = next(lines, "").strip()
        for name, _, samples in (line.strip().partition("\t") for line in lines):
            yield os.path.normpath(Path(root, name)), samples.strip()


def names_audio(line: str) -> bool:
    """Whether a line is a row of a manifest, and so neither its root nor other text."""
    path, _ = _split_row(line)
    return path.lower().endswith(AUDIO_SUFFIXES) or bool(_ZIP_SLICE.fullmatch(path))


def read_manifest(source: Path, root: Path | None, notes: Notes | None = None) -> Listing:
    """The audio of a manifest. A given ``root`` replaces the manifest's own."""
    notes, lines = notes or Notes(), read_lines(source)
    opening = list(islice(lines, 2))
    if opening and not _begins_with_a_row(opening, ListFile(source, root, notes)):
        number, line = opening.pop(0)
        stated = _root_line(source, number, line)
        if opening and not root:
            root = _find_root(ListFile(source, None, notes), stated, number, opening[0][1])
    rows: Iterable[_Row] = _read_rows(ListFile(source, root, notes), chain(opening, lines))
    if not root:
        problems: list[_Row] = []
        found = Packed(_without_problems(rows, problems))
        root = common_folder((path for path, _, _ in found), source.parent)
        rows = chain(problems, found)
    return collect(source, _entries(rows, root), root=root)


def _begins_with_a_row(opening: list[tuple[int, str]], list_file: ListFile) -> bool:
    """Whether the root line is missing. A row names audio, but a root may be called ``corpus.opus`` too."""
    (number, line), (path, samples) = opening[0], _split_row(opening[0][1])
    next_path, next_samples = _split_row(opening[1][1]) if opening[1:] else ("", "")
    suffix, next_suffix = (suffix_of(text.replace("\\", "/")) for text in (path, next_path))
    if not (names_audio(line) or (suffix and suffix == next_suffix)):
        return False
    if next_samples and not samples and suffix not in SOUND_SUFFIXES:
        return False
    located = None if samples else list_file.locate(path, number)
    return not (isinstance(located, str) and list_file.notes.is_folder(located))


def _root_line(source: Path, number: int, line: str) -> str:
    folder = unquoted(line.rstrip(",;"))
    if "\t" in folder:
        cause = f"the first line, {quoted(line)}, is neither a folder nor an audio file"
        raise InputError(source, cause, "Begin a fairseq manifest with the folder that holds the audio", number)
    return folder


def _find_root(list_file: ListFile, stated: str, number: int, first_row: str) -> Path:
    """The folder that a root line means. A relative one may exist twice, so it is sought with the first file."""
    path = _split_row(first_row)[0]
    if zip_slice := _ZIP_SLICE.fullmatch(path):
        path = zip_slice[1]
    located = list_file.locate(stated, number, containing=path)
    if isinstance(located, InputError):
        raise located
    return as_path(located)


def unquoted(field: str) -> str:
    """A field without the quotes that spreadsheets put around one that has a comma or a quote."""
    return field[1:-1].replace('""', '"') if len(field) > 1 and field[0] == field[-1] == '"' else field


def _split_row(line: str) -> tuple[str, str]:
    path, tab, samples = line.partition("\t")
    if not tab and line[-1] in '0123456789"' and not line.lower().endswith(AUDIO_SUFFIXES):
        cut = max(line.rfind(separator) for separator in _OTHER_SEPARATORS)
        if cut > 0 and unquoted(line[cut + 1 :]).isdecimal():
            path, samples = line[:cut].rstrip(_OTHER_SEPARATORS), line[cut + 1 :]
    if '"' in line:
        return unquoted(path.rstrip()), unquoted(samples.lstrip())
    return path.rstrip(), samples.lstrip()


def _read_rows(list_file: ListFile, lines: Iterable[tuple[int, str]]) -> Iterator[_Row]:
    for number, line in lines:
        if usual := _USUAL_ROW.fullmatch(line):
            yield list_file.locate(usual[1], number), int(usual[2]), ""
        else:
            yield _read_row(list_file, number, line)


def _read_row(list_file: ListFile, number: int, line: str) -> _Row:
    path, samples = _split_row(line)
    if "." not in path.rpartition("/")[2]:
        remedy = "Keep only the root line and one row for each file, with no title or total"
        raise list_file.error(f"{quoted(path)} has no suffix, so it is no audio file", remedy, number)
    samples = samples.removesuffix(".0")  # As pandas writes a column that has a gap.
    if _EXPONENT.fullmatch(samples):  # As R writes 100000.
        samples = str(round(float(samples)))
    if samples and not is_count(samples):
        cause = f"the sample count {quoted(samples)} is not a whole number"
        raise list_file.error(cause, "Write a path, a tab and the length in samples, such as 51200", number)
    locator = ""
    if ":" in path and (zip_slice := _ZIP_SLICE.fullmatch(path)):
        path, locator = zip_slice.groups()
    return list_file.locate(path, number), int(samples) if samples else None, locator


def _without_problems(rows: Iterable[_Row], problems: list[_Row]) -> Iterator[tuple[str, int | None, str]]:
    for path, samples, locator in rows:
        if isinstance(path, InputError):
            problems.append((path, samples, locator))
        else:
            yield path, samples, locator


def _entries(rows: Iterable[_Row], root: Path) -> Iterator[Entry]:
    prefix = folder_prefix(root)
    for path, samples, locator in rows:
        if isinstance(path, InputError):
            yield path
            continue
        relative = path.removeprefix(prefix).replace(os.sep, "/")
        name = f"{relative}:{locator}" if locator else without_suffix(relative)
        yield Utterance(name, path, first_folder(relative), 0.0, None, None, samples, locator)
