"""A file that was made for another tool."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kmassets.stages.work import Result


@dataclass(frozen=True, repr=False, eq=False)
class Export(Result):
    """The result of a conversion or of building an index, with the sentences that describe its file."""

    sentences: Sequence[str]

    def describe(self) -> Iterator[str]:
        """Yield the sentences that say what the file holds."""
        return iter(self.sentences)
