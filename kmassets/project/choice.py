"""Which codebook a project labels with, and how it came to that."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kmassets.corpus.survey import surveyed
from kmassets.execution.executor import Executor
from kmassets.project.history import History
from kmassets.stages.codebooks import CodebookFacts, Codebooks, load_codebook
from kmassets.stages.features import Features
from kmassets.stages.label.labeller import require_usable
from kmassets.stages.work import Result, Work, work_of
from kmassets.store.receipt import Receipt
from kmassets.store.task import Draft, Task


@dataclass(frozen=True)
class ChoiceFacts(CodebookFacts):
    """How a codebook was chosen. docs/operations.md explains the figures."""

    decision: Literal["fresh", "replaced", "kept", "unchanged", "restored", "given", "candidate"]
    corpus: str = ""
    """A name for the frames that it was decided on."""
    previous: str | None = None
    inertia: float | None = None
    improvement: float | None = None
    margin: float | None = None
    drift: float | None = None
    changed_share: float | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Choice(Result):
    """The decision on which codebook to use. The codebook itself is in the project's history."""

    facts: ChoiceFacts

    @classmethod
    def of(cls, receipt: Receipt[ChoiceFacts]) -> "Choice":
        """Read the decision from its receipt."""
        return cls([receipt], None, receipt.facts)

    @property
    def id(self) -> str:
        """The id of the chosen codebook."""
        return self.facts.codebook

    def describe(self) -> Iterator[str]:
        """Describe the codebook, and say why it was kept or replaced."""
        facts = self.facts
        yield from facts.describe()
        if facts.decision == "fresh" and facts.previous not in {None, facts.codebook}:
            yield f"It is a fresh fit, so its unit ids do not mean what those of {facts.previous} did."
        if facts.improvement is not None:
            verdict = f"it replaced {facts.previous}" if facts.decision == "replaced" else "the codebook stayed"
            yield (
                f"Re-clustering changed held-out inertia by {-facts.improvement:+.2%}. It must fall by "
                f"{facts.margin:.2%}, so {verdict}. Drift {facts.drift:.3f}; "
                f"{facts.changed_share:.1%} of frames changed unit."
            )


def given_task(history: History, path: Path) -> Task[ChoiceFacts]:
    """Make the task of adopting the codebook that the settings name. No corpus plays a part in it."""
    return Task(history.folder, "given", ChoiceFacts, "a choice", inputs=lambda: [str(path)], recheck=history.loss)


def take_given(history: History, path: Path, train: Features) -> Work[Choice]:
    """Make that codebook the project's, if it fits the frames."""

    def take(_draft: Draft, executor: Executor) -> ChoiceFacts:
        codebook = load_codebook(path)
        require_usable(Codebooks.load(path), surveyed(train.corpus, executor, [0]), executor)
        history.keep(codebook)
        return ChoiceFacts.of(codebook, decision="given")

    return work_of(given_task(history, path), take, Choice.of, on_device=train.corpus.is_audio)
