"""Folders with a (frames, columns) ``.npy`` for each utterance, as RVC writes them."""

from collections.abc import Iterator
from pathlib import Path

from kmassets.core.corpus import Listing
from kmassets.core.errors import InputError
from kmassets.formats.inputs.folders import AUDIO_SUFFIXES, Tree
from kmassets.formats.inputs.listing import Entry, collect, without_suffix
from kmassets.formats.inputs.npy import NpyReader

_FEATURE_FOLDERS = ("3_feature256", "3_feature768")
_AUDIO_FOLDER = "1_16k_wavs"


def experiment_subfolder(folder: Path, names: list[str], *, audio: bool) -> Path:
    """The part of an RVC experiment to read, which keeps its audio twice. Any other folder is read whole."""
    found = [name for name in _FEATURE_FOLDERS if name in names]
    if found and not audio:
        if len(found) > 1:
            raise InputError(folder, f"has both {' and '.join(found)}", "Give the one that you mean as the input")
        return folder / found[0]
    return folder / _AUDIO_FOLDER if _AUDIO_FOLDER in names else folder


def experiment_name(source: Path) -> str:
    """The name of the experiment that an input belongs to, or else the input's own."""
    return source.parent.name if source.name in {*_FEATURE_FOLDERS, _AUDIO_FOLDER} else source.name


def feature_files(tree: Tree) -> list[str]:
    """The ``.npy`` files that are utterances. Among audio, they are only if some are named after it."""
    files = [file for file in tree.ending_in(".npy") if not _is_side_file(file)]
    recordings = {_recording(file) for file in tree.ending_in(*AUDIO_SUFFIXES)}
    return files if not recordings or any(_recording(file) in recordings for file in files) else []


def read_npy_files(tree: Tree, files: list[str]) -> Listing:
    """The features under a folder."""
    lengths = {without_suffix(file) for file in tree.ending_in(".len")}
    if stacked := next((file for file in files if without_suffix(file) in lengths), None):
        cause = f"{stacked} has a .len beside it, so it holds many utterances"
        raise InputError(tree.root, cause, "Give that file, or the folder that holds a set of shards")
    if experiment := next(filter(None, (file.rpartition(f"/{_AUDIO_FOLDER}/")[0] for file in tree.files)), None):
        raise InputError(tree.root, "holds RVC's experiments", f"Give one of them, such as {tree.root / experiment}")
    rate = 50 if tree.root.name in _FEATURE_FOLDERS else None
    return collect(tree.root, _entries(tree, files), root=tree.root, reader=NpyReader(), rate=rate)


def _entries(tree: Tree, files: list[str]) -> Iterator[Entry]:
    yield from tree.entries((without_suffix(file), file) for file in files)
    audio = tree.ending_in(*AUDIO_SUFFIXES)
    stems, recorded = {_stem(file) for file in files}, {_stem(file) for file in audio}
    # Features with no audio beside them may mirror it from another folder: feats/s/x.npy for wavs/s/x.wav.
    mirrored = {_below_top(stem) for stem in stems - recorded}
    for file in audio:
        if _stem(file) not in stems and _below_top(_stem(file)) not in mirrored:
            yield InputError(tree.root / file, "has no .npy of its name", "Extract its features, or give --front-end")


def _is_side_file(file: str) -> bool:
    """Such as so-vits-svc's ``x.wav.f0.npy``."""
    stem = without_suffix(file).lower()
    return not stem.endswith(AUDIO_SUFFIXES) and without_suffix(stem).endswith(AUDIO_SUFFIXES)


def _stem(file: str) -> str:
    """``s/x`` for ``s/x.wav``, ``s/x.npy`` and ``s/x.wav.npy``."""
    stem = without_suffix(file)
    return without_suffix(stem) if stem.lower().endswith(AUDIO_SUFFIXES) else stem


def _below_top(stem: str) -> str:
    return stem.partition("/")[2] or stem


def _recording(file: str) -> str:
    return _stem(file).rpartition("/")[2]
