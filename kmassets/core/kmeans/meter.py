"""How far a fit has come. One step of a large fit takes minutes, so rows count while it is under way."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kmassets.core.kmeans.plan import FitSettings, Step
from kmassets.core.kmeans.seeding import seeding_rows


class Meter:
    """Reports a fit's progress in rows compared with k centroids, up to ``rows_of`` the fit."""

    def __init__(self, k: int, advance: Callable[[int], None]) -> None:
        self._k, self._advance, self._left = k, advance, 0

    @contextmanager
    def part(self, rows: int) -> Iterator[None]:
        """Work that counts as exactly this many rows, however much of it the backend reports."""
        self._left = rows
        yield
        self.compared(rows * self._k)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Work inside a part that does not count."""
        left, self._left = self._left, 0
        yield
        self._left = left

    def compared(self, pairs: int) -> None:
        """Count pairs of a row and a centroid."""
        if rows := min(self._left, pairs // self._k):
            self._left -= rows
            self._advance(rows)


def rows_of(settings: FitSettings, count: int, steps: list[Step], *, seeded: bool) -> int:
    """What a ``Meter`` counts for one restart on a sample of ``count`` rows."""
    seeded = seeded and not (steps and steps[0].kind == "groups")
    return seeded * seeding_rows(settings.k, count) + sum(step.rows for step in steps)
