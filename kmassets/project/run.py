"""One pass over a project's graph. It lists and checks each input once, so all steps see one state of the corpus."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

from kmassets.analysis.checks import Checked
from kmassets.core import objects
from kmassets.core.errors import BadFilesError, KmassetsError, SeveralErrors
from kmassets.core.wording import count, named
from kmassets.execution.executor import Executor
from kmassets.project import graph
from kmassets.project.graph import Need, Step
from kmassets.project.project import Project
from kmassets.project.reasons import worded
from kmassets.project.recluster import Reclustering
from kmassets.project.steps import At, reclustering
from kmassets.stages.work import Result, Work

R = TypeVar("R", bound=Result)
Ranks = Mapping[str, Sequence[int]]
"""Some ranks of some splits."""
_Place = tuple[Step[Result], str, tuple[int, ...] | None]


class OutOfDateError(KmassetsError):
    """A step's result was asked for, and is missing or out of date."""

    def __init__(self, asset: str, name: str, reason: str) -> None:
        super().__init__(asset, name, reason)
        self.asset, self.name, self.reason = asset, name, reason

    def __str__(self) -> str:
        which = f" ({self.name})" if self.name else ""
        return f"{self.asset}{which} is missing or out of date: {self.reason}. Materialize it, or use `kmassets run`."


