"""How the rows of a corpus are dealt to the workers that can reach them."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from kmassets.execution.executor import Portable
from kmassets.execution.ray.cluster import Seat, UnreachableError

S = TypeVar("S", bound=Portable)
_PARTS_A_SEAT = 32  # Shares then differ by a few percent at most.


@dataclass
class Dealt(Generic[S]):
    """Neighbouring parts of the corpus that one worker gets."""

    seat: Seat
    nodes: frozenset[str]
    start: int
    stop: int
    parts: list[S]


def parts_of(shard: S, most_frames: int) -> list[S]:
    """A surveyed shard cut between utterances into about equal parts. They carry none of its skipped inputs."""
    count = min(shard.size, math.ceil(shard.shape[0] / max(1, most_frames)) or 1)
    parts = [shard.select(indices) for indices in np.array_split(np.arange(shard.size), count)] if count else []
    for part in parts:
        part.skipped = []
    return parts


def deal(
    shards: Sequence[S], seats: Sequence[Seat], holders_of: Callable[[Sequence[str]], list[frozenset[str]]]
) -> list[Dealt[S]]:
    """Long runs for each worker, in proportion to its threads, as far as it can reach them."""
    total = sum(shard.shape[0] for shard in shards)
    each_thread = total / sum(seat.threads for seat in seats)
    cut = (part for shard in shards for part in parts_of(shard, total // (_PARTS_A_SEAT * len(seats))))
    parts, shares, load = [part for part in cut if part.shape[0]], list[Dealt[S]](), Counter[Seat]()
    for part, holders in zip(parts, holders_of([part.witness_file or "" for part in parts]), strict=True):
        rows, last = part.shape[0], shares[-1] if shares else None
        if not (able := [seat for seat in seats if seat.node in holders]):
            raise UnreachableError.of(part.witness_file or "")
        seat = min(able, key=lambda seat: load[seat] / seat.threads)
        if last and last.seat in able and load[last.seat] + rows / 2 <= each_thread * last.seat.threads:
            seat = last.seat
        load[seat] += rows
        if last is None or (last.seat, last.nodes) != (seat, holders):
            start = last.stop if last else 0
            shares.append(last := Dealt(seat, holders, start, start, []))
        last.parts.append(part)
        last.stop += rows
    return shares
