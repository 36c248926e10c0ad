"""What a check finds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self


class Verdict(NamedTuple):
    """Whether a check passed, with a sentence or two for people and figures to follow over time."""

    passed: bool
    description: str
    figures: Mapping[str, float]

    @classmethod
    def of(cls, faults: Sequence[str], otherwise: str, figures: Mapping[str, float] | None = None) -> Self:
        """A failure that lists the ``faults``, or if there are none a pass that says ``otherwise``."""
        return cls(not faults, " ".join(faults) or otherwise, figures or {})
