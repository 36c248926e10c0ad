"""The retrieval index of RVC, or of every speaker of so-vits-svc."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from kmassets.core.arrays import Labels, Matrix
from kmassets.core.errors import InputError
from kmassets.core.kmeans.fit import FitResult, fit_centroids
from kmassets.core.kmeans.meter import rows_of
from kmassets.core.kmeans.plan import Effort, FitSettings, plan_fit
from kmassets.core.rows import Batch, Rows
from kmassets.formats import retrieval
from kmassets.formats.inputs import rvc, sovits
from kmassets.formats.rvc_lookup import offer_index
from kmassets.stages.fit.model import Fitter
from kmassets.stages.fit.request import FitRequest, fit_bytes
from kmassets.stages.job import Job, problem_facts
from kmassets.stages.label.codebook import rows_at_once
from kmassets.stages.sampling import by_speaker, extract_sample
from kmassets.stages.shards.base import Shard, input_files, input_settings
from kmassets.stages.shards.survey import skipped_in
from kmassets.stages.splits import Split
from kmassets.stages.summary import count, named
from kmassets.store.atomic import PRIVATE
from kmassets.store.receipt import Facts, Receipt
from kmassets.store.task import Draft, Task

_SO_VITS_REMEDY = "For so-vits-svc, pass --config configs/config.json"


def build_index(
    split: Split, output: Path, job: Job, *, config: Path | None = None, effort: Effort = "standard", seed: int = 0
) -> Receipt:
    """Write the index unless it is up to date. The receipt's ``summary`` says what it holds.

    :param output: the file if it ends in ``.index`` or ``.pkl``, and otherwise the folder for it.
    :param config: so-vits-svc's, which numbers its speakers. Without it the index is RVC's.
    """
    request = FitRequest(FitSettings(retrieval.REPLACEMENT_CENTRES, effort, seed))
    numbers = retrieval.read_speaker_numbers(config) if config else None
    file = output.name if output.suffix.lower() in {".index", ".pkl"} and not output.is_dir() else None
    experiment = rvc.experiment_name(split.source)
    if numbers is None:
        _require_rvc(split, output, file)
        name = file or f"{experiment}.index"  # The file's own name changes with the number of frames.
    elif output.suffix.lower() == ".index" and file:
        raise InputError(output, "so-vits-svc's index is a .pkl", "Name a .pkl or a folder, or leave out --config")
    else:
        split.require_speakers()
        name = file or retrieval.SO_VITS_INDEX_NAME

    def write(draft: Draft) -> Facts:
        shards, indexer = split.surveyed(job), _Indexer(Fitter(job, draft.scratch), request)
        indexer.skipped += skipped_in(shards)
        if not any(shard.shape[0] for shard in shards):
            raise split.no_frames()
        dim = job.front_end(shards[0].kind).dim if split.is_audio else max(shard.shape[1] for shard in shards)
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
            speakers = indexer.numbered_rows(split.source, shards, numbers)
            retrieval.write_so_vits_index(draft.path(name), speakers, fit=indexer.fit, assign=indexer.assign)
        return {"summary": indexer.summary, "skipped": problem_facts(indexer.skipped)}

    settings = {"speakers": numbers, "effort": effort, "seed": seed} | input_settings(split.shards())
    receipt = job.ensure(Task(output.parent if file else output, name, settings, input_files(split.shards())), write)
    job.tolerate(split.unlisted)
    if numbers is not None:
        return receipt
    with suppress(OSError):  # RVC takes any file under logs that ends in .index, even an empty lock.
        (receipt.folder / PRIVATE / "locks" / name).unlink()
    # What RVC picks depends on other files too, so it is looked at even when the index is up to date.
    advice = offer_index(receipt.paths[0], split.source, link=file is None)
    return replace(receipt, facts=receipt.facts | {"summary": [*receipt.facts["summary"], *advice]})


def _require_rvc(split: Split, output: Path, file: str | None) -> None:
    """Refuse what was meant for so-vits-svc, and a path that RVC would not open."""
    utterances = [utterance for shard in split.shards() for utterance in shard.utterances or ()]
    if file and file.lower().endswith(".pkl"):
        raise InputError(output, "a .pkl index needs the speakers' numbers", _SO_VITS_REMEDY)
    if not file and utterances and utterances[0].path.lower().endswith(sovits.SUFFIX):
        raise InputError(split.source, "holds so-vits-svc's features", f"{_SO_VITS_REMEDY}; for RVC, name a .index")
    if len(speakers := {utterance.speaker for utterance in utterances if utterance.speaker}) > 1:
        cause = f"has several speakers ({named(sorted(speakers))}), and RVC's index is of one voice"
        raise InputError(split.source, cause, f"Give one speaker's folder. {_SO_VITS_REMEDY}")
    if file and "trained" in file.lower():
        raise InputError(output, "RVC skips an index with 'trained' in its name", "Choose another name")


@dataclass
class _Indexer:
    """Our k-means and exact labels, as the index writers take them."""

    fitter: Fitter
    request: FitRequest
    summary: list[str] = field(default_factory=list)
    skipped: list[InputError] = field(default_factory=list)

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
            InputError(source, f"has no frames of {name!r}, a speaker of the config", remedy)
            for name in numbers
            if name not in groups
        ]
        self.fitter.job.tolerate(absent)
        self.skipped += absent
        if others:
            self.summary.append(f"Left out, since the config does not number them: {named(others)}.")
        for name in sorted(numbers.keys() & groups.keys(), key=numbers.__getitem__):
            yield numbers[name], self.rows(name, groups[name])

    def rows(self, name: str, shards: Sequence[Shard]) -> Matrix:
        """The frames, or their cluster centres if there are more than the tools keep."""
        job, extracted = self.fitter.job, self.fitter.scratch / "audio"
        for shard in shards:
            shard.skipped = []  # The survey's findings are already noted.
        shutil.rmtree(extracted, ignore_errors=True)
        stored, frames = extract_sample(shards, self.request, extracted, job)
        self.skipped += skipped_in(stored)
        if not frames:
            raise InputError(name, "has no frames that can be read", "Add audio, or leave the speaker out")
        if frames > retrieval.MAX_INDEX_ROWS:
            fitter = replace(self.fitter, title=f"Clustering {name}")
            rows = _used(fitter.fit(stored, self.request, population=frames))
            self.summary.append(f"Index of {name}: {len(rows):,} cluster centres of its {frames:,} frames.")
            return rows
        source = self.fitter.frames(stored)
        needed = fit_bytes(retrieval.count_lists(frames), source.shape[1], job.compute.threads)
        job.compute.require(needed, f"Indexing {frames:,} frames of {source.shape[1]:,} columns")
        self.summary.append(f"Index of {name}: {count(frames, 'frame')}.")
        if frames < retrieval.NEIGHBOURS:
            self.summary.append(f"That is too few for retrieval, which blends {retrieval.NEIGHBOURS}. Add recordings.")
        return source.copy(Batch(source.shape[0], source.shape[0]), (job.compute.memory - needed) // 2)

    def fit(self, rows: Matrix, k: int) -> Matrix:
        """The centroids of the lists."""
        job, settings = self.fitter.job, replace(self.request.settings, k=k)
        sample, steps = plan_fit(settings, *rows.shape)
        total = rows_of(settings, sample.size, steps, seeded=True)
        with job.reporter.progress("Dividing into lists", total, "frames") as advance:
            result = fit_centroids(
                job.backend, lambda sample: Rows([rows], sample), rows.shape, settings, advance=advance
            )
        return _used(result)

    def assign(self, rows: Matrix, centroids: Matrix) -> Labels:
        """Each row's list."""
        job, labels = self.fitter.job, np.empty(len(rows), np.int32)
        labeller, size = job.backend.labeller(centroids), rows_at_once(len(centroids), rows.shape[1], job)
        with job.reporter.progress("Filling the lists", len(rows), "frames") as advance:
            for start in range(0, len(rows), size):
                labels[start : start + size] = found = labeller(rows[start : start + size])
                advance(len(found))
        return labels


def _used(result: FitResult) -> Matrix:
    return np.delete(result.centroids, result.unused, axis=0)
