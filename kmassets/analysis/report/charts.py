"""Line charts as coordinates for the SVG in ``templates/parts.html``. Loading matplotlib takes longer than a sweep."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

LEFT, RIGHT, TOP, BOTTOM = 58, 420, 12, 190
_CHARACTER = 7.5
"""About the width of a digit in a tick's text."""
_MOST_POINTS = 400

Points = Sequence[tuple[float, float]]


class Chart(NamedTuple):
    """A chart, ready to draw. Positions are in the picture's own units, and a tick is a position with its text."""

    title: str
    x_label: str
    x_ticks: list[tuple[float, str, int]]
    """Each also has its row, since texts that would touch stand in two."""
    y_ticks: list[tuple[float, str]]
    lines: dict[str, list[tuple[float, float, str]]]
    """The points of each named line, with a text for each."""


class _Axis:
    def __init__(
        self, values: Sequence[float], start: float, end: float, *, log: bool, ticks: Sequence[float] = ()
    ) -> None:
        self._scale = math.log10 if log else float
        low, high = min(values), max(values)
        if ticks:
            self._ticks, low, high = list(ticks), ticks[0], ticks[-1]
        elif log:
            powers = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
            rounded = [m * 10.0**p for p in powers for m in ((1, 2, 5) if high / low < 300 else (1,))]
            self._ticks = [tick for tick in rounded if low <= tick <= high] or sorted({low, high})
        else:
            span = max(high - low, 1e-3 * abs(high)) or 1
            power = 10 ** math.floor(math.log10(span / 6))
            step = next(m * power for m in (1, 2, 5, 10) if span / (m * power) <= 6)
            if all(isinstance(value, int) for value in values):
                step = max(1, step)
            self._ticks = [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
            low, high = self._ticks[0], self._ticks[-1]
        self._low, self._span, self._start, self._end = (
            self._scale(low),
            self._scale(high) - self._scale(low),
            start,
            end,
        )

    def place(self, value: float) -> float:
        share = (self._scale(value) - self._low) / self._span if self._span else 0.5
        return round(self._start + share * (self._end - self._start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        return [(self.place(tick), f"{tick:,}" if isinstance(tick, int) else f"{tick:,.6g}") for tick in self._ticks]


def line_chart(
    title: str, x_label: str, lines: Mapping[str, Points], *, x_ticks: Sequence[int] = (), log_y: bool = False
) -> Chart | None:
    """Lay out some lines, or return None if there is nothing to draw.

    Long lines are thinned, and values that have no place are left out. With ``x_ticks``, which are sorted, the
    horizontal axis is logarithmic and marks just those.
    """
    kept = {}
    for name, points in lines.items():
        if drawn := [(x, y) for x, y in points if abs(y) < 1e300 and (y > 0 or not log_y)]:
            kept[name] = [*drawn[: -1 : math.ceil(len(drawn) / _MOST_POINTS)], drawn[-1]]
    if not kept:
        return None
    xs, ys = zip(*(point for points in kept.values() for point in points), strict=True)
    across, up = _Axis(xs, LEFT, RIGHT, log=bool(x_ticks), ticks=x_ticks), _Axis(ys, BOTTOM, TOP, log=log_y)
    placed = {
        name: [(across.place(x), up.place(y), f"{x_label} {x:,}: {y:,.5g}") for x, y in points]
        for name, points in kept.items()
    }
    return Chart(title, x_label, _in_rows(across.ticks()), up.ticks(), placed)


def _in_rows(ticks: Sequence[tuple[float, str]]) -> list[tuple[float, str, int]]:
    """A tick whose text fits in neither row keeps only its line."""
    placed, ends = [], [-math.inf, -math.inf]
    for x, text in ticks:
        half = _CHARACTER * (len(text) + 1) / 2
        row = next((row for row, end in enumerate(ends) if end <= x - half), None)
        if row is not None:
            ends[row] = x + half
        placed.append((x, "" if row is None else text, row or 0))
    return placed
