"""Fits by scikit-learn and faiss themselves, for reproducing a published codebook."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, Literal

import numpy as np

from kmassets.core.arrays import Matrix
from kmassets.core.errors import InputError, import_extra
from kmassets.core.exact import require_finite
from kmassets.core.kmeans.plan import FitSettings, require_fittable

FAIRSEQ_RECIPE = {
    "init": "k-means++",
    "max_iter": 100,
    "batch_size": 10000,
    "tol": 0.0,
    "max_no_improvement": 100,
    "n_init": 20,
    "reassignment_ratio": 0.0,
    "init_size": None,
    "compute_labels": False,
}
"""What fairseq's ``learn_kmeans.py`` gives ``MiniBatchKMeans``."""
_SEED_BITS = {"sklearn": 32, "faiss": 31}


def fit_with_library(
    engine: Literal["sklearn", "faiss"],
    frames: Matrix,
    settings: FitSettings,
    *,
    threads: int,
    devices: list[str],
    start: Matrix | None = None,
    options: Mapping[str, Any] = {},
) -> Matrix:
    """The (k, dim) centroids that the library finds. It holds all frames in memory.

    :param devices: faiss uses the ``cuda:N`` among them if its build can; everything else runs on the CPU.
    :param options: arguments of ``MiniBatchKMeans`` or ``faiss.Kmeans``, which override ours.
    """
    from threadpoolctl import threadpool_limits

    _require_honoured(engine, settings)
    require_fittable(settings.k, frames.shape, start)
    # Before the limit is set, which reaches only the libraries that are loaded.
    library = import_extra("sklearn.cluster" if engine == "sklearn" else "faiss", extra="faiss")
    try:
        with threadpool_limits(threads):
            if engine == "sklearn":
                return _fit_sklearn(library, frames, settings, start, options)
            return _fit_faiss(library, frames, settings, start, options, devices)
    except (AttributeError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        require_finite(frames)
        cause = f"the library refused the fit ({' '.join(str(error).split()).rstrip('.')})"
        raise InputError(f"engine {engine}", cause, "Correct its options, or use the native engine") from error


def _require_honoured(engine: str, settings: FitSettings) -> None:
    refused = {
        f"effort {settings.effort}": settings.effort != "standard",
        f"seed of more than {_SEED_BITS[engine]} bits": settings.seed >= 2 ** _SEED_BITS[engine],
        "plain Lloyd passes": engine == "sklearn" and settings.passes is not None,
        "spherical k-means": engine == "sklearn" and settings.spherical,
    }
    for setting, is_refused in refused.items():
        if is_refused:
            raise InputError(f"engine {engine}", f"it has no {setting}", "Drop the setting, or use the native engine")


def _fit_sklearn(
    cluster: ModuleType, frames: Matrix, settings: FitSettings, start: Matrix | None, options: Mapping[str, Any]
) -> Matrix:
    # The script seeds numpy's global generator, which then draws what a generator with this seed does.
    arguments = {**FAIRSEQ_RECIPE, "n_clusters": settings.k, "random_state": settings.seed}
    if start is not None:
        arguments |= {"init": start, "n_init": 1}
    if settings.restarts > 1:
        arguments["n_init"] = settings.restarts
    return np.asarray(cluster.MiniBatchKMeans(**{**arguments, **options}).fit(frames).cluster_centers_)


def _fit_faiss(
    faiss: ModuleType,
    frames: Matrix,
    settings: FitSettings,
    start: Matrix | None,
    options: Mapping[str, Any],
    devices: list[str],
) -> Matrix:
    arguments = {"seed": settings.seed, "nredo": settings.restarts, "spherical": settings.spherical}
    if settings.passes is not None:
        arguments |= {"niter": settings.passes, "max_points_per_centroid": -(-len(frames) // settings.k)}
    model = faiss.Kmeans(frames.shape[1], settings.k, **{**arguments, **options})
    gpus = [int(device.removeprefix("cuda:")) for device in devices if device.startswith("cuda:")]
    if gpus and faiss.get_num_gpus():
        model.index = faiss.index_cpu_to_gpus_list(model.index, gpus=gpus)
    model.train(frames, init_centroids=None if start is None else np.ascontiguousarray(start, np.float32))
    return np.asarray(model.centroids)
