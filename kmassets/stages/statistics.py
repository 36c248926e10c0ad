"""Mean and variance of each column, over a split and for each of its speakers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kmassets.core.arrays import Float64s
from kmassets.core.codebook import FrameKind
from kmassets.core.errors import InputError
from kmassets.core.moments import Moments
from kmassets.core.wording import count, named
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.sampling import choose_fraction
from kmassets.corpus.shards.base import Shard
from kmassets.corpus.survey import surveyed
from kmassets.corpus.tasks import frame_settings, reading
from kmassets.execution.executor import Executor
from kmassets.formats.statistics import STATISTICS_FORMATS, choose_format, scp_text
from kmassets.formats.statistics.speaker_table import read_speaker_table, write_speaker_table
from kmassets.frontends import is_encoder
from kmassets.stages import revisions
from kmassets.stages.work import Result, Work, reuse_note, work_of
from kmassets.store.atomic import PRIVATE
from kmassets.store.receipt import Receipt, read_receipt
from kmassets.store.saving import save
from kmassets.store.settings import Settings
from kmassets.store.task import Draft, Task

DEFAULT_FILES = {"cmvn.json": "funasr", "am.mvn": "am-mvn"}


@dataclass(frozen=True)
class StatisticsFacts:
    """What a receipt says of statistics, with the global mean and variance in full precision."""

    kind: FrameKind
    split: str
    files: dict[str, str]
    frames: int
    utterances: int
    speakers: int
    sampled: bool
    mean: list[float]
    variance: list[float]
    reused_frames: int = 0
    without_speaker: int = 0


@dataclass(frozen=True, repr=False, eq=False)
class Statistics(Result):
    """The mean and the variance of each column of a split's frames, which CMVN normalises by.

    ``cmvn`` gives one.

        statistics = km.cmvn("data/train", front_end="wenet")
        normalised = (frames - statistics.mean) / statistics.variance**0.5
    """

    facts: StatisticsFacts
    speakers: Callable[[], Mapping[str, Moments]]
    """Call ``speakers()`` for a dict of each speaker's statistics by name. Each has ``count``, ``mean`` and
    ``variance``. The dict is empty unless ``cmvn`` was given ``per_speaker=True``."""

    @property
    def mean(self) -> Float64s:
        """The mean of each column, as a float64 array."""
        return np.array(self.facts.mean)

    @property
    def variance(self) -> Float64s:
        """The variance of each column, as a float64 array. It is divided by the count, not by one less."""
        return np.array(self.facts.variance)

    @property
    def count(self) -> int:
        """How many frames were measured."""
        return self.facts.frames

    @property
    def moments(self) -> Moments:
        """The count, mean and variance as one value, whose ``normalise(frames)`` applies them."""
        return Moments(self.count, self.mean, self.variance)

    def in_memory(self) -> "Statistics":
        """A copy that needs no files, for statistics that were written to a temporary folder."""
        receipts = [replace(own, record=replace(own.record, outputs={})) for own in self.receipts]
        return replace(self, receipts=receipts, speakers=dict(self.speakers()).copy)

    def save(self, path: str | PathLike[str], *, to: str | None = None, replace: bool = False) -> None:
        """Write the global statistics to a file, which appears whole or not at all.

        The name in ``path`` chooses the format: ``cmvn.json`` and ``am.mvn`` are FunASR's, ``global_cmvn`` is WeNet's,
        ``cmvn.ark`` Kaldi's, ``feats_stats.npz`` ESPnet's and ``gcmvn.npz`` fairseq's. For any other name, give the
        format as ``to``. A different file at that path is an error, unless ``save`` wrote it or ``replace`` is true.

            km.cmvn("data/train", front_end="wenet").save("exp/global_cmvn")
        """
        form = choose_format(Path(path), to)
        form.check(Path(path), self.moments)
        save(path, "saved statistics", lambda file: form.write(file, self.moments), replace=replace)

    def describe(self) -> Iterator[str]:
        """The summary's sentences about the statistics."""
        facts = self.facts
        speakers = f" and {count(facts.speakers, 'speaker')}" if facts.speakers else ""
        source = "a sample of " * facts.sampled + count(facts.frames, "frame")
        source += f"{reuse_note(facts.reused_frames * bool(self.redone), 'carried over')}, "
        title = f"Statistics of {facts.kind.front_end}" if facts.kind.front_end else "Statistics"
        yield f"{title}: {len(facts.mean)} columns over {source}{count(facts.utterances, 'utterance')}{speakers}."
        if floored := self.moments.floored_columns:
            yield f"Constant columns, whose variance was floored: {named(list(map(str, floored)))}."
        if facts.without_speaker:
            yield f"Left out of the speakers' statistics: {count(facts.without_speaker, 'utterance')} with no speaker."


