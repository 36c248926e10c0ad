"""A file that was made for another tool."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kmassets.stages.work import Result


@dataclass(frozen=True, repr=False, eq=False)
class Export(Result):
    """With the sentences that say what it holds."""

    sentences: Sequence[str]

    def describe(self) -> Iterator[str]:
        """See ``Result``."""
        return iter(self.sentences)
