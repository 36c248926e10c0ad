"""Labels a shard's frames, and writes a line of text for each utterance."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from kmassets.core.codebook import Codebook, SpeakerCodebooks
from kmassets.core.corpus import Utterance
from kmassets.core.errors import Problem
from kmassets.corpus.shards.audio import AudioShard
from kmassets.corpus.shards.base import Shard
from kmassets.execution.executor import Executor
from kmassets.execution.progress import Advance
from kmassets.formats.labels.km import KmWriter
from kmassets.stages.codebooks import Codebooks
from kmassets.stages.fit.speakers import Loading
from kmassets.stages.label.labeller import PieceLabeller, most_prepared, rows_at_once
from kmassets.stages.normalise import Normaliser


@dataclass
class Lines:
    """What a file of labels holds. The first two are filled only where the utterances have names."""

    utterances: list[Utterance] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    count: int = 0
    blank: int = 0
    frames: int = 0
    skipped: list[Problem] = field(default_factory=list)
    precisions: list[str] = field(default_factory=list)
    """What each part of the audio was encoded in."""

    def extend(self, later: "Lines") -> None:
        """Add the lines that follow."""
        for name, value in vars(later).items():
            vars(self)[name] += value


def write_lines(
    shard: Shard,
    codebooks: Codebooks,
    normaliser: Normaliser,
    file: BinaryIO,
    executor: Executor,
    scratch: Path,
    advance: Advance,
) -> Lines:
    """Label a surveyed shard. The text comes back from wherever its frames are, so no folder need be shared."""
    lines, content = Lines(skipped=list(shard.skipped)), codebooks.content
    if not isinstance(content, Codebook):
        content = Loading(
            sorted({utterance.speaker or "" for utterance in shard.utterances or ()}), content.__getitem__
        )
    work = partial(_label, content, codebooks.k, most_prepared(codebooks, executor), normaliser)
    for text, part in executor.stream(work, [shard], scratch, advance):
        file.write(text)
        lines.extend(part)
    return lines


def _label(
    content: Codebook | SpeakerCodebooks,
    k: int,
    prepared: int,
    normaliser: Normaliser,
    shards: list[Shard],
    executor: Executor,
    scratch: Path,
    advance: Advance,
) -> Iterator[tuple[bytes, Lines]]:
    shard, advance = shards[0].reporting(advance)
    labeller, known_bad = PieceLabeller(content, prepared, normaliser, executor), len(shard.skipped)
    writer = KmWriter(text := io.BytesIO())
    for piece in shard.pieces(executor, scratch):
        for rows, ends in piece.blocks(rows_at_once(k, piece.frames.shape[1], executor)):
            writer.write(labeller(piece, rows).ravel(), ends * labeller.streams)
            yield text.getvalue(), Lines(count=len(ends), frames=rows.stop - rows.start)
            text.truncate(text.seek(0))
            advance(rows.stop - rows.start)
        if piece.lengths is not None:
            lengths = [] if piece.utterances is None else piece.lengths.tolist()
            yield b"", Lines(list(piece.utterances or ()), lengths, blank=int(np.count_nonzero(piece.lengths == 0)))
    precisions = [executor.front_end(shard.kind).precision] if isinstance(shard, AudioShard) and shard.size else []
    yield b"", Lines(skipped=shard.skipped[known_bad:], precisions=precisions)
