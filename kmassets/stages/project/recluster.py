"""Fits that never give a trained model different units without a reason. docs/operations.md has the rules."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kmassets.core.errors import InputError
from kmassets.core.exact import squared_distances
from kmassets.core.model import Model, Normalisation
from kmassets.formats.codebooks import CODEBOOK_FORMATS
from kmassets.stages.codebooks import model_facts
from kmassets.stages.fit.checkpoint import Checkpoint
from kmassets.stages.fit.model import Fitter
from kmassets.stages.fit.overall import HASH_LIMIT, training_shards
from kmassets.stages.fit.request import FitRequest
from kmassets.stages.job import Job
from kmassets.stages.normalise import Normaliser
from kmassets.stages.project.history import History
from kmassets.stages.sampling import hold_out
from kmassets.stages.shards.base import Shard, input_files, input_settings
from kmassets.stages.splits import Split
from kmassets.store.receipt import Facts, Receipt
from kmassets.store.stamps import digest_of
from kmassets.store.task import Draft, Task


@dataclass(frozen=True)
class Reclustering:
    """The train split, and the project's codebooks so far."""

    train: Split
    history: History
    normaliser: Callable[[], Normaliser]
    apply: Normalisation
    sample_folder: Path
    """Where a sample of audio that is not stored waits for the fit."""
    job: Job

    def choose(self, request: FitRequest, margin: float, *, fresh: bool = False) -> Receipt:
        """Decide on a codebook. The decision is one atomic write, so a kill cannot lose the current one."""

        def decide(draft: Draft) -> Facts:
            before = task.last.facts if task.last else {}
            current = self.history.find(before.get("codebook"))
            corpus = self._corpus()
            if fresh or current is None or not self._suits(current, request):
                model, found = self._fit(task, draft, request)
                found["previous"] = current.id if current else before.get("codebook")
            elif corpus == before.get("corpus"):  # Only the sharding or the names of files changed.
                model, found = current, {"decision": "unchanged", "inertia": before.get("inertia")}
            else:
                model, found = self._challenge(current, task, draft, request, margin)
            self.history.keep(model)
            return model_facts(model) | found | {"corpus": corpus}

        task = self._task(self.history.folder, "choice", request)
        return self._finish(task, decide, "a fresh fit was asked for" if fresh else self.history.loss(task))

    def go_back(self, model: Model, request: FitRequest) -> Receipt:
        """Make an earlier codebook the current one, until the train split changes enough to replace it."""
        if not self._suits(model, request):
            remedy = f'To label with it anyway, pin it: use = "{model.id}" under [codebook]'
            raise InputError(f"codebook {model.id}", "it was not fitted with the project's settings", remedy)
        self.history.keep(model)
        facts = model_facts(model) | {"decision": "restored", "corpus": self._corpus()}
        return self.job.ensure(self._task(self.history.folder, "choice", request), lambda _: facts, force="going back")

    def candidate(self, request: FitRequest) -> Receipt:
        """Try other settings. The result lies beside the project's codebook, and replaces nothing."""

        def write(draft: Draft) -> Facts:
            model, found = self._fit(task, draft, request)
            CODEBOOK_FORMATS["npz"].write(draft.path(task.name), model)
            return model_facts(model) | found | {"decision": "candidate"}

        name = f"k{request.settings.k}_{request.settings.effort}_seed{request.settings.seed}.npz"
        task = self._task(self.history.folder / "candidates", name, request)
        return self._finish(task, write, None)

    def _task(self, folder: Path, name: str, request: FitRequest) -> Task:
        shards = self.train.shards()
        settings = request.facts() | {"apply": self.apply} | input_settings(shards)
        return Task(folder, name, settings, input_files(shards), hash_limit=self.job.hash_limit(HASH_LIMIT))

    def _finish(self, task: Task, make: Callable[[Draft], Facts], force: str | None) -> Receipt:
        receipt = self.job.ensure(task, make, force=force)
        if not self.job.only_check:
            for folder in (Checkpoint(task, 0).folder, self.sample_folder):
                shutil.rmtree(folder, ignore_errors=True)
        return receipt

    def _corpus(self) -> str:
        return digest_of([key for shard in self.train.shards() for key in shard.keys()])  # noqa: SIM118

    def _suits(self, model: Model, request: FitRequest) -> bool:
        first = self.train.surveyed(self.job, [0])[0] if not self.train.is_audio else self.train.shards([0])[0]
        width = model.centroids.shape[1]
        same_width = self.train.is_audio or not first.shape[0] or first.shape[1] == width
        same_kind = replace(model.kind, rate=None) == replace(first.kind, rate=None)
        return same_width and same_kind and (model.fit.get("settings"), model.apply) == (request.facts(), self.apply)

    def _fit(self, task: Task, draft: Draft, request: FitRequest) -> tuple[Model, Facts]:
        shards, frames = training_shards(self.train, request, self.sample_folder, self.job)
        fitter = Fitter(self.job, draft.scratch, self.normaliser())
        result = fitter.fit(
            shards, request, population=frames, checkpoint=Checkpoint(task, self.job.checkpoint_seconds)
        )
        inertia = fitter.inertia(fitter.sample(shards), result.centroids)
        return fitter.model(result, request, shards[0].kind, frames), {"decision": "fresh", "inertia": inertia}

    def _challenge(
        self, current: Model, task: Task, draft: Draft, request: FitRequest, margin: float
    ) -> tuple[Model, Facts]:
        """Improve the current codebook on most of the corpus, and compare the two on the rest."""
        shards, frames = training_shards(self.train, request, self.sample_folder, self.job)
        rest, held = hold_out(shards)
        if _frames(rest) < request.settings.k or not _frames(held):
            rest = held = shards
        # Its centroids mean something only under its own transform.
        fitter = Fitter(self.job, draft.scratch, Normaliser(current.moments) if current.moments else self.normaliser())
        checkpoint = Checkpoint(task, self.job.checkpoint_seconds, current.id)
        result = fitter.fit(rest, request, population=frames, start=current.centroids, checkpoint=checkpoint)
        judged, everywhere = fitter.sample(held), fitter.sample(shards)
        old, new = (fitter.inertia(judged, centroids) for centroids in (current.centroids, result.centroids))
        better = new < old * (1 - margin)
        model = fitter.model(result, request, shards[0].kind, frames) if better else current
        before, after = (self.job.backend.labeller(each.centroids)(everywhere) for each in (current, model))
        inertia = fitter.inertia(everywhere, model.centroids)
        moved = float(squared_distances(model.centroids, current.centroids).mean())
        return model, {
            "decision": "replaced" if better else "kept",
            "previous": current.id,
            "inertia": inertia,
            "improvement": 1 - new / old if old else 0.0,
            "margin": margin,
            "drift": (moved / inertia) ** 0.5 if inertia else 0.0,
            "changed_share": float(np.mean(before != after)),
        }


def _frames(shards: list[Shard]) -> int:
    return sum(shard.shape[0] for shard in shards)
