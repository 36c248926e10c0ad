"""The features stage: turns audio into fairseq's feature shards, or checks input that is read where it lies."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from kmassets.core.arrays import Matrix
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError, Problem
from kmassets.core.wording import count
from kmassets.corpus.columns import to_columns, utterances_in
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.durations import recordings_of, timed_sample
from kmassets.corpus.extracted import FeatureFacts, checked_shard, extracted_shard
from kmassets.corpus.first_release import is_correction
from kmassets.corpus.manifests import write_manifest
from kmassets.corpus.sequences import Joined
from kmassets.corpus.shards.audio import AudioShard, Extracted
from kmassets.corpus.shards.base import Shard
from kmassets.corpus.shards.listed import ListedShard, Measure
from kmassets.corpus.shards.stacked import StackedShard
from kmassets.corpus.tasks import reading
from kmassets.execution.executor import Executor
from kmassets.execution.progress import Advance
from kmassets.formats.inputs.fairseq_shards import ShardWriter
from kmassets.frontends import is_encoder
from kmassets.stages.carry_over import Carried, carry_key
from kmassets.stages.outdated_labels import withdraw_labels
from kmassets.stages.rank_files import RankFiles
from kmassets.stages.ranks import Rank, do_ranks
from kmassets.stages.work import Result, Work, empty_note, reuse_note
from kmassets.store.receipt import NoFacts, Receipt
from kmassets.store.settings import Settings
from kmassets.store.stamps import Digests, digest_of
from kmassets.store.task import Draft, Task


@dataclass(frozen=True, repr=False, eq=False)
class Features(Result):
    """The stored frames of one split, as ``extract`` returns them. Pass them to ``cmvn``, ``fit`` or ``label``.

    ``len`` gives the number of utterances. Iterating gives each utterance's id and its float32 array of shape
    (frames, columns), which is mapped from the shard's file and takes no memory until it is read.

        features = km.extract("data/train", "feat")
        for name, frames in features:
            print(name, frames.shape)
    """

    source: Corpus
    ranks: Mapping[int, Receipt[FeatureFacts]]
    extracted: bool
    """False where the frames are read from the input itself, which has only been checked."""

    @property
    def id(self) -> str:
        """A short string that changes whenever the frames or the list of utterances do."""
        return digest_of([receipt.record.id for receipt in self.ranks.values()])

    @property
    def path(self) -> Path:
        """The folder that holds the shards' ``.npy`` and ``.len`` files."""
        return self._first.folder if self.extracted else self.source.source

    @property
    def front_end(self) -> str | None:
        """The name of the front end that made the frames, such as ``mfcc``. None if it is not recorded."""
        return self._first.facts.kind.front_end

    @property
    def rate(self) -> float | None:
        """The number of frames for each second of audio, or None if that is not recorded."""
        return self._first.facts.kind.rate

    @property
    def precisions(self) -> set[str]:
        """The precisions that the ranks were computed in. A device may use another than the one asked for."""
        return {own for receipt in self.ranks.values() if (own := receipt.facts.precision)}

    @property
    def dim(self) -> int:
        """The number of values in each frame, such as 39 for MFCC."""
        return max(receipt.facts.dim for receipt in self.ranks.values())

    @property
    def frames(self) -> int:
        """The number of frames in all utterances together."""
        return sum(receipt.facts.frames for receipt in self.ranks.values())

    @cached_property
    def corpus(self) -> Corpus:
        """These features as a corpus, which is the form in which later stages read them."""
        source, whole = self.source, self.id if len(self.ranks) == self.source.nshard else None

        def open_rank(rank: int) -> Shard:
            if rank not in self.ranks:  # The rule on overwriting may ask what the other ranks are made from.
                return source.shard(rank)
            receipt = self.ranks[rank]
            if not self.extracted:
                return checked_shard(source.shard(rank), receipt)
            shard = extracted_shard(receipt)
            receipt.require_intact()
            return replace(shard, checked=list(receipt.record.outputs.values()))

        if self.extracted:
            return Corpus(source.split, source.source, source.nshard, open_rank, id=whole)
        return replace(source, open=open_rank, id=whole)

    def frames_id(self) -> str:
        """A digest of the frames alone, which neither speakers nor the cutting of a list into ranks change."""
        digest = xxhash.xxh3_128()
        for rank, receipt in self.ranks.items():
            shard = self.corpus.shard(rank)
            if isinstance(shard, StackedShard) and shard.contents is None:
                names = [str(stamp.digest or stamp[:2]) for stamp in receipt.input_stamps()]
            else:
                names = shard.keys(lambda paths: [None] * len(paths))
            digest.update("".join(names).encode())
        return digest.hexdigest()

    def __len__(self) -> int:
        return sum(receipt.record.rows.rows for receipt in self.ranks.values() if receipt.record.rows)

    def __iter__(self) -> Iterator[tuple[str, Matrix]]:
        if not self.extracted:
            raise InputError(self.path, "is read where it lies, so no features were written", "Read it there")
        for receipt in self.ranks.values():
            receipt.require_intact()
            shard = extracted_shard(receipt)
            for utterance, start, stop in zip(shard.utterances or (), shard.edges, shard.edges[1:], strict=False):
                yield utterance.id, shard.stack.frames[start:stop]

    def describe(self) -> Iterator[str]:
        """See ``Result``."""
        if self.extracted:
            reused = sum(receipt.facts.reused_frames for receipt in self.ranks.values() if receipt.redone)
            empty = sum(receipt.columns("frames")[0].count(0) for receipt in self.ranks.values())
            yield (
                f"Features of {self.source.part_name(list(self.ranks))}: {count(self.frames, 'frame')}"
                f"{reuse_note(reused)} of {self.dim} columns from {count(len(self), 'utterance')}, "
                f"{self.front_end} at {self.rate:g} Hz.{empty_note(empty)}"
            )

    @property
    def _first(self) -> Receipt[FeatureFacts]:
        return next(iter(self.ranks.values()))


