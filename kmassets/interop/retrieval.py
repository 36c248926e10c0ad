"""The retrieval index of RVC, or of every speaker of so-vits-svc."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from kmassets.core.arrays import Labels, Matrix
from kmassets.core.errors import InputError, Problem
from kmassets.core.kmeans.fit import FitResult, fit_centroids, may_group
from kmassets.core.kmeans.meter import rows_of
from kmassets.core.kmeans.plan import Effort, FitSettings, plan_fit
from kmassets.core.rows import Batch, Rows
from kmassets.core.wording import count, named
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.sampling import by_speaker
from kmassets.corpus.shards.base import Shard, frames_in, skipped_in
from kmassets.corpus.survey import surveyed
from kmassets.corpus.tasks import reading
from kmassets.execution.executor import Executor
from kmassets.formats import retrieval
from kmassets.formats.inputs import rvc, sovits
from kmassets.formats.rvc_lookup import offer_index
from kmassets.interop.export import Export
from kmassets.stages.fit.fitter import Fitter
from kmassets.stages.fit.request import FitRequest
from kmassets.stages.fit.sample import fit_sample
from kmassets.stages.label.labeller import rows_at_once
from kmassets.stages.work import Work, work_of
from kmassets.store.atomic import PRIVATE
from kmassets.store.receipt import Receipt
from kmassets.store.settings import Settings
from kmassets.store.task import Draft, Task

_SO_VITS_REMEDY = "For so-vits-svc, pass --config configs/config.json"
_OTHER_FILES = {".idx", ".indx", ".faiss", ".pickle", ".pt", ".pth", ".bin", ".npy", ".npz", ".json"}
"""An output with such a suffix was meant as a file, so no folder of that name is made."""


@dataclass(frozen=True)
class _Facts:
    summary: list[str]


def build_index(
    corpus: Corpus, output: Path, *, config: Path | None = None, effort: Effort = "standard", seed: int = 0
) -> Work[Export]:
    """Plan the work of building the retrieval index of a corpus's frames.

    :param output: the file if it ends in ``.index`` or ``.pkl``, and otherwise the folder for it.
    :param config: so-vits-svc's, which numbers its speakers. Without it the index is RVC's.
    """
    request = FitRequest(FitSettings(retrieval.REPLACEMENT_CENTRES, effort, seed))
    numbers = retrieval.read_speaker_numbers(config) if config else None
    file = _file_name(output)
    experiment = rvc.experiment_name(corpus.source)
    if numbers is None:
        _require_rvc(corpus, output, file)
        name = file or f"{experiment}.index"  # The file's own name changes with the number of frames.
    elif output.suffix.lower() == ".index" and file:
        raise InputError(output, "so-vits-svc's index is a .pkl", "Name a .pkl or a folder, or leave out --config")
    else:
        corpus.require_speakers()
        name = file or retrieval.SO_VITS_INDEX_NAME

    def write(draft: Draft, executor: Executor) -> _Facts:
        shards, indexer = surveyed(corpus, executor), _Indexer(Fitter(executor, draft.scratch), request)
        indexer.skipped += skipped_in(shards)
        if not frames_in(shards):
            raise corpus.no_frames(indexer.skipped)
        dim = executor.front_end(shards[0].kind).dim if corpus.is_audio else max(shard.shape[1] for shard in shards)
        if config is None or numbers is None:
            if file:
                retrieval.check_rvc_name(output, dim)
            else:  # Refuses a name that RVC would not find before the work.
                retrieval.rvc_index_name(1, experiment, dim)
            rows = indexer.rows(experiment, shards)
            path = draft.path(file or retrieval.rvc_index_name(len(rows), experiment, dim))
            retrieval.write_rvc_index(path, rows, fit=indexer.fit, assign=indexer.assign)
        else:
            retrieval.check_so_vits_width(config, dim)
            speakers = indexer.numbered_rows(corpus.source, shards, numbers)
            retrieval.write_so_vits_index(draft.path(name), speakers, fit=indexer.fit, assign=indexer.assign)
        draft.skipped = indexer.skipped
        return _Facts(indexer.summary)

    def result(receipt: Receipt[_Facts]) -> Export:
        if numbers is not None:
            return Export([receipt], corpus, receipt.facts.summary)
        with suppress(OSError):  # The first release left this lock, and RVC takes any file that ends in .index.
            (receipt.folder / PRIVATE / "locks" / name).unlink()
        # What RVC picks depends on other files too, so it is looked at even when the index is up to date.
        advice = offer_index(receipt.paths[0], corpus.source, link=file is None)
        return Export([receipt], corpus, [*receipt.facts.summary, *advice])

    def renamed(receipt: Receipt[_Facts]) -> str | None:
        """``-o logs/alice`` and ``-o logs/alice/alice.index`` share a receipt, and ask for different files."""
        has_that_name = name in receipt.record.outputs
        return "it has another name" if numbers is None and has_that_name != bool(file) else None

    settings, outputs = Settings.of(speakers=numbers, effort=effort, seed=seed), [name] if file or config else []
    task = Task(
        output.parent if file else output, name, _Facts, "an index", settings, outputs=outputs, recheck=renamed
    )
    return work_of(reading(task, corpus), write, result, on_device=True)


def _file_name(output: Path) -> str | None:
    """Give the index's name if the output is a file, and None if it is the folder for one."""
    if output.is_dir():
        return None
    if output.suffix.lower() in {".index", ".pkl"}:
        return output.name
    if output.exists() or output.suffix.lower() in _OTHER_FILES:
        remedy = "Name a folder, or a file that ends in .index for RVC or .pkl for so-vits-svc"
        raise InputError(output, "this is not the name of an index", remedy)
    return None


