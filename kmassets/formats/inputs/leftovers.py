"""The files of a folder that are not its utterances. Those that could hold speech are counted."""

import heapq
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from kmassets.formats.inputs.folders import RECEIPTS, Tree, holds_audio, subfolders, walk
from kmassets.formats.inputs.hashes import Hashes
from kmassets.formats.inputs.listing import first_folder, folder_prefix, without_suffix
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.suffixes import (
    ARCHIVE_SUFFIXES,
    AUDIO_SUFFIXES,
    HEADERLESS_SUFFIXES,
    NOT_SPEECH_SUFFIXES,
    TABLE_SUFFIXES,
    suffix_of,
)

_AUDIO = frozenset(AUDIO_SUFFIXES)
_RECORDINGS = _AUDIO.union(HEADERLESS_SUFFIXES)
_FEATURES = frozenset({".npy", ".pt"})
_WHY = {
    **dict.fromkeys(AUDIO_SUFFIXES, "of audio with no stored features"),
    **dict.fromkeys(_FEATURES, "named after no utterance"),
    **dict.fromkeys(HEADERLESS_SUFFIXES, "with no header to give the sample rate"),
    **dict.fromkeys(ARCHIVE_SUFFIXES, "left unopened, since the only archives read are tar, Parquet and Arrow files"),
    **dict.fromkeys((".tar", *TABLE_SUFFIXES), "left unopened, since archives are not read beside loose files"),
}
_UNKNOWN = "of a kind that is not known as audio"
_SUFFIXES_NAMED = 5

_NOT_SPEECH_NAME = re.compile(
    r"(readme|licen[cs]e|copying|notice|authors|changelog|citation|prompts|events\.out\.tfevents)(\..*)?"
    r"|checkpoint.*\.pt|icon\r|makefile|version|md5sums?|sha\d+sums?|text|segments|frame_shift|(utt|spk|reco)2\w+|(global_)?cmvn",
    re.IGNORECASE,
)
_MODEL_NAME = re.compile(
    r"(.*[_.-])?(total_fea|big_src_feature|centroids|cluster_cent(er|re)s|codebooks?|k-?means|g?cmvn|mean_std|feats_stats)"
    r"([\d_.-].*)?|km([_-]?[1-9]\d*)?|stats|cent(er|re)s",
    re.IGNORECASE,
)
_MOST_MODELS_IN_A_FOLDER = 8


def models_among(tree: Tree, files: Sequence[str], notes: Notes) -> set[str]:
    """The codebooks and statistics among some files: ours have a receipt, and other tools' a usual name."""
    root, folders = folder_prefix(tree.root), defaultdict(list)
    for file in files:
        folder, slash, name = file.rpartition("/")
        folders[folder + slash].append(name)
    models: set[str] = set()
    for folder, names in folders.items():
        receipts = notes.names_in(root + folder + RECEIPTS)
        ours = {name for name in names if f"{name}.json" in receipts} if receipts else set()
        named = [name for name in names if _MODEL_NAME.fullmatch(without_suffix(name)) and name not in ours]
        # More than a few are the utterances of a speaker called KM, or of a lecture on k-means.
        models.update(folder + name for name in (*ours, *(named if len(named) <= _MOST_MODELS_IN_A_FOLDER else ())))
    return models


def note_leftovers(tree: Tree, taken: Sequence[str], notes: Notes, settled: Collection[str] = ()) -> None:
    """Count what a tree holds besides the sorted files ``taken`` and those whose absence is ``settled`` elsewhere."""
    wanted = _RECORDINGS.union(map(suffix_of, taken[:1]))
    notes.leave_out([file for file in tree.hidden if suffix_of(file) in wanted], "hidden file", "of audio or features")
    in_cloud = [file for file in tree.hidden if file.endswith(".icloud") and suffix_of(without_suffix(file)) in wanted]
    notes.leave_out(in_cloud, "file", "that iCloud has not downloaded")
    notes.leave_out([file for file in tree.special if suffix_of(file) in wanted], "pipe", "or the like")
    notes.leave_out(tree.repeats, "link", "to a folder that is read under another name, or that holds the input")
    notes.leave_out([link for link in tree.broken if may_hold_speech(link)], "link", "leading nowhere")
    groups = [files for suffix, files in tree.by_suffix.items() if suffix not in NOT_SPEECH_SUFFIXES]
    if sum(map(len, groups)) == len(taken) + len(settled):
        return
    rest = _without(heapq.merge(*groups), heapq.merge(taken, sorted(settled)))
    stacks = set(map(without_suffix, tree.ending_in(".len")))
    files = _unmatched(list(filter(may_hold_speech, rest)), taken)
    models = models_among(tree, [file for file in files if suffix_of(file) not in _RECORDINGS], notes)
    by_reason = defaultdict(list)
    for file in files:
        if file not in models and not (suffix_of(file) == ".npy" and without_suffix(file) in stacks):
            by_reason[_WHY.get(suffix_of(file), _UNKNOWN)].append(file)
    for why, names in by_reason.items():
        notes.leave_out(names, f"{_kinds(names)}file", why)


