"""Folders with a (frames, columns) ``.npy`` for each utterance, as RVC and Applio write them."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from kmassets.core.corpus import Listing
from kmassets.core.errors import InputError
from kmassets.formats.inputs.folders import Tree
from kmassets.formats.inputs.leftovers import below_top, models_among, note_leftovers, recording_name, stem_of
from kmassets.formats.inputs.listing import collect, without_suffix
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.npy import NpyReader
from kmassets.formats.inputs.packed import Packed
from kmassets.formats.inputs.suffixes import AUDIO_SUFFIXES, MEDIA_SUFFIXES, SOUND_SUFFIXES, suffix_of

_FEATURE_FOLDERS = ("3_feature256", "3_feature768")
_AUDIO_FOLDER = "1_16k_wavs"
_APPLIO_FEATURES = "extracted"
_APPLIO_PITCH = "f0_voiced"  # Anyone may call a folder "extracted", so it counts only beside this one.


def experiment_subfolder(folder: Path, names: list[str], *, audio: bool) -> Path:
    """The part of an RVC experiment to read, which keeps its audio twice. Any other folder is read whole."""
    found = [name for name in _FEATURE_FOLDERS if name in names]
    if not found and _APPLIO_FEATURES in names and _APPLIO_PITCH in names:
        found = [_APPLIO_FEATURES]
    if found and not audio:
        if len(found) > 1:
            raise InputError(folder, f"has both {' and '.join(found)}", "Give the one that you mean as the input")
        return folder / found[0]
    return folder / _AUDIO_FOLDER if _AUDIO_FOLDER in names else folder


def experiment_name(source: Path) -> str:
    """The name of the experiment that an input belongs to, or else the input's own."""
    is_applios = source.name == _APPLIO_FEATURES and source.with_name(_APPLIO_PITCH).is_dir()
    return source.parent.name if is_applios or source.name in {*_FEATURE_FOLDERS, _AUDIO_FOLDER} else source.name


def read_npy_files(tree: Tree, notes: Notes) -> Listing | None:
    """The features under a folder, or None if its ``.npy`` files are not utterances."""
    arrays = Packed(file for file in tree.ending_in(".npy") if not _is_side_file(file))
    if not arrays:
        return None
    recordings = set(map(recording_name, tree.ending_in(*AUDIO_SUFFIXES)))
    models = {file for file in models_among(tree, arrays, notes) if recording_name(file) not in recordings}
    files = Packed(file for file in arrays if file not in models) if models else arrays
    if not files or (recordings and recordings.isdisjoint(map(recording_name, files)) and _is_of_audio(tree, files)):
        return None
    _require_utterances(tree, files)
    lacking = _audio_without_features(tree, files)
    notes.leave_out(sorted(models), ".npy file", "taken for a codebook or statistics")
    note_leftovers(tree, files, notes, settled=[*models, *lacking])
    remedy = "Extract its features, or give --front-end"
    entries = chain(
        tree.entries((without_suffix(file), file) for file in files),
        (InputError(tree.root / file, "has no .npy of its name", remedy) for file in lacking),
    )
    rate = 50 if tree.root.name in _FEATURE_FOLDERS else None
    return collect(tree.root, entries, root=tree.root, reader=NpyReader(), rate=rate)


def _is_of_audio(tree: Tree, files: Sequence[str]) -> bool:
    """Whether a folder whose arrays are named after none of its audio is a corpus of audio, and not of arrays."""
    return bool(tree.ending_in(*SOUND_SUFFIXES)) or len(tree.ending_in(*MEDIA_SUFFIXES)) > len(files)


def _require_utterances(tree: Tree, files: Sequence[str]) -> None:
    lengths = {without_suffix(file) for file in tree.ending_in(".len")}
    if lengths and (stacked := next((file for file in files if without_suffix(file) in lengths), None)):
        cause = f"{stacked} has a .len beside it, so it holds many utterances"
        raise InputError(tree.root, cause, "Give that file, or the folder that holds a set of shards")
    inside = f"/{_AUDIO_FOLDER}/"
    if experiment := next((file.rpartition(inside)[0] for file in tree.files if inside in file), None):
        raise InputError(tree.root, "holds RVC's experiments", f"Give one of them, such as {tree.root / experiment}")


def _audio_without_features(tree: Tree, files: Sequence[str]) -> list[str]:
    if not (audio := tree.ending_in(*SOUND_SUFFIXES)):
        return []
    stems = set(map(stem_of, files))
    mirrored = set(map(below_top, stems.difference(map(stem_of, audio))))
    return [file for file in audio if (stem := stem_of(file)) not in stems and below_top(stem) not in mirrored]


def _is_side_file(file: str) -> bool:
    """Whether an array only accompanies a recording, as so-vits-svc's ``x.wav.f0.npy`` does."""
    if file.count(".") < 3:
        return False
    stem = without_suffix(file)
    return suffix_of(stem) not in SOUND_SUFFIXES and suffix_of(without_suffix(stem)) in SOUND_SUFFIXES
