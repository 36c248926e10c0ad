"""Frames that are computed from audio as they are asked for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kmassets.core.arrays import Matrix
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.frontends import FrontEnd
from kmassets.stages.job import Job
from kmassets.stages.parallel import AHEAD, in_order
from kmassets.stages.shards.listed import PIECE_BYTES, ListedShard
from kmassets.store.spool import Spool

_HELD_BYTES = 2 * PIECE_BYTES  # Of one utterance's frames. The rest waits in a file.


@dataclass
class AudioShard(ListedShard):
    """Utterances of audio, and the front end that ``kind`` names."""

    earlier: Callable[[Utterance], tuple[Utterance, Matrix] | None] = lambda _utterance: None
    """Finds frames that need not be computed again."""

    @classmethod
    def joined(cls, name: str, shards: Sequence["AudioShard"]) -> "AudioShard":
        """Surveyed shards as one."""
        utterances = [utterance for shard in shards for utterance in shard.utterances]
        shapes = np.concatenate([shard.shapes for shard in shards if shard.shapes is not None])
        return cls(name, shards[0].kind, utterances, shards[0].root, shapes=shapes)

    def measure(self, utterance: Utterance) -> tuple[int, int]:
        from kmassets.frontends.audio import probe

        samples, sample_rate = probe(utterance)
        return int(samples / sample_rate * (self.kind.rate or 0)), 0

    def matrices(self, job: Job, scratch: Path) -> Iterator[tuple[Utterance, Matrix]]:
        """Audio that proves bad only when it is decoded joins ``skipped``."""
        if not self.utterances:
            return
        front_end = job.front_end(self.kind)
        each = front_end.working_bytes + AHEAD * _HELD_BYTES
        job.compute.require(front_end.shared_bytes + each, f"The front end {self.kind.front_end}")
        workers = max(1, min(front_end.workers, (job.compute.memory * 3 // 4 - front_end.shared_bytes) // each))

        def frames_of(utterance: Utterance) -> tuple[Utterance, Matrix] | InputError:
            try:
                return self.earlier(utterance) or _extract(front_end, utterance, scratch)
            except InputError as error:
                return error

        for result in in_order(frames_of, self.utterances, min(workers, self.size)):
            if isinstance(result, InputError):
                job.tolerate([result])
                self.skipped.append(result)
            else:
                yield result


def _extract(front_end: FrontEnd, utterance: Utterance, scratch: Path) -> tuple[Utterance, Matrix]:
    """All frames first, so that damage near the end of a file cannot leave half an utterance in an output."""
    spool, blocks = Spool(_HELD_BYTES, scratch), front_end.extract(utterance)
    spool.append(np.empty((0, front_end.dim), np.float32))
    while True:
        try:
            spool.append(next(blocks))
        except StopIteration as end:
            return utterance._replace(samples=end.value), spool.array()
