"""Audio to fairseq's feature shards."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from kmassets.core.arrays import Matrix
from kmassets.core.corpus import Utterance
from kmassets.core.errors import InputError
from kmassets.formats.inputs.fairseq_shards import ShardWriter, open_stack
from kmassets.stages.job import Job, problem_facts
from kmassets.stages.manifests import write_manifest
from kmassets.stages.ranks import RankWork, do_ranks
from kmassets.stages.reuse import Earlier, Series
from kmassets.stages.shards.audio import AudioShard
from kmassets.stages.shards.base import Shard, input_settings
from kmassets.stages.splits import Split, shard_of_receipt
from kmassets.store.receipt import Facts, Receipt, receipt_path
from kmassets.store.stamps import digest_of
from kmassets.store.task import Draft, Task


def extract_features(
    split: Split, folder: Path, job: Job, ranks: Sequence[int] | None = None, *, overwrite: bool = False
) -> list[Receipt]:
    """Write the ranks that are out of date. An utterance that an earlier shard holds is copied, not extracted.

    :param overwrite: the folder is all ours, so a shard without a receipt is not someone else's days of work.
    """
    if not split.is_audio:
        raise InputError(split.source, "holds stored features already", "Use them as they are, or give --front-end")
    for shard in () if overwrite else split.shards(ranks):
        if (path := folder / f"{shard.name}.npy").exists() and not receipt_path(folder, shard.name).exists():
            remedy = "Choose another folder, or delete it to extract it again"
            raise InputError(path, "is there already, and kmassets has no record of writing it", remedy)
    return do_ranks(
        split, _tasks(split, folder, job, ranks), job, f"Extracting {split.name}", partial(_write_shard, job=job)
    )


def check_inputs(split: Split, folder: Path, job: Job, ranks: Sequence[int] | None = None) -> list[Receipt]:
    """For ranks that are read where they lie: look at every file once, and note what was found."""

    def note(work: RankWork) -> Facts:
        frames, dim = work.shard.shape
        return {"frames": frames, "dim": dim, "skipped": problem_facts(work.shard.skipped)}

    return do_ranks(split, _tasks(split, folder, job, ranks, ".checked"), job, f"Checking {split.name}", note)


def _tasks(split: Split, folder: Path, job: Job, ranks: Sequence[int] | None, suffix: str = "") -> dict[int, Task]:
    ranks = range(split.nshard) if ranks is None else ranks
    tasks = {}
    for rank, shard in zip(ranks, split.shards(ranks), strict=True):
        seams = [_first_id(split, rank), _first_id(split, rank + 1)] if split.is_audio else None
        settings = input_settings([shard]) | {"seams": seams}
        tasks[rank] = Task(folder, shard.name + suffix, settings, shard.files, hash_limit=job.hash_limit())
    return tasks


def _first_id(split: Split, rank: int) -> str | None:
    """Where a rank starts in the list. Neighbours that disagree on it were cut from different lists."""
    shards = (split.shards([later])[0] for later in range(rank, split.nshard))
    return next((shard.utterances[0].id for shard in shards if shard.utterances), None)


def finish_features(split: Split, receipts: Sequence[Receipt], job: Job) -> Receipt:
    """Once every rank is written: the manifest that matches them, and the removal of what they replace."""
    if not any(receipt.facts["frames"] for receipt in receipts):
        raise split.no_frames()
    folder = receipts[0].folder

    def write(draft: Draft) -> Facts:
        write_manifest(draft, task, split.name, receipts)
        return {}

    ranks = digest_of([(receipt.settings, receipt.inputs_digest) for receipt in receipts])
    task = Task(folder, f"{split.name}.tsv", {"ranks": ranks})
    receipt = job.ensure(task, write)
    if not job.only_check:
        Series.of(receipts[0]).forget_earlier(split.nshard)
    return receipt


def stored_split(split: Split, folder: Path, job: Job) -> Split:
    """The split as shards in a ``folder`` of ours, extracted if need be. Each notes the audio it skipped."""
    receipts = extract_features(split, folder, job, overwrite=True)

    def open_rank(rank: int) -> Shard:
        shard = shard_of_receipt(receipts[rank], open_stack(*receipts[rank].paths))
        return replace(shard, skipped=receipts[rank].skipped)

    return Split(split.name, split.source, split.nshard, open_rank)


def _write_on_node(
    draft: Draft, earlier: Earlier, shards: list[Shard], job: Job, _scratch: Path
) -> tuple[Facts, Draft]:
    return _write_shard(RankWork(shards[0], draft, earlier, lambda _frames: None), job), draft


def _write_shard(work: RankWork, job: Job) -> Facts:
    shard, draft, earlier, advance = work
    if job.nodes:  # The node writes the draft itself, through the shared folder.
        facts, written = job.nodes.call(partial(_write_on_node, draft, earlier), [shard], also=draft.scratch)
        draft.files = written.files
        advance(shard.shape[0])
        return facts
    if not isinstance(shard, AudioShard):
        raise TypeError(shard)
    keys = dict(zip((u.id for u in shard.utterances), shard.keys(), strict=True)) if earlier else {}
    dim, copied = job.front_end(shard.kind).dim, []

    def find(utterance: Utterance) -> tuple[Utterance, Matrix] | None:
        found = earlier.find(keys[utterance.id]) if keys else None
        if found:
            copied.append(found.frames)
        return found and (utterance._replace(samples=found.samples), found.data.view("<f4").reshape(-1, dim))

    shard = replace(shard, earlier=find)
    utterances, lengths = [], []
    frames_path = draft.path(f"{shard.name}.npy")
    with ShardWriter(frames_path, draft.path(f"{shard.name}.len"), dim) as writer:
        for utterance, frames in shard.matrices(job, draft.scratch):
            writer.append(frames)
            writer.end_utterance()
            utterances.append(utterance)
            lengths.append(len(frames))
            advance(len(frames))
    offsets = 4 * dim * np.cumsum([0, *lengths])
    return {
        "frames": sum(lengths),
        "dim": dim,
        "reused_frames": sum(copied),
        "skipped": problem_facts(shard.skipped),
        "root": str(shard.root),
        "utterances": utterances,
        "lengths": lengths,
        "keys": replace(shard, utterances=utterances).keys(),
        "offsets": (offsets + frames_path.stat().st_size - offsets[-1]).tolist(),
    }
