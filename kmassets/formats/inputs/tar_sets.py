"""A tar's utterances. NeMo's tarred sets and lhotse's Shar describe them in lists beside the tar."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache, partial
from itertools import groupby
from pathlib import Path

from kmassets.core import files
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.locators import named
from kmassets.formats.inputs import lhotse
from kmassets.formats.inputs.archive_index import Index, Member, indexed
from kmassets.formats.inputs.asr_records import nemo_entry
from kmassets.formats.inputs.audio_folders import CONVERTED
from kmassets.formats.inputs.json_items import read_records
from kmassets.formats.inputs.json_record import Record
from kmassets.formats.inputs.list_file import ListFile
from kmassets.formats.inputs.listing import Entry, folder_prefix, without_suffix
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.packed import Packed
from kmassets.formats.inputs.tar_index import index_tar
from kmassets.formats.inputs.text_file import quoted

_NEMO_MANIFEST = "tarred_audio_manifest.json"
_NEMO_TAR = re.compile(r"audio_(\d+)\.tar")
_SHAR_TAR = re.compile(r"(.+)\.(\d+)\.tar")
_SHAR_CUTS = re.compile(r"cuts\.(\d+)\.jsonl(?:\.gz)?")
_REUSED = re.compile(r"-sub\d+$")
_UNPACKED_INDEXES = 64
_ABSENT = "Give the tar and the list that were written together"


def member_entry(path: str, member: Member) -> Utterance:
    """The utterance that is all of one member of a container."""
    return Utterance(member.id, path, member.speaker, locator=named(member.place, member.name))


def shar_tar_of(cuts: Path, notes: Notes) -> Path | None:
    """The recordings that go with a list of Shar's cuts, if it is one."""
    number = _SHAR_CUTS.fullmatch(cuts.name)
    return tar if number and notes.has(tar := cuts.with_name(f"recording.{number[1]}.tar")) else None


