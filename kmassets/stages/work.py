"""What every stage returns: work that may be done already, and the result that it leaves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar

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
    """What a stage gives: a small value that points to its files, and can describe them."""

    receipts: Sequence[Receipt[object]]
    source: Corpus | None
    """The corpus that it was made from."""

    @property
    def id(self) -> str:
        """A short string computed from the content. It stays the same when the files are moved or copied."""
        return digest_of([receipt.record.id for receipt in self.receipts])

    @property
    def paths(self) -> list[Path]:
        """The files that hold the result, as absolute paths."""
        return [path for receipt in self.receipts for path in receipt.paths]

    @property
    def redone(self) -> str | None:
        """Why the call had work to do, such as ``it has not been made``. None if the files were up to date."""
        return next(filter(None, (receipt.redone for receipt in self.receipts)), None)

    @property
    def skipped(self) -> list[Problem]:
        """The inputs that could not be used, and that ``skip_bad=True`` passed over.

        Each has its ``place``, the ``cause`` and a ``remedy``.
        """
        noted = [problem for receipt in self.receipts for problem in receipt.record.skipped]
        return [*(self.source.unlisted if self.source else ()), *noted]

    @property
    def left_out(self) -> Sequence[LeftOut]:
        """What lies in the input and was not taken for a part of the corpus, such as files of an unknown kind.

        Each entry is a pair: a description with a count, and a few of the names.
        """
        return self.source.left_out if self.source else ()

    def describe(self) -> Iterator[str]:
        """The summary's sentences about what the result holds."""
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
    """A stage's tasks, and how to do them. Making one does nothing, so it serves both a run and a dry run."""

    tasks: Sequence[Task[Any]]
    do: Callable[[Executor], object]
    """Does those of the tasks that are out of date."""
    result: Callable[[], R_co]
    """Gives the result, once nothing is pending."""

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
    """Work with nothing to do, for a result that is at hand."""
    return Work((), lambda _executor: None, lambda: result)


def omissions(skipped: Sequence[Problem], left_out: Sequence[LeftOut]) -> Iterator[str]:
    """The summary's lines about what was left out of a corpus, or skipped as bad."""
    for what, examples in left_out:
        yield f"Left out {what}{f' ({named(examples)})' if examples else ''}."
    if skipped:
        yield f"Skipped {count(len(skipped), 'bad input')}:"
        yield from describe_problems(skipped, remedies=False)


def written(receipts: Sequence[Receipt[object]]) -> Iterator[str]:
    """The summary's lines about which files were written, and which were up to date."""
    for verb, redone in (("Wrote", True), ("Up to date:", False)):
        own = [receipt for receipt in receipts if bool(receipt.redone) == redone]
        names = [name for receipt in own for name in receipt.record.outputs]
        if len(names) == 1:
            yield f"{verb} {shown(next(path for receipt in own for path in receipt.paths))}"
        elif names:
            yield f"{verb} {named(names)} in {shown(own[0].folder)}"
    for folder in filter(None, (receipt.kept for receipt in receipts)):
        yield f"What it replaces is kept in {shown(folder)}, which is safe to delete if you no longer need that."
    if stale := [shown(path) for receipt in receipts for path in receipt.abandoned]:
        yield f"Out of date, and left in place only because it was edited: {named(stale)}"


def reuse_note(frames: int, how: str = "copied") -> str:
    """The words that follow a count of frames, if some of them were not computed again."""
    return f" ({frames:,} {how} from the last run)" if frames else ""


def empty_note(utterances: int) -> str:
    """A sentence that counts the utterances too short to give a frame, if there are any."""
    return f" {count(utterances, 'utterance')} had no frames." if utterances else ""
