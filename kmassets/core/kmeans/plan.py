"""What a fit is asked for, and the steps that follow from that and from the size of the data."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, NamedTuple, get_args

import numpy as np

from kmassets.core.arrays import MAX_CLUSTERS, MAX_WIDTH, Matrix
from kmassets.core.errors import InputError
from kmassets.core.rows import Batch

Effort = Literal["quick", "standard", "thorough"]
MOST_REPEATS = 100_000


@dataclass(frozen=True)
class FitSettings:
    """Everything besides the rows and a given start that decides the centroids."""

    k: int
    effort: Effort = "standard"
    seed: int = 0
    restarts: int = 1
    passes: int | None = None
    """Take exactly this many plain Lloyd steps over all rows, instead of the effort's schedule."""
    spherical: bool = False

    def __post_init__(self) -> None:
        for name in ("k", "seed", "restarts", "passes"):
            if not isinstance(value := getattr(self, name), Integral | None):
                raise InputError(name, f"{value!r} is not an integer", "Give one")
        if not 1 <= self.k <= MAX_CLUSTERS:
            raise InputError("k", f"{self.k:,} clusters cannot be fitted", f"Choose from 1 to {MAX_CLUSTERS:,}")
        if self.effort not in get_args(Effort):
            raise InputError("effort", f"{self.effort!r} is unknown", f"Choose from {', '.join(get_args(Effort))}")
        for name, value, least in (("seed", self.seed, 0), ("restarts", self.restarts, 1), ("passes", self.passes, 1)):
            if value is not None and value < least:
                raise InputError(name, f"{value} is too small", f"Give {least} or more")
        for name, value in (("restarts", self.restarts), ("passes", self.passes)):
            if value is not None and value > MOST_REPEATS:
                raise InputError(name, f"{value:,} are too many", f"Give at most {MOST_REPEATS:,}")


def require_fittable(k: int, shape: tuple[int, ...], start: Matrix | None) -> None:
    """Refuse rows of a shape that cannot give ``k`` clusters, and a start that does not suit them."""
    count, dim = shape
    if count < k:
        raise InputError("k", f"{k:,} clusters cannot be fitted to {count:,} frames", "Lower k, or add data")
    if not 1 <= dim <= MAX_WIDTH:
        raise InputError("frames", f"they have {dim:,} columns", f"Give frames of 1 to {MAX_WIDTH:,}")
    if start is not None and start.shape != (k, dim):
        cause = f"its shape is {start.shape}, and the fit's is {(k, dim)}"
        raise InputError("starting codebook", cause, "Give one of the same k, fitted to the same kind of frames")
    if start is not None and not np.isfinite(start).all():
        raise InputError("starting codebook", "it holds NaN or infinity", "Give one with finite centroids")


class Step(NamedTuple):
    """One assignment of a batch, and the move that follows."""

    rows: int
    kind: Literal["explore", "refine", "average", "lloyd", "groups"]
    sweeps: int = 0
    """Over the rows of each group."""


class _Budget(NamedTuple):
    visits: int
    """Rows read for each cluster, over the square root of the rows that it has."""
    work: float
    """Multiplications that are spent however small the data, since nobody waits for them."""
    steps: int
    exploring: float
    """The share of the steps that move centroids between regions."""
    most_passes: int
    two_level: tuple[int, ...]
    """The sweeps in each round of a two-level fit."""
    small: int
    """The sweeps of a fit that is one group."""
    shrinkings: int
    """A longer search fits more of the chance in its rows, so more of that is taken out again."""


