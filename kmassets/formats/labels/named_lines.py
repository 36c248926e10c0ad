"""The lines of a ``.km`` behind their utterances' names: the part that ESPnet's and GSLM's forms share."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.formats.binary_file import open_binary
from kmassets.formats.inputs.listing import without_suffix
from kmassets.formats.inputs.suffixes import AUDIO_SUFFIXES
from kmassets.formats.inputs.text_file import quoted
from kmassets.formats.labels.words import NEWLINE, PIECE


def is_whole_file(utterance: Utterance) -> bool:
    """Whether the utterance is all of an audio file."""
    whole = not (utterance.start or utterance.locator) and utterance.end is None and utterance.channel is None
    return whole and utterance.path.lower().endswith(AUDIO_SUFFIXES)


def base_name(utterance: Utterance) -> str:
    """The audio file's name less its suffix. A part of a file, or stored features, go by the end of their id."""
    if is_whole_file(utterance):
        return without_suffix(utterance.path.rpartition(os.sep)[2])
    return utterance.id.rpartition("/")[2]


def checked_names(names: list[str], utterances: Sequence[Utterance], form: str, barred: str) -> list[str]:
    """The names, unless one is repeated, is empty, or has a control character or one of the class ``barred``."""
    bad_character = re.compile(rf"[\0-\x1f{barred}]|\A\Z")
    owners: dict[str, Utterance] = {}
    for name, utterance in zip(names, utterances, strict=True):
        if found := bad_character.search(name):
            cause = f"has {found[0]!r}, which the {form} form cannot hold" if name else "is empty"
            raise InputError(utterance.path, f"the name {quoted(name)} {cause}", "Rename it, or choose another form")
        if name in owners:
            cause = f"its name in the {form} form, {quoted(name)}, is also that of {owners[name].path}"
            raise InputError(utterance.path, cause, "Rename one of them, or choose another form")
        owners[name] = utterance
    return names


def write_named_lines(km: Path, names: Sequence[str], order: Iterable[int], separator: str, path: Path) -> None:
    """Copy the lines in the given order, each after its name."""
    bounds = line_bounds(km, len(names))
    with km.open("rb") as source, path.open("wb") as target:
        for line in order:
            start, stop = bounds[line], bounds[line + 1]
            prefix = names[line] + (separator if stop - start > 1 else separator.strip())
            target.write(prefix.encode())
            source.seek(start)
            target.writelines(source.read(min(PIECE, stop - at)) for at in range(start, stop, PIECE))


def line_bounds(km: Path, count: int) -> list[int]:
    """The offset at which each of the ``count`` lines starts, and then the file's size."""
    bounds, offset = [0], 0
    with open_binary(km) as file:
        while piece := file.read(PIECE):
            bounds += (np.flatnonzero(np.frombuffer(piece, np.uint8) == NEWLINE) + offset + 1).tolist()
            offset += len(piece)
    if len(bounds) - 1 != count:
        raise InputError(km, f"has {len(bounds) - 1:,} lines for {count:,} utterances", "Remove it, and label again")
    return bounds
