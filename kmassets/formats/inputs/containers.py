"""Tar, Parquet and Arrow files of audio: one, a folder of them, a list of them, or a pattern."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from kmassets.core import files
from kmassets.core.corpus import Listing, Utterance
from kmassets.core.errors import InputError
from kmassets.core.wording import named
from kmassets.formats.inputs.archive_index import indexed
from kmassets.formats.inputs.column_names import NAME_THE_COLUMN, AudioColumn
from kmassets.formats.inputs.folders import Tree
from kmassets.formats.inputs.leftovers import note_leftovers
from kmassets.formats.inputs.list_file import ListFile
from kmassets.formats.inputs.listing import Entry, collect, first_folder, without_suffix
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.suffixes import COMPRESSED_TAR_SUFFIXES, CONTAINER_SUFFIXES, TABLE_SUFFIXES
from kmassets.formats.inputs.tar_sets import Tars, member_entry

_OF_A_SPLIT = re.compile(r"(.+)-\d{5}-of-\d{5}(?:-[0-9a-f]+)?\.(?:parquet|arrow)")
_MAP_CACHE = re.compile(r"cache-[0-9a-f_of]+\.arrow")


def is_container(name: str) -> bool:
    """Whether a file is named like a tar, Parquet or Arrow file."""
    return name.lower().endswith(CONTAINER_SUFFIXES)


def read_container_folder(tree: Tree, split: str, root: Path | None, choice: AudioColumn, notes: Notes) -> Listing:
    """Every container under a folder, but for those of other splits and the compressed originals of tars."""
    found, plain = tree.ending_in(*CONTAINER_SUFFIXES), set(map(without_suffix, tree.ending_in(".tar")))
    originals = [
        file for file in tree.ending_in(*COMPRESSED_TAR_SUFFIXES) if without_suffix(file).removesuffix(".tar") in plain
    ]
    caches = [file for file in found if _MAP_CACHE.fullmatch(file.rpartition("/")[2])]
    others = _of_other_splits(tree, [file for file in found if file not in caches], split)
    notes.leave_out(originals, "compressed archive", "in favour of a tar of the same name")
    notes.leave_out(caches, "file", "in which datasets caches its work")
    notes.leave_out(others, "file", f"of other splits than {split}")
    passed_over = {*originals, *caches, *others}
    taken = [file for file in found if file not in passed_over]
    note_leftovers(tree, taken, notes, settled=passed_over)
    paths: list[str | InputError] = [*tree.problems, *(str(tree.root / file) for file in taken)]
    return read_containers(tree.root, paths, root, choice, notes, common=tree.root)


def _of_other_splits(tree: Tree, found: Sequence[str], split: str) -> list[str]:
    """The files of other splits. Hugging Face names a split before the file's number, or on its folder."""
    if "dataset_dict.json" in tree.ending_in(".json"):
        splits = {file: first_folder(file) or split for file in found}
    else:
        splits = {file: own[1] for file in found if (own := _OF_A_SPLIT.fullmatch(file.rpartition("/")[2]))}
    if len(names := set(splits.values())) < 2:
        return []
    spellings = [split, "validation"] if split == "valid" else [split]
    wanted = {name for name in names for own in spellings if name == own or name.endswith(f"-{own}")}
    if not wanted:
        remedy = f"Choose one with --split, or give its files as a pattern, such as {min(names)}-*"
        raise InputError(tree.root, f"has no split {split!r}, only {named(sorted(names))}", remedy)
    return [file for file, name in splits.items() if name not in wanted]


def read_containers(
    source: Path,
    paths: Iterable[str | InputError],
    root: Path | None,
    choice: AudioColumn,
    notes: Notes,
    common: Path | None = None,
) -> Listing:
    """The audio in some containers, in their order. Only one's index is in memory at a time.

    :param root: Where the paths start in a table's rows that hold no audio themselves.
    :param common: The listing's root.
    """
    tars = Tars(notes)

    def entries() -> Iterator[Entry]:
        is_empty = True
        for path in paths:
            for entry in [path] if isinstance(path, InputError) else entries_of(path):
                is_empty = False
                yield entry
        if is_empty and tars.silent:
            is_table = tars.silent[0].lower().endswith(TABLE_SUFFIXES)
            cause = "has no column of audio files" if is_table else "has no member that is named like audio"
            raise InputError(tars.silent[0], cause, NAME_THE_COLUMN if is_table else "Give archives of audio")

    def entries_of(path: str) -> Iterable[Entry]:
        if path.lower().endswith(TABLE_SUFFIXES):
            return _table_entries(path, root, choice, notes, tars.silent)
        return tars.entries(path)

    listing = collect(source, entries(), root=common)
    tars.finish()
    return listing


def _table_entries(
    path: str, root: Path | None, choice: AudioColumn, notes: Notes, silent: list[str]
) -> Iterator[Entry]:
    from kmassets.formats.inputs.arrow_index import index_table  # Deferred: other inputs do without pyarrow.

    choice.was_asked = True
    index = indexed(path, partial(index_table, path, choice), notes, choice.name)
    yield from index.errors(path)
    silent += [] if index.members or index.faults else [path]
    table = ListFile(files.as_path(path), root, notes)
    for number, member in enumerate(index.members, 1):
        if member.place:
            yield member_entry(path, member)
        else:
            outside = table.locate(member.name, number)
            yield outside if isinstance(outside, InputError) else Utterance(member.id, outside, member.speaker)
