"""Ranks that the features stage has been through, opened again from their receipts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kmassets.core.codebook import FrameKind
from kmassets.core.corpus import Stack
from kmassets.core.files import as_path
from kmassets.corpus.columns import column_in, utterances_in
from kmassets.corpus.names import with_speakers
from kmassets.corpus.sequences import Stored
from kmassets.corpus.shards.base import Recordings, Shard
from kmassets.corpus.shards.listed import Findings, ListedShard, Measure
from kmassets.corpus.shards.stacked import Extraction, StackedShard
from kmassets.formats.inputs.fairseq_shards import open_stack
from kmassets.store.receipt import Receipt
from kmassets.store.stamps import Stamp, digest_of


@dataclass(frozen=True)
class FeatureFacts:
    """What the receipt of one rank of features says of it."""

    kind: FrameKind
    frames: int
    dim: int
    reused_frames: int = 0
    root: str | None = None
    seams: Sequence[str | None] | None = None
    """The ids at which it and the next rank start."""
    recordings: Recordings | None = None
    released: tuple[str, str | None] | None = None
    """Its identity and root in the first release, by which that release's later work names it."""
    precision: str | None = None
    """The precision that the front end computed in."""
    corrected: Sequence[Stamp] = ()
    """The first release's two files, if these replaced them only because some of their frames were wrong."""


def extracted_shard(
    receipt: Receipt[FeatureFacts], stack: Stack | None = None, speaker_pattern: str | None = None
) -> StackedShard:
    """Open a shard that we extracted, with the utterances and front end that its receipt records."""
    facts, reopen = receipt.facts, partial(open_stack, *receipt.paths)
    root = as_path(facts.root or "")
    utterances = with_speakers(utterances_in(receipt, facts.root) or [], root, speaker_pattern)
    return StackedShard(
        receipt.name,
        facts.kind,
        digest_of([receipt.record.id, speaker_pattern]),
        stack or reopen(),
        utterances,
        root,
        column_in(receipt, "content"),
        Extraction(receipt.stamps, facts.recordings, facts.corrected),
        facts.released and ([facts.released[0], len(utterances), speaker_pattern], facts.released[1]),
        reopen,
    )


def checked_shard(shard: Shard, receipt: Receipt[FeatureFacts]) -> Shard:
    """A shard that is read where it lies, with what the features stage found in its files."""
    if isinstance(shard, StackedShard):
        return replace(shard, checked=receipt.input_stamps())
    assert isinstance(shard, ListedShard)  # noqa: S101

    def stamps() -> list[Stamp]:
        by_path = dict(zip(shard.files, receipt.input_stamps(), strict=True))
        return [by_path[utterance.path] for utterance in shard.utterances]

    def findings() -> Findings:
        measures = np.array(receipt.columns(*Measure._fields), np.int32).T
        return measures, list(receipt.record.skipped)

    contents = column_in(receipt, "content")
    return replace(shard, findings=findings, known_contents=contents, checked=Stored(shard.size, stamps))
