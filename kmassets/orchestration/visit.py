"""What the steps of one Dagster run share, as far as they are in one process."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import dagster as dg

from kmassets.core.errors import KmassetsError
from kmassets.project.checks.verdict import Verdict
from kmassets.project.project import Project
from kmassets.project.run import Run


@dataclass
class Visit:
    """The state of one Dagster run of a project, through which its steps list the corpus only once."""

    config: str
    run_id: str
    runs: dict[bool, Run] = field(default_factory=dict)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    withheld: list[Callable[[], dg.AssetMaterialization]] = field(default_factory=list)
    """Events that would have said nothing new. If the run fails, Dagster shows all that it lacks one of as failed."""
    tags: dict[int, Mapping[str, str]] = field(default_factory=dict)
    """Of the events that it has read, by their ids."""
    has_failed: bool = False
    put_off: KmassetsError | None = None
    """A failure in the features of another split than train, which is not to hold up the fit."""

    def run(self, *, alone: bool = False) -> Run:
        """Give the pass over the graph that the steps share. ``alone`` is as for ``Run``."""
        if alone not in self.runs:
            self.runs[alone] = Run(Project(self.config), alone=alone)
        return self.runs[alone]


_latest: dict[str, Visit] = {}


def visit_of(config: str, run_id: str, begun: Run | None = None) -> Visit:
    """Find or start the shared state of this project in this Dagster run."""
    if config not in _latest or _latest[config].run_id != run_id:
        _latest[config] = Visit(config, run_id, {False: begun} if begun else {})
    return _latest[config]


def failure(error: KmassetsError) -> dg.Failure:
    """Turn our error into a Dagster failure, which the UI shows as its message and does not retry."""
    return dg.Failure(str(error), allow_retries=False)
