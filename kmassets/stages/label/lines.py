"""A shard's frames as lines of labels."""

import io
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.core.model import Model
from kmassets.formats.labels.km import KmWriter
from kmassets.stages.job import Advance, Job
from kmassets.stages.label.codebook import LabelCodebook, PieceLabeller, rows_at_once
from kmassets.stages.normalise import Normaliser
from kmassets.stages.shards.base import Shard

if TYPE_CHECKING:
    from kmassets.stages.cluster.nodes import Nodes


@dataclass
class Lines:
    """What a file of labels holds. The first two are filled only where the utterances have names."""

    utterances: list[Utterance] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    count: int = 0
    blank: int = 0
    frames: int = 0


def write_lines(
    shard: Shard, labeller: PieceLabeller, file: BinaryIO, job: Job, scratch: Path, advance: Advance
) -> Lines:
    """Label a shard, a block at a time."""
    lines, writer = Lines(), KmWriter(file)
    for piece in shard.pieces(job, scratch):
        for rows, ends in piece.blocks(rows_at_once(labeller.k, piece.frames.shape[1], job)):
            writer.write(labeller(piece, rows), ends)
            lines.count += len(ends)
            advance(rows.stop - rows.start)
        lines.frames += len(piece.frames)
        if piece.lengths is not None:
            lines.blank += int(np.count_nonzero(piece.lengths == 0))
            if piece.utterances is not None:
                lines.utterances += piece.utterances
                lines.lengths += piece.lengths.tolist()
    return lines


def write_lines_on_nodes(
    shard: Shard, codebook: LabelCodebook, normaliser: Normaliser, file: BinaryIO, nodes: "Nodes", advance: Advance
) -> Lines:
    """The same, from the nodes that hold the frames. They send the text back, and so need no shared folder."""
    if not isinstance(codebook.content, Model):
        speakers = {utterance.speaker or "" for utterance in shard.utterances or ()}
        codebook = replace(codebook, content={speaker: codebook.content[speaker] for speaker in speakers})
    lines = Lines()
    for text, part, skipped in nodes.map_parts(partial(_text_of_part, codebook, normaliser), [shard]):
        file.write(text)
        for name, value in vars(part).items():
            vars(lines)[name] += value
        shard.skipped += skipped
        advance(part.frames)
    return lines


def _text_of_part(
    codebook: LabelCodebook, normaliser: Normaliser, shards: list[Shard], job: Job, scratch: Path
) -> tuple[bytes, Lines, list[InputError]]:
    text, labeller = io.BytesIO(), PieceLabeller(codebook, normaliser, job)
    lines = write_lines(shards[0], labeller, text, job, scratch, lambda _frames: None)
    return text.getvalue(), lines, shards[0].skipped
