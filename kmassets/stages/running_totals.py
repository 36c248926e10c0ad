"""The pass over the frames behind statistics. Over audio it goes on from where an earlier one ended."""

import json
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from kmassets.backends.cpu.moments import Accumulator
from kmassets.core.errors import InputError
from kmassets.core.moments import Moments
from kmassets.stages.job import Advance, Job, problem_facts
from kmassets.stages.shards.audio import AudioShard
from kmassets.stages.shards.base import Shard
from kmassets.stages.shards.piece import Piece
from kmassets.stages.shards.survey import skipped_in
from kmassets.store.atomic import replacing

_NAMED_AT_ONCE = 256


class Totals(NamedTuple):
    """What a pass found."""

    moments: dict[str | None, Moments]
    """By speaker, and under None of all frames."""
    utterances: int
    skipped: list[InputError]
    reused_frames: int = 0


def accumulate(shards: list[Shard], job: Job, scratch: Path, *, per_speaker: bool) -> Totals:
    """Read every frame of surveyed shards."""
    sums = _Sums(per_speaker=per_speaker)
    with job.reporter.progress("Statistics", sum(shard.shape[0] for shard in shards), "frames") as advance:
        for piece in (piece for shard in shards for piece in shard.pieces(job, scratch)):
            sums.add(piece, advance)
    return Totals(sums.results(), sums.utterances, skipped_in(shards))


def accumulate_audio(
    shards: Sequence[AudioShard], job: Job, scratch: Path, path: Path, *, per_speaker: bool
) -> Totals:
    """As ``accumulate``, to the same bits, but if the list begins as it did for the sums in ``path``, from there.

    Sums for each utterance would also outlast a reordering, but would take a twentieth of the audio's space.
    """
    whole = AudioShard.joined("all", shards)
    start, sums, undecodable = _resume(path, whole, job, per_speaker=per_speaker)
    job.tolerate(undecodable)
    rest, reused, saved = whole.select(np.arange(start.size, whole.size)), sums.frames, time.monotonic()

    def save(size: int) -> None:
        start.extend(size, lambda _count: None)
        sums.save(path, start, [*undecodable, *rest.skipped])

    first = start.size
    with job.reporter.progress("Statistics", rest.shape[0], "frames") as advance:
        for good, (utterance, frames) in enumerate(rest.matrices(job, scratch), 1):
            sums.add(Piece(frames, np.array([len(frames)]), [utterance]), advance)
            if time.monotonic() - saved >= job.checkpoint_seconds:
                save(first + good + len(rest.skipped))
                saved = time.monotonic()
    save(whole.size)
    return Totals(sums.results(), sums.utterances, [*skipped_in(shards), *undecodable, *rest.skipped], reused)


class _Start:
    """A name for the frames and speakers of a shard's first utterances."""

    def __init__(self, shard: AudioShard) -> None:
        self._shard, self._hash, self.size = shard, xxhash.xxh3_128(), 0

    @property
    def name(self) -> str:
        return self._hash.hexdigest()

    def extend(self, size: int, advance: Advance) -> None:
        while self.size < size:
            part = self._shard.select(np.arange(self.size, min(size, self.size + _NAMED_AT_ONCE)))
            for key, utterance in zip(part.keys(), part.utterances, strict=True):
                self._hash.update(f"{key} {utterance.speaker!r}".encode())
            self.size += part.size
            advance(part.size)


class _Sums:
    def __init__(self, *, per_speaker: bool) -> None:
        self.per_speaker, self.utterances, self.frames = per_speaker, 0, 0
        self.accumulators: dict[str | None, Accumulator] = {}

    def add(self, piece: Piece, advance: Advance) -> None:
        self.utterances += len(piece.frames if piece.lengths is None else piece.lengths)
        self.frames += len(piece.frames)
        for rows, _ in piece.blocks(2**15) if len(piece.frames) else ():
            runs = [(speaker, run) for speaker, run in piece.runs(rows) if speaker] if self.per_speaker else []
            with piece.naming_bad_rows(rows):
                for speaker, run in [(None, rows), *runs]:
                    if speaker not in self.accumulators:
                        self.accumulators[speaker] = Accumulator(piece.frames.shape[1])
                    self.accumulators[speaker].add(piece.frames[run])
            advance(rows.stop - rows.start)

    def results(self) -> dict[str | None, Moments]:
        return {speaker: found for speaker, own in self.accumulators.items() if (found := own.result())}

    def save(self, path: Path, start: _Start, undecodable: Sequence[InputError]) -> None:
        facts = {"size": start.size, "name": start.name, "undecodable": problem_facts(undecodable)}
        facts |= {"per_speaker": self.per_speaker, "speakers": list(self.accumulators)}
        facts |= {"utterances": self.utterances, "frames": self.frames}
        states = np.array([accumulator.state() for accumulator in self.accumulators.values()])
        with replacing(path) as temporary, temporary.open("wb") as file:
            np.savez(file, facts=np.frombuffer(json.dumps(facts).encode(), np.uint8), states=states)


def _resume(path: Path, whole: AudioShard, job: Job, *, per_speaker: bool) -> tuple[_Start, _Sums, list[InputError]]:
    start, sums = _Start(whole), _Sums(per_speaker=per_speaker)
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            facts, states = json.loads(arrays["facts"].tobytes()), arrays["states"]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return start, sums, []
    if facts["per_speaker"] != per_speaker or facts["size"] > whole.size:
        return start, sums, []
    with job.reporter.progress("Comparing with the last run", facts["size"], "utterances") as advance:
        start.extend(facts["size"], advance)
    if start.name != facts["name"]:
        return _Start(whole), sums, []
    sums.utterances, sums.frames = facts["utterances"], facts["frames"]
    sums.accumulators = dict(zip(facts["speakers"], map(Accumulator.restored, states), strict=True))
    return start, sums, [InputError(*problem) for problem in facts["undecodable"]]
