"""What every statistics format offers, and what it cannot hold."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from kmassets.core.errors import InputError
from kmassets.core.moments import Moments

Statistics = Moments | Mapping[str, Moments]
"""The statistics of a whole corpus, or of each speaker by name."""


@dataclass(frozen=True)
class StatisticsFormat:
    """A way to write statistics. Equal statistics give equal bytes."""

    name: str
    file_name: str
    """What its consumer usually calls the file."""
    encode: Callable[[Moments], bytes]
    encode_speakers: Callable[[Mapping[str, Moments]], bytes] | None = None

    @property
    def per_speaker(self) -> bool:
        """Whether it can also hold the statistics of each speaker."""
        return self.encode_speakers is not None

    def check(self, path: Path, statistics: Statistics) -> None:
        """Refuse, naming ``path``, statistics that this format cannot hold."""
        self._content(path, statistics)

    def write(self, path: Path, statistics: Statistics) -> None:
        """Write straight to ``path``, which may be a temporary name and so appears in no message."""
        path.write_bytes(self._content(self.file_name, statistics))

    def _content(self, where: Path | str, statistics: Statistics) -> bytes:
        try:
            if isinstance(statistics, Moments):
                return self.encode(statistics)
            if self.encode_speakers is not None:
                return self.encode_speakers(statistics)
        except CannotHoldError as error:
            raise InputError(where, f"the {self.name} format {error.cause}", error.remedy) from None
        raise InputError(
            where,
            f"the {self.name} format holds one set of statistics, not one for each speaker",
            "Pass --to kaldi, or start from global statistics",
        )


class CannotHoldError(ValueError):
    """An encoder's refusal. ``cause`` continues the words "the ... format"."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy
