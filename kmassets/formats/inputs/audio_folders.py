"""Folders of audio."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from kmassets.core.corpus import Listing
from kmassets.formats.inputs.folders import Tree
from kmassets.formats.inputs.hashes import Hashes
from kmassets.formats.inputs.leftovers import note_leftovers
from kmassets.formats.inputs.listing import collect, without_suffix
from kmassets.formats.inputs.notes import Notes
from kmassets.formats.inputs.packed import Packed, merged
from kmassets.formats.inputs.suffixes import MEDIA_SUFFIXES, SOUND_SUFFIXES

CONVERTED = "in favour of a converted copy of the same name"


def read_audio_files(tree: Tree, notes: Notes) -> Listing:
    """The audio under a folder. Files that differ only in their suffix keep it in their ids."""
    files, originals = tree.ending_in(*SOUND_SUFFIXES), list[str]()
    if media := tree.ending_in(*MEDIA_SUFFIXES):
        originals = originals_among(media, files) if files else []
        converted = set(originals)
        files = merged([files, Packed(file for file in media if file not in converted)])
        notes.leave_out(originals, "file", CONVERTED)
    note_leftovers(tree, files, notes, settled=originals)
    return collect(tree.root, tree.entries(_with_ids(files)), root=tree.root)


def originals_among(media: Sequence[str], sounds: Sequence[str]) -> list[str]:
    """Find the media, such as ``x.mp4``, that have a copy ``x.wav`` or ``x.mp4.wav``, and so would count twice."""
    shared = Hashes(chain(media, map(without_suffix, chain(media, sounds)))).repeated()
    copies = {name for name in map(without_suffix, sounds) if hash(name) in shared}
    return [file for file in media if without_suffix(file) in copies or file in copies]


def _with_ids(files: Sequence[str]) -> Iterator[tuple[str, str]]:
    names = map(without_suffix, files)
    if not (repeated := Hashes(map(without_suffix, files)).repeated()):
        return zip(names, files, strict=True)
    counts = Counter(name for name in map(without_suffix, files) if hash(name) in repeated)
    return ((file if counts[name] > 1 else name, file) for name, file in zip(names, files, strict=True))
