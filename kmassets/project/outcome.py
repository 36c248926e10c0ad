"""What a project holds after a run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kmassets.core.wording import shown
from kmassets.project import graph
from kmassets.project.checks import describe_failures
from kmassets.project.checks.verdict import Verdict
from kmassets.project.run import Run
from kmassets.stages.codebooks import CodebookFacts
from kmassets.stages.features import Features
from kmassets.stages.label.result import Labels
from kmassets.stages.label.sets import LabelSet
from kmassets.stages.statistics import Statistics
from kmassets.stages.work import omissions


@dataclass(frozen=True)
class Outcome:
    """What ``Project.run`` returns: the project's results, and the verdicts of its checks.

    Asking for a result that the run stopped short of, such as the labels after ``fit_only``, raises ``KmassetsError``.
    """

    _run: Run
    checks: Mapping[str, Verdict]
    """The verdict of each check, by its name. A verdict has ``passed`` and a ``description``."""
    _lines: Sequence[str]

    @property
    def features(self) -> dict[str, Features]:
        """The ``Features`` of each split, by the split's name."""
        return self._run.results(graph.FEATURES)

    @property
    def statistics(self) -> Statistics:
        """The ``Statistics`` of the train split: the mean and variance of each column."""
        return self._run.result(graph.STATISTICS)

    @property
    def labels(self) -> dict[str, Labels]:
        """The ``Labels`` of each split, by the split's name. A later run may change their files."""
        return self._run.results(graph.MERGED)

    @property
    def label_set(self) -> LabelSet:
        """The ``LabelSet`` to train on: a copy of all splits' labels that never changes."""
        return self._run.result(graph.LABEL_SET)

    def summary(self) -> list[str]:
        """List the lines that ``kmassets run`` prints, with any warnings of the checks."""
        return [*self._lines, *describe_failures(self.checks)]


def describe_fits(run: Run) -> Iterator[str]:
    """Describe the outputs of a project whose codebooks are up to date."""
    for features in run.results(graph.FEATURES).values():
        yield from (*features.describe(), *omissions(features.skipped, features.left_out))
    yield from run.result(graph.STATISTICS).describe()
    choice = run.result(graph.CHOICE)  # How an earlier run decided is no news of this one.
    yield from choice.describe() if choice.redone else CodebookFacts.describe(choice.facts)


def describe_project(run: Run) -> Iterator[str]:
    """Describe the outputs of a project that is up to date."""
    yield from describe_fits(run)
    for split, labels in run.results(graph.MERGED).items():
        known = set(run.result(graph.FEATURES, split).skipped)
        yield from (
            *labels.describe(),
            *omissions([problem for problem in labels.skipped if problem not in known], ()),
        )
    if run.project.settings.speakers:
        yield from run.result(graph.SPEAKER_CODEBOOKS).describe()
        for labels in run.results(graph.SPEAKERS_MERGED).values():
            yield from labels.describe_uncovered()
    for findings in run.results(graph.FINDINGS).values():
        yield from findings.describe()
    yield f"Outputs are in {shown(run.project.out)}. Open report.html there to see and hear the units."
    yield from (label_set := run.result(graph.LABEL_SET)).describe()
    if address := run.project.settings.labels.publish:
        yield f"It is also at {address}/{label_set.path.name}."
