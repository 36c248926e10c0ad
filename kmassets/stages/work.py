"""What every stage returns: work that may be done already, and the result that it leaves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar

from kmassets.core.addresses import address_behind
from kmassets.core.corpus import LeftOut
from kmassets.core.errors import InputError, Problem, describe_problems
from kmassets.core.wording import count, named, shown
from kmassets.corpus.corpus import Corpus
from kmassets.execution.executor import Executor
from kmassets.store.receipt import Receipt
from kmassets.store.stamps import digest_of
from kmassets.store.task import Draft, Task


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A small value that points to files."""

    receipts: Sequence[Receipt[object]]
    source: Corpus | None
    """The corpus that it was made from."""

    @property
    def id(self) -> str:
        """A name for its content."""
        return digest_of([receipt.record.id for receipt in self.receipts])

    @property
    def paths(self) -> list[Path]:
        """Its files."""
        return [path for receipt in self.receipts for path in receipt.paths]

    @property
    def redone(self) -> str | None:
        """Why work was just done for it, or None if it was found finished."""
        return next(filter(None, (receipt.redone for receipt in self.receipts)), None)

    @property
    def skipped(self) -> list[Problem]:
        """The bad inputs that it does without."""
        noted = [problem for receipt in self.receipts for problem in receipt.record.skipped]
        return [*(self.source.unlisted if self.source else ()), *noted]

    @property
    def left_out(self) -> Sequence[LeftOut]:
        """What lies in or beside the input, and was not taken for a part of it."""
        return self.source.left_out if self.source else ()

    def describe(self) -> Iterator[str]:
        """What it holds, in sentences."""
        return iter(())

    def summary(self) -> list[str]:
        """The lines that the command prints: what it holds, what was left out, and which files were written."""
        return [*self.describe(), *omissions(self.skipped, self.left_out), *written(self.receipts)]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {next(self.describe(), self.id)}>"

    def __getstate__(self) -> dict[str, object]:
        """A pickle points to the result's own files, and leaves out the input's shards."""
        source = self.source and replace(self.source, open=partial(_not_pickled, self.source.source))
        return {name: value for name, value in vars(self).items() if name != "corpus"} | {"source": source}


def _not_pickled(source: Path, _rank: int) -> NoReturn:
    raise InputError(source, "is not part of a result that was pickled", "Give its path instead")


R_co = TypeVar("R_co", bound=Result, covariant=True)
R = TypeVar("R", bound=Result)
F = TypeVar("F")


@dataclass(frozen=True)
class Work(Generic[R_co]):
    """Making one does nothing, so the same value serves a run and a dry run."""

    tasks: Sequence[Task[Any]]
    do: Callable[[Executor], object]
    """Does those of the tasks that are out of date."""
    result: Callable[[], R_co]
    """To be called once nothing is pending."""

    def pending(self) -> Iterator[tuple[str, str]]:
        """The name of each task that is out of date, with the reason."""
        return ((f"{task.folder.name}/{task.name}", why) for task in self.tasks if (why := task.why_stale()))

    def run(self, executor: Executor) -> R_co:
        """Do what is pending. Inputs that an earlier run skipped are bad inputs still."""
        self.do(executor)
        result = self.result()
        executor.tolerate(result.skipped)
        return result


def work_of(
    task: Task[F], make: Callable[[Draft, Executor], F], result: Callable[[Receipt[F]], R], *, on_device: bool
) -> Work[R]:
    """Work of a single task. ``on_device`` says whether it may compute on a GPU."""
    return Work(
        [task],
        lambda executor: executor.ensure(task, lambda draft: make(draft, executor), on_device=on_device),
        lambda: result(task.receipt),
    )


def plain(receipt: Receipt[object]) -> Result:
    """The result of work that has only its files to show."""
    return Result([receipt], None)


def no_work(result: R) -> Work[R]:
    """For a result that is at hand."""
    return Work((), lambda _executor: None, lambda: result)


def omissions(skipped: Sequence[Problem], left_out: Sequence[LeftOut]) -> Iterator[str]:
    """All that a corpus lost on its way."""
    for what, examples in left_out:
        yield f"Left out {what}{f' ({named(examples)})' if examples else ''}."
    if skipped:
        yield f"Skipped {count(len(skipped), 'bad input')}:"
        yield from describe_problems(skipped, remedies=False)


def written(receipts: Sequence[Receipt[object]]) -> Iterator[str]:
    """What was written, and what was found finished."""
    for verb, redone in (("Wrote", True), ("Up to date:", False)):
        own = [receipt for receipt in receipts if bool(receipt.redone) == redone]
        names = [name for receipt in own for name in receipt.record.outputs]
        if len(names) == 1:
            yield f"{verb} {shown(next(path for receipt in own for path in receipt.paths))}"
        elif names:
            yield f"{verb} {named(names)} in {shown(own[0].folder)}"
    for folder in filter(None, (receipt.kept for receipt in receipts)):
        yield f"What it replaces is kept in {folder if address_behind(folder) else shown(folder)}"
    if stale := [shown(path) for receipt in receipts for path in receipt.abandoned]:
        yield f"Out of date, and left in place only because it was edited: {named(stale)}"


def reuse_note(frames: int, how: str = "copied") -> str:
    """For a count of frames, some of which were not computed again."""
    return f" ({frames:,} {how} from the last run)" if frames else ""


def empty_note(utterances: int) -> str:
    """For utterances that were too short to give a frame."""
    return f" {count(utterances, 'utterance')} had no frames." if utterances else ""