def extract(corpus: Corpus, folder: Path, ranks: Sequence[int] | None = None) -> Work[Features]:
    """Plan the extraction of some ranks, or of all. Utterances that an earlier shard holds are only copied."""
    if not corpus.is_audio:
        raise InputError(corpus.source, "holds stored features already", "Use them as they are, or give --front-end")
    files = RankFiles(folder, corpus.split, corpus.nshard, "")

    def task(rank: int) -> Task[FeatureFacts]:
        name, refresh = files.name(rank), partial(_refreshed, corpus, rank)
        own = Task(folder, name, FeatureFacts, "features", outputs=[f"{name}.npy", f"{name}.len"], refresh=refresh)
        return reading(own, corpus, rank)

    def do(executor: Executor) -> None:
        def make(rank: Rank) -> FeatureFacts:
            facts, own = _write_rank(corpus, executor, rank), tasks[rank.number]
            if own.last and is_correction(own.why_stale()):
                return replace(facts, released=own.last.facts.released, corrected=list(own.last.stamps.values()))
            return facts

        title = f"Extracting {corpus.split}"
        do_ranks(corpus, files, tasks, executor, title, make, on_device=is_encoder(corpus.kind))

    tasks = {rank: task(rank) for rank in corpus.ranks(ranks)}
    return Work([*tasks.values()], do, partial(_features, corpus, tasks, extracted=True))


def check(corpus: Corpus, folder: Path, ranks: Sequence[int] | None = None) -> Work[Features]:
    """Plan a check of ranks that need no extraction. It looks at every file once, and notes what it finds."""
    files = RankFiles(folder, corpus.split, corpus.nshard, ".checked")

    def task(rank: int) -> Task[FeatureFacts]:
        own = Task(folder, files.name(rank), FeatureFacts, "features", Settings.of(measured=True))
        return reading(own, corpus, rank)

    def note(rank: Rank) -> FeatureFacts:
        shard, listed = rank.shard, corpus.shard(rank.number)
        if isinstance(shard, ListedShard) and isinstance(listed, ListedShard):
            rank.draft.rows = _findings(listed, shard, rank.draft.digests)
        rank.draft.skipped = shard.skipped
        return FeatureFacts(shard.kind, *shard.shape)

    def do(executor: Executor) -> None:
        do_ranks(corpus, files, tasks, executor, f"Checking {corpus.split}", note, on_device=False)

    tasks = {rank: task(rank) for rank in corpus.ranks(ranks)}
    return Work([*tasks.values()], do, partial(_features, corpus, tasks, extracted=False))


def finish(features: Features) -> Work[Features]:
    """Plan the step after the last rank: write the matching manifest, and remove the shards that were replaced."""
    corpus, ranks = features.source, list(features.ranks.values())
    folder, root = ranks[0].folder, ranks[0].facts.root
    files = RankFiles(folder, corpus.split, corpus.nshard, "" if features.extracted else ".checked")

    def utterances() -> Sequence[Utterance]:
        return Joined([utterances_in(receipt, root) or () for receipt in ranks])

    def write(draft: Draft, executor: Executor) -> NoFacts:
        if features.extracted:
            if not features.frames:
                raise replace(corpus, unlisted=()).no_frames(features.skipped)
            write_manifest(draft, folder, corpus.split, utterances(), root, corpus.source)
        files.forget_earlier(executor.overwrite)
        return NoFacts()

    settings = Settings.of(ranks=features.id, root=root)
    name = corpus.split + (files.suffix or ".tsv")
    task = Task(folder, name, NoFacts, "a manifest", settings, recheck=lambda _receipt: files.leftovers())

    def do(executor: Executor) -> None:
        executor.ensure(task, lambda draft: write(draft, executor), on_device=False)
        for line in withdraw_labels(task.receipt, corpus.split, utterances) if task.receipt.paths else ():
            executor.reporter.note(line)

    return Work([task], do, lambda: replace(features, receipts=[*ranks, task.receipt]))


