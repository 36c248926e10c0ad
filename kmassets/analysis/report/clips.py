"""Which stretches of audio a page holds. Where k is large, one stretch holds the clips of many units."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kmassets.core.arrays import Int64s, Labels
from kmassets.core.quality import run_starts
from kmassets.core.rows import Batch
from kmassets.formats.labels.km import read_km

CLIPS_A_UNIT = 3
CONTEXT_SECONDS = 0.12
"""Played on each side of a unit, which alone is too short to hear."""
_LONGEST_RUN_SECONDS = 0.3
_SHARED_SECONDS = 0.6
_CANDIDATES = 24


class Excerpt(NamedTuple):
    """Frames ``start`` to ``stop`` of a line, and the (unit, first frame, frames) of the clips in it."""

    line: int
    start: int
    stop: int
    clips: list[tuple[int, int, int]]


def sample_lines(labels: Path, lines: int, frames: int, most_frames: int) -> dict[int, Labels]:
    """Lines from all over a file of so many lines and frames. A very long one is cut short."""
    count = min(lines, 20_000, max(1, -(-lines * most_frames // frames)))
    wanted, parts, room = Batch(lines, count).positions(), defaultdict(list), defaultdict[int, int](int)
    longest, first = max(2 * most_frames // count, 2**10), 0
    for block, ends in read_km(labels):
        bounds = np.r_[0, ends, len(block)]
        for line in wanted[wanted.searchsorted(first) : wanted.searchsorted(first + len(ends), "right")].tolist():
            part = block[bounds[line - first] : bounds[line - first + 1]][: longest - room[line]]
            if len(part):
                parts[line].append(part.copy())
                room[line] += len(part)
        first += len(ends)
    return {line: np.concatenate(found) for line, found in parts.items()}


class _Runs:
    """Every run of one unit in some lines, with frames counted through all of them."""

    def __init__(self, lines: Mapping[int, Labels]) -> None:
        self.lines, self.edges = list(lines), np.cumsum([0, *map(len, lines.values())])
        labels = np.concatenate(list(lines.values()))
        self.starts = np.flatnonzero(run_starts(labels, self.edges[1:]))
        self.stops, self.units = np.r_[self.starts[1:], len(labels)], labels[self.starts]
        self.owners = self.edges.searchsorted(self.starts, "right") - 1

    def shuffled(self) -> dict[int, Int64s]:
        """Each unit's runs, drawn as its frames would be: a long run comes earlier."""
        keys = np.random.default_rng(0).exponential(size=len(self.units)) / (self.stops - self.starts)
        order = np.lexsort((keys, self.units))
        units, firsts = np.unique(self.units[order], return_index=True)
        return dict(zip(units.tolist(), np.split(order, firsts[1:]), strict=True))

    def around(self, reach: int) -> tuple[Int64s, Int64s]:
        """For each run, the range of the runs of its line that begin within ``reach`` frames."""
        low = np.maximum(self.starts - reach, self.edges[self.owners])
        high = np.minimum(self.starts + reach + 1, self.edges[self.owners + 1])
        return self.starts.searchsorted(low), self.starts.searchsorted(high)


def choose_excerpts(lines: Mapping[int, Labels], units: Sequence[int], rate: float, seconds: float) -> list[Excerpt]:
    """Give every unit one clip before any gets another, each from another line if it can be, until time runs out."""
    runs, context, longest = _Runs(lines), round(CONTEXT_SECONDS * rate), max(1, round(_LONGEST_RUN_SECONDS * rate))
    candidates, listed = runs.shuffled(), np.array(units)
    crowded = len(candidates) * CLIPS_A_UNIT * 3 * CONTEXT_SECONDS > seconds
    firsts, ends = runs.around(round(_SHARED_SECONDS * rate) if crowded else 0)
    held = np.full(max(listed.max(), runs.units.max()) + 1, CLIPS_A_UNIT)
    held[listed] = 0
    taken, heard = np.zeros(len(runs.units), np.bool_), set[tuple[int, int]]()
    excerpts, room = list[Excerpt](), seconds * rate
    for wanted in range(1, CLIPS_A_UNIT + 1):
        for unit in sorted(candidates, key=lambda unit: -len(candidates[unit])):
            free = [] if held[unit] >= wanted else [r for r in candidates[unit][:_CANDIDATES].tolist() if not taken[r]]
            if not free:
                continue
            free = [run for run in free if (unit, runs.owners[run]) not in heard] or free
            run = max(free, key=lambda r, n=wanted: sum(held[list({*runs.units[firsts[r] : ends[r]]})] < n))  # type: ignore[misc]
            owner, clips = int(runs.owners[run]), {}
            for near in (run, *range(firsts[run], ends[run])):
                found, start = int(runs.units[near]), int(runs.starts[near] - runs.edges[owner])
                if held[found] < CLIPS_A_UNIT and found not in clips and not taken[near]:
                    clips[found] = found, start, min(longest, int(runs.stops[near] - runs.starts[near]))
                    held[found], taken[near] = held[found] + 1, True
                    heard.add((found, owner))
            start = max(0, min(first for _, first, _ in clips.values()) - context)
            stop = min(len(lines[runs.lines[owner]]), max(first + n for _, first, n in clips.values()) + context)
            if (room := room - (stop - start)) < 0:
                return excerpts
            excerpts.append(Excerpt(runs.lines[owner], start, stop, list(clips.values())))
    return excerpts