def note_unlisted(folder: Path, listed: Iterable[str], notes: Notes, why: str) -> None:
    """Count the recordings under a folder that are named like none of the paths ``listed``, which stand for it."""
    if files := walk(folder, notes).ending_in(*_RECORDINGS):
        known = Hashes(recording_name(path.replace(os.sep, "/")) for path in listed)
        notes.leave_out(known.lacking(files, recording_name), "audio file", why)


def note_audio_beside(folder: Path, notes: Notes, features: str) -> None:
    """Name the parts of a folder that hold audio, where its ``features`` do not say which audio they are of."""
    names = sorted(name for name in notes.names_in(str(folder)) if name[0] != ".")
    why = f"beside {features}, unread since no front end is named"
    notes.leave_out([name for name in names if suffix_of(name) in _AUDIO], "audio file", why)
    notes.leave_out([name for name in subfolders(folder) if holds_audio(folder / name, notes)], "audio folder", why)


def stem_of(file: str) -> str:
    """Strip the suffixes of audio and features, so that ``s/x.wav``, ``s/x.npy`` and ``s/x.wav.npy`` give ``s/x``."""
    stem = without_suffix(file)
    if stem.endswith(".soft") and suffix_of(file) == ".pt":
        stem = without_suffix(stem)
    return without_suffix(stem) if suffix_of(stem) in _AUDIO else stem


def recording_name(file: str) -> str:
    """A file's stem without its folders."""
    return stem_of(file.rpartition("/")[2])


def below_top(stem: str) -> str:
    """A path less its first folder. Features may mirror audio from another: feats/s/x.npy for wavs/s/x.wav."""
    return stem.partition("/")[2] or stem


def may_hold_speech(file: str) -> bool:
    """False for what is plainly a transcript, a document or the like."""
    suffix = suffix_of(file)
    if suffix == ".gz":
        suffix = suffix_of(without_suffix(file))
    if suffix in _RECORDINGS:
        return True
    return suffix not in NOT_SPEECH_SUFFIXES and not _NOT_SPEECH_NAME.fullmatch(file.rpartition("/")[2])


def _without(files: Iterable[str], others: Iterator[str]) -> Iterator[str]:
    """The difference of two sorted streams."""
    other = next(others, None)
    for file in files:
        while other is not None and other < file:
            other = next(others, None)
        if file != other:
            yield file


def _unmatched(files: list[str], taken: Sequence[str]) -> list[str]:
    """The files that belong to no utterance, as its audio, its features or a side file."""
    if not files:
        return []
    # Only the stems that will be asked for are kept, so that one stray file costs little among millions.
    own = set(map(stem_of, files))
    shortened, below = {*map(without_suffix, own), *map(stem_of, own)}, set(map(below_top, own))
    stems, mirrored, speakers = set(), set(), set(map(first_folder, taken))
    for stem in map(stem_of, taken):
        if stem in own or stem in shortened:
            stems.add(stem)
        if stem not in own and (mirror := below_top(stem)) in below:
            mirrored.add(mirror)
    mirrors = _AUDIO | _FEATURES

    def belongs(file: str) -> bool:
        stem, suffix = stem_of(file), suffix_of(file)
        shorter = () if suffix in _RECORDINGS else (without_suffix(stem), stem_of(stem))  # x.spec.pt, x.wav.f0.npy
        if not stems.isdisjoint((stem, *shorter)):
            return True
        return suffix in mirrors and first_folder(file) not in speakers and below_top(stem) in mirrored

    return [file for file in files if not belongs(file)]


def _kinds(files: list[str]) -> str:
    """Name the files' suffixes for a message, as ``.pcm and .raw ``, unless they are many or odd."""
    suffixes = sorted(set(map(suffix_of, files)))
    if len(suffixes) > _SUFFIXES_NAMED or not all(suffix[1:].isalnum() for suffix in suffixes):
        return ""
    return " and ".join(filter(None, (", ".join(suffixes[:-1]), suffixes[-1]))) + " "