_BUDGETS = {
    "quick": _Budget(7, 5e8, 20, 0.6, 2, (3,), 4, 1),
    "standard": _Budget(40, 1e10, 50, 0.4, 10, (4, 3, 3, 3), 6, 2),
    "thorough": _Budget(300, 2e11, 240, 0.25, 50, (4, *[3] * 19), 40, 3),
}
_MOST_ROWS_A_CLUSTER = 128**2  # Beyond this, a larger corpus gets no longer fit.
_FEW_ROWS_A_CLUSTER = 64
LARGE_K = 2000
_LARGE_CODEBOOK = 2**18  # Values of the centroids. With fewer, comparing a row with them all costs little.
_SMALL_ROWS, _SMALL_CODEBOOK = 4096, 2**15  # Rows, and values of the centroids, that stay in a core's cache.
_LEAST_BATCH_A_CLUSTER = 4
_COSTLY_K = 400  # A row costs k distances, so beyond this each cluster gets fewer rows.
_ROW_OVERHEAD = 6000  # What reading and summing a row costs, in multiplications.


class Plan(NamedTuple):
    """The steps of one restart, whose batches all come from ``sample``."""

    sample: Batch
    steps: list[Step]


def _is_sparse(settings: FitSettings, count: int) -> bool:
    """Whether an effort's fit has few rows to each plain mean. It then reads them all."""
    return settings.passes is None and not settings.spherical and 1 < count / settings.k <= _FEW_ROWS_A_CLUSTER


def shrinkings(settings: FitSettings, count: int, dim: int) -> int:
    """How often the centroids of unweighted rows are drawn towards their neighbours at the end."""
    if settings.k < LARGE_K or not _is_sparse(settings, count):
        return 0
    times = _BUDGETS[settings.effort].shrinkings
    return times if dim >= 64 else min(times, 2)  # Narrow rows give a search less chance to fit.


def plan_fit(
    settings: FitSettings, count: int, dim: int, population: int | None = None, *, by_groups: bool = False
) -> Plan:
    """Schedule a fit to ``count`` rows, which may be a sample of a larger ``population``.

    :param by_groups: what ``may_group`` says. It does not change the sample.
    """
    k = settings.k
    if settings.passes is not None:
        return Plan(Batch(count, count), [Step(count, "lloyd")] * settings.passes)
    budget = _BUDGETS[settings.effort]
    if count == k:  # Every row is its own centroid, so there is nothing to explore.
        return Plan(Batch(count, count), [Step(count, "lloyd")] * budget.most_passes)
    if by_groups and _is_sparse(settings, count):
        if k >= LARGE_K and k * dim >= _LARGE_CODEBOOK:
            return Plan(Batch(count, count), [Step(count, "groups", sweeps) for sweeps in budget.two_level])
        if k < LARGE_K and count <= _SMALL_ROWS and k * dim <= _SMALL_CODEBOOK:
            return Plan(Batch(count, count), [Step(count, "groups", budget.small)])
    thrift = min(1, (_COSTLY_K / k) ** 0.25)
    visits = max(
        thrift * budget.visits * k * math.sqrt(min((population or count) / k, _MOST_ROWS_A_CLUSTER)),
        min(budget.work / (k * dim + _ROW_OVERHEAD), 4 * budget.most_passes * count),
    )
    # A mean of a few rows is only right when it is the mean of all of them.
    passes = max(min(int(0.3 * visits / count), budget.most_passes), count <= _FEW_ROWS_A_CLUSTER * k)
    visits -= passes * count
    least = min(count, _LEAST_BATCH_A_CLUSTER * k)
    steps = max(3, min(budget.steps, int(visits / least)))
    exploring, averaging = math.ceil(budget.exploring * steps), steps * 3 // 10
    refining = steps - exploring - averaging
    rows = visits / (exploring + 2 * (refining + averaging))
    small, large = (max(least, min(int(size), count // 4)) for size in (rows, 2 * rows))
    planned = [
        *[Step(small, "explore")] * exploring,
        *[Step(large, "refine")] * refining,
        *[Step(large, "average")] * averaging,
        *[Step(count, "lloyd")] * passes,
    ]
    return Plan(Batch(count, min(count, sum(step.rows for step in planned)), settings.seed), planned)