class Tars:
    """The tars of one input. ``finish`` counts what they held besides their utterances."""

    def __init__(self, notes: Notes) -> None:
        self._notes, self._by_shard = notes, cache(self._rows_by_shard)
        self._strays, self._unlisted, self._fields = list[str](), list[str](), list[str]()
        self._originals = list[str]()
        self._members: dict[str, Packed[tuple[object, ...]]] = {}
        self._unpacked = lru_cache(_UNPACKED_INDEXES)(lambda path: _by_id(map(Member._make, self._members[path])))
        self.silent = list[str]()
        """Archives without any audio."""
        self.shared = list[str]()
        """The ids of cuts in which several people speak."""

    def entries(self, path: str) -> Iterator[Entry]:
        """All that a tar holds, or that the list beside it names."""
        tar = files.as_path(path)
        shar = _SHAR_TAR.fullmatch(tar.name)
        cuts = shar and self._first([tar.with_name(f"cuts.{shar[2]}.jsonl{end}") for end in (".gz", "")])
        if shar and cuts and shar[1] != "recording" and shar_tar_of(cuts, self._notes):
            self._fields.append(path)
            return
        index = self._index(path)
        yield from index.errors(path)
        self._strays += (f"{tar.name}:{name}" for name in index.strays)
        self._originals += (f"{tar.name}:{name}" for name in index.originals)
        if not (index.members or index.faults):
            self.silent.append(path)
        elif cuts:
            yield from self._of_cuts(path, index, read_records(ListFile(cuts, None, self._notes)))
        elif (nemo := _NEMO_TAR.fullmatch(tar.name)) and (rows := self._nemo_rows(tar, nemo[1])):
            members, used = _by_id(index.members), set[str]()
            yield from (_of_nemo_row(path, members, row, used) for row in rows)
            self._unlisted += (f"{tar.name}:{own.name}" for own in index.members if own.id not in used)
        else:
            yield from map(partial(member_entry, path), index.members)

    def of_nemo_manifest(self, row: Record, root: Path | None) -> Iterator[Entry]:
        """A row that has a ``shard_id``, after any faults of its tar. If its file was unpacked, it means that file."""
        loose, shard, folder = nemo_entry(row), row.name("shard_id") or "", row.list_file.path.parent
        if not shard.isdecimal() or isinstance(loose, InputError) or self._notes.exists(loose.path):
            yield loose
            return
        folder = root or (folder.parent if folder.name == "sharded_manifests" else folder)
        if (path := f"{folder_prefix(folder)}audio_{shard}.tar") not in self._members:
            index = self._index(path)
            self._members[path] = Packed(map(tuple, index.members))
            yield from index.errors(path)
        yield _of_nemo_row(path, self._unpacked(path), row, set())

    def finish(self) -> None:
        """Report what was left out. Call it once all entries have been taken."""
        leave_out = self._notes.leave_out
        leave_out(self._strays, "archive member", "of a sample that has no audio")
        leave_out(self._originals, "archive member", CONVERTED)
        leave_out(self._unlisted, "archive member", "that the list beside the archive does not name")
        leave_out(self._fields, "archive", "of other Shar fields than the recording")
        leave_out(self.silent, "archive", "with no audio")
        leave_out(self.shared, "cut", "from the speakers' shares only, for having several speakers")

    def _first(self, paths: list[Path]) -> Path | None:
        return next(filter(self._notes.has, paths), None)

    def _index(self, path: str) -> Index:
        return indexed(path, partial(index_tar, path), self._notes)

    def _nemo_rows(self, tar: Path, shard: str) -> list[Record]:
        own = self._first([tar.parent / "sharded_manifests" / f"manifest_{shard}.json"])
        if own:
            return list(read_records(ListFile(own, None, self._notes)))
        whole = ListFile(tar.with_name(_NEMO_MANIFEST), None, self._notes)
        runs = self._by_shard(whole.path).get(shard, ()) if self._notes.has(whole.path) else ()
        return [Record(whole, line, fields) for run in runs for line, fields in run]

    def _rows_by_shard(self, manifest: Path) -> dict[str | None, list[Packed[tuple[int, object]]]]:
        runs = defaultdict(list)
        for shard, rows in groupby(read_records(ListFile(manifest, None, self._notes)), lambda r: r.name("shard_id")):
            runs[shard].append(Packed[tuple[int, object]]((row.line, row.fields) for row in rows))
        return runs

    def _of_cuts(self, path: str, index: Index, cuts: Iterable[Record]) -> Iterator[Entry]:
        """The utterances of a Shar tar, whose members each hold just the samples of one cut."""
        speakers = dict[str, str | None]()
        held = {*_by_id(index.members), *map(without_suffix, index.strays)}
        for cut in cuts:
            named_here = lhotse.speakers_of(cut)
            key = (cut.name("id") or cut.text("id")).lstrip("/")
            self.shared += [key] * (len(named_here) > 1)
            speakers[key] = named_here.pop() if len(named_here) == 1 else None
            if key not in held:
                yield cut.error(f"{path} has no audio for the cut {quoted(key)}", _ABSENT)
        yield from (member_entry(path, own._replace(speaker=speakers.get(own.id))) for own in index.members)


def _by_id(members: Iterable[Member]) -> dict[str, Member]:
    return {member.id: member for member in members}


def _of_nemo_row(path: str, members: dict[str, Member], row: Record, used: set[str]) -> Entry:
    """The utterance of a NeMo row. Names match without their suffix, since NeMo may have stored another format."""
    entry = nemo_entry(row)
    if isinstance(entry, InputError):
        return entry
    name = without_suffix(row.text("audio_filepath").strip())
    if not (member := members.get(name) or members.get(_REUSED.sub("", name))):
        return row.error(f"{path} has no member {quoted(name)}", _ABSENT)
    used.add(member.id)
    return entry._replace(path=path, locator=named(member.place, member.name))