def _require_rvc(corpus: Corpus, output: Path, file: str | None) -> None:
    """Refuse what was meant for so-vits-svc, and a path that RVC would not open."""
    utterances = corpus.utterances or ()
    if file and file.lower().endswith(".pkl"):
        raise InputError(output, "a .pkl index needs the speakers' numbers", _SO_VITS_REMEDY)
    if not file and utterances and utterances[0].path.lower().endswith(sovits.SUFFIX):
        raise InputError(corpus.source, "holds so-vits-svc's features", f"{_SO_VITS_REMEDY}; for RVC, name a .index")
    if len(speakers := {utterance.speaker for utterance in utterances if utterance.speaker}) > 1:
        cause = f"has several speakers ({named(sorted(speakers))}), and RVC's index is of one voice"
        raise InputError(corpus.source, cause, f"Give one speaker's folder. {_SO_VITS_REMEDY}")
    if file and "trained" in file.lower():
        raise InputError(output, "RVC skips an index with 'trained' in its name", "Choose another name")


@dataclass
class _Indexer:
    """Gives the index writers a speaker's rows, and the k-means and labelling that divide them into lists."""

    fitter: Fitter
    request: FitRequest
    summary: list[str] = field(default_factory=list)
    skipped: list[Problem] = field(default_factory=list)

    def numbered_rows(
        self, source: Path, shards: Sequence[Shard], numbers: dict[str, int]
    ) -> Iterator[tuple[int, Matrix]]:
        """The rows of each speaker that the config numbers, one speaker at a time."""
        groups = {name or "(none)": own for name, own in by_speaker(shards).items() if any(s.shape[0] for s in own)}
        if not numbers.keys() & groups.keys():
            remedy = "Give the folder of speaker folders that the config was made from, such as dataset/44k"
            raise InputError(source, f"has none of the config's speakers ({named(list(numbers))})", remedy)
        others = sorted(groups.keys() - numbers.keys())
        remedy = "Put the folder back, under the name that the model was trained with"
        remedy += f" (the config has no {named(others)})" if others else ""
        absent = [
            Problem(str(source), f"has no frames of {name!r}, a speaker of the config", remedy)
            for name in numbers
            if name not in groups
        ]
        self.fitter.executor.tolerate(absent)
        self.skipped += absent
        if others:
            self.summary.append(f"Left out, since the config does not number them: {named(others)}.")
        for name in sorted(numbers.keys() & groups.keys(), key=numbers.__getitem__):
            yield numbers[name], self.rows(name, groups[name])

    def rows(self, name: str, shards: Sequence[Shard]) -> Matrix:
        """The frames, or their cluster centres if there are more than the tools keep."""
        executor, extracted = self.fitter.executor, self.fitter.scratch / "audio"
        for shard in shards:
            shard.skipped = []  # The survey's findings are already noted.
        shutil.rmtree(extracted, ignore_errors=True)
        stored, frames = fit_sample(shards, self.request, extracted, executor)
        self.skipped += skipped_in(stored)
        if not frames:
            raise InputError(name, "has no frames that can be read", "Add audio, or leave the speaker out")
        if frames > retrieval.MAX_INDEX_ROWS:
            fitter = replace(self.fitter, title=f"Clustering {name}")
            rows = _used(fitter.fit(stored, self.request, population=frames))
            self.summary.append(f"Index of {name}: {len(rows):,} cluster centres of its {frames:,} frames.")
            return rows
        source = self.fitter.frames(stored)
        room = source.room(retrieval.count_lists(frames))
        self.summary.append(f"Index of {name}: {count(frames, 'frame')}.")
        if frames < retrieval.NEIGHBOURS:
            self.summary.append(f"That is too few for retrieval, which blends {retrieval.NEIGHBOURS}. Add recordings.")
        return source.copy(Batch(source.shape[0], source.shape[0]), room // 2)

    def fit(self, rows: Matrix, k: int) -> Matrix:
        """Fit the centroids that divide the rows into at most ``k`` lists."""
        executor, settings = self.fitter.executor, replace(self.request.settings, k=k)
        sample, steps = plan_fit(settings, *rows.shape, by_groups=may_group(executor.backend))
        total = rows_of(settings, sample.size, steps, seeded=True)
        with executor.reporter.progress("Dividing into lists", total, "frames") as advance:
            result = fit_centroids(
                executor.backend, lambda sample: Rows([rows], sample), rows.shape, settings, advance=advance
            )
        return _used(result)

    def assign(self, rows: Matrix, centroids: Matrix) -> Labels:
        """Find the list of each row, which is that of its nearest centroid."""
        executor, labels = self.fitter.executor, np.empty(len(rows), np.int32)
        labeller, size = executor.backend.labeller(centroids), rows_at_once(len(centroids), rows.shape[1], executor)
        with executor.reporter.progress("Filling the lists", len(rows), "frames") as advance:
            for start in range(0, len(rows), size):
                labels[start : start + size] = found = labeller(rows[start : start + size])
                advance(len(found))
        return labels


def _used(result: FitResult) -> Matrix:
    return np.delete(result.centroids, result.unused, axis=0)
