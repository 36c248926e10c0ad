"""One fit: from surveyed shards to a codebook that says how it was made."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from kmassets.core.arrays import Float64s, Matrix
from kmassets.core.backend import Dataset
from kmassets.core.codebook import Codebook, FrameKind
from kmassets.core.errors import InputError
from kmassets.core.kmeans.fit import FitResult, fit_centroids, may_group
from kmassets.core.kmeans.meter import rows_of
from kmassets.core.kmeans.plan import plan_fit
from kmassets.core.quantiser import Quantiser
from kmassets.core.rows import Batch, Rows
from kmassets.corpus.shards.base import Shard
from kmassets.execution.executor import Executor, Naming, Share
from kmassets.stages.fit.frames import FitFrames, StreamView
from kmassets.stages.fit.request import FitRequest
from kmassets.stages.fit.saved_progress import SavedProgress
from kmassets.stages.normalise import Normaliser

_MOST_MEASURED_ROWS = 2**16


@dataclass(frozen=True)
class Fitter:
    """Runs fits. It holds what stays the same between the fits of one stage."""

    executor: Executor
    scratch: Path
    normaliser: Normaliser = field(default_factory=Normaliser)
    title: str = "Fitting"
    """What its progress is shown under."""
    view: StreamView = field(default_factory=StreamView)

    def fit(
        self,
        shards: Sequence[Shard],
        request: FitRequest,
        *,
        population: int | None = None,
        start: Matrix | None = None,
        weights: Float64s | None = None,
        saved: SavedProgress | None = None,
    ) -> FitResult:
        """Fit all frames of stored shards, which may be a sample of ``population`` frames."""
        frames, executor, settings = self.frames(shards, weights), self.executor, request.settings
        count, dim = frames.shape
        if request.engine != "native":
            if weights is not None:
                raise InputError(f"engine {request.engine}", "it takes no weights here", "Use the native engine")
            return self._fit_with_library(frames.copy(Batch(count, count), executor.compute.memory), request, start)
        frames.room(settings.k)
        naming = ExitStack()

        def gather(sample: Batch) -> Rows | Dataset:
            own = partial(_gather, settings.k, self.normaliser, self.view, weights)
            rows, naming_bad_rows = executor.sample(own, shards, self.scratch, sample)
            naming.enter_context(naming_bad_rows())
            return rows

        progress = saved.load() if saved else None
        by_groups = may_group(executor.backend, started=start is not None, weighted=weights is not None)
        sample, steps = plan_fit(settings, max(count, settings.k), dim, population, by_groups=by_groups)
        each = rows_of(settings, sample.size, steps, seeded=start is None)
        left = each * settings.restarts
        if progress:
            taken = len(progress.state.history) if progress.state else 0
            executor.reporter.note(f"Resuming after step {taken} of {len(steps)}.")
            # The bar holds only what is left, or work done before would pass for speed in its time left.
            left -= each * progress.restart + rows_of(settings, sample.size, steps[:taken], seeded=start is None)
        with executor.reporter.progress(self.title, left, "frames read") as advance, naming:
            return fit_centroids(
                executor.backend,
                gather,
                frames.shape,
                settings,
                start=start,
                population=population,
                progress=progress,
                on_step=lambda progress, _record: saved.offer(progress) if saved else None,
                advance=advance,
                weighted=weights is not None,
            )

    def frames(self, shards: Sequence[Shard], weights: Float64s | None = None) -> FitFrames:
        """The shards as normalised rows."""
        return FitFrames(shards, self.normaliser, self.executor, self.scratch, weights, self.view)

    def codebook(self, result: FitResult, request: FitRequest, kind: FrameKind, frames: int) -> Codebook:
        """The fit's centroids, with what a user should know of them."""
        facts = {
            "settings": request.recorded(),
            "frames": frames,
            "sampled_frames": result.sampled,
            "unused": len(result.unused),
            "steps": [list(record) for record in result.history],
        }
        return Codebook(result.centroids, kind, self.normaliser.apply, self.normaliser.moments, facts)

    def sample(self, shards: Sequence[Shard]) -> Matrix:
        """A bounded number of normalised frames from all over stored shards, to judge codebooks by."""
        frames = self.frames(shards)
        count, dim = frames.shape
        size = min(count, _MOST_MEASURED_ROWS, max(1024, self.executor.compute.memory // (32 * dim)))
        return frames.copy(Batch(count, size), self.executor.compute.memory // 4)

    def inertia(self, rows: Matrix, codebook: Codebook) -> float:
        """The mean squared distance of some rows to what their labels stand for."""
        return float(Quantiser(codebook, self.executor.backend.labeller).measure(rows)[1].mean())

    def _fit_with_library(self, rows: Matrix, request: FitRequest, start: Matrix | None) -> FitResult:
        from kmassets.backends.engines import fit_with_library

        engine, executor = request.engine, self.executor
        assert engine != "native"  # noqa: S101
        centroids = fit_with_library(
            engine,
            rows,
            request.settings,
            threads=executor.compute.threads,
            devices=executor.devices,
            start=start,
            options=request.engine_options,
        )
        return FitResult(centroids, np.empty(0, np.int64), len(rows), [])


def _gather(
    k: int,
    normaliser: Normaliser,
    view: StreamView,
    weights: Float64s | None,
    shards: list[Shard],
    executor: Executor,
    scratch: Path,
    share: Share,
) -> tuple[Rows, Naming]:
    frames = FitFrames(shards, normaliser, executor, scratch, None if weights is None else weights[share.rows], view)
    return frames.gather(share.sample, int(frames.room(k) * share.portion * 3 / 4)), frames.naming_bad_rows
