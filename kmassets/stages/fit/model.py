"""One fit: from surveyed shards to a model that says how it was made."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kmassets.core.arrays import Float64s, Matrix
from kmassets.core.backend import Dataset
from kmassets.core.errors import InputError
from kmassets.core.exact import distances_to_labels
from kmassets.core.kmeans.fit import FitResult, fit_centroids
from kmassets.core.kmeans.meter import rows_of
from kmassets.core.kmeans.plan import plan_fit
from kmassets.core.model import FrameKind, Model
from kmassets.core.rows import Batch, Rows
from kmassets.stages.fit.checkpoint import Checkpoint
from kmassets.stages.fit.frames import FitFrames
from kmassets.stages.fit.request import FitRequest, fit_bytes
from kmassets.stages.job import Job
from kmassets.stages.normalise import Normaliser
from kmassets.stages.shards.base import Shard

_MOST_MEASURED_ROWS = 2**16


@dataclass(frozen=True)
class Fitter:
    """What stays the same between the fits of one stage."""

    job: Job
    scratch: Path
    normaliser: Normaliser = field(default_factory=Normaliser)
    title: str = "Fitting"
    """What its progress is shown under."""

    def fit(
        self,
        shards: Sequence[Shard],
        request: FitRequest,
        *,
        population: int | None = None,
        start: Matrix | None = None,
        weights: Float64s | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> FitResult:
        """Fit all frames of stored shards, which may be a sample of ``population`` frames."""
        frames, job, settings = self.frames(shards, weights), self.job, request.settings
        count, dim = frames.shape
        if request.engine != "native":
            if weights is not None:
                raise InputError(f"engine {request.engine}", "it takes no weights here", "Use the native engine")
            return self._fit_with_library(frames.copy(Batch(count, count), job.compute.memory), request, start)
        needed = fit_bytes(settings.k, dim, job.compute.threads, frames.itemsize)
        job.compute.require(needed, f"Fitting {settings.k:,} centroids of {dim:,} columns")

        def gather(sample: Batch) -> Rows | Dataset:
            if not all(shard.witness_file for shard in shards if shard.size) or not job.nodes:
                return frames.gather(sample, (job.compute.memory - needed) * 3 // 4)
            from kmassets.stages.cluster.rows import spread_sample

            return spread_sample(job.nodes, shards, sample, settings.k, self.normaliser, weights)

        progress = checkpoint.load() if checkpoint else None
        sample, steps = plan_fit(settings, max(count, settings.k), dim, population)
        each = rows_of(settings, sample.size, steps, seeded=start is None)
        left = each * settings.restarts
        if progress:
            taken = len(progress.state.history) if progress.state else 0
            job.reporter.note(f"Resuming after step {taken} of {len(steps)}.")
            # The bar holds only what is left, or work done before would pass for speed in its time left.
            left -= each * progress.restart + rows_of(settings, sample.size, steps[:taken], seeded=start is None)
        with job.reporter.progress(self.title, left, "frames") as advance, frames.naming_bad_rows():
            return fit_centroids(
                job.backend,
                gather,
                frames.shape,
                settings,
                start=start,
                population=population,
                progress=progress,
                on_step=lambda progress, _record: checkpoint.offer(progress) if checkpoint else None,
                advance=advance,
            )

    def frames(self, shards: Sequence[Shard], weights: Float64s | None = None) -> FitFrames:
        """The shards as normalised rows."""
        return FitFrames(shards, self.normaliser, self.job, self.scratch, weights)

    def model(self, result: FitResult, request: FitRequest, kind: FrameKind, frames: int) -> Model:
        """The fit's centroids, with what a user should know of them."""
        facts = {
            "settings": request.facts(),
            "frames": frames,
            "sampled_frames": result.sampled,
            "unused": len(result.unused),
            "steps": [list(record) for record in result.history],
        }
        return Model(result.centroids, kind, self.normaliser.apply, self.normaliser.moments, facts)

    def sample(self, shards: Sequence[Shard]) -> Matrix:
        """A bounded number of normalised frames from all over stored shards, to judge codebooks by."""
        frames = self.frames(shards)
        count, dim = frames.shape
        size = min(count, _MOST_MEASURED_ROWS, max(1024, self.job.compute.memory // (32 * dim)))
        return frames.copy(Batch(count, size), self.job.compute.memory // 4)

    def inertia(self, rows: Matrix, centroids: Matrix) -> float:
        """The mean squared distance of some rows to their nearest centroids."""
        return float(distances_to_labels(rows, centroids, self.job.backend.labeller(centroids)(rows)).mean())

    def _fit_with_library(self, rows: Matrix, request: FitRequest, start: Matrix | None) -> FitResult:
        from kmassets.backends.engines import fit_with_library

        engine, job = request.engine, self.job
        assert engine != "native"  # noqa: S101
        centroids = fit_with_library(
            engine,
            rows,
            request.settings,
            threads=job.compute.threads,
            devices=job.devices,
            start=start,
            options=request.engine_options,
        )
        return FitResult(centroids, np.empty(0, np.int64), len(rows), [])
