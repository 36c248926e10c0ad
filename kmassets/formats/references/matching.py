"""Which entry of a reference belongs to which utterance."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from kmassets.core.arrays import Int64s
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.locators import member_of
from kmassets.formats.inputs.text_file import quoted
from kmassets.formats.labels.named_lines import base_name
from kmassets.formats.references.interface import MISSING

_REMEDY = "Name each entry of the reference by its audio's path from the manifest's root, less the suffix"


def match_entries(source: Path, entries: Mapping[str, int], utterances: Sequence[Utterance]) -> Int64s:
    """Each utterance's entry, or ``MISSING``: the one named by the end of its id, else by its file's name."""
    matches = [_by_id(entries, utterance.id) for utterance in utterances]
    if MISSING in matches:
        taken, by_file_name = set(matches), defaultdict(list)
        for name, entry in entries.items():
            if entry not in taken or "/" not in name:
                by_file_name[name.rpartition("/")[2]].append(name)
        for line, utterance in enumerate(utterances):
            if matches[line] == MISSING and (names := by_file_name.get(base_name(utterance))):
                if len(names) > 1:
                    cause = f"both {quoted(names[0])} and {quoted(names[1])} could be meant for {utterance.path}"
                    raise InputError(source, cause, _REMEDY)
                matches[line] = entries[names[0]]
    owners: dict[int, str] = {}
    for entry, utterance in zip(matches, utterances, strict=True):
        recording = f"{utterance.path}:{member}" if (member := member_of(utterance.locator)) else utterance.path
        if entry != MISSING and owners.setdefault(entry, recording) != recording:
            raise InputError(source, f"one entry fits both {owners[entry]} and {recording}", _REMEDY)
    if not owners:
        first, wanted = quoted(next(iter(entries), "")), quoted(base_name(utterances[0]))
        cause = f"names none of the labelled utterances: it begins with {first}, and they with {wanted}"
        raise InputError(source, cause, "Give the reference of this split, with the audio files' names")
    return np.array(matches, np.int64)


def _by_id(entries: Mapping[str, int], name: str) -> int:
    while name and name not in entries:
        name = name.partition("/")[2]
    return entries.get(name, MISSING)
