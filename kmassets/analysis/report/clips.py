"""Chooses which stretches of audio a page holds, so that every unit can be heard within the page's size."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kmassets.core.arrays import Labels
from kmassets.core.quality import run_starts
from kmassets.core.rows import Batch
from kmassets.formats.labels.km import read_km

CLIPS_A_UNIT = 3
_CONTEXTS = 0.12, 0.08, 0.06, 0.04
"""Seconds played on each side of a unit, which alone is too short to hear. Many units leave room for less."""
_ENOUGH_SECONDS, _LONGEST_SECONDS = 0.1, 0.3
_CANDIDATES = 24


class Line(NamedTuple):
    """The opening of a line of labels, and the length of the whole line."""

    labels: Labels
    frames: int


class Clip(NamedTuple):
    """Frames ``start`` to ``stop`` of a line, which all have one unit of one stream."""

    stream: str
    unit: int
    line: int
    start: int
    stop: int


class Excerpt(NamedTuple):
    """Frames ``start`` to ``stop`` of a line, which hold some clips with their context."""

    line: int
    start: int
    stop: int


class Selection(NamedTuple):
    """What a page plays. Each unit's best clip comes first, and the excerpts are in the order of the file."""

    clips: list[Clip]
    excerpts: list[Excerpt]
    context: int
    """In frames."""


def sample_lines(labels: Path, lines: int, frames: int, most_frames: int) -> dict[int, Line]:
    """Read about ``most_frames`` labels from all over a file of so many lines and frames."""
    count = min(lines, 20_000, max(1, -(-lines * most_frames // frames)))
    wanted, parts, lengths = Batch(lines, count).positions(), defaultdict(list), defaultdict[int, int](int)
    longest, first = max(2 * most_frames // count, 2**10), 0
    for block, ends in read_km(labels):
        bounds = np.r_[0, ends, len(block)]
        for line in wanted[wanted.searchsorted(first) : wanted.searchsorted(first + len(ends), "right")].tolist():
            part = block[bounds[line - first] : bounds[line - first + 1]]
            if len(part) and lengths[line] < longest:
                parts[line].append(part[: longest - lengths[line]].copy())
            lengths[line] += len(part)
        first += len(ends)
    return {line: Line(np.concatenate(found), lengths[line]) for line, found in parts.items()}


def candidates(stream: str, lines: Mapping[int, Line], units: Sequence[int], rate: float) -> list[list[Clip]]:
    """The longest runs of each of these units, longest first. Those that are long enough come in random order."""
    numbers, edges = np.array(list(lines)), np.cumsum([0, *(len(line.labels) for line in lines.values())])
    labels = np.concatenate([line.labels for line in lines.values()])
    starts = np.flatnonzero(run_starts(labels, edges[1:]))
    lengths = np.diff(starts, append=len(labels)).clip(max=max(1, round(_LONGEST_SECONDS * rate)))
    owners, found = edges.searchsorted(starts, "right") - 1, labels[starts]
    firsts = starts - edges[owners]
    runs = np.stack([found, numbers[owners], firsts, firsts + lengths], axis=1)
    rank = lengths.clip(max=_enough(rate)) + np.random.default_rng(0).random(len(starts))
    runs = runs[np.lexsort((-rank, found))]
    lows, highs = runs[:, 0].searchsorted(units), runs[:, 0].searchsorted(units, "right")
    return [
        [Clip(stream, *run) for run in runs[low:high][:_CANDIDATES].tolist()]
        for low, high in zip(lows.tolist(), highs.tolist(), strict=True)
        if low < high
    ]


def choose_clips(units: Sequence[list[Clip]], lines: Mapping[int, Line], rate: float, seconds: float) -> Selection:
    """Give every unit one of its longest runs before any gets another, within so many ``seconds`` of audio.

    The context is the widest that leaves room for all. If none does, the units with the fewest runs go without.
    """
    units = sorted(units, key=len, reverse=True)
    for context in _CONTEXTS:
        tape = _Tape(lines, round(context * rate), int(seconds * rate), _enough(rate))
        chosen = [tape.take(runs, []) for runs in units]
        if all(chosen):
            break
    for _ in range(CLIPS_A_UNIT - 1):
        chosen = [tape.take(runs, taken) for runs, taken in zip(units, chosen, strict=True)]
    return Selection([clip for taken in chosen for clip in taken], tape.excerpts(), tape.context)


def _enough(rate: float) -> int:
    return max(1, round(_ENOUGH_SECONDS * rate))


class _Tape:
    """Marks the frames that the page holds. A frame that several clips share is paid for once."""

    def __init__(self, lines: Mapping[int, Line], context: int, room: int, enough: int) -> None:
        self.context, self._room, self._enough = context, room, enough
        self._held = {number: bytearray(len(line.labels)) for number, line in lines.items()}

    def take(self, runs: Sequence[Clip], taken: list[Clip]) -> list[Clip]:
        """A unit's clips with one more, if any fits: from another line if it can be, long, and then cheap."""
        heard, best, best_rank = {clip.line for clip in taken}, None, (True, 0, 0)
        least = min((runs[0].stop - runs[0].start) / 2, self._enough / 4)
        for run in runs:
            length = min(run.stop - run.start, self._enough)
            if length < least or (False, -length) > best_rank[:2]:
                break
            cost = self._held[run.line].count(0, max(0, run.start - self.context), run.stop + self.context)
            if cost <= self._room and (rank := (run.line in heard, -length, cost)) < best_rank and run not in taken:
                best, best_rank = run, rank
        if best is None:
            return taken
        held, self._room = self._held[best.line], self._room - best_rank[2]
        start, stop = max(0, best.start - self.context), min(len(held), best.stop + self.context)
        held[start:stop] = b"\1" * (stop - start)
        return [*taken, best]

    def excerpts(self) -> list[Excerpt]:
        """The unbroken stretches of marked frames."""
        lines = sorted(self._held.items())
        return [Excerpt(line, *found.span()) for line, held in lines for found in re.finditer(b"\1+", held)]
