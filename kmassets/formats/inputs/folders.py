"""The files under a folder."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from kmassets.core import objects
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.files import address_of, is_folder, names_in
from kmassets.formats.binary_file import unreadable
from kmassets.formats.inputs.listing import Entry, first_folder, folder_prefix
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.packed import Packed, Sorter, merged
from kmassets.formats.inputs.suffixes import AUDIO_SUFFIXES, suffix_of

RECEIPTS = ".kmassets"
_LITTER = frozenset(
    {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found", RECEIPTS, ".dagster"}
    | {".git", ".hg", ".svn", ".dvc", ".cache", ".venv", ".ipynb_checkpoints", ".snapshot", ".snapshots", ".zfs"}
    | {".appledouble", ".trash", ".trashes", ".spotlight-v100", ".fseventsd"}
)
# A corpus may be millions of links, so one with such a name is taken for a file without being followed.
_UTTERANCE_SUFFIXES = frozenset({*AUDIO_SUFFIXES, ".npy", ".pt"})


@dataclass
class Tree:
    """Every file under a folder. Paths start at the root and have forward slashes."""

    root: Path
    files: Sequence[str] = ()
    """Sorted by code point, so the same on every system."""
    problems: list[InputError] = field(default_factory=list)
    """Folders that cannot be read."""
    hidden: list[str] = field(default_factory=list)
    """Files that are hidden, or in a hidden folder."""
    repeats: list[str] = field(default_factory=list)
    """Links to folders that were entered under another name, or that hold the root."""
    broken: list[str] = field(default_factory=list)
    """Links that lead nowhere, and may have led to folders."""
    special: list[str] = field(default_factory=list)
    """Pipes and devices."""

    @cached_property
    def by_suffix(self) -> dict[str, Sequence[str]]:
        """The files, by their last suffix in lower case."""
        groups = defaultdict[str, Sorter](Sorter)
        for file in self.files:
            groups[suffix_of(file)].add(file)
        return {suffix: group.sorted() for suffix, group in groups.items()}

    def ending_in(self, *suffixes: str) -> Sequence[str]:
        """The files with one of these lower-case suffixes, in any letter case."""
        groups = []
        for suffix in suffixes:
            files = self.by_suffix.get(last := suffix_of(suffix), [])
            groups.append(files if last == suffix else Packed(file for file in files if file.lower().endswith(suffix)))
        return merged(groups)

    def entries(self, named_files: Iterable[tuple[str, str]]) -> Iterator[Entry]:
        """An utterance for each (id, file), after the folders that could not be read."""
        yield from self.problems
        prefix = folder_prefix(self.root)
        for name, file in named_files:
            yield Utterance(name, prefix + file.replace("/", os.sep), first_folder(file))


def walk(root: Path, notes: Notes | None = None) -> Tree:
    """List a folder, without litter. Links are followed, and each folder is entered once."""
    if address := address_of(root):
        if notes:
            notes.repeatable = False  # A prefix has no time that would show an arrival.
        return _tree_under(root, address)
    real_root = root.resolve()
    search = _Search(notes or Notes(), {str(parent) for parent in real_root.parents})
    tree, hidden, files = Tree(root), Tree(root), Sorter()
    folders = search.fill(tree, [("", str(real_root))], files.add)
    while folders:  # Last, so that a visible link to a hidden folder is read.
        folders = search.fill(hidden, folders, hidden.hidden.append)
    tree.files = files.sorted()
    tree.hidden += hidden.hidden
    for names in (tree.hidden, tree.repeats, tree.broken, tree.special):
        names.sort()
    return tree


def _tree_under(root: Path, address: str) -> Tree:
    tree, files = Tree(root), Sorter()
    for path in objects.under(address):
        *folders, name = path.split("/")
        if not (name.startswith("._") or any(map(_is_litter, folders))):
            (tree.hidden.append if path[0] == "." or "/." in path else files.add)(path)
    tree.files = files.sorted()
    return tree


def _is_litter(folder: str) -> bool:
    return folder.lower() in _LITTER or folder.startswith(".Trash-")


def subfolders(folder: Path) -> list[str]:
    """The names of the visible folders in one."""
    if address_of(folder):
        return sorted(name for name in names_in(folder) if name[0] != "." and is_folder(folder / name))
    others = _take_files(Tree(folder), "", str(folder), lambda _: None)
    return [entry.name for entry in others if entry.name[0] != "." and os.path.isdir(entry.path)]  # noqa: PTH112


def holds_audio(folder: Path, notes: Notes) -> bool:
    """Whether there is any audio under a folder. The search stops at the first file."""
    if address := address_of(folder):
        return any(path.lower().endswith(AUDIO_SUFFIXES) for path in objects.under(address))
    for inner, _, files in os.walk(folder):
        notes.depend_on([inner])
        if any(name[0] != "." and name.lower().endswith(AUDIO_SUFFIXES) for name in files):
            return True
    return False


_Folder = tuple[str, str]
"""A folder's path from the root, ending in a slash, and its real path."""
_Add = Callable[[str], None]


@dataclass
class _Search:
    notes: Notes
    entered: set[str]

    def fill(self, tree: Tree, folders: list[_Folder], add_file: _Add) -> list[_Folder]:
        """Add what lies under some folders to a tree, and return the hidden folders that were met."""
        pending, hidden, root = deque(folders), [], folder_prefix(tree.root)
        while pending:
            prefix, folder = pending.pop()
            self.notes.depend_on([(root + prefix[:-1]) if prefix else tree.root])
            if folder in self.entered:
                tree.repeats.append(prefix[:-1])
                continue
            self.entered.add(folder)
            try:
                others = _take_files(tree, prefix, folder, add_file)
            except OSError as error:
                tree.problems.append(unreadable(tree.root / prefix, error))
                self.notes.repeatable = False
                continue
            for entry in others:
                path, is_link = prefix + entry.name, entry.is_symlink()
                if not (self.notes.is_folder(root + path) if is_link else entry.is_dir()):
                    _other_file(tree, entry, add_file)(path)
                elif entry.name[0] == ".":
                    hidden.append((f"{path}/", os.path.realpath(entry.path)))
                elif is_link:  # Links go last, so that a folder keeps its own name.
                    pending.appendleft((f"{path}/", os.path.realpath(entry.path)))
                else:
                    pending.append((f"{path}/", entry.path))
        return hidden


def _take_files(tree: Tree, prefix: str, folder: str, add_file: _Add) -> list[os.DirEntry[str]]:
    """Add a folder's plain files to a tree, and return its other entries in order."""
    others = []
    with os.scandir(folder) as scan:
        for entry in scan:
            name = entry.name
            if entry.is_file(follow_symlinks=False) or (entry.is_symlink() and suffix_of(name) in _UTTERANCE_SUFFIXES):
                if name[0] != ".":
                    add_file(prefix + name)
                elif not name.startswith("._"):
                    tree.hidden.append(prefix + name)
            elif not _is_litter(name):
                others.append(entry)
    return sorted(others, key=attrgetter("name"))


def _other_file(tree: Tree, entry: os.DirEntry[str], add_file: _Add) -> _Add:
    """Where to put an entry that is neither a plain file nor a folder."""
    if entry.name[0] == ".":
        return tree.hidden.append
    if not entry.is_symlink():
        return tree.special.append
    return add_file if os.path.exists(entry.path) else tree.broken.append  # noqa: PTH110 (never raises)
