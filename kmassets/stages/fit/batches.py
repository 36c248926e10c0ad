"""Keeps every core busy on speakers of any size: a large one gets all threads, and small ones a process each."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kmassets.core.arrays import Matrix
from kmassets.core.errors import KmassetsError
from kmassets.core.kmeans.fit import FitResult, fit_centroids
from kmassets.core.kmeans.plan import FitSettings, plan_fit
from kmassets.core.rows import Batch, Rows
from kmassets.stages.fit.model import Fitter
from kmassets.stages.fit.request import FitRequest, fit_bytes
from kmassets.stages.job import Job, Reporter, problem_facts
from kmassets.stages.normalise import Normaliser
from kmassets.stages.parallel import in_order
from kmassets.stages.sampling import choose_fraction, extract_sample
from kmassets.stages.shards.base import Shard
from kmassets.stages.shards.survey import skipped_in

# Rough costs. They choose only where a fit runs, never its result.
_MULTIPLICATIONS_A_SECOND = 3e11
_STEP_SECONDS = 4e-4
_WORTH_PROCESSES_SECONDS = 3
_PROCESS_BYTES = 200 * 2**20
_MOST_SENT_BYTES = 2**28


class SpeakerFit(NamedTuple):
    """One speaker's result."""

    result: FitResult
    frames: int
    skipped: list[tuple[str, str, str]]


Outcome = SpeakerFit | KmassetsError | None
"""None for a speaker without frames."""


def fit_speakers(
    speakers: Mapping[str, list[Shard]], request: FitRequest, fitter: Fitter, folder: Path
) -> Iterator[tuple[str, Outcome]]:
    """Fit surveyed speakers, in any order. Audio is extracted to ``folder``, a speaker at a time."""
    job, reporter = fitter.job, fitter.job.reporter
    small, processes = _worth_processes(speakers, request, fitter)
    with reporter.progress("Fitting speakers", len(speakers), "speakers") as advance:
        if small:
            job.reporter = Reporter(lambda _text: None)  # A bar for each of a thousand speakers would only flicker.
        try:
            for outcome in _in_processes({name: speakers[name] for name in small}, request, fitter, folder, processes):
                yield outcome
                advance(1)
        finally:
            job.reporter = reporter
        rest = [name for name in speakers if name not in small]

        def fit(name: str) -> tuple[str, Outcome]:
            return name, _fit_one(speakers[name], request, replace(fitter, title=f"Fitting {name}"), folder)

        for outcome in in_order(fit, rest, job.width):
            yield outcome
            advance(1)


def _fit_one(shards: list[Shard], request: FitRequest, fitter: Fitter, folder: Path) -> Outcome:
    try:
        if fitter.job.nodes:
            return fitter.job.nodes.call(partial(_fit_on_node, request, fitter.normaliser), shards)
        stored, own, frames = _prepare(shards, request, fitter, folder)
        result = fitter.fit(stored, own, population=frames) if frames else None
        return result and SpeakerFit(result, frames, problem_facts(skipped_in(stored)))
    except KmassetsError as error:
        return error


def _fit_on_node(request: FitRequest, normaliser: Normaliser, shards: list[Shard], job: Job, scratch: Path) -> Outcome:
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
        return _fit_one(shards, request, Fitter(job, scratch, normaliser), Path(folder))


def _prepare(
    shards: list[Shard], request: FitRequest, fitter: Fitter, folder: Path
) -> tuple[list[Shard], FitRequest, int]:
    """The speaker's stored frames, the request with a k that they can fill, and the speaker's frame count."""
    shards = choose_fraction(shards, request.percent, request.settings.seed)
    for shard in shards:
        shard.skipped = []  # The survey's findings are reported once, not for each speaker.
    shutil.rmtree(folder / "sample", ignore_errors=True)
    stored, frames = extract_sample(shards, request, folder / "sample", fitter.job)
    k = max(1, min(request.settings.k, sum(shard.shape[0] for shard in stored)))
    return stored, replace(request, settings=replace(request.settings, k=k)), frames


def _worth_processes(speakers: Mapping[str, list[Shard]], request: FitRequest, fitter: Fitter) -> tuple[set[str], int]:
    """The speakers to fit in processes, and how many to start. Small steps leave threads waiting on Python."""
    job = fitter.job
    if (
        len(speakers) < 2
        or job.nodes
        or job.compute.threads == 1
        or request.engine != "native"
        or job.devices != ["cpu"]
    ):
        return set(), 0
    first = next(iter(speakers.values()))[0]
    dim = max(shard.shape[1] for shards in speakers.values() for shard in shards)
    dim = dim or (job.front_end(first.kind).dim if first.kind.front_end else 1)
    frames = {name: max(1, sum(shard.shape[0] for shard in shards)) for name, shards in speakers.items()}
    seconds = {name: _seconds(request.settings, count, dim) for name, count in frames.items()}
    share = sum(seconds.values()) / job.compute.threads / 2
    small = {name for name in speakers if seconds[name] <= share and 4 * frames[name] * dim <= _MOST_SENT_BYTES}
    if sum(seconds[name] for name in small) < _WORTH_PROCESSES_SECONDS:
        return set(), 0
    most = max(frames[name] for name in small)
    each = _PROCESS_BYTES + fit_bytes(min(request.settings.k, most), dim, 1) + 6 * 4 * most * dim
    processes = min(job.compute.threads, job.compute.memory // each)
    return (small, processes) if processes > 1 else (set(), 0)


def _seconds(settings: FitSettings, frames: int, dim: int) -> float:
    k = min(settings.k, frames)
    steps = plan_fit(replace(settings, k=k), frames, dim).steps
    return settings.restarts * sum(step.rows * k * dim / _MULTIPLICATIONS_A_SECOND + _STEP_SECONDS for step in steps)


def _in_processes(
    speakers: Mapping[str, list[Shard]], request: FitRequest, fitter: Fitter, folder: Path, processes: int
) -> Iterator[tuple[str, Outcome]]:
    """Joblib starts fresh interpreters rather than forking, and raises if one dies."""
    if not speakers:
        return
    from joblib import Parallel, delayed
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    unsent: list[tuple[str, Outcome]] = []

    def call(name: str, shards: list[Shard]) -> object:
        """The sample is unmapped on return, so that Windows lets the next speaker's replace it."""
        stored, own, frames = _prepare(shards, request, fitter, folder)
        if not frames:
            return None
        source = fitter.frames(stored)
        rows = source.copy(Batch(source.shape[0], source.shape[0]), 4 * _MOST_SENT_BYTES)
        return delayed(_fit_alone)(name, rows, own.settings, frames, problem_facts(skipped_in(stored)))

    def calls() -> Iterator[object]:
        for name, shards in speakers.items():
            try:
                if prepared := call(name, shards):
                    yield prepared
                else:
                    unsent.append((name, None))
            except KmassetsError as error:
                unsent.append((name, error))

    try:
        yield from Parallel(processes, batch_size=1, max_nbytes=None, return_as="generator_unordered")(calls())
    except TerminatedWorkerError:
        message = "A process that was fitting speakers died, perhaps for lack of memory. Run again with fewer threads"
        raise KmassetsError(f"{message}: finished speakers are kept.") from None
    yield from unsent


def _fit_alone(
    name: str, rows: Matrix, settings: FitSettings, frames: int, skipped: list[tuple[str, str, str]]
) -> tuple[str, SpeakerFit]:
    from kmassets.backends.cpu.backend import CpuBackend

    result = fit_centroids(CpuBackend(1), lambda sample: Rows([rows], sample), rows.shape, settings, population=frames)
    return name, SpeakerFit(result, frames, skipped)
