"""Fits that never give a trained model different units without a reason. docs/operations.md has the rules."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from kmassets.core.codebook import Codebook, FrameKind, Normalisation
from kmassets.core.errors import InputError
from kmassets.core.exact import squared_distances
from kmassets.core.quantiser import Quantiser
from kmassets.corpus.balance import joined
from kmassets.corpus.corpus import Corpus
from kmassets.corpus.first_release import released_frames_id
from kmassets.corpus.sampling import hold_out
from kmassets.corpus.shards.base import frames_in
from kmassets.corpus.tasks import reading, same_frames
from kmassets.execution.executor import Executor
from kmassets.formats.codebooks import CODEBOOK_FORMATS
from kmassets.project.choice import Choice, ChoiceFacts
from kmassets.project.project import Project
from kmassets.stages.codebooks import CodebookFacts
from kmassets.stages.features import Features
from kmassets.stages.fit.fitter import Fitter
from kmassets.stages.fit.request import FitRequest
from kmassets.stages.fit.sample import Training, training_shards
from kmassets.stages.fit.saved_progress import SavedProgress, resumable, using
from kmassets.stages.fit.streams import fit_streams
from kmassets.stages.normalise import Normaliser
from kmassets.stages.work import Work, work_of
from kmassets.store.receipt import VERSION, Receipt
from kmassets.store.settings import Settings
from kmassets.store.stamps import Digests, digest_of
from kmassets.store.task import Draft, Task

CHOICE = "choice"
"""The name of the receipt that says which codebook is current."""


def suits(facts: CodebookFacts, request: FitRequest, apply: Normalisation, kind: FrameKind) -> bool:
    """Whether a codebook was fitted as a project's settings ask, to frames of this kind."""
    same = same_frames(replace(facts.kind, rate=None), replace(kind, rate=None))
    return same and facts.apply == apply and not request.as_settings().change_since(facts.fit.settings)


@contextmanager
def training_sample(project: Project, train: Corpus, request: FitRequest, executor: Executor) -> Iterator[Training]:
    """Give the shards to fit. A sample of unstored audio is extracted once, for the statistics and the fit."""
    with using(project.sample_folder) if train.is_audio else nullcontext():
        yield training_shards(train, request, project.sample_folder, executor)


