"""A written report, and what its receipt remembers so that a later run can tell whether it is still true."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from kmassets.analysis.checks import Checked
from kmassets.analysis.evaluate.label_file import LabelFile
from kmassets.stages.work import Result
from kmassets.store.receipt import Receipt

REVISION = 1


@dataclass(frozen=True)
class ReportFacts:
    """The verdicts on a page, and the audio that it lacks."""

    checked: list[Checked]
    problem: str | None = None
    """Why the first recording that could not be read has no clips."""
    unheard: list[tuple[int, int, float, list[tuple[int, int]]]] = field(default_factory=list)
    """The fields of a few ``listening.Request`` that failed."""

    def now_audible(self, labels: LabelFile) -> str | None:
        """A reason to write the page again, if some of the audio that it lacks has come back."""
        if self.unheard and (utterances := labels.utterances):
            from kmassets.analysis.report.listening import Request  # Deferred: most pages lack nothing.

            for request in map(Request._make, self.unheard):
                if request.can_be_read(utterances[request.line]):
                    return f"{utterances[request.line].path} can now be read"
        return None


@dataclass(frozen=True, repr=False, eq=False)
class Report(Result):
    """The page of a codebook and its labels."""

    facts: ReportFacts

    @classmethod
    def of(cls, receipt: Receipt[ReportFacts]) -> "Report":
        """The report that a receipt describes."""
        return cls([receipt], None, receipt.facts)

    def describe(self) -> Iterator[str]:
        """The checks that failed, and any audio that the page lacks."""
        for name, state, description in self.facts.checked:
            if state in {"error", "warning"}:
                yield f"Check {name} failed: {description}"
        if self.facts.problem:
            yield f"Some audio has no clips ({self.facts.problem}). They are added by the next run that can read it."
