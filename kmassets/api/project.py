"""A project, run and looked after from Python."""

from collections.abc import Iterator
from dataclasses import replace as changed
from datetime import datetime
from pathlib import Path

from kmassets.api.codebook import Codebook
from kmassets.api.options import InputOptions, PathName, front_end_of, input_of
from kmassets.core.errors import InputError
from kmassets.core.files import as_path
from kmassets.execution.executor import Executor
from kmassets.execution.progress import Reporter
from kmassets.project import graph, project
from kmassets.project.checks import make_checked, make_report
from kmassets.project.outcome import Outcome, describe_fits, describe_project
from kmassets.project.run import OutOfDateError, Run
from kmassets.project.scaffold import write_project
from kmassets.stages.codebooks import CodebookFacts, load_codebook
from kmassets.stages.label.sets import label_sets, remove_label_set
from kmassets.stages.work import Result, omissions, written


class Project(project.Project):
    """A folder with a ``kmassets.toml``, whose features, codebook and labels are kept up to date.

    ``kmassets init`` writes the file. ``run`` and ``pending`` read it anew each time, so they follow your edits.

        outcome = km.Project("project").run()
        print(outcome.label_set.path)

    :param place: the folder or the file; by default ``$KMASSETS_CONFIG``, else the current folder's.
    """

    def pending(self) -> list[str]:
        """List what a run would do and why, a line for each thing. The list is empty if the project is up to date."""
        return Run(project.Project(self.file)).pending()

    def run(
        self,
        *,
        rank: int | None = None,
        fit_only: bool = False,
        fresh: bool = False,
        replace: bool = False,
        reporter: Reporter | None = None,
    ) -> Outcome:
        """Make whatever is out of date, check it, and return an ``Outcome`` with the results.

        If a check of the severity error fails, it publishes no label set and raises ``KmassetsError``. Unlike
        ``kmassets run``, it leaves no record in Dagster.

        :param rank: do only this shard of every split: its features, and its labels once there are codebooks.
        :param fit_only: stop after the codebooks, and leave the labels to ranks.
        :param fresh: fit the codebook from scratch. Unit ids then mean something new.
        :param replace: overwrite files that kmassets did not write, and accept the loss of most of a split.
        """
        if rank is not None and (fresh or fit_only):
            raise InputError("rank", "fresh and fit_only go with the whole project", "Leave them out, or the rank")
        now = Project(self.file)
        run = Run(now, alone=rank is not None, fresh=fresh)
        with now.executor(reporter, ranks=rank is not None, replace=replace) as executor:
            if rank is not None:
                return Outcome(run, {}, list(now._run_rank(run, rank, executor)))
            steps = graph.before_labels(now) if fit_only else graph.steps_of(now)
            checks = make_checked(run, steps, executor)
        return Outcome(run, checks, list(describe_fits(run) if fit_only else describe_project(run)))

    def _run_rank(self, run: Run, rank: int, executor: Executor) -> Iterator[str]:
        ranks = {split: [rank] for split, nshard in self.nshards.items() if rank in range(nshard)}
        if not ranks:
            raise InputError(self.file, f"no split has a rank {rank}", "Ranks start at 0; shards sets their number")
        run.make([graph.CORPUS], executor, ranks)
        for step in (step for step in graph.steps_of(self) if step.scope == "rank"):
            try:
                run.make([step], executor, ranks)
            except OutOfDateError:
                yield "No labels yet. When every rank has its features, `kmassets run --fit-only` makes the codebooks."
                return
            for result in run.results(step, ranks).values():
                yield from (*omissions(result.skipped, result.left_out), *written(result.receipts))
        yield "When every rank is done, `kmassets run` merges them."

    @property
    def codebook(self) -> Codebook:
        """The project's current codebook, read from ``out/models``."""
        return Codebook.load(self.history.published)

    def report(self, reporter: Reporter | None = None) -> Result:
        """Write ``out/report.html`` of labels that are up to date."""
        run = Run(self)
        with self.executor(reporter) as executor:
            make_report(run, executor)
        return run.result(graph.REPORT)

    def describe_codebooks(self) -> Iterator[str]:
        """A line for each codebook that it has used, oldest first."""
        current = self.history.find(None)
        for path in self.history.paths():
            codebook, made = load_codebook(path), datetime.fromtimestamp(path.stat().st_mtime).astimezone()
            mark = "*" if current and current.id == codebook.id else " "
            yield f"{mark} {made:%Y-%m-%d %H:%M}  {' '.join(CodebookFacts.of(codebook).describe())}"
        yield "* is the one in out/models." if current else "There are none yet."

    def go_back(self, codebook: str, reporter: Reporter | None = None) -> str:
        """Make the codebook of that id or file the current one, which the next run labels with. Return its id."""
        if self.settings.codebook.use:
            raise InputError(self.file, "[codebook] use names the codebook", "Change or remove it")
        earlier = load_codebook(self.history.locate(codebook, Path.cwd()))
        with self.executor(reporter) as executor:
            return Run(self).reclustering().go_back(earlier).run(executor).id

    def prune(self, keep: int) -> tuple[list[Path], list[Path]]:
        """Delete all but that many of the newest label sets. Return those that went, and those that stay."""
        if keep < 1:
            raise InputError("keep", f"{keep} is too few", "Keep at least the newest set")
        sets = label_sets(self.out / "label_sets")
        for path in sets[:-keep]:
            remove_label_set(path)
        return sets[:-keep], sets[-keep:]


def init(
    source: PathName, folder: Path, given: InputOptions, *, k: int, valid: Path | None, speaker_k: int | None
) -> Path:
    """Write a new project's settings, and return their file."""
    train = input_of(source, given)
    others = [changed(train, path=as_path(valid), split="valid", manifest=None, nshard=None)] if valid else []
    return write_project(folder, [train, *others], front_end_of(given), k=k, speaker_k=speaker_k)
