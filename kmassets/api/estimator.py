"""The fit and the exact labels as a scikit-learn estimator."""
# ruff: noqa: ANN401, ARG002, N803  scikit-learn fixes the names X and y, and takes anything array-like.

import math
import warnings
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import euclidean_distances
from sklearn.utils import check_array, check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from kmassets.backends.compute import Compute
from kmassets.core.arrays import Float64s, Int64s, Labels, Matrix, working_type
from kmassets.core.errors import InputError, NonFiniteError
from kmassets.core.exact import distances_to_labels, require_finite
from kmassets.core.kmeans.fit import fit_centroids
from kmassets.core.kmeans.loop import unit_length
from kmassets.core.kmeans.plan import Effort, FitSettings
from kmassets.core.kmeans.state import StepRecord
from kmassets.core.origin import Origin
from kmassets.core.rows import Batch, Rows

_VALUES_AT_ONCE = 2**21


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """K-means with exact labels. Dense input of any real type is read where it lies, memory-mapped or not.

    :param effort: how many steps to take, on batches of what size.
    :param random_state: an integer is the seed; otherwise one is drawn.
    :param init: or centroids to improve, which keep their ids.
    :param n_init: fit this many times and keep the best.
    :param max_iter: take exactly this many plain Lloyd passes over all rows, instead of the effort's steps.
    :param spherical: keep the centroids at unit length, so that labels go by cosine similarity.
    :param compute_labels: end with the pass over all rows that fills ``labels_`` and ``inertia_``.
    :param memory: bytes, or text such as ``"4GB"``, that copies of the input may take.

    :ivar cluster_centers_: (n_clusters, n_features) float32 if that holds the input's type, else float64.
    :ivar inertia_: the weighted sum of squared distances over all rows, in float64.
    :ivar n_samples_in_: the rows given.
    :ivar n_samples_seen_: those of them that the fit drew on.
    :ivar history_: rows, objective, imbalance and splits of each of the ``n_iter_`` steps.
    """

    cluster_centers_: Matrix
    history_: list[StepRecord]
    _counts: Float64s

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        effort: Effort = "standard",
        random_state: int | np.random.RandomState | None = None,
        init: Literal["k-means++"] | Matrix = "k-means++",
        n_init: int = 1,
        max_iter: int | None = None,
        spherical: bool = False,
        compute_labels: bool = True,
        threads: int | None = None,
        memory: str | int | None = None,
        device: str = "cpu",
    ) -> None:
        self.n_clusters, self.effort, self.random_state = n_clusters, effort, random_state
        self.init, self.n_init, self.max_iter, self.spherical = init, n_init, max_iter, spherical
        self.compute_labels, self.threads, self.memory, self.device = compute_labels, threads, memory, device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centroids. Rows of zero weight take no part, and NaN is noticed only in rows that are read."""
        frames = self._frames(X, reset=True)
        weights = _weights(sample_weight, len(frames))
        self._fit(frames, weights)
        return self._finish(frames, weights)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Make each centroid the mean of all rows that it has been given. A first call starts with a fit."""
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
        """Fit, and label the same rows."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def predict(self, X: Any) -> Labels:
        """Each row's nearest centroid by direct float64 distances, the lowest id among equals."""
        return self._label(self._frames(X, reset=False))

    def transform(self, X: Any) -> Matrix:
        """(rows, n_clusters) Euclidean distances."""
        frames = self._frames(X, reset=False)
        # Distances from dot products keep their digits only near the origin.
        centre = Origin.among(self.cluster_centers_).centre.astype(np.float64)
        centroids = self.cluster_centers_ - centre
        distances = np.empty((len(frames), len(centroids)), working_type(frames.dtype))
        for part in gen_batches(len(frames), max(1, _VALUES_AT_ONCE // max(centroids.shape))):
            require_finite(frames[part], np.arange(part.start, part.stop))
            distances[part] = euclidean_distances(frames[part] - centre, centroids)
        return distances

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances to the nearest centroids."""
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
        frames: Any = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
        if issparse(frames):
            self._compute().require(math.prod(frames.shape) * frames.dtype.itemsize, "making sparse input dense")
            frames = frames.toarray()
        return np.asarray(frames)

    def _settings(self) -> FitSettings:
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        return FitSettings(
            _whole("n_clusters", self.n_clusters),
            self.effort,
            _whole("random_state", seed, least=0),
            _whole("n_init", self.n_init),
            None if self.max_iter is None else _whole("max_iter", self.max_iter),
            self.spherical,
        )

    def _start(self) -> Matrix | None:
        if not isinstance(self.init, str):
            return np.asarray(check_array(self.init, input_name="init"))
        if self.init != "k-means++":
            raise InputError("init", f"{self.init!r} is unknown", "Give 'k-means++' or an array of centroids")
        return None

    def _fit(self, frames: Matrix, weights: Float64s | None) -> None:
        settings, start, compute = self._settings(), self._start(), self._compute()
        with compute.backend() as backend, _Source(frames, weights, compute) as source:
            result = fit_centroids(backend, source.gather, (source.count, frames.shape[1]), settings, start=start)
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: object, _traceback: object) -> None:
        if isinstance(error, NonFiniteError):
            row: Int64s = self._sample.at(np.array([error.row]))
            raise NonFiniteError(int((row if self._kept is None else self._kept[row])[0])) from None


def _whole(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(name, f"{value!r} is not allowed", f"Give a whole number, {least} or more")
    return int(value)


def _weights(sample_weight: Any, count: int) -> Float64s | None:
    if sample_weight is None:
        return None
    given = np.full(count, sample_weight) if np.isscalar(sample_weight) else sample_weight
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
