"""Small pictures for the UI, as Markdown that carries its own image."""

import base64
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

import dagster as dg
import numpy as np

from kmassets.core.moments import Moments

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 2000


def convergence(steps: Sequence[Sequence[float]]) -> dg.MetadataValue[str | None]:
    """Plot a fit's inertia at each step."""
    axes = _axes("Convergence", "step", "mean squared distance")
    axes.plot(np.arange(len(steps)) + 1, [step[1] for step in steps], marker=".")
    return _markdown(axes)


def cluster_sizes(sizes: Sequence[int], k: int) -> dg.MetadataValue[str | None]:
    """Plot how many frames each unit labels, from the largest unit."""
    ordered = np.sort(np.pad(sizes, (0, max(0, k - len(sizes)))))[::-1]
    units = np.unique(np.linspace(0, len(ordered) - 1, _MOST_POINTS).astype(int))
    axes = _axes("Cluster sizes in train", "unit, largest first", "frames")
    axes.stairs(ordered[units], np.append(units, len(ordered)), fill=True)
    return _markdown(axes)


def columns(moments: Moments) -> dg.MetadataValue[str | None]:
    """Plot each column's mean, in a band of one standard deviation."""
    mean, deviation = moments.mean, np.sqrt(moments.variance)
    axes = _axes("Statistics by column", "column", "mean ± standard deviation")
    axes.fill_between(np.arange(len(mean)), mean - deviation, mean + deviation, step="mid", alpha=0.3, linewidth=0)
    axes.plot(mean, drawstyle="steps-mid")
    return _markdown(axes)


def _axes(title: str, x: str, y: str) -> "Axes":
    from matplotlib.figure import Figure  # Not pyplot, which would look for a display.

    axes = Figure((6.4, 3.2)).add_axes((0.14, 0.15, 0.83, 0.75), title=title, xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _markdown(axes: "Axes") -> dg.MetadataValue[str | None]:
    image = io.BytesIO()
    axes.figure.canvas.print_figure(image, format="png")  # type: ignore[arg-type,unused-ignore]
    source = base64.b64encode(image.getvalue()).decode()
    return dg.MetadataValue.md(f"![{axes.get_title()}](data:image/png;base64,{source})")