class Run:
    """Plans and makes a project's steps. Each is handed the results that it needs, and none is made unasked.

    :param alone: whether it does a few ranks on their own. Its cost then follows their size, not the corpus's.
    :param fresh: whether the codebook is to be fitted from scratch.
    """

    def __init__(self, project: Project, *, alone: bool = False, fresh: bool = False) -> None:
        objects.forget()
        self.project, self._alone, self._fresh = project, alone, fresh
        self._works: dict[_Place, Work[Result] | None] = {}
        self._results: dict[_Place, Result | None] = {}
        self._needs: dict[_Place, list[object]] = {}
        self.checked: list[Checked] = []
        """The verdicts that the report is to show."""
        self.reasons: dict[Path, str] = {}
        """Why it has set about each task, by the task's folder and name."""

    def find(self, step: Step[R], split: str = "train", ranks: Sequence[int] | None = None) -> R | None:
        """The step's result, or None if the split has none. Raises ``OutOfDateError`` if it is still to be made."""
        place = self._place(step, split, ranks)
        if place not in self._results:
            work = self._work(place)
            for path, reason in self._pending(place):
                raise OutOfDateError(step.asset, _name(step, path), reason)
            self._results[place] = work.result() if work else None
        return cast("R | None", self._results[place])

    def result(self, step: Step[R], split: str = "train", ranks: Sequence[int] | None = None) -> R:
        """Like ``find``, for a step that is known to have a result for this split."""
        return cast("R", self.find(step, split, ranks))

    def results(self, step: Step[R], ranks: Ranks | None = None) -> dict[str, R]:
        """Find the step's result for each split that has one."""
        found = {split: self.find(step, split, own) for split, own in self._parts(step, ranks)}
        return {split: result for split, result in found.items() if result is not None}

    def make(self, steps: Iterable[Step[Result]], executor: Executor, ranks: Ranks | None = None) -> None:
        """Do what these steps have pending. A failure stops only what needs its result, and is raised at the end."""
        failures: list[KmassetsError] = []
        for step in steps:
            for split, own in self._parts(step, ranks):
                try:
                    self._make(self._place(step, split, own), executor)
                except KmassetsError as error:
                    failures.append(error)
                    if step.scope == "rank":
                        self._make_others(self._place(step, split, own), error, executor)
        SeveralErrors.raise_any([error for error in failures if not isinstance(error, OutOfDateError)] or failures[:1])

    def pending(self) -> list[str]:
        """A line for each thing that a run would do, and why. Empty if the project is up to date."""
        lines: dict[str, None] = {}
        busy: set[Step[Result]] = set()
        for step in graph.steps_of(self.project):
            if waiting := [need for need in graph.needs_of(step, self.project) if need in busy]:
                if not any(other.asset == step.asset for other in busy):
                    assets = list(dict.fromkeys(need.asset for need in waiting))
                    verb = "turns" if len(assets) == 1 else "turn"
                    lines[f"{step.asset}: redone as far as {' and '.join(assets)} {verb} out to change"] = None
                busy.add(step)
                continue
            reasons: dict[str, dict[str, None]] = {}
            for split, _ in self._parts(step, None):
                for path, reason in self._pending(self._place(step, split, None)):
                    reasons.setdefault(reason, {})[_name(step, path) or path.parent.name] = None
                    busy.add(step)
            lines |= dict.fromkeys(f"{step.asset}: {named([*names])}, because {why}" for why, names in reasons.items())
        return list(lines)

    def ask_for_fresh_fit(self) -> None:
        """Have the codebook fitted from scratch, in a run that is already under way."""
        if not self._fresh:
            self._fresh = True
            self._forget(graph.CHOICE, keeping=None)

    def reclustering(self) -> Reclustering:
        """Prepare a fit that is no step of the graph: a candidate, or going back to an earlier codebook."""
        at, needed = self._arguments((graph.CHOICE, "train", None))
        return reclustering(at, *needed)  # type: ignore[arg-type]

    def _make_others(self, place: _Place, error: KmassetsError, executor: Executor) -> None:
        """Make the good ranks after a failure, since a stage refuses all of them for one bad or missing input."""
        step, split, asked = place
        ranks = asked or range(self.project.nshards[split])
        with suppress(KmassetsError):  # The first error is the one to tell.
            if isinstance(error, BadFilesError):
                bad, corpus = {own.utterance for own in error.problems}, self.result(graph.CORPUS, split).corpus
                others = [r for r in ranks if bad.isdisjoint(own.id for own in corpus.shard(r).utterances or ())]
            elif isinstance(error, OutOfDateError) and error.asset == graph.FEATURES.asset:
                others = [r for r in ranks if not any(self._pending(self._place(graph.FEATURES, split, [r])))]
            else:
                return
            if 0 < len(others) < len(ranks):
                lost = count(len(ranks) - len(others), "rank")
                executor.reporter.note(f"{step.asset}: {lost} of {split} cannot be made. The others are made first.")
                self._make(self._place(step, split, others), executor)

    def _pending(self, place: _Place) -> Iterator[tuple[Path, str]]:
        if not (work := self._work(place)):
            return
        stale = [(task, reason) for task in work.tasks if (reason := task.why_stale())]
        for task, reason in stale:
            yield task.folder / task.name, worded(place[0], task, reason, self._needs[place])
        if not stale and place[0].scope == "rank" and not self.project.settings.features.skip_bad:
            for problem in work.result().skipped[:1]:
                yield work.tasks[0].folder / place[1], f"{problem.place} was skipped, and skip_bad is now off"

    def _parts(self, step: Step[Result], ranks: Ranks | None) -> Iterator[tuple[str, Sequence[int] | None]]:
        for split in ["train"] if step.scope == "project" else ranks or self.project.nshards:
            yield split, ranks and ranks.get(split)  # type: ignore[misc]

    def _place(self, step: Step[Result], split: str, ranks: Sequence[int] | None) -> _Place:
        is_part = step.scope == "rank" and ranks is not None and len(ranks) < self.project.nshards[split]
        return step, "train" if step.scope == "project" else split, tuple(ranks or ()) if is_part else None

    def _work(self, place: _Place) -> Work[Result] | None:
        if place not in self._works:
            at, needed = self._arguments(place)
            self._works[place] = place[0].plan(at, *needed)
            self._needs[place] = needed
        return self._works[place]

    def _arguments(self, place: _Place) -> tuple[At, list[object]]:
        step, split, ranks = place
        at = At(self.project, split, ranks, self._alone, self._fresh, self.checked)
        return at, [self._needed(need, at) if need.when(self.project) else None for need in step.needs]

    def _needed(self, need: Need, at: At) -> object:
        if self._alone and need.step.published:
            kind = self.result(graph.FEATURES, at.split, at.ranks).corpus.shard((at.ranks or [0])[0]).kind
            if (found := need.step.published(self.project, kind)) is None:
                raise OutOfDateError(need.step.asset, "", "it has not been made with these settings")
            return found
        if need.of == "every":
            return self.results(need.step)
        if need.of == "fitted":
            return {split: self.result(need.step, split) for split in self.project.settings.codebook.splits}
        return self.find(need.step, at.split, at.ranks) if need.of == "own" else self.find(need.step)

    def _make(self, place: _Place, executor: Executor) -> None:
        if work := self._work(place):
            if reasons := dict(self._pending(place)):
                self.reasons |= reasons
                self._forget(place[0], keeping=place)
            self._results.setdefault(place, work.run(executor))

    def _forget(self, step: Step[Result], keeping: _Place | None) -> None:
        """Drop the plans that were made from a result that is about to change."""
        for known in self._works, self._results:
            for place in list(known):
                is_twin = place[0] is step and (keeping is None or place[1] == keeping[1]) and place != keeping
                if is_twin or (keeping is None and step in graph.upstream(place[0], self.project)):
                    del known[place]


def _name(step: Step[Result], task: Path) -> str:
    """Name a task as its user knows it. The choice of a codebook has no such file, and a label set no name yet."""
    if step is graph.LABEL_SET:
        return "label_sets"
    return "" if step is graph.CHOICE else f"{task.parent.name}/{task.name}"