class Sample(NamedTuple):
    """Frames to be measured in place of the whole split."""

    settings: Settings
    """The settings that choose the frames."""
    open: Callable[[Executor], AbstractContextManager[list[Shard]]]


def statistics_files(formats: Sequence[str]) -> dict[str, str]:
    """The default files, and those of other tools under their customary names."""
    return DEFAULT_FILES | {form.file_name: form.name for form in (choose_format(Path("cmvn"), to) for to in formats)}


def _read_speakers(receipt: Receipt[StatisticsFacts], table: str) -> Mapping[str, Moments]:
    speakers = read_speaker_table(receipt.folder / table)
    replace(receipt, record=replace(receipt.record, outputs={table: receipt.record.outputs[table]})).require_intact()
    return speakers


def compute_statistics(
    corpus: Corpus,
    folder: Path,
    *,
    files: Mapping[str, str] = DEFAULT_FILES,
    per_speaker: bool = False,
    kaldi_speakers: bool = False,
    percent: float | None = None,
    sample: Sample | None = None,
    name: str = "cmvn",
) -> Work[Statistics]:
    """The work of measuring a split's frames, and writing their statistics into ``folder``.

    :param files: the format of each file of global statistics.
    :param kaldi_speakers: also write the speakers' statistics as a Kaldi archive.
    """
    table, archive = f"{corpus.split}.speakers.npz", f"{corpus.split}.cmvn.ark"
    # What an earlier call asked for is kept up to date too, rather than deleted or left to mismatch.
    # Not with other frames, though: WeNet's file must never get the statistics of ESPnet's.
    last, frames = read_receipt(folder, name, StatisticsFacts), frame_settings(corpus.kind)
    if last and not frames.change_since(last.record.settings, frames.kind):
        present = {path.name for path in last.paths if path.exists()}
        files = {**{file: form for file, form in last.facts.files.items() if file in present}, **files}
        per_speaker = per_speaker or bool(present & {table, archive})
        kaldi_speakers = kaldi_speakers or archive in present or "kaldi" in files.values()

    def write(draft: Draft, executor: Executor) -> StatisticsFacts:
        from kmassets.stages.running_totals import measure  # It loads numba.

        whole = lambda executor: nullcontext(choose_fraction(surveyed(corpus, executor), percent, seed=0))  # noqa: E731
        with (sample.open if sample else whole)(executor) as shards:
            saved = task.folder / PRIVATE / "sums" / f"{name}.npz"
            totals = measure(shards, executor, draft.scratch, per_speaker=per_speaker, saved=saved)
        overall, speakers = totals.moments.get(None), {name: own for name, own in totals.moments.items() if name}
        if overall is None:
            raise corpus.no_frames(totals.skipped)
        if not np.isfinite([overall.variance, overall.mean**2]).all():
            raise InputError(corpus.source, "its values are too large to square in float64", "Scale them down")
        for file, form in files.items():
            STATISTICS_FORMATS[form].check(folder / file, overall)
            STATISTICS_FORMATS[form].write(draft.path(file), overall)
        if per_speaker:
            write_speaker_table(draft.path(table), speakers)
        if per_speaker and kaldi_speakers and speakers:
            STATISTICS_FORMATS["kaldi"].check(folder / archive, speakers)
            STATISTICS_FORMATS["kaldi"].write(draft.path(archive), speakers)
            draft.path(f"{corpus.split}.cmvn.scp").write_bytes(scp_text(task.folder / archive, speakers).encode())
        draft.skipped = totals.skipped
        return StatisticsFacts(
            corpus.kind,
            corpus.split,
            dict(files),
            int(overall.count or 0),
            totals.utterances,
            len(speakers),
            sample is not None or (percent or 1) < 1,
            overall.mean.tolist(),
            overall.variance.tolist(),
            totals.reused_frames,
            totals.without_speaker,
        )

    def result(receipt: Receipt[StatisticsFacts]) -> Statistics:
        speakers = partial(_read_speakers, receipt, table) if per_speaker else dict
        return Statistics([receipt], corpus, receipt.facts, speakers)

    scp_folder = str(folder.absolute()) if kaldi_speakers and per_speaker else None  # Its lines name it.
    settings = Settings.of_kind(split=corpus.split) | Settings.of(
        files=dict(files), per_speaker=per_speaker, scp_folder=scp_folder, percent=percent, sample=sample and True
    )
    settings |= sample.settings if sample else Settings()
    own = Task(folder, name, StatisticsFacts, "statistics", settings, outputs=[*files], revision=revisions.STATISTICS)
    task = reading(own, corpus)
    return work_of(task, write, result, on_device=corpus.is_audio and is_encoder(corpus.kind))
