"""The labelling stage, which writes a ``.km`` file for each rank."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from kmassets.core.codebook import FrameKind
from kmassets.core.corpus import Utterance
from kmassets.corpus.columns import to_columns, utterances_in
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.durations import FAIRSEQ_SAMPLE_RATE, Timed, mistimed, recordings_of, require_rate, timed_sample
from kmassets.corpus.shards.audio import AudioShard
from kmassets.corpus.shards.base import Shard
from kmassets.corpus.tasks import reading
from kmassets.execution.executor import Executor
from kmassets.stages import revisions
from kmassets.stages.carry_over import carry_key
from kmassets.stages.codebooks import Codebooks
from kmassets.stages.label.folder import require_claim, require_same_frames
from kmassets.stages.label.labeller import require_usable
from kmassets.stages.label.lines import Lines, write_lines
from kmassets.stages.label.result import LabelFacts, Labels
from kmassets.stages.normalise import Normaliser
from kmassets.stages.rank_files import RankFiles
from kmassets.stages.ranks import Rank, do_ranks
from kmassets.stages.work import Result, Work
from kmassets.store.ownership import disown
from kmassets.store.receipt import Receipt
from kmassets.store.settings import Settings
from kmassets.store.stamps import Digests, digest_of
from kmassets.store.task import Task

_SCANNED_AT_ONCE = 2**24
_TIMED_UTTERANCES, _LEAST_TIMED_A_RANK = 200, 8


def label_ranks(
    corpus: Corpus,
    codebooks: Codebooks,
    normaliser: Normaliser,
    folder: Path,
    claim: Work[Result] | None,
    ranks: Sequence[int] | None = None,
) -> Work[Labels]:
    """Plan the labelling of some ranks, or of all. Audio that this codebook has labelled before is not decoded again.

    :param claim: from ``claim_folder``. Without it, the folder's other files are left to whoever owns it.
    """
    files = RankFiles(folder, corpus.split, corpus.nshard, ".km")
    labelling = _Labelling(corpus, codebooks, normaliser, folder if claim else None)

    def task(rank: int) -> Task[LabelFacts]:
        applied = None
        if normaliser.apply == "speaker":
            speakers = dict.fromkeys(utterance.speaker for utterance in corpus.shard(rank).utterances or ())
            applied = digest_of(list(map(normaliser.key, speakers)))
        settings = Settings.of_kind(codebook=codebooks.id, split=corpus.split) | Settings.of(statistics=applied)
        name, refresh = files.name(rank), partial(labelling.refreshed, rank)
        outputs = [labelling.file_name(name.removesuffix(".km"))]
        own = Task(folder, name, LabelFacts, "labels", settings, outputs=outputs, revision=revisions.LABELS)
        return reading(replace(own, refresh=refresh), corpus, rank)

    def take_folder(executor: Executor) -> None:
        if claim and any(claim.pending()):
            for listing in filter(None, [corpus.source, corpus.manifest]):
                disown(folder, listing)
            claim.run(executor)

    def do(executor: Executor) -> None:
        def before(shards: list[Shard]) -> None:
            require_usable(codebooks, shards, executor)
            labelling.require_rate(shards)
            take_folder(executor)
            if claim and not codebooks.example.kind.front_end:
                require_same_frames(folder, corpus.split, shards[0].kind, executor)

        make, title = partial(labelling.write, executor), f"Labelling {corpus.split}"
        do_ranks(corpus, files, tasks, executor, title, make, on_device=True, before=before)
        take_folder(executor)

    def result() -> Labels:
        receipts = [task.receipt for task in tasks.values()]
        new = [own.last for own in (claim.tasks if claim else ()) if own.last and own.last.redone]
        return Labels(receipts, corpus, receipts, codebooks.k, per_speaker=codebooks.per_speaker, new_dictionary=new)

    tasks = {rank: task(rank) for rank in corpus.ranks(ranks)}
    return Work([*tasks.values(), *(claim.tasks if claim else ())], do, result)


@dataclass(frozen=True)
class _Labelling:
    corpus: Corpus
    codebooks: Codebooks
    normaliser: Normaliser
    claimed: Path | None

    def file_name(self, shard: str) -> str:
        """The name of a rank's file. Lines that hold several streams must not pass for a ``.km``."""
        return f"{shard}.streams" if self.codebooks.streams else f"{shard}.km"

    def require_rate(self, shards: Sequence[Shard]) -> None:
        """Refuse a frame rate, stated for another tool's features, that the length of their audio contradicts."""
        rate = self._kind(shards[0]).rate
        if rate and (timed := [each for shard in shards for each in self._timed(shard)]):
            require_rate(self.corpus.source, rate, timed)

    def refreshed(self, rank: int, receipt: Receipt[LabelFacts], _digests: Digests) -> LabelFacts:
        shard, facts = self.corpus.shard(rank), receipt.facts
        root = str(shard.root) if shard.root else None
        if root and facts.recordings is None:  # The first release did not note them.
            lengths = np.array(receipt.columns("frames")[0], np.int64)
            facts = replace(facts, recordings=recordings_of(timed_sample(utterances_in(receipt, root) or (), lengths)))
        return replace(facts, root=root, kind=self._kind(shard), per_speaker=self.codebooks.per_speaker)

    def write(self, executor: Executor, rank: Rank) -> LabelFacts:
        (shard, uncovered), draft = self._covered(rank.shard), rank.draft
        path, carried = draft.path(self.file_name(shard.name)), self._carry(shard, rank)
        fresh = shard
        if carried:
            fresh = shard.select(np.flatnonzero([u.id not in carried for u in shard.utterances or ()]))
        with (draft.scratch / "new.km" if carried else path).open("wb") as file:
            lines = write_lines(fresh, self.codebooks, self.normaliser, file, executor, draft.scratch, rank.advance)
        labelled, precisions = lines.frames, sorted(set(lines.precisions))
        if carried:
            lines = _splice(shard, carried, lines, draft.scratch, path)
        if self.claimed:
            require_claim(self.claimed, self.codebooks.id)
        draft.skipped = lines.skipped
        if shard.utterances is not None:
            draft.rows = to_columns(lines.utterances, shard.root) | {"frames": lines.lengths}
            if isinstance(shard, AudioShard):
                draft.rows = {**draft.rows, **self._places(shard, lines, path, draft.digests)}
        recordings, rate, off = shard.recordings, self._kind(shard).rate, []
        if shard.root and not recordings:  # Another tool's features, whose audio a manifest names.
            recordings = recordings_of(self._timed(shard))
            if rate and set(recordings.sample_rates) <= {FAIRSEQ_SAMPLE_RATE}:
                off = mistimed(lines.utterances, lines.lengths, rate)
        return LabelFacts(
            self.corpus.split,
            self.codebooks.id,
            self._kind(shard),
            lines.count,
            lines.blank,
            lines.frames,
            dict(uncovered),
            lines.frames - labelled,
            str(shard.root) if shard.root else None,
            recordings,
            precisions=precisions,
            streams=self.codebooks.streams,
            mistimed=(len(off), off[0]) if off else None,
            per_speaker=self.codebooks.per_speaker,
        )

    def _kind(self, shard: Shard) -> FrameKind:
        return shard.kind if shard.kind.rate else self.codebooks.example.kind

    def _timed(self, shard: Shard) -> list[Timed]:
        """A sample of utterances with their audio's length. Empty unless a manifest names another tool's features."""
        if shard.recordings or not shard.root or shard.utterances is None or shard.lengths is None:
            return []
        most = max(_LEAST_TIMED_A_RANK, _TIMED_UTTERANCES // self.corpus.nshard)
        return timed_sample(shard.utterances, shard.lengths, most)

    def _covered(self, shard: Shard) -> tuple[Shard, Counter[str]]:
        """The utterances whose speakers have a codebook, and a count of the others by speaker."""
        if not self.codebooks.per_speaker:
            return shard, Counter()
        speakers = [utterance.speaker for utterance in shard.utterances or ()]
        uncovered = Counter(speaker or "" for speaker in speakers if not self.codebooks.id_for(speaker))
        return shard.select(np.flatnonzero([(speaker or "") not in uncovered for speaker in speakers])), uncovered

    def _made_by(self, utterance: Utterance) -> str:
        own = f" {self.normaliser.key(utterance.speaker)}" if self.normaliser.apply == "speaker" else ""
        revision = f" revision {revisions.LABELS}" if revisions.LABELS else ""
        return f"{self.codebooks.id_for(utterance.speaker)}{own}{revision}"

    def _carry(self, shard: Shard, rank: Rank) -> dict[str, tuple[Utterance, int]]:
        """Copy the lines that earlier runs made to a scratch file. Return their utterances and lengths, by id."""
        if not (isinstance(shard, AudioShard) and rank.carry_over):
            return {}
        made_by, carried = map(self._made_by, shard.utterances), {}
        keys = list(map(carry_key, shard.utterances, shard.contents(rank.draft.digests), made_by))
        with (rank.draft.scratch / "carried.km").open("wb") as file:
            for utterance, found in zip(shard.utterances, rank.carry_over.find(keys), strict=True):
                if found and (line := found.read()) is not None:
                    file.write(line.data)
                    carried[utterance.id] = utterance._replace(samples=found.samples), found.frames
                    rank.advance(found.frames)
        return carried

    def _places(self, shard: AudioShard, lines: Lines, path: Path, digests: Digests) -> dict[str, Sequence[object]]:
        """The columns by which a later run carries these lines over."""
        contents = dict(zip((utterance.id for utterance in shard.utterances), shard.contents(digests), strict=True))
        offsets = _line_offsets(path)
        return {
            "content": [contents[utterance.id] for utterance in lines.utterances],
            "made_by": list(map(self._made_by, lines.utterances)),
            "first_byte": offsets[:-1],
            "end_byte": offsets[1:],
        }


def _splice(shard: Shard, carried: dict[str, tuple[Utterance, int]], new: Lines, scratch: Path, path: Path) -> Lines:
    """Interleave earlier lines with the new ones, in the shard's order."""
    labelled = {utterance.id: (utterance, n) for utterance, n in zip(new.utterances, new.lengths, strict=True)}
    utterances, lengths = [], []
    with path.open("wb") as file, (scratch / "new.km").open("rb") as fresh, (scratch / "carried.km").open("rb") as old:
        for listed in shard.utterances or ():
            if found := carried.get(listed.id) or labelled.get(listed.id):  # Else it proved bad as it was decoded.
                file.write((old if listed.id in carried else fresh).readline())
                utterances.append(found[0])
                lengths.append(found[1])
    return Lines(utterances, lengths, len(lengths), lengths.count(0), sum(lengths), new.skipped)


def _line_offsets(path: Path) -> list[int]:
    offsets = [0]
    with path.open("rb") as file:
        while block := file.read(_SCANNED_AT_ONCE):
            ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
            offsets += (ends + file.tell() - len(block) + 1).tolist()
    return offsets
