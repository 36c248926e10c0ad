"""Frames that are computed from audio as they are asked for."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from kmassets.backends.compute import Compute
from kmassets.core.arrays import Float32s, Matrix
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError, Problem
from kmassets.core.locators import row_of
from kmassets.corpus.sequences import Joined
from kmassets.corpus.shards.base import Recordings, is_plain
from kmassets.corpus.shards.listed import PIECE_BYTES, ListedShard, Measure
from kmassets.execution.executor import Executor
from kmassets.execution.parallel import AHEAD, in_order
from kmassets.execution.progress import Advance
from kmassets.frontends import FrontEnd
from kmassets.frontends.decoding.rows import working_bytes
from kmassets.frontends.revisions import revision_of
from kmassets.frontends.workers import workers_that_fit
from kmassets.store.spool import Spool

_HELD_BYTES = 2 * PIECE_BYTES  # Of one utterance's frames. The rest waits in a file.
Extracted = tuple[Utterance, Matrix]
"""An utterance, whose ``samples`` are now those that were decoded, and its frames."""


def _untold(_frames: int) -> None:
    pass


@dataclass
class AudioShard(ListedShard):
    """Utterances of audio, and the front end that ``kind`` names."""

    advance: Advance = _untold
    """Is told of frames as they are computed, from any thread."""

    @classmethod
    def joined(cls, name: str, shards: Sequence["AudioShard"]) -> "AudioShard":
        """One shard that holds the utterances of several surveyed ones."""
        measures = np.concatenate([shard.measures for shard in shards if shard.measures is not None])
        utterances = Joined([shard.utterances for shard in shards])
        return cls(name, shards[0].kind, "", utterances, shards[0].root, measures=measures)

    @property
    def recordings(self) -> Recordings:
        others = np.flatnonzero(self.measured("plain") == 0)
        example = self.utterances[int(others[0])].id if len(others) else None
        return Recordings(np.unique(self.measured("sample_rate")).tolist(), example is None, example)

    @property
    def frames_a_call(self) -> int:
        return 2**17

    def reporting(self, advance: Advance) -> tuple[Self, Advance]:
        """Audio reports its own frames, since its reader gets none of a long recording until it has all."""
        return replace(self, advance=advance), _untold

    def require_room_to_check(self, executor: Executor) -> None:
        """Refuse a budget too small to unpack its Parquet files for the check, and say what the whole job needs."""
        if self._unpacking[0] > executor.compute.memory:
            self._workers(executor.front_end(self.kind), executor.compute)

    @cached_property
    def _unpacking(self) -> tuple[int, str]:
        """The most memory that one of its Parquet files takes while it is read, and which that is."""
        columns = {(own.path, row.column) for own in self.utterances if own.locator and (row := row_of(own.locator))}
        return max(((working_bytes(*own), own[0]) for own in columns), default=(0, ""))

    def _workers(self, front_end: FrontEnd, compute: Compute) -> int:
        """How many utterances to extract at once. A budget that holds none is refused."""
        unpacking, path = self._unpacking
        shared, each = front_end.shared_bytes + unpacking, front_end.working_bytes + AHEAD * _HELD_BYTES
        job = f"The front end {self.kind.front_end}"
        compute.require(shared + each, f"{job}, with a row group of {path}," if unpacking else job)
        return workers_that_fit(front_end.workers, compute.memory, shared, each)

    def measure(self, utterance: Utterance) -> Measure:
        from kmassets.frontends.audio import probe

        audio = probe(utterance)
        frames = int(audio.samples / audio.sample_rate * (self.kind.rate or 0))
        plain = is_plain(utterance, audio, self.kind.options.get("channels", "mean"))
        return Measure(frames, 0, revision_of(self.kind, audio), audio.sample_rate, plain)

    def can_read(self, utterance: Utterance) -> bool:
        from kmassets.frontends.audio import open_audio

        try:
            self.measure(utterance)
            with open_audio(utterance) as audio:
                for _ in audio.blocks(audio.sample_rate, "mean"):
                    pass
        except InputError:
            return False
        return True

    def matrices(
        self, executor: Executor, scratch: Path, carried: Callable[[Utterance], Extracted | None] = lambda _: None
    ) -> Iterator[Extracted]:
        """Each utterance with its frames. Audio that proves bad only when it is decoded joins ``skipped``.

        :param carried: finds frames that need not be computed again.
        """
        if not self.utterances:
            return
        front_end = executor.front_end(self.kind)
        workers, reported = self._workers(front_end, executor.compute), _Reported(front_end, self.advance)

        def frames_of(utterance: Utterance) -> Extracted | Problem:
            try:
                return carried(utterance) or _extract(reported, utterance, scratch)
            except InputError as error:
                if not self.can_read(utterance):
                    return Problem.of(error, utterance.id)
            try:  # The trouble has passed, or it is not in the file, and no later run would do better.
                return _extract(reported, utterance, scratch)
            except InputError as error:
                return Problem.of(error)

        for result in in_order(frames_of, self.utterances, min(workers, self.size)):
            if isinstance(result, Problem):
                executor.tolerate([result])
                self.skipped.append(result)
            else:
                executor.count_encoded(front_end, len(result[1]) / (self.kind.rate or 1))
                yield result


class _Reported:
    """A front end that tells ``advance`` of each block of frames."""

    def __init__(self, front_end: FrontEnd, advance: Advance) -> None:
        self.dim, self._front_end, self._advance = front_end.dim, front_end, advance

    def extract(self, utterance: Utterance) -> Generator[Float32s, None, int]:
        with closing(self._front_end.extract(utterance)) as blocks:
            while True:
                try:
                    block = next(blocks)
                except StopIteration as end:
                    return int(end.value)
                self._advance(len(block))
                yield block


def _extract(front_end: _Reported, utterance: Utterance, scratch: Path) -> Extracted:
    """All frames of an utterance at once, so that damage near its end cannot leave half of it in an output."""
    spool, blocks = Spool(_HELD_BYTES, scratch), front_end.extract(utterance)
    spool.append(np.empty((0, front_end.dim), np.float32))
    while True:
        try:
            spool.append(next(blocks))
        except StopIteration as end:
            return utterance._replace(samples=end.value), spool.array()