@dataclass(frozen=True)
class Reclustering:
    """Fits the global codebook to some splits, and decides whether the result replaces the current one."""

    project: Project
    fitted: Mapping[str, Features]
    normaliser: Normaliser

    @cached_property
    def _corpus(self) -> Corpus:
        return joined({split: features.corpus for split, features in self.fitted.items()})

    def _frames_id(self) -> str:
        first, *others = (features.frames_id() for features in self.fitted.values())
        return digest_of([first, *others]) if others else first

    def choose(self, *, fresh: bool = False) -> Work[Choice]:
        """Decide on a codebook. The decision is one atomic write, so a kill cannot lose the current one."""
        history, request = self.project.history, self.project.request()

        def decide(draft: Draft, executor: Executor) -> ChoiceFacts:
            before, corpus = task.last.facts if task.last else None, self._frames_id()
            previous = before.codebook if before else None
            current, named_then = history.find(previous), corpus
            if task.last and task.last.record.version < VERSION:
                named_then = released_frames_id(self._corpus.shards(), task.last.facts.kind, draft.digests)
            if fresh or current is None or not self._suits(current, request):
                codebook, facts = self._fit(task, request, draft, executor)
                facts = replace(facts, previous=current.id if current else previous)
            elif before and named_then == before.corpus:  # Only the sharding or the names of files changed.
                codebook, facts = current, ChoiceFacts.of(current, decision="unchanged", inertia=before.inertia)
            else:
                codebook, facts = self._challenge(current, task, request, draft, executor)
            history.keep(codebook)
            return replace(facts, corpus=corpus)

        task = self._task(history.folder, CHOICE, request)
        task = _forced(task, "a fresh fit was asked for") if fresh else replace(task, recheck=history.loss)
        return self._work(task, decide)

    def go_back(self, codebook: Codebook) -> Work[Choice]:
        """Make an earlier codebook the current one, until the train split changes enough to replace it."""
        history, request = self.project.history, self.project.request()
        if not self._suits(codebook, request):
            remedy = f'To label with it anyway, pin it: use = "{codebook.id}" under [codebook]'
            raise InputError(f"codebook {codebook.id}", "it was not fitted with the project's settings", remedy)

        def restore(_draft: Draft, _executor: Executor) -> ChoiceFacts:
            history.keep(codebook)
            return ChoiceFacts.of(codebook, decision="restored", corpus=self._frames_id())

        task = _forced(self._task(history.folder, CHOICE, request), "going back")
        return work_of(task, restore, Choice.of, on_device=False)

    def candidate(self, request: FitRequest) -> Work[Choice]:
        """Try other settings. The result lies beside the project's codebook, and replaces nothing."""

        def write(draft: Draft, executor: Executor) -> ChoiceFacts:
            codebook, facts = self._fit(task, request, draft, executor)
            CODEBOOK_FORMATS["npz"].write(draft.path(task.name), codebook)
            return replace(facts, decision="candidate")

        name = f"k{request.settings.k}_{request.settings.effort}_seed{request.settings.seed}.npz"
        task = self._task(self.project.history.folder / "candidates", name, request)
        return self._work(task, write)

    def _task(self, folder: Path, name: str, request: FitRequest) -> Task[ChoiceFacts]:
        def refresh(receipt: Receipt[ChoiceFacts], _digests: Digests) -> ChoiceFacts:
            """Bring up to date the name that the first release gave the frames."""
            is_new = receipt.record.version == VERSION
            return receipt.facts if is_new else replace(receipt.facts, corpus=self._frames_id())

        settings = request.as_settings() | Settings.of(apply=self.project.settings.cmvn.apply)
        return reading(Task(folder, name, ChoiceFacts, "a codebook", settings, refresh=refresh), self._corpus)

    def _work(self, task: Task[ChoiceFacts], make: Callable[[Draft, Executor], ChoiceFacts]) -> Work[Choice]:
        return resumable(work_of(task, make, Choice.of, on_device=True), self.project.sample_folder)

    def _suits(self, codebook: Codebook, request: FitRequest) -> bool:
        facts, corpus = CodebookFacts.of(codebook), self._corpus
        same_width = corpus.is_audio or all(features.dim == facts.dim for features in self.fitted.values())
        return same_width and suits(facts, request, self.project.settings.cmvn.apply, corpus.kind)

    def _fit(
        self, task: Task[ChoiceFacts], request: FitRequest, draft: Draft, executor: Executor
    ) -> tuple[Codebook, ChoiceFacts]:
        fitter, saved = (
            Fitter(executor, draft.scratch, self.normaliser),
            SavedProgress(task, executor.checkpoint_seconds),
        )
        with training_sample(self.project, self._corpus, request, executor) as training:
            shards, frames, _ = training
            codebook = training.noted_in(fit_streams(fitter, shards, request, frames, saved))
            inertia = fitter.inertia(fitter.sample(shards), codebook)
        return codebook, ChoiceFacts.of(codebook, decision="fresh", inertia=inertia)

    def _challenge(
        self, current: Codebook, task: Task[ChoiceFacts], request: FitRequest, draft: Draft, executor: Executor
    ) -> tuple[Codebook, ChoiceFacts]:
        """Improve the current codebook on most of the corpus, and compare the two on the rest."""
        # Its centroids mean something only under its own transform.
        fitter = Fitter(executor, draft.scratch, Normaliser(current.moments) if current.moments else self.normaliser)
        saved, margin = (
            SavedProgress(task, executor.checkpoint_seconds, current.id),
            self.project.settings.codebook.margin,
        )
        with training_sample(self.project, self._corpus, request, executor) as training:
            shards, frames, _ = training
            rest, held = hold_out(shards)
            if frames_in(rest) < request.settings.k or not frames_in(held):
                rest = held = shards
            challenger = training.noted_in(fit_streams(fitter, rest, request, frames, saved, start=current))
            judged, everywhere = fitter.sample(held), fitter.sample(shards)
        old, new = (fitter.inertia(judged, each) for each in (current, challenger))
        better = new < old * (1 - margin)
        codebook = challenger if better else current
        before, after = (Quantiser(each, executor.backend.labeller)(everywhere) for each in (current, codebook))
        inertia = fitter.inertia(everywhere, codebook)
        moved = sum(
            float(own.mean()) for own in map(squared_distances, codebook.tables.values(), current.tables.values())
        )
        return codebook, ChoiceFacts.of(
            codebook,
            decision="replaced" if better else "kept",
            previous=current.id,
            inertia=inertia,
            improvement=1 - new / old if old else 0.0,
            margin=margin,
            drift=(moved / inertia) ** 0.5 if inertia else 0.0,
            changed_share=float(np.mean(before != after)),
        )


def _forced(task: Task[ChoiceFacts], reason: str) -> Task[ChoiceFacts]:
    return replace(task, recheck=lambda _receipt: reason)
