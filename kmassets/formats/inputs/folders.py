"""The files under a folder, and folders of audio."""

import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.formats.binary_file import unreadable
from kmassets.formats.inputs.listing import Entry, first_folder, folder_prefix, without_suffix

# What soundfile reads, less .raw, which has no header, and .mat and .htk, which seldom hold audio.
AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".ogg", ".opus", ".sph", ".nist", ".aif", ".aiff", ".aifc", ".au", ".snd", ".caf"),
    *(".w64", ".rf64", ".wave", ".wavex", ".bwf", ".oga", ".mp2", ".voc", ".avr", ".paf", ".pvf", ".sd2", ".sds"),
    *(".sf", ".ircam", ".iff", ".svx", ".8svx", ".wve", ".xi"),
)
UNDECODABLE_SUFFIXES = (".m4a", ".aac", ".wma", ".amr", ".ape")
_LITTER = frozenset({"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"})


@dataclass(frozen=True)
class Tree:
    """Every file under a folder."""

    root: Path
    files: list[str]
    """Paths from the root with forward slashes, sorted by code point, so the same on every system."""
    problems: list[InputError]

    def ending_in(self, *suffixes: str) -> list[str]:
        """The files with one of these lower-case suffixes, in any letter case."""
        return [file for file in self.files if file.lower().endswith(suffixes)]

    def entries(self, named_files: Iterable[tuple[str, str]]) -> Iterator[Entry]:
        """An utterance for each (id, file), after the folders that could not be read."""
        yield from self.problems
        prefix = folder_prefix(self.root)
        for name, file in named_files:
            yield Utterance(name, prefix + file.replace("/", os.sep), first_folder(file))


def walk(root: Path) -> Tree:
    """List a folder, without hidden files and litter. Links are followed, and each folder is entered once."""
    real_root = root.resolve()
    entered = {str(parent) for parent in real_root.parents}
    pending = deque([("", str(real_root))])
    files: list[str] = []
    problems: list[InputError] = []
    while pending:
        prefix, folder = pending.pop()
        if folder in entered:
            continue
        entered.add(folder)
        try:
            with os.scandir(folder) as scan:
                found = sorted(scan, key=lambda entry: entry.name)
        except OSError as error:
            problems.append(unreadable(root / prefix, error))
            continue
        for entry in found:
            if entry.name[0] == "." or entry.name.lower() in _LITTER:
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append((f"{prefix}{entry.name}/", entry.path))
            elif entry.is_symlink() and os.path.isdir(entry.path):  # noqa: PTH112 (never raises)
                # Links go last, so that a folder keeps its own name.
                pending.appendleft((f"{prefix}{entry.name}/", os.path.realpath(entry.path)))
            elif entry.is_symlink() or entry.is_file():
                files.append(prefix + entry.name)
    return Tree(root, sorted(files), problems)


def audio_entries(tree: Tree) -> Iterator[Entry]:
    """The audio of a folder. Files that differ only in their suffix keep it in their ids."""
    files = tree.ending_in(*AUDIO_SUFFIXES)
    stems = [without_suffix(file) for file in files]
    counts = Counter(stems)
    yield from tree.entries(
        (stem if counts[stem] == 1 else file, file) for stem, file in zip(stems, files, strict=True)
    )
    for file in tree.ending_in(*UNDECODABLE_SUFFIXES):
        if without_suffix(file) not in counts:
            yield undecodable(tree.root / file)


def undecodable(path: Path) -> InputError:
    """Why audio that soundfile does not read is left out."""
    return InputError(path, f"{path.suffix} audio cannot be decoded", "Convert it to WAV or FLAC")
