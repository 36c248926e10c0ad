"""Errors that a user can act on. The command line prints them without a traceback."""

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `kmassets --help` does not load numpy.
    from kmassets.core.arrays import Int64s


class KmassetsError(Exception):
    """Base of every error that is the input's or the environment's fault, not ours."""


class InputError(KmassetsError, ValueError):
    """Says where the trouble is, what it is, and what to do: ``train.tsv:12: cause. Remedy.``."""

    def __init__(self, where: str | PathLike[str], cause: str, remedy: str, line: int | None = None) -> None:
        super().__init__(where, cause, remedy, line)
        self.place = str(where) if line is None else f"{where}:{line}"
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}. {self.remedy}."


class BadFilesError(KmassetsError, ValueError):
    """One report of every utterance that cannot be used."""

    def __init__(self, problems: Sequence[InputError]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        lines = "".join(f"  {problem}\n" for problem in self.problems)
        return (
            f"{len(self.problems)} of the inputs cannot be used:\n{lines}"
            "To go on without them, pass --skip-bad (skip_bad = true under [features] in a project)."
        )


class SeveralErrors(KmassetsError):  # noqa: N818
    """Ranks or speakers that failed, each on its own."""

    @classmethod
    def raise_any(cls, errors: Sequence[KmassetsError]) -> None:
        """Raise the only error as it is, or all as one."""
        distinct = list(dict.fromkeys(map(str, errors)))
        if len(distinct) == 1:
            raise errors[0]
        if distinct:
            raise cls("\n".join(distinct))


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
