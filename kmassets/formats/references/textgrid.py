"""Praat TextGrids in long or short form, as the Montreal Forced Aligner writes one for each recording."""

import codecs
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kmassets.core.arrays import Float64s, Int64s
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.formats.binary_file import file_size, open_binary
from kmassets.formats.inputs.folders import walk
from kmassets.formats.inputs.listing import without_suffix
from kmassets.formats.inputs.text_file import quoted
from kmassets.formats.references.interface import MISSING, FrameFile, Reference, sorted_classes, without_stress
from kmassets.formats.references.matching import match_entries
from kmassets.formats.untrusted import parsing

SUFFIX = ".textgrid"
SILENCE = "sil"
MAX_BYTES = 64 * 2**20

_MAX_SECONDS = 1e9
# Both forms are one sequence of strings and numbers. The long form's labels and indices, and comments, are skipped.
_VALUE = re.compile(r'(?:[^"!\[\d.-]++|![^\n]*+|\[[\d ]*+\]?)*+("(?:[^"]++|"")*+"|[\d.-][^\s"]*+|"|\Z)')
_PHONE_TIER = re.compile(r"(.* - )?phones?", re.IGNORECASE)


class PhoneTier(NamedTuple):
    """The phones of one TextGrid, in order of time. There may be gaps between them."""

    times: Float64s
    """(intervals, 2): start and end in seconds."""
    phones: list[str]
    duration: float


def read_textgrids(
    path: Path, file: FrameFile, utterances: Sequence[Utterance], needed: Int64s, rate: float
) -> Reference:
    """The phone at the middle of each frame. No more than the frames ``needed`` of each utterance are stored."""
    folder, files = (path, walk(path).ending_in(SUFFIX)) if path.is_dir() else (path.parent, [path.name])
    if not files:
        raise InputError(path, "holds no .TextGrid files", "Give the aligner's output folder, or a reference file")
    matches = match_entries(path, {without_suffix(name): entry for entry, name in enumerate(files)}, utterances)
    starts, lengths = np.full((2, len(utterances)), MISSING)
    numbers = {"": 0}
    for line in np.flatnonzero(matches != MISSING):
        tier = read_phone_tier(folder / files[matches[line]])
        starts[line], lengths[line] = file.tell() // 4, round(tier.duration * rate)
        stored = min(lengths[line], needed[line])
        bounds = np.ceil(np.round(tier.times.ravel() * rate - 0.5, 6)).clip(0, stored).astype(np.int64)
        symbols = np.zeros(len(bounds) + 1, np.int32)  # Gaps and intervals alternate.
        symbols[1::2] = [numbers.setdefault(phone, len(numbers)) for phone in tier.phones]
        file.write(symbols.repeat(np.diff(bounds, prepend=0, append=stored)).data)
    classes = sorted_classes(without_stress([phone.strip() or SILENCE for phone in numbers]))
    return Reference(path, file, starts, lengths, *classes, rate)


def read_phone_tier(path: Path) -> PhoneTier:
    """The one interval tier called ``phones``, or ``speaker - phones``."""
    with open_binary(path) as file, parsing(path, "a TextGrid"):
        if file_size(file) > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        content = file.read()
        # Praat saves any text that is not ASCII as UTF-16.
        wide = content.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE))
        tiers, duration = _interval_tiers(
            [*filter(None, _VALUE.findall(content.decode("utf-16" if wide else "utf-8")))]
        )
        found = [values for name, values in tiers if _PHONE_TIER.fullmatch(name.strip())]
        if len(found) != 1:
            cause = f"has {len(found)} tiers of phones among {quoted([name for name, _ in tiers])}"
            raise InputError(path, cause, "Give one speaker's alignment, in an interval tier called 'phones'")
        times = np.array([*zip(found[0][0::3], found[0][1::3], strict=True)], np.float64).reshape(-1, 2)
        order = np.concatenate([[0], times.ravel(), [duration, _MAX_SECONDS]])
        # Programs that round times leave overlaps in the last decimal.
        if not (np.isfinite(order).all() and (np.maximum.accumulate(order) - order < 1e-3).all()):
            raise ValueError("its phones overlap, are out of order, or lie outside the recording")
        times = np.maximum.accumulate(times.ravel()).reshape(-1, 2)
        return PhoneTier(times, [_string(value) for value in found[0][2::3]], max(duration, 0))


def _interval_tiers(values: list[str]) -> tuple[list[tuple[str, list[str]]], float]:
    """Each interval tier's name and values, three to an interval, and the recording's end."""
    if len(values) < 5 or not values[0].startswith('"ooTextFile') or values[1] != '"TextGrid"':
        raise ValueError("it does not begin as a TextGrid that Praat saved as text")
    tiers, at = [], 5
    for _ in range(int(values[4])):
        if at + 5 > len(values):
            raise ValueError("it ends before its last tier")
        kind, name, count = _string(values[at]), _string(values[at + 1]), int(values[at + 4])
        start, at = at + 5, at + 5 + count * (3 if kind == "IntervalTier" else 2)
        if not start <= at <= len(values):
            raise ValueError(f"the tier {quoted(name)} does not have the {count:,} entries that it promises")
        if kind == "IntervalTier":
            tiers.append((name, values[start:at]))
    if at < len(values):
        raise ValueError("it goes on after its last tier")
    return tiers, float(values[3])


def _string(value: str) -> str:
    if len(value) < 2 or value[0] != '"':
        raise ValueError(f"it has {quoted(value)} where a text in quotes belongs")
    return value[1:-1].replace('""', '"')
