"""Folders of audio."""

from collections import Counter

from kmassets.core.corpus import Listing
from kmassets.formats.inputs.folders import Tree
from kmassets.formats.inputs.leftovers import note_leftovers
from kmassets.formats.inputs.listing import collect, without_suffix
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.suffixes import MEDIA_SUFFIXES, SOUND_SUFFIXES


def read_audio_files(tree: Tree, notes: Notes) -> Listing:
    """The audio under a folder. Files that differ only in their suffix keep it in their ids."""
    files, originals = tree.ending_in(*SOUND_SUFFIXES), list[str]()
    if media := tree.ending_in(*MEDIA_SUFFIXES):
        converted = set(map(without_suffix, files))
        for file in media:  # x.wav was made from x.mp4, or from x.mp4 as x.mp4.wav: both would count its speech twice.
            (originals if without_suffix(file) in converted or file in converted else files).append(file)
        files.sort()
        notes.leave_out(originals, "file", "in favour of a converted copy of the same name")
    names = list(map(without_suffix, files))
    if len(set(names)) < len(names):
        counts = Counter(names)
        names = [name if counts[name] == 1 else file for name, file in zip(names, files, strict=True)]
    note_leftovers(tree, files, notes, settled=originals)
    return collect(tree.root, tree.entries(zip(names, files, strict=True)), root=tree.root)
