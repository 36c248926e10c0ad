"""Finds the audio in a tar from its headers, with the speakers that JSON members beside it name."""

import posixpath
import tarfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from io import BufferedReader

from kmassets.formats.binary_file import file_size, open_binary
from kmassets.formats.inputs.archive_index import COPY_AGAIN, Index, Member, head_of
from kmassets.formats.inputs.audio_folders import originals_among
from kmassets.formats.inputs.column_names import SPEAKERS, find_column
from kmassets.formats.inputs.json_items import parsed_or_empty
from kmassets.formats.inputs.leftovers import may_hold_speech
from kmassets.formats.inputs.listing import first_folder, without_suffix
from kmassets.formats.inputs.suffixes import AUDIO_SUFFIXES, MEDIA_SUFFIXES, suffix_of
from kmassets.formats.inputs.text_file import COMPRESSED

_AUDIO = frozenset({*AUDIO_SUFFIXES, ".audio", ".original"})  # The last is lhotse's for a format that it kept.
_MEDIA = frozenset(MEDIA_SUFFIXES)
_MOST_METADATA_BYTES = 2**24
_MOST_PADDING_BYTES = 2**22  # More zeros than this are the unwritten part of a download.
_UNPACK = "Decompress it to a plain .tar, as gunzip does. The tar itself need not be unpacked"


def index_tar(path: str) -> Index:
    """List a tar's recordings without reading them. A damaged one gives those before the damage, and a fault."""
    index, places, others = Index(), dict[str, str](), list[str]()
    speakers = defaultdict[str, list[str | None]](list)
    head = head_of(path)
    if head.startswith(COMPRESSED) and head[257:262] != b"ustar":
        return Index(faults=[("", "is compressed, so its members cannot be read where they lie", _UNPACK)])
    with open_binary(path) as file:
        for header in _headers(file, index):
            name = _inside(header.name)
            suffix = suffix_of(name)
            if header.isdir() or name.rpartition("/")[2].startswith("._") or name.startswith("__MACOSX/"):
                continue
            if suffix not in _AUDIO:
                others.append(name)
                if suffix == ".json":
                    speakers[without_suffix(name)].append(_speaker(file, header))
            elif place := _place(header, name, places):
                places[name] = place
                index.members.append(Member(name, without_suffix(name), None, place))
            else:
                cause = "is a sparse file, or a link to no earlier member"
                index.faults.append((name, cause, "Make the tar again with --dereference and without --sparse"))
    media, sounds = ([name for name in places if suffix_of(name) in own] for own in (_MEDIA, _AUDIO - _MEDIA))
    index.originals = originals_among(media, sounds) if media and sounds else []
    converted = set(index.originals)
    index.members = list(_with_speakers((own for own in index.members if own.name not in converted), speakers))
    index.strays = _strays(others, set(map(_key, places)))
    return index


def _with_speakers(members: Iterable[Member], speakers: Mapping[str, list[str | None]]) -> Iterator[Member]:
    """Fill in the speakers. Where a name recurs, as in joined tars, its nth JSON is of its nth recording."""
    seen = Counter[str]()
    for own in members:
        stated = (speakers.get(stem, ())[seen[own.name] :] for stem in (own.id, _key(own.name)))
        yield own._replace(speaker=next((each[0] for each in stated if each and each[0]), first_folder(own.name)))
        seen[own.name] += 1


def _headers(file: BufferedReader, index: Index) -> Iterator[tarfile.TarInfo]:
    """Every header, also of tars joined with ``cat``. tarfile alone would take most damage for the end."""
    size, at, last = file_size(file), 0, None
    while True:
        start = file.seek(at)
        with suppress(tarfile.TarError, ValueError, OverflowError, RecursionError, MemoryError):
            archive = tarfile.TarFile(fileobj=file, encoding="utf-8")
            while (header := archive.next()) and at < archive.offset <= size:
                at, last = archive.offset, header.name
                archive.members.clear()  # type: ignore[attr-defined]
                yield header
        file.seek(at)
        padding = file.read(_MOST_PADDING_BYTES)
        zeros = len(padding) - len(padding.lstrip(b"\0"))
        if zeros >= tarfile.BLOCKSIZE and at + zeros == size:
            return
        if at == start or not 2 * tarfile.BLOCKSIZE <= zeros < _MOST_PADDING_BYTES:
            cause = f"is cut short or damaged after {last!r}" if last else "is not a tar, or is cut short or damaged"
            index.faults.append(("", f"{cause}, at byte {at:,} of {size:,}", COPY_AGAIN))
            return
        at += zeros - zeros % tarfile.BLOCKSIZE


def _inside(name: str) -> str:
    """A member's name with no ``/``, ``./`` or ``../`` before it, so that no id or speaker leads out of a folder."""
    return posixpath.normpath(f"/{name}").lstrip("/")


def _place(header: tarfile.TarInfo, name: str, earlier: dict[str, str]) -> str | None:
    if header.islnk() or header.issym():
        folder = posixpath.dirname(name) if header.issym() else ""
        return earlier.get(_inside(posixpath.join(folder, header.linkname)))
    return f"{header.offset_data}:{header.size}" if header.isfile() and not header.issparse() else None


def _speaker(file: BufferedReader, header: tarfile.TarInfo) -> str | None:
    file.seek(header.offset_data)
    fields = parsed_or_empty(file.read(min(header.size, _MOST_METADATA_BYTES)))  # Any JSON file may lie in a tar.
    value = fields.get(find_column(fields, SPEAKERS) or "speaker")
    return str(value).strip() if isinstance(value, str | int) else None


def _key(name: str) -> str:
    """What the members of one WebDataset sample share: all before the first dot of the file's name."""
    folder, slash, own = name.rpartition("/")
    return folder + slash + own.partition(".")[0]


def _strays(others: list[str], keys: set[str]) -> list[str]:
    """One member for each sample that lacks its audio: it is of an unknown kind, or like the others' side files."""
    sides = {suffix_of(name) for name in others if _key(name) in keys}
    alone = (name for name in others if _key(name) not in keys and name.rpartition("/")[2][:1] != ".")
    return list({_key(name): name for name in alone if suffix_of(name) in sides or may_hold_speech(name)}.values())
