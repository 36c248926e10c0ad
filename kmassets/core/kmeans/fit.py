"""From a request to centroids: plan, sample, loop."""

from collections.abc import Callable
from typing import NamedTuple

from kmassets.core.arrays import Int64s, Matrix
from kmassets.core.backend import Backend, Dataset
from kmassets.core.kmeans.loop import Loop, Start, Until
from kmassets.core.kmeans.meter import Meter
from kmassets.core.kmeans.plan import FitSettings, plan_fit, require_fittable, shrinkings
from kmassets.core.kmeans.state import FitState, Progress, StepRecord
from kmassets.core.rows import Batch, Rows

_OnStep = Callable[[Progress, StepRecord], None]


class FitResult(NamedTuple):
    """Finite centroids, each the nearest of some row unless it is in ``unused``."""

    centroids: Matrix
    unused: Int64s
    """Empty unless there are fewer than k distinct rows."""
    sampled: int
    """How many of the rows the fit drew on."""
    history: list[StepRecord]


def may_group(backend: Backend, *, started: bool = False, weighted: bool = False) -> bool:
    """Whether a fit can go by groups, which draws its own start and counts rows alike."""
    return backend.group_fitter is not None and not started and not weighted


def fit_centroids(
    backend: Backend,
    gather: Callable[[Batch], Rows | Dataset],
    shape: tuple[int, int],
    settings: FitSettings,
    *,
    start: Start | None = None,
    population: int | None = None,
    progress: Progress | None = None,
    on_step: _OnStep = lambda _progress, _record: None,
    advance: Callable[[int], None] = lambda _rows: None,
    until: Until | None = None,
    weighted: bool = False,
) -> FitResult:
    """Fit rows of this ``shape``, a sample of which ``gather`` makes readable: here, or on other machines.

    :param start: centroids to improve, which keep their ids.
    :param population: the size of the corpus, if the rows are already a sample of it.
    :param progress: what ``on_step`` was last given, to resume from.
    :param weighted: whether rows that are on other machines have weights.
    :param advance: is told of rows as a ``Meter`` counts them.
    """
    meter = Meter(settings.k, advance)

    def run(sample: Batch, progress: Progress, on_step: _OnStep) -> tuple[FitState, Int64s]:
        rows = gather(sample)
        if isinstance(rows, Rows):
            rows.on_compared = meter.compared
            dataset, is_plain = backend.load(rows), rows.weights is None
        else:
            dataset, is_plain = rows, not weighted
        by_groups = may_group(backend, started=start is not None, weighted=not is_plain)
        steps = plan_fit(settings, count, dim, population, by_groups=by_groups).steps
        shrinks = shrinkings(settings, count, dim) if is_plain else 0
        return Loop(backend, dataset, settings, steps, start, progress, meter, until, shrinks).run(on_step)

    count, dim = shape
    require_fittable(settings.k, shape, None if callable(start) else start)
    sample = plan_fit(settings, count, dim, population).sample
    best, unused = run(sample, progress or Progress(), on_step)
    if len(unused) and sample.size < count:  # The rows outside the sample may be more varied.
        sample = Batch(count, count)
        best, unused = run(sample, Progress(), lambda _progress, _record: None)
    return FitResult(best.centroids, unused, sample.size, best.records)
