"""What is checked of a project's outputs. Checks report; what must stop a run is raised by its stage."""

from collections.abc import Callable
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
