"""What is checked of a project's outputs. While a check of the severity error fails, no label set is published."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from kmassets.core.errors import KmassetsError
from kmassets.execution.executor import Executor
from kmassets.project import graph
from kmassets.project.checks.frames import finite_features, split_inertia
from kmassets.project.checks.labels import cluster_balance, current_codebook, label_lines, label_rate
from kmassets.project.checks.verdict import Verdict
from kmassets.project.run import Run
from kmassets.stages.work import Result


class Check(NamedTuple):
    """It sits on a step without ranks, so that one good rank cannot hide a bad one."""

    step: graph.Step[Result]
    judge: Callable[[Run, Executor], Verdict]
    is_error: bool

    @property
    def name(self) -> str:
        """As Dagster and the summary show it."""
        return self.judge.__name__

    def __call__(self, run: Run, executor: Executor) -> Verdict:
        """A file that is missing, say, fails it."""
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
        """Of all checks that were made, by name."""

    def __str__(self) -> str:
        return "\n".join([*describe_failures(self.verdicts), "No label set is published until that is mended."])


def describe_failures(verdicts: Mapping[str, Verdict]) -> list[str]:
    """A line for each check that failed."""
    return [f"Check {name} failed: {own.description}" for name, own in verdicts.items() if not own.passed]


def make_checked(run: Run, steps: Sequence[graph.Step[Result]], executor: Executor) -> dict[str, Verdict]:
    """Make some steps and check them. The label set comes last, and only if no error is found anywhere."""
    publishes = graph.LABEL_SET in steps
    run.make([step for step in steps if step is not graph.LABEL_SET], executor)
    checks = [check for check in CHECKS if check.step in steps or (publishes and check.is_error)]
    verdicts = {check.name: check(run, executor) for check in checks}
    if any(check.is_error and not verdicts[check.name].passed for check in checks):
        raise ChecksFailedError(verdicts)
    if publishes:
        run.make([graph.LABEL_SET], executor)
    return verdicts


def make_report(run: Run, executor: Executor) -> None:
    """Bring the report up to date."""
    run.make([graph.FINDINGS, graph.REPORT], executor)
