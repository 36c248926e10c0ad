"""The fit and the exact labels as a scikit-learn estimator."""
# ruff: noqa: ANN401, ARG002, N803  scikit-learn fixes the names X and y, and takes anything array-like.

import math
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, reduce
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import euclidean_distances
from sklearn.utils import check_array, check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from kmassets.backends.compute import Compute
from kmassets.core.arrays import Float64s, Int64s, Labels, Matrix, from_torch, working_type
from kmassets.core.errors import InputError, NonFiniteError
from kmassets.core.exact import distances_to_labels, require_finite
from kmassets.core.kmeans.fit import fit_centroids
from kmassets.core.kmeans.loop import Start, unit_length
from kmassets.core.kmeans.plan import MOST_REPEATS, Effort, FitSettings
from kmassets.core.kmeans.state import FitState, StepRecord
from kmassets.core.moments import Moments
from kmassets.core.origin import Origin
from kmassets.core.rows import Batch, Rows

_VALUES_AT_ONCE = 2**21
_MAX_ITER, _TOL, _DRAWN_STARTS = 300, 1e-4, 10  # scikit-learn's defaults.


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn estimator for k-means, with exact labels. It reads dense input in place, memory-mapped or not.

    It takes the arguments of ``sklearn.cluster.KMeans``. By default it fits on batches of rows, which is much faster.
    Giving any of ``max_iter``, ``tol`` and ``algorithm`` asks for scikit-learn's method instead: Lloyd passes over all
    rows. The differences are in docs/scikit-learn.md.

    :param n_clusters: the number of centroids.
    :param effort: how long to work on the fit: ``"quick"``, ``"standard"`` or ``"thorough"``.
    :param random_state: an integer seed. With ``None`` or a ``RandomState``, a seed is drawn.
    :param init: ``"k-means++"``, ``"random"``, a function ``init(X, n_clusters, random_state)``, or an array of
        centroids to improve. Those keep their numbers, and one that attracts no rows takes part of another cluster.
    :param n_init: fit this many times and keep the best. ``"auto"`` is 10 for ``"random"`` or a function, else 1.
    :param max_iter: the most passes. It is 300 if only ``tol`` or ``algorithm`` is given.
    :param tol: passes end once the centroids' squared moves add up to no more than this share of a column's mean
        variance. It is 1e-4 if only ``max_iter`` or ``algorithm`` is given. With 0, they end when no row moves.
    :param algorithm: ``"lloyd"`` or ``"elkan"``. They give the same centroids, so both run the same code.
    :param verbose: print a line for each step.
    :param copy_x: has no effect, as the input is never written to.
    :param spherical: keep the centroids at unit length, so that labels go by cosine similarity. Rows are not
        normalised, so longer ones pull harder.
    :param compute_labels: end with a pass over all rows that fills ``labels_`` and ``inertia_``.
    :param threads: by default, every core that the process may use.
    :param memory: the bytes, or text such as ``"4GB"``, that copies of the input may take. By default, half of all.
    :param device: ``"cpu"``, ``"auto"``, ``"cuda"`` or ``"cuda:N"``.

    A fit sets these attributes:

    :ivar cluster_centers_: the centroids, in float32 if that holds every value of the input's type, else in float64.
    :ivar labels_: each row's nearest centroid.
    :ivar inertia_: the weighted sum of squared distances over all rows, in float64.
    :ivar n_samples_in_: the number of rows given.
    :ivar n_samples_seen_: how many of them the batches were drawn from.
    :ivar n_iter_: the number of steps, in the restart that was kept.
    :ivar history_: each step's ``rows``, ``objective`` (the mean squared distance before the move), ``imbalance`` (1
        for equal clusters, k if one has every row) and ``splits``.
    """

    cluster_centers_: Matrix
    history_: list[StepRecord]
    _counts: Float64s
    # Models that were pickled before these parameters existed lack them.
    tol: float | None = None
    algorithm: str | None = None
    verbose: int = 0
    copy_x: bool = True

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        effort: Effort = "standard",
        random_state: int | np.random.RandomState | None = None,
        init: Literal["k-means++", "random"] | Matrix | Callable[..., Any] = "k-means++",
        n_init: int | Literal["auto"] = "auto",
        max_iter: int | None = None,
        tol: float | None = None,
        algorithm: Literal["lloyd", "elkan"] | None = None,
        verbose: int = 0,
        copy_x: bool = True,
        spherical: bool = False,
        compute_labels: bool = True,
        threads: int | None = None,
        memory: str | int | None = None,
        device: str = "cpu",
    ) -> None:
        self.n_clusters, self.effort, self.random_state = n_clusters, effort, random_state
        self.init, self.n_init, self.max_iter, self.spherical = init, n_init, max_iter, spherical
        self.tol, self.algorithm, self.verbose, self.copy_x = tol, algorithm, verbose, copy_x
        self.compute_labels, self.threads, self.memory, self.device = compute_labels, threads, memory, device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centroids of the rows of ``X``. NaN is noticed only in rows that are read.

        :param sample_weight: a weight for each row. Rows of zero weight take no part, and the others are then copied.
        """
        frames = self._frames(X, reset=True)
        weights = _weights(sample_weight, len(frames))
        self._fit(frames, weights)
        return self._finish(frames, weights)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Move each centroid to the mean of all the rows that it has been given, weighted by ``sample_weight``.

        A first call starts with a fit, so it needs ``n_clusters`` rows. After ``fit``, clusters count as equal.
        """
        first = not hasattr(self, "cluster_centers_")
        frames = self._frames(X, reset=first)
        weights = _weights(sample_weight, len(frames))
        if first:
            self._fit(frames, weights)
            self._counts[:], self.n_samples_in_, self.n_samples_seen_ = 0, 0, 0
        with self._compute().backend() as backend, _Source(frames, weights, self._compute()) as source:
            everything = Batch(source.count, source.count)
            tally = backend.load(source.gather(everything)).tally(self.cluster_centers_, everything, exact=True)
        self._counts = self._counts + tally.counts
        moved = self.cluster_centers_ + tally.pulls / np.where(self._counts > 0, self._counts, 1)[:, None]
        self.cluster_centers_ = (unit_length(moved) if self.spherical else moved).astype(self.cluster_centers_.dtype)
        self.history_ = [*self.history_, StepRecord.of(tally, source.count, splits=0)]
        self.n_samples_in_ += len(frames)
        self.n_samples_seen_ += source.count
        return self._finish(frames, weights)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Labels:
        """Fit with any ``sample_weight``, and return the labels of the same rows."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def predict(self, X: Any) -> Labels:
        """Return each row's nearest centroid by direct float64 distances. Ties go to the lowest number."""
        return self._label(self._frames(X, reset=False))

    def transform(self, X: Any) -> Matrix:
        """Return the Euclidean distance from each row to each centroid, as (rows, n_clusters)."""
        frames = self._frames(X, reset=False)
        # Distances from dot products keep their digits only near the origin.
        centre = Origin.among(self.cluster_centers_).centre.astype(np.float64)
        centroids = self.cluster_centers_ - centre
        distances = np.empty((len(frames), len(centroids)), working_type(frames.dtype))
        for part in gen_batches(len(frames), max(1, _VALUES_AT_ONCE // max(centroids.shape))):
            require_finite(frames[part], np.arange(part.start, part.stop))
            distances[part] = euclidean_distances(frames[part] - centre, centroids)
            # They lose the most digits where a row is close to a centroid, so each row's least is worked out directly.
            nearest = distances[part].argmin(axis=1).astype(np.int32)
            least = np.sqrt(distances_to_labels(frames[part], self.cluster_centers_, nearest))
            np.put_along_axis(distances[part], nearest[:, None], least[:, None], axis=1)
        return distances

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the sum of squared distances to the nearest centroids, weighted by ``sample_weight``."""
        frames = self._frames(X, reset=False)
        return -self._inertia(frames, self._label(frames), _weights(sample_weight, len(frames)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _compute(self) -> Compute:
        return Compute.choose(threads=self.threads, memory=self.memory, device=self.device)

    def _frames(self, X: Any, *, reset: bool) -> Matrix:
        if not reset:
            check_is_fitted(self)
        frames: Any = validate_data(self, from_torch(X), reset=reset, accept_sparse="csr", ensure_all_finite=False)
        if issparse(frames):
            self._compute().require(math.prod(frames.shape) * frames.dtype.itemsize, "making sparse input dense")
            frames = frames.toarray()
        return np.asarray(frames)

    def _tolerance(self) -> float | None:
        """The tolerance that ends Lloyd passes, or None if the fit goes by its effort."""
        if self.algorithm not in (None, "lloyd", "elkan"):
            raise InputError("algorithm", f"{self.algorithm!r} is unknown", "Give 'lloyd' or 'elkan', or leave it out")
        if self.tol is None:
            return None if self.max_iter is None and self.algorithm is None else _TOL
        if not (isinstance(self.tol, Real) and 0 <= float(self.tol) < math.inf):
            raise InputError("tol", f"{self.tol!r} is not allowed", "Give a number, 0 or more")
        return float(self.tol)

    def _restarts(self, start: Start | None) -> int:
        if isinstance(self.n_init, str) and self.n_init == "auto":
            return _DRAWN_STARTS if callable(start) else 1
        restarts = _whole("n_init", self.n_init)
        if restarts > 1 and isinstance(start, np.ndarray):
            warnings.warn(f"init gives the centroids, so n_init={restarts} counts as 1.", RuntimeWarning, stacklevel=4)
            return 1
        return restarts

    def _start(self, frames: Matrix, weights: Float64s | None, k: int, rng: np.random.RandomState) -> Start | None:
        init = self.init

        def checked(centroids: Any) -> Matrix:
            start = np.asarray(check_array(from_torch(centroids), input_name="init"))
            if start.shape != (k, frames.shape[1]):
                cause = f"its centroids have the shape {start.shape}"
                raise InputError(
                    "init", cause, f"Give n_clusters = {k} of them, each of X's {frames.shape[1]} columns"
                )
            return start

        def random_rows() -> Matrix:
            chances = np.ones(len(frames)) if weights is None else weights
            rows = frames[rng.choice(len(frames), k, replace=False, p=chances / chances.sum())]
            return np.nan_to_num(rows, posinf=0, neginf=0)  # A bad row is reported by the step that reads it.

        if callable(init):
            return lambda: checked(init(frames, k, random_state=rng))
        if not isinstance(init, str):
            return checked(init)
        if init not in {"k-means++", "random"}:
            raise InputError("init", f"{init!r} is unknown", "Give 'k-means++', 'random', centroids or a callable")
        return random_rows if init == "random" else None

    def _fit(self, frames: Matrix, weights: Float64s | None) -> None:
        if isinstance(self.random_state, Integral):
            seed = _whole("random_state", self.random_state, least=0)
            rng = np.random.RandomState(seed % 2**32)
        else:
            rng = check_random_state(self.random_state)
            seed = rng.randint(2**31 - 1)
        k, tol, compute = _whole("n_clusters", self.n_clusters), self._tolerance(), self._compute()
        relative = None if weights is None else _relative(weights, rounded=tol is None)
        start = self._start(frames, relative, k, rng)
        most = _MAX_ITER if self.max_iter is None else min(_whole("max_iter", self.max_iter), MOST_REPEATS)
        settings = FitSettings(
            k, self.effort, seed, self._restarts(start), None if tol is None else most, self.spherical
        )
        with compute.backend() as backend, _Source(frames, relative, compute) as source:
            watch = _Watch(source, tol, bool(self.verbose)) if tol is not None or self.verbose else None
            shape = source.count, frames.shape[1]
            result = fit_centroids(backend, source.gather, shape, settings, start=start, until=watch)
        if len(result.unused):
            message = f"Only {settings.k - len(result.unused)} of {settings.k} clusters are used, as rows repeat."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self.cluster_centers_, self.history_ = result.centroids, result.history
        self.n_samples_in_, self.n_samples_seen_ = len(frames), result.sampled
        # The fit does not count members, so a later partial_fit takes the clusters to be of one size.
        self._counts = np.full(settings.k, (len(frames) if weights is None else weights.sum()) / settings.k)

    def _finish(self, frames: Matrix, weights: Float64s | None) -> Self:
        self.n_iter_ = len(self.history_)
        for stale in ("labels_", "inertia_"):
            self.__dict__.pop(stale, None)
        if self.compute_labels:
            self.labels_ = self._label(frames)
            self.inertia_ = self._inertia(frames, self.labels_, weights)
        return self

    def _label(self, frames: Matrix) -> Labels:
        with self._compute().backend() as backend:
            return backend.labeller(self.cluster_centers_)(frames)

    def _inertia(self, frames: Matrix, labels: Labels, weights: Float64s | None) -> float:
        def add(part: slice) -> float:
            distances = distances_to_labels(frames[part], self.cluster_centers_, labels[part])
            return float((distances if weights is None else distances * weights[part]).sum())

        with ThreadPoolExecutor(self._compute().threads) as pool:
            return sum(pool.map(add, gen_batches(len(frames), _VALUES_AT_ONCE // frames.shape[1])))


class _Source:
    """The rows of positive weight. As a context, it renumbers a bad row from the sample's count to the caller's."""

    def __init__(self, frames: Matrix, weights: Float64s | None, compute: Compute) -> None:
        self._frames, self._weights, self._compute = frames, weights, compute
        self._kept = None if weights is None or weights.all() else np.flatnonzero(weights)
        self.count = len(frames if self._kept is None else self._kept)

    def gather(self, sample: Batch) -> Rows:
        self._sample = sample
        if self._kept is None or self._weights is None:
            return Rows([self._frames], sample, self._weights)
        self._compute.require(sample.size * self._frames[0].nbytes, "setting apart the rows that have weight")
        rows = self._kept[sample.positions()]
        return Rows([self._frames[rows]], weights=self._weights[rows])

    @cached_property
    def variance(self) -> float:
        """The mean of the columns' variances, without weights."""
        parts = gen_batches(self.count, _VALUES_AT_ONCE // self._frames.shape[1])
        blocks = (self._frames[part if self._kept is None else self._kept[part]].astype(np.float64) for part in parts)
        return float(reduce(Moments.merge, map(Moments.of, blocks)).variance.mean())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: object, _traceback: object) -> None:
        if isinstance(error, NonFiniteError):
            row: Int64s = self._sample.at(np.array([error.row]))
            raise NonFiniteError(int((row if self._kept is None else self._kept[row])[0])) from None


@dataclass
class _Watch:
    """Follows a fit's steps: prints them if asked, and ends plain passes by scikit-learn's rule."""

    source: _Source
    tol: float | None
    verbose: bool

    def __call__(self, before: Matrix, state: FitState) -> bool:
        step = state.records[-1]
        if self.verbose:
            print(f"Step {len(state.history)}: {step.rows:,} rows, mean squared distance {step.objective:.6g}")  # noqa: T201
        if self.tol is None:
            return False
        shift = float(np.square(state.centroids - before, dtype=np.float64).sum())
        # Once no row changes its cluster, only the rounding of the sums still moves a centroid.
        rounding = len(before) * step.objective * float(4 * np.finfo(before.dtype).eps) ** 2
        settled = shift <= rounding or (self.tol > 0 and shift <= self.tol * self.source.variance)
        if settled and self.verbose:
            print(f"Converged: the centroids' squared moves add up to {shift:.3g}")  # noqa: T201
        return settled


def _whole(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(name, f"{value!r} is not allowed", f"Give a whole number, {least} or more")
    return int(value)


def _relative(weights: Float64s, *, rounded: bool) -> Float64s:
    """Each weight as a share of the largest. Rounding drops the last bits, which change with the weights' scale."""
    shares: Float64s = weights / weights.max()
    if rounded:
        fractions, exponents = np.frexp(shares)
        np.ldexp(fractions.astype(np.float32), exponents, out=shares, dtype=np.float64)
    return shares


def _weights(sample_weight: Any, count: int) -> Float64s | None:
    if sample_weight is None:
        return None
    given = np.asarray(from_torch(sample_weight))
    if not given.ndim:
        given = np.full(count, given)
    weights: Float64s = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (count,):
        raise InputError("sample_weight", f"its shape is {weights.shape}, for {count:,} rows", "Give one for each row")
    if weights.min() < 0 or not weights.any():
        raise InputError(
            "sample_weight",
            "a weight is negative, or all are zero",
            "Give weights of 0 or more, some of them positive",
        )
    return weights
