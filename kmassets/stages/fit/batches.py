"""Keeps every core busy on speakers of any size: a large one gets all threads, and small ones a process each."""

import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from kmassets.core.arrays import Matrix
from kmassets.core.errors import KmassetsError, Problem
from kmassets.core.kmeans.fit import FitResult, fit_centroids
from kmassets.core.kmeans.plan import FitSettings, plan_fit
from kmassets.core.rows import Batch, Rows
from kmassets.corpus.sampling import choose_fraction
from kmassets.corpus.shards.base import Shard, frames_in, skipped_in
from kmassets.execution.executor import Executor
from kmassets.execution.parallel import in_order
from kmassets.execution.progress import Advance, Reporter
from kmassets.stages.fit.fitter import Fitter
from kmassets.stages.fit.request import FitRequest, fit_bytes
from kmassets.stages.fit.sample import fit_sample
from kmassets.stages.normalise import Normaliser

# Rough costs. They choose only where a fit runs, never its result.
_MULTIPLICATIONS_A_SECOND = 3e11
_STEP_SECONDS = 4e-4
_GROUP_CENTROIDS = 400  # What a row of a sweep costs.
_WORTH_PROCESSES_SECONDS = 3
_PROCESS_BYTES = 200 * 2**20
_MOST_SENT_BYTES = 2**28


class SpeakerFit(NamedTuple):
    """One speaker's result."""

    result: FitResult
    frames: int
    skipped: list[Problem]


Outcome = SpeakerFit | KmassetsError | None
"""A speaker's fit, or why it failed. None for a speaker without frames."""


def fit_speakers(
    speakers: Mapping[str, list[Shard]], request: FitRequest, fitter: Fitter
) -> Iterator[tuple[str, Outcome]]:
    """Fit surveyed speakers, in any order. Audio is extracted a speaker at a time."""
    executor, reporter = fitter.executor, fitter.executor.reporter
    small, processes = _worth_processes(speakers, request, fitter)
    with reporter.progress("Fitting speakers", len(speakers), "speakers") as advance:

        def fit(name: str) -> tuple[str, Outcome]:
            work = partial(_fit_one, name, request, fitter.normaliser)
            try:
                return name, executor.call(work, speakers[name], fitter.scratch, lambda _amount: None)
            except KmassetsError as error:
                return name, error

        quick = {name: speakers[name] for name in small}
        executor.reporter = Reporter(lambda _text: None)  # A bar for each of a thousand would only flicker.
        try:
            for outcome in _in_processes(quick, request, fitter, processes) if processes else map(fit, quick):
                yield outcome
                advance(1)
        finally:
            executor.reporter = reporter
        for outcome in in_order(fit, [name for name in speakers if name not in small], executor.width):
            yield outcome
            advance(1)


def _fit_one(
    name: str,
    request: FitRequest,
    normaliser: Normaliser,
    shards: list[Shard],
    executor: Executor,
    scratch: Path,
    _advance: Advance,
) -> SpeakerFit | None:
    fitter = Fitter(executor, scratch, normaliser, f"Fitting {name}")
    with _prepared(shards, request, fitter) as (stored, own, frames):
        result = fitter.fit(stored, own, population=frames) if frames else None
        return result and SpeakerFit(result, frames, skipped_in(stored))


@contextmanager
def _prepared(
    shards: list[Shard], request: FitRequest, fitter: Fitter
) -> Iterator[tuple[list[Shard], FitRequest, int]]:
    """The speaker's stored frames, the request with a k that they can fill, and the speaker's frame count."""
    shards = choose_fraction(shards, request.percent, request.settings.seed)
    for shard in shards:
        shard.skipped = []  # The survey's findings are reported once, not for each speaker.
    folder = fitter.scratch / f"sample-{uuid.uuid4().hex}"
    try:
        stored, frames = fit_sample(shards, request, folder, fitter.executor)
        k = max(1, min(request.settings.k, frames_in(stored)))
        yield stored, replace(request, settings=replace(request.settings, k=k)), frames
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _worth_processes(speakers: Mapping[str, list[Shard]], request: FitRequest, fitter: Fitter) -> tuple[set[str], int]:
    """The small speakers, and how many processes to start for them. Small steps leave threads waiting on Python."""
    executor = fitter.executor
    if len(speakers) < 2 or executor.processes == 1 or request.engine != "native":
        return set(), 0
    first = next(iter(speakers.values()))[0]
    dim = max(shard.shape[1] for shards in speakers.values() for shard in shards)
    dim = dim or (executor.front_end(first.kind).dim if first.kind.front_end else 1)
    frames = {name: max(1, frames_in(shards)) for name, shards in speakers.items()}
    cost = cache(partial(_seconds, request.settings, dim=dim))
    seconds = {name: cost(count) for name, count in frames.items()}
    share = sum(seconds.values()) / executor.processes / 2
    small = {name for name in speakers if seconds[name] <= share and 4 * frames[name] * dim <= _MOST_SENT_BYTES}
    if sum(seconds[name] for name in small) < _WORTH_PROCESSES_SECONDS:
        return small, 0
    most = max(frames[name] for name in small)
    each = _PROCESS_BYTES + fit_bytes(min(request.settings.k, most), dim, 1) + 6 * 4 * most * dim
    processes = min(executor.processes, executor.compute.memory // each)
    return small, processes if processes > 1 else 0


def _seconds(settings: FitSettings, frames: int, dim: int) -> float:
    k = min(settings.k, frames)
    steps = plan_fit(replace(settings, k=k), frames, dim, by_groups=True).steps
    pairs = sum(step.rows * (step.sweeps * min(k, _GROUP_CENTROIDS) or k) for step in steps)
    return settings.restarts * (pairs * dim / _MULTIPLICATIONS_A_SECOND + len(steps) * _STEP_SECONDS)


def _in_processes(
    speakers: Mapping[str, list[Shard]], request: FitRequest, fitter: Fitter, processes: int
) -> Iterator[tuple[str, Outcome]]:
    """Fit small speakers in worker processes. Joblib starts them without forking, and raises if one dies."""
    if not speakers:
        return
    from joblib import Parallel, delayed
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    unsent: list[tuple[str, Outcome]] = []

    def call(name: str, shards: list[Shard]) -> object:
        with _prepared(shards, request, fitter) as (stored, own, frames):
            if not frames:
                return None
            source = fitter.frames(stored)
            rows = source.copy(Batch(source.shape[0], source.shape[0]), 4 * _MOST_SENT_BYTES)
            return delayed(_fit_alone)(name, rows, own.settings, frames, skipped_in(stored))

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
    name: str, rows: Matrix, settings: FitSettings, frames: int, skipped: list[Problem]
) -> tuple[str, SpeakerFit]:
    from kmassets.backends.cpu.backend import CpuBackend

    result = fit_centroids(CpuBackend(1), lambda sample: Rows([rows], sample), rows.shape, settings, population=frames)
    return name, SpeakerFit(result, frames, skipped)
