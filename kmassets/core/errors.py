"""Errors that a user can act on. The command line prints them without a traceback."""

import importlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from os import PathLike
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from kmassets.core.addresses import address_behind, address_of
from kmassets.core.wording import MOST_NAMED, named

if TYPE_CHECKING:  # `kmassets --help` does not load numpy.
    from kmassets.core.arrays import Int64s


class KmassetsError(Exception):
    """The base class of every error that you can put right, such as a damaged file, a wrong option or a full disk.

    Its message names the file or the option, says what is wrong with it, and says what to do. Errors about an input
    are also a ``ValueError``, and the error for an optional library that is not installed is also an ``ImportError``.
    """


class InputError(KmassetsError, ValueError):
    """Says where the trouble is, what it is, and what to do: ``train.tsv:12: cause. Remedy.``."""

    def __init__(self, where: str | PathLike[str], cause: str, remedy: str, line: int | None = None) -> None:
        super().__init__(where, cause, remedy, line)
        place = (isinstance(where, PathLike) and address_of(where)) or address_behind(str(where)) or str(where)
        self.place = place if line is None else f"{place}:{line}"
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}. {self.remedy}."


class Problem(NamedTuple):
    """An input that cannot be used, in the form that receipts keep."""

    place: str
    cause: str
    remedy: str
    utterance: str = ""
    """The id of the utterance, if reading it again might succeed."""

    @classmethod
    def of(cls, error: InputError, utterance: str = "") -> "Problem":
        """Record an error as a problem."""
        return cls(error.place, error.cause, error.remedy, utterance)


def describe_problems(problems: Iterable[Problem], *, remedies: bool = True) -> Iterator[str]:
    """Indented lines that give each cause once, with a few of its places, and count those that they leave out."""
    by_remedy: dict[str, dict[str, list[str]]] = {}
    for problem in problems:
        by_remedy.setdefault(problem.remedy, {}).setdefault(problem.cause, []).append(problem.place)
    for remedy, causes in by_remedy.items():
        for cause, places in islice(causes.items(), MOST_NAMED):
            distinct = list(dict.fromkeys(places))
            where = named(distinct) + f" ({len(places):,} times)" * (len(places) > len(distinct[:MOST_NAMED]))
            yield f"  {where}: {cause}{f'. {remedy}.' if remedies else ''}"
        if rest := sum(map(len, islice(causes.values(), MOST_NAMED, None))):
            yield f"  and {rest:,} more of that kind."


class BadFilesError(KmassetsError, ValueError):
    """One report of every utterance that cannot be used."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        lines = "".join(f"{line}\n" for line in describe_problems(self.problems))
        return (
            f"{len(self.problems):,} of the inputs cannot be used:\n{lines}"
            "To go on without them, pass --skip-bad (skip_bad = true under [features] in a project)."
        )


class SeveralErrors(KmassetsError):  # noqa: N818
    """One report of the errors of several ranks or speakers, which failed independently."""

    @classmethod
    def raise_any(cls, errors: Sequence[KmassetsError]) -> None:
        """Raise the only error as it is, or all as one."""
        distinct = list(dict.fromkeys(map(str, errors)))
        if len(distinct) == 1:
            raise errors[0]
        if distinct:
            rest = len(distinct) - MOST_NAMED
            raise cls("\n".join([*distinct[:MOST_NAMED], *[f"And {rest:,} more errors."] * (rest > 0)]))


class NonFiniteError(KmassetsError, ValueError):
    """A row holds NaN or infinity. Stages catch it to name the file and the utterance."""

    def __init__(self, row: int) -> None:
        super().__init__(row)
        self.row = row

    def __str__(self) -> str:
        return f"Row {self.row} holds NaN or infinity. Remove or repair it."


@contextmanager
def numbered(positions: "Int64s | range") -> Iterator[None]:
    """Report a bad row by its position rather than by its index in a part."""
    try:
        yield
    except NonFiniteError as error:
        raise NonFiniteError(int(positions[error.row])) from None


class MissingExtraError(KmassetsError, ImportError):
    """An optional library is not installed."""


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        from importlib.metadata import requires

        # The extra's libraries are named, since a user of a wheel or a git URL has no checkout to install it from.
        listed = (requirement.partition(";") for requirement in requires("kmassets") or ())
        wanted = " ".join(f'"{library}"' for library, _, marker in listed if marker.strip() == f"extra == '{extra}'")
        raise MissingExtraError(f"This needs the {extra} extra ({error}). Run: pip install {wanted}") from error
