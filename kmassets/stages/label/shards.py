"""A ``.km`` for each rank."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kmassets.stages.job import Job, problem_facts
from kmassets.stages.label.codebook import LabelCodebook, PieceLabeller
from kmassets.stages.label.folder import claim_folder, require_claim
from kmassets.stages.label.lines import Lines, write_lines, write_lines_on_nodes
from kmassets.stages.normalise import Normaliser
from kmassets.stages.ranks import RankWork, do_ranks
from kmassets.stages.shards.base import Shard, input_settings, kind_facts
from kmassets.stages.shards.listed import ListedShard
from kmassets.stages.shards.stacked import StackedShard
from kmassets.stages.splits import Split
from kmassets.store.receipt import Facts, Receipt
from kmassets.store.stamps import digest_of
from kmassets.store.task import Task

_SCANNED_AT_ONCE = 2**24


def label_ranks(
    split: Split,
    codebook: LabelCodebook,
    normaliser: Normaliser,
    folder: Path,
    job: Job,
    *,
    ranks: Sequence[int] | None = None,
    replace: bool = False,
    dictionary: bool = True,
) -> list[Receipt]:
    """Write the ranks that are out of date. An utterance that this codebook has labelled before is copied.

    :param replace: take a folder that holds other labels, rather than refuse it.
    :param dictionary: whether to write ``dict.km.txt``, which users of fairseq's scripts append to themselves.
    """
    model, ranks = codebook.example, range(split.nshard) if ranks is None else ranks
    tasks = {}
    for rank, shard in zip(ranks, split.shards(ranks), strict=True):
        speakers = dict.fromkeys(utterance.speaker for utterance in shard.utterances or ())
        applied = digest_of(list(map(normaliser.key, speakers))) if model.apply == "speaker" else None
        settings = {"labels_of": codebook.id, "split": split.name, "statistics": applied} | input_settings([shard])
        tasks[rank] = Task(folder, f"{shard.name}.km", settings, shard.files, hash_limit=job.hash_limit())

    def check(shards: list[Shard]) -> None:
        codebook.check(shards, job)
        claim_folder(folder, codebook, job, replace=replace, dictionary=dictionary)

    writer = _RankWriter(codebook, normaliser, PieceLabeller(codebook, normaliser, job), folder, job)
    return do_ranks(split, tasks, job, f"Labelling {split.name}", writer.write, check)


@dataclass(frozen=True)
class _RankWriter:
    codebook: LabelCodebook
    normaliser: Normaliser
    labeller: PieceLabeller
    folder: Path
    job: Job

    def write(self, work: RankWork) -> Facts:
        shard, uncovered = self._covered(work.shard)
        path = work.draft.path(f"{shard.name}.km")
        # Others' shards are replaced whole, so their lines are not worth finding one by one.
        keyed = isinstance(shard, ListedShard) or (isinstance(shard, StackedShard) and shard.known_keys is not None)
        keys = self._keys(shard) if keyed and work.earlier else []
        known = np.array([work.earlier.find(key) is not None for key in keys], bool)
        fresh = shard.select(np.flatnonzero(~known)) if known.any() else shard
        lines = self._label(fresh, work, work.draft.scratch / "new.km" if known.any() else path)
        labelled = lines.frames
        if known.any():
            lines = _splice(shard, keys, lines, work, path)
        require_claim(self.folder, self.codebook)
        facts = kind_facts(shard.kind if shard.kind.rate else self.codebook.example.kind) | {
            "lines": lines.count,
            "blank_lines": lines.blank,
            "frames": lines.frames,
            "reused_frames": lines.frames - labelled,
            "without_codebook": uncovered,
            "skipped": problem_facts(fresh.skipped),
            "root": shard.root and str(shard.root),
            "utterances": None if shard.utterances is None else lines.utterances,
            "lengths": lines.lengths,
        }
        if keyed:
            by_id = dict(zip((u.id for u in shard.utterances or ()), keys or self._keys(shard), strict=True))
            facts |= {"keys": [by_id[utterance.id] for utterance in lines.utterances], "offsets": _line_offsets(path)}
        return facts

    def _covered(self, shard: Shard) -> tuple[Shard, dict[str, int]]:
        """The utterances whose speakers have a codebook, and a count of the others by speaker."""
        if not self.codebook.per_speaker:
            return shard, {}
        indices, uncovered = [], dict[str, int]()
        for index, utterance in enumerate(shard.utterances or ()):
            if self.codebook.id_for(utterance.speaker):
                indices.append(index)
            else:
                uncovered[utterance.speaker or ""] = uncovered.get(utterance.speaker or "", 0) + 1
        return shard.select(np.array(indices, np.int64)), uncovered

    def _keys(self, shard: Shard) -> list[str]:
        speakers = [utterance.speaker for utterance in shard.utterances or ()]
        how = {speaker: f"{self.codebook.id_for(speaker)} {self.normaliser.key(speaker)}" for speaker in set(speakers)}
        return [digest_of(f"{key} {how[s]}".encode()) for key, s in zip(shard.keys(), speakers, strict=True)]

    def _label(self, shard: Shard, work: RankWork, path: Path) -> Lines:
        with path.open("wb") as file:
            if not self.job.nodes:
                return write_lines(shard, self.labeller, file, self.job, work.draft.scratch, work.advance)
            return write_lines_on_nodes(shard, self.codebook, self.normaliser, file, self.job.nodes, work.advance)


def _splice(shard: Shard, keys: list[str], new: Lines, work: RankWork, path: Path) -> Lines:
    """Interleave earlier lines with the new ones, in the shard's order."""
    labelled = {utterance.id: (utterance, n) for utterance, n in zip(new.utterances, new.lengths, strict=True)}
    lines = Lines()
    with path.open("wb") as file, (work.draft.scratch / "new.km").open("rb") as new_lines:
        for listed, key in zip(shard.utterances or (), keys, strict=True):
            if listed.id in labelled:
                utterance, length = labelled[listed.id]
                file.write(new_lines.readline())
            elif found := work.earlier.find(key):
                utterance, length = listed._replace(samples=found.samples), found.frames
                file.write(found.data.data)
                work.advance(length)
            else:
                continue  # It proved bad as it was decoded.
            lines.utterances.append(utterance)
            lines.lengths.append(length)
    return Lines(lines.utterances, lines.lengths, len(lines.lengths), lines.lengths.count(0), sum(lines.lengths))


def _line_offsets(path: Path) -> list[int]:
    offsets = [0]
    with path.open("rb") as file:
        while block := file.read(_SCANNED_AT_ONCE):
            ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
            offsets += (ends + file.tell() - len(block) + 1).tolist()
    return offsets
