"""The pass over the frames behind statistics. Over audio it goes on from where an earlier one ended."""

import json
import time
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import xxhash

from kmassets.backends.cpu.moments import Accumulator
from kmassets.core.errors import Problem
from kmassets.core.moments import Moments
from kmassets.corpus.shards.audio import AudioShard
from kmassets.corpus.shards.base import Shard, frames_in, skipped_in, utterance_key
from kmassets.corpus.shards.piece import Piece
from kmassets.corpus.tasks import frame_settings, now_readable
from kmassets.execution.executor import Executor
from kmassets.execution.progress import Advance
from kmassets.stages import revisions
from kmassets.store.atomic import replacing
from kmassets.store.stamps import digest_of, look_at


class Totals(NamedTuple):
    """What one pass over some frames found."""

    moments: dict[str | None, Moments]
    """The statistics of each speaker, and under None those of all frames."""
    utterances: int
    without_speaker: int
    skipped: list[Problem]
    reused_frames: int = 0

    def merge(self, later: "Totals") -> "Totals":
        """The totals of this pass and a later one together."""
        moments = dict(self.moments)
        for speaker, own in later.moments.items():
            moments[speaker] = moments[speaker].merge(own) if speaker in moments else own
        counts = self.utterances + later.utterances, self.without_speaker + later.without_speaker
        return Totals(moments, *counts, self.skipped + later.skipped, self.reused_frames + later.reused_frames)


def measure(
    shards: Sequence[Shard], executor: Executor, scratch: Path, *, per_speaker: bool, saved: Path | None = None
) -> Totals:
    """Sum every frame of shards whose files have been checked.

    :param saved: where sums over audio are kept. If the list begins as it did then, the pass goes on from there.
    """
    totals = Totals({}, 0, 0, skipped_in(shards))
    work = partial(_pass, per_speaker, saved, sum(shard.size for shard in shards))
    with executor.reporter.progress("Statistics", frames_in(shards), "frames") as advance:
        for part in executor.stream(work, shards, scratch, advance):
            totals = totals.merge(part)
    return totals


def _pass(
    per_speaker: bool,  # noqa: FBT001
    saved: Path | None,
    size: int,
    shards: list[Shard],
    executor: Executor,
    scratch: Path,
    advance: Advance,
) -> Iterator[Totals]:
    sums = _Sums(per_speaker=per_speaker)
    if audio := [shard for shard in shards if isinstance(shard, AudioShard)]:
        whole = AudioShard.joined("all", audio)
        yield _over_audio(whole, sums, saved if whole.size == size else None, executor, scratch, advance)
    else:
        for piece in (piece for shard in shards for piece in shard.pieces(executor, scratch)):
            sums.add(piece, advance)
        yield sums.totals([])


@dataclass
class _Counts:
    utterances: int = 0
    without_speaker: int = 0
    frames: int = 0


@dataclass(frozen=True)
class _Saved:
    start: str
    """A name for the utterances that were summed, or found undecodable."""
    undecodable: list[Problem]
    speakers: list[str | None]
    counts: _Counts


class _Sums:
    def __init__(self, *, per_speaker: bool) -> None:
        self.per_speaker, self.counts = per_speaker, _Counts()
        self.accumulators: dict[str | None, Accumulator] = {}

    def add(self, piece: Piece, advance: Advance) -> None:
        self.counts.utterances += len(piece.frames if piece.lengths is None else piece.lengths)
        self.counts.frames += len(piece.frames)
        if self.per_speaker:
            self.counts.without_speaker += sum(not utterance.speaker for utterance in piece.utterances or ())
        for rows, _ in piece.blocks(2**15) if len(piece.frames) else ():
            runs = [(speaker, run) for speaker, run in piece.runs(rows) if speaker] if self.per_speaker else []
            with piece.naming_bad_rows(rows):
                for speaker, run in [(None, rows), *runs]:
                    if speaker not in self.accumulators:
                        self.accumulators[speaker] = Accumulator(piece.frames.shape[1])
                    self.accumulators[speaker].add(piece.frames[run])
            advance(rows.stop - rows.start)

    def totals(self, skipped: list[Problem], reused_frames: int = 0) -> Totals:
        moments = {speaker: found for speaker, own in self.accumulators.items() if (found := own.result())}
        return Totals(moments, self.counts.utterances, self.counts.without_speaker, skipped, reused_frames)

    def save(self, path: Path, starts: "_Starts", undecodable: list[Problem]) -> None:
        start = starts.name(self.counts.utterances + len(undecodable))
        facts = json.dumps(msgspec.to_builtins(_Saved(start, undecodable, list(self.accumulators), self.counts)))
        states = np.array([accumulator.state() for accumulator in self.accumulators.values()])
        with replacing(path) as temporary, temporary.open("wb") as file:
            np.savez(file, facts=np.frombuffer(facts.encode(), np.uint8), states=states)

    def resume(self, path: Path, starts: "_Starts", shard: AudioShard) -> list[Problem]:
        """Take up the saved sums if they still hold. Return what they found undecodable."""
        try:
            with path.open("rb") as file, np.load(file) as arrays:
                facts, states = msgspec.convert(json.loads(arrays["facts"].tobytes()), _Saved), arrays["states"]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, msgspec.ValidationError):
            return []
        size = facts.counts.utterances + len(facts.undecodable)
        if facts.start != starts.name(size) or now_readable(facts.undecodable, lambda: [shard]):
            return []
        self.counts = facts.counts
        self.accumulators = dict(zip(facts.speakers, map(Accumulator.restored, states), strict=True))
        return facts.undecodable


class _Starts:
    """Names for the frames and speakers of a shard's first utterances, as their files were before any was read."""

    def __init__(self, shard: AudioShard, *, per_speaker: bool) -> None:
        self._salt = digest_of([frame_settings(shard.kind).stated, per_speaker, revisions.STATISTICS])
        keys = (
            utterance_key(utterance, f"{look_at(utterance.path)} {revision} {utterance.speaker!r}")
            for utterance, revision in zip(shard.utterances, shard.measured("revision").tolist(), strict=True)
        )
        self._keys = np.fromiter(keys, "S24")

    def name(self, size: int) -> str:
        return self._salt + xxhash.xxh3_128_hexdigest(self._keys[:size].tobytes())


def _over_audio(
    shard: AudioShard, sums: _Sums, path: Path | None, executor: Executor, scratch: Path, advance: Advance
) -> Totals:
    """Decode and sum audio, going on from saved sums if they hold. The bits are the same either way.

    Sums for each utterance would also outlast a reordering, but would take a twentieth of the audio's space.
    """
    starts = _Starts(shard, per_speaker=sums.per_speaker) if path else None
    undecodable = sums.resume(path, starts, shard) if path and starts else []
    executor.tolerate(undecodable)
    rest = shard.select(np.arange(sums.counts.utterances + len(undecodable), shard.size))
    rest.skipped, reused, saved_at = undecodable, sums.counts.frames, time.monotonic()
    advance(reused)
    rest, advance = rest.reporting(advance)
    for utterance, frames in rest.matrices(executor, scratch):
        sums.add(Piece(frames, np.array([len(frames)]), [utterance]), advance)
        if path and starts and time.monotonic() - saved_at >= executor.checkpoint_seconds:
            sums.save(path, starts, rest.skipped)
            saved_at = time.monotonic()
    if path and starts:
        sums.save(path, starts, rest.skipped)
    return sums.totals(rest.skipped, reused)