def _features(corpus: Corpus, tasks: Mapping[int, Task[FeatureFacts]], *, extracted: bool) -> Features:
    ranks = {rank: task.receipt for rank, task in tasks.items()}
    return Features([*ranks.values()], corpus, ranks, extracted)


def _refreshed(corpus: Corpus, rank: int, receipt: Receipt[FeatureFacts], _digests: Digests) -> FeatureFacts:
    shard, facts = corpus.shard(rank), receipt.facts
    if facts.recordings is None:  # The first release did not note them.
        lengths = np.array(receipt.columns("frames")[0], np.int64)
        timed = timed_sample(utterances_in(receipt, str(shard.root)) or (), lengths)
        facts = replace(facts, recordings=recordings_of(timed))
    return replace(facts, kind=shard.kind, root=str(shard.root), seams=list(corpus.seams[rank : rank + 2]))


def _findings(listed: ListedShard, usable: ListedShard, digests: Digests) -> dict[str, list[object]]:
    """What a check found in each utterance, as the receipt's columns that ``checked_shard`` reads back."""
    ids = {utterance.id for utterance in usable.utterances}
    good = [index for index, utterance in enumerate(listed.utterances) if utterance.id in ids]
    measures = np.tile(np.array(Measure(-1), np.int32), (listed.size, 1))
    measures[good] = np.column_stack([usable.measured(name) for name in Measure._fields])
    contents = dict(zip(good, usable.contents(digests), strict=True))
    columns: dict[str, list[object]] = dict(zip(Measure._fields, measures.T.tolist(), strict=True))
    return columns | {"content": [contents.get(index) for index in range(listed.size)]}


class _Written(NamedTuple):
    paths: tuple[Path, Path]
    utterances: list[Utterance]
    lengths: list[int]
    dim: int
    reused_frames: int
    skipped: list[Problem]
    precision: str


def _write_rank(corpus: Corpus, executor: Executor, rank: Rank) -> FeatureFacts:
    shard, draft = rank.shard, rank.draft
    assert isinstance(shard, AudioShard)  # noqa: S101
    carried: dict[str, Carried] = {}
    if rank.carry_over:
        found = rank.carry_over.find(list(map(carry_key, shard.utterances, shard.contents(draft.digests))))
        carried = {utterance.id: own for utterance, own in zip(shard.utterances, found, strict=True) if own}
    paths = draft.path(f"{shard.name}.npy"), draft.path(f"{shard.name}.len")
    made = executor.call(partial(_write_shard, carried), [shard], draft.scratch, rank.advance, writes=True)
    for written, path in zip(made.paths, paths, strict=True):
        written.replace(path)
    # Only now, so that frames are never filed under the content of a file that changed while they were made.
    contents = dict(zip((utterance.id for utterance in shard.utterances), shard.contents(draft.digests), strict=True))
    offsets = 4 * made.dim * np.cumsum([0, *made.lengths])
    offsets += paths[0].stat().st_size - offsets[-1]
    draft.skipped, draft.rows = (
        made.skipped,
        to_columns(made.utterances, shard.root)
        | {
            "frames": made.lengths,
            "first_byte": offsets[:-1].tolist(),
            "end_byte": offsets[1:].tolist(),
            "content": [contents[utterance.id] for utterance in made.utterances],
        },
    )
    seams = list(corpus.seams[rank.number : rank.number + 2])
    facts = shard.kind, sum(made.lengths), made.dim, made.reused_frames, str(shard.root), seams, shard.recordings
    return FeatureFacts(*facts, precision=made.precision)


def _write_shard(
    carried: Mapping[str, Carried],
    shards: list[AudioShard],
    executor: Executor,
    scratch: Path,
    advance: Advance,
) -> _Written:
    shard, _ = shards[0].reporting(advance)
    front_end = executor.front_end(shard.kind)
    dim, copied = front_end.dim, []

    def copy(utterance: Utterance) -> Extracted | None:
        found = carried.get(utterance.id)
        if found is None or (data := found.read()) is None:
            return None
        copied.append(found.frames)
        advance(found.frames)
        return utterance._replace(samples=found.samples), data.view("<f4").reshape(-1, dim)

    utterances, lengths = [], []
    # A Ray worker that was cut off and given up may still be writing, so each attempt has files of its own.
    paths = scratch / f"{uuid.uuid4().hex}.npy", scratch / f"{uuid.uuid4().hex}.len"
    with ShardWriter(*paths, dim) as writer:
        for utterance, frames in shard.matrices(executor, scratch, copy):
            writer.append(frames)
            writer.end_utterance()
            utterances.append(utterance)
            lengths.append(len(frames))
    return _Written(paths, utterances, lengths, dim, sum(copied), shard.skipped, front_end.precision)
