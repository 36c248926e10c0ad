"""Mean and variance of each column, over a split and for each of its speakers."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kmassets.core.errors import InputError
from kmassets.core.moments import Moments
from kmassets.formats.statistics import STATISTICS_FORMATS, choose_format, scp_text
from kmassets.formats.statistics.speaker_table import write_speaker_table
from kmassets.stages.job import Job, problem_facts
from kmassets.stages.sampling import choose_fraction
from kmassets.stages.shards.audio import AudioShard
from kmassets.stages.shards.base import Shard, input_files, input_settings
from kmassets.stages.shards.survey import skipped_in
from kmassets.stages.splits import Split
from kmassets.store.atomic import PRIVATE
from kmassets.store.receipt import Facts, Receipt, read_receipt
from kmassets.store.task import Draft, Task

if TYPE_CHECKING:
    from kmassets.stages.running_totals import Totals

DEFAULT_FILES = {"cmvn.json": "funasr", "am.mvn": "am-mvn"}


def statistics_files(formats: Sequence[str]) -> dict[str, str]:
    """The default files, and those of other tools under their customary names."""
    return DEFAULT_FILES | {form.file_name: form.name for form in (choose_format(Path("cmvn"), to) for to in formats)}


def speaker_table_name(split: str) -> str:
    """The file of a split's per-speaker statistics."""
    return f"{split}.speakers.npz"


def compute_cmvn(
    split: Split,
    folder: Path,
    job: Job,
    *,
    files: Mapping[str, str] = DEFAULT_FILES,
    per_speaker: bool = False,
    kaldi_speakers: bool = False,
    percent: float | None = None,
    sample: tuple[Facts, Callable[[], list[Shard]]] | None = None,
    name: str = "cmvn",
) -> Receipt:
    """Write a split's statistics. The receipt holds the global mean and variance in full precision.

    :param files: the format of each file of global statistics.
    :param kaldi_speakers: also write the speakers' statistics as a Kaldi archive.
    :param sample: settings that choose a sample of the split, and a way to get it, to be measured in its place.
    """
    # What an earlier call asked for is kept up to date too, rather than deleted or left to mismatch.
    if last := read_receipt(folder, name):
        present = {path.name for path in last.paths if path.exists()}
        if present and (other := last.settings.get("split", split.name)) != split.name:
            raise InputError(folder, f"holds the statistics of the split {other}", "Choose another folder")
        files = {**{file: form for file, form in last.settings.get("files", {}).items() if file in present}, **files}
        per_speaker |= speaker_table_name(split.name) in present
        kaldi_speakers |= f"{split.name}.cmvn.ark" in present

    def write(draft: Draft) -> Facts:
        shards = sample[1]() if sample else choose_fraction(split.surveyed(job), percent, seed=0)
        kept = folder / PRIVATE / "sums" / f"{name}.npz"
        totals = _totals(shards, job, draft.scratch, kept, per_speaker=per_speaker)
        overall, speakers = totals.moments.get(None), {name: own for name, own in totals.moments.items() if name}
        if overall is None:
            raise split.no_frames()
        if not np.isfinite([overall.variance, overall.mean**2]).all():
            raise InputError(split.source, "its values are too large to square in float64", "Scale them down")
        for file, form in files.items():
            STATISTICS_FORMATS[form].check(folder / file, overall)
            STATISTICS_FORMATS[form].write(draft.path(file), overall)
        if per_speaker:
            _write_speakers(draft, task.folder, split, speakers, kaldi=kaldi_speakers)
        return {
            "frames": int(overall.count or 0),
            "reused_frames": totals.reused_frames,
            "utterances": totals.utterances,
            "speakers": len(speakers),
            "sampled": sample is not None or percent is not None,
            "floored_columns": overall.floored_columns,
            "skipped": problem_facts(totals.skipped),
            "mean": overall.mean.tolist(),
            "variance": overall.variance.tolist(),
        }

    scp_folder = str(folder.absolute()) if kaldi_speakers and per_speaker else None  # Its lines name it.
    chosen: Facts = {"files": files, "per_speaker": per_speaker, "scp_folder": scp_folder}
    chosen |= {"split": split.name, "percent": percent, "sample": sample and sample[0]}
    task = Task(
        folder, name, input_settings(split.shards()) | chosen, input_files(split.shards()), hash_limit=job.hash_limit()
    )
    receipt = job.ensure(task, write)
    job.tolerate(split.unlisted)
    return receipt


def moments_of(receipt: Receipt) -> Moments:
    """The global statistics behind a receipt."""
    return Moments(receipt.facts["frames"], np.array(receipt.facts["mean"]), np.array(receipt.facts["variance"]))


def _totals(shards: list[Shard], job: Job, scratch: Path, kept: Path, *, per_speaker: bool) -> "Totals":
    from kmassets.stages.running_totals import Totals, accumulate, accumulate_audio  # It loads numba.

    if not job.nodes:
        if audio := [shard for shard in shards if isinstance(shard, AudioShard)]:
            return accumulate_audio(audio, job, scratch, kept, per_speaker=per_speaker)
        return accumulate(shards, job, scratch, per_speaker=per_speaker)
    merged, utterances, skipped = dict[str | None, Moments](), 0, skipped_in(shards)
    with job.reporter.progress("Statistics", sum(shard.shape[0] for shard in shards), "frames") as advance:
        for part in job.nodes.map_parts(partial(accumulate, per_speaker=per_speaker), shards):
            for speaker, moments in part.moments.items():
                merged[speaker] = merged[speaker].merge(moments) if speaker in merged else moments
            utterances, skipped = utterances + part.utterances, skipped + part.skipped
            advance(int(part.moments[None].count or 0) if part.moments else 0)
    return Totals(merged, utterances, skipped)


def _write_speakers(draft: Draft, folder: Path, split: Split, speakers: dict[str, Moments], *, kaldi: bool) -> None:
    write_speaker_table(draft.path(speaker_table_name(split.name)), speakers)
    if kaldi and speakers:
        archive = f"{split.name}.cmvn.ark"
        STATISTICS_FORMATS["kaldi"].check(folder / archive, speakers)
        STATISTICS_FORMATS["kaldi"].write(draft.path(archive), speakers)
        draft.path(f"{split.name}.cmvn.scp").write_bytes(scp_text(folder / archive, speakers).encode())
