"""What is checked of a project's outputs. While a check of the severity error fails, no label set is published."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from kmassets.analysis.checks import Checked
from kmassets.core.errors import KmassetsError
from kmassets.execution.executor import Executor
from kmassets.project import graph
from kmassets.project.checks.frames import finite_features, split_inertia
from kmassets.project.checks.labels import cluster_balance, current_codebook, label_lines, label_rate
from kmassets.project.checks.verdict import Verdict
from kmassets.project.run import Run
from kmassets.stages.work import Result


class Check(NamedTuple):
    """One check of a project. It belongs to a step without ranks, so that a good rank cannot hide a bad one."""

    step: graph.Step[Result]
    judge: Callable[[Run, Executor], Verdict]
    is_error: bool

    @property
    def name(self) -> str:
        """The name under which Dagster, the summary and the report show it."""
        return self.judge.__name__

    def __call__(self, run: Run, executor: Executor) -> Verdict:
        """Make the check. An error on the way, such as a missing file, fails it."""
        try:
            return self.judge(run, executor)
        except KmassetsError as error:
            return Verdict.of([str(error)], "")


CHECKS = (
    Check(graph.STATISTICS, finite_features, is_error=True),
    Check(graph.CODEBOOK, split_inertia, is_error=False),
    Check(graph.MERGED, label_lines, is_error=True),
    Check(graph.MERGED, label_rate, is_error=True),
    Check(graph.MERGED, current_codebook, is_error=True),
    Check(graph.MERGED, cluster_balance, is_error=False),
)


class ChecksFailedError(KmassetsError):
    """Some checks of the severity error have failed."""

    def __init__(self, verdicts: Mapping[str, Verdict]) -> None:
        super().__init__(verdicts)
        self.verdicts = verdicts
        """The verdicts of all checks that were made, by name."""

    def __str__(self) -> str:
        return "\n".join([*describe_failures(self.verdicts), "No label set is published until that is mended."])


def describe_failures(verdicts: Mapping[str, Verdict]) -> list[str]:
    """A line for each check that failed."""
    return [f"Check {name} failed: {own.description}" for name, own in verdicts.items() if not own.passed]


def make_checked(run: Run, steps: Sequence[graph.Step[Result]], executor: Executor) -> dict[str, Verdict]:
    """Make some steps and check them. The label set and the report come last, and an error withholds the set."""
    publishes = graph.LABEL_SET in steps
    run.make([step for step in steps if step not in {graph.LABEL_SET, graph.REPORT}], executor)
    checks = [check for check in CHECKS if check.step in steps or (publishes and check.is_error)]
    verdicts = {check.name: check(run, executor) for check in checks}
    if any(check.is_error and not verdicts[check.name].passed for check in checks):
        if graph.MERGED in steps:
            with suppress(KmassetsError):  # The last page would go on saying that its checks had passed.
                make_report(run, executor, verdicts)
        raise ChecksFailedError(verdicts)
    if publishes:
        run.make([graph.LABEL_SET], executor)
    if graph.REPORT in steps:
        make_report(run, executor, verdicts)
    return verdicts


def make_report(run: Run, executor: Executor, known: Mapping[str, Verdict] = {}) -> None:
    """Bring the report up to date, with the verdict of every check. Those that are ``known`` are not made again."""
    run.make([graph.FINDINGS], executor)
    verdicts = {check: known.get(check.name) or check(run, executor) for check in CHECKS}
    run.checked[:] = [
        Checked.of(check.name, own.description, passed=own.passed, is_error=check.is_error)
        for check, own in verdicts.items()
    ]
    run.make([graph.REPORT], executor)
