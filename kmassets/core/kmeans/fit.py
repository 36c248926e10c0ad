"""From a request to centroids: plan, sample, loop."""

from collections.abc import Callable
from typing import NamedTuple

from kmassets.core.arrays import Int64s, Matrix
from kmassets.core.backend import Backend, Dataset
from kmassets.core.kmeans.loop import Loop, Start, Until
from kmassets.core.kmeans.meter import Meter
from kmassets.core.kmeans.plan import FitSettings, plan_fit, require_fittable
from kmassets.core.kmeans.state import Progress, StepRecord
from kmassets.core.rows import Batch, Rows


class FitResult(NamedTuple):
    """Finite centroids, each the nearest of some row unless it is in ``unused``."""

    centroids: Matrix
    unused: Int64s
    """Empty unless there are fewer than k distinct rows."""
    sampled: int
    """How many of the rows the fit drew on."""
    history: list[StepRecord]


def fit_centroids(
    backend: Backend,
    gather: Callable[[Batch], Rows | Dataset],
    shape: tuple[int, int],
    settings: FitSettings,
    *,
    start: Start | None = None,
    population: int | None = None,
    progress: Progress | None = None,
    on_step: Callable[[Progress, StepRecord], None] = lambda _progress, _record: None,
    advance: Callable[[int], None] = lambda _rows: None,
    until: Until | None = None,
) -> FitResult:
    """Fit rows of this ``shape``, a sample of which ``gather`` makes readable: here, or on other machines.

    :param start: centroids to improve, which keep their ids.
    :param population: the size of the corpus, if the rows are already a sample of it.
    :param progress: what ``on_step`` was last given, to resume from.
    :param advance: is told of rows as a ``Meter`` counts them.
    """
    meter = Meter(settings.k, advance)

    def load(sample: Batch) -> Dataset:
        rows = gather(sample)
        if not isinstance(rows, Rows):
            return rows
        rows.on_compared = meter.compared
        return backend.load(rows)

    count, dim = shape
    require_fittable(settings.k, shape, None if callable(start) else start)
    sample, steps = plan_fit(settings, count, dim, population)
    loop = Loop(backend, load(sample), settings, steps, start, progress or Progress(), meter, until)
    best, unused = loop.run(on_step)
    if len(unused) and sample.size < count:  # The rows outside the sample may be more varied.
        sample = Batch(count, count)
        best, unused = Loop(backend, load(sample), settings, steps, start, Progress(), meter, until).run(
            lambda _progress, _record: None
        )
    return FitResult(best.centroids, unused, sample.size, best.records)
