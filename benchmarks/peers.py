"""The other libraries, called as their documentation says. Importing this loads them all."""

from importlib.util import find_spec

import faiss
import numpy as np
import sklearn.cluster
from superkmeans import SuperKMeans

from kmassets.backends.engines import FAIRSEQ_RECIPE

sklearn.set_config(assume_finite=True)  # Spares them a pass over the data.
_ESTIMATORS = {"scikit-learn": sklearn.cluster.KMeans}
if find_spec("sklearnex"):
    import sklearnex.cluster

    _ESTIMATORS["intelex"] = sklearnex.cluster.KMeans


def labellers(centroids):
    """Each library's function from frames to labels, with its model already built."""
    model = SuperKMeans(*centroids.shape)
    return {
        "faiss": lambda frames: faiss.knn(frames, centroids, 1)[1][:, 0],
        "superkmeans": lambda frames: model.assign(frames, centroids),
        **{name: _holding(estimator, centroids).predict for name, estimator in _ESTIMATORS.items()},
    }


def _holding(estimator, centroids):
    rows = np.concatenate([centroids, centroids[:1]])  # intelex takes over only with more rows than clusters.
    model = estimator(len(centroids), init=centroids, n_init=1, max_iter=1).fit(rows)
    model.cluster_centers_ = centroids
    return model


def _faiss(kind, **options):
    def fit(frames, k):
        model = kind(frames.shape[1], k, min_points_per_centroid=1, **options)  # The minimum only sets off a warning.
        model.train(frames)
        return model.centroids

    return fit


def _superkmeans(**options):
    return lambda frames, k: SuperKMeans(k, frames.shape[1], **options).train(frames)


def _scikit_learn(estimator, **options):
    return lambda frames, k: estimator(k, random_state=0, **options).fit(frames).cluster_centers_


_RABITQ = {"quantizer": "rabitq", "full_precision_final_centroids": True}  # Its default gives worse codebooks.
_FLAT = {"hierarchical": False}
_ALL_ROWS = {**_FLAT, "sampling_fraction": 1.0, "max_points_per_cluster": np.iinfo(np.int32).max}
FITS = {
    "faiss default": _faiss(faiss.Kmeans),
    "faiss SuperKmeans, 10 passes": _faiss(faiss.SuperKmeans, niter=10),
    "superkmeans default": _superkmeans(),
    "superkmeans, 25 passes": _superkmeans(iters=25, **_ALL_ROWS),
    "superkmeans rabitq, 10 passes over a sample": _superkmeans(sampling_fraction=0.3, **_RABITQ, **_FLAT),
    "superkmeans rabitq, 10 passes": _superkmeans(**_RABITQ, **_ALL_ROWS),
    "superkmeans rabitq, 25 passes": _superkmeans(iters=25, **_RABITQ, **_ALL_ROWS),
    "scikit-learn default": _scikit_learn(sklearn.cluster.KMeans),
    "fairseq's recipe": _scikit_learn(sklearn.cluster.MiniBatchKMeans, **FAIRSEQ_RECIPE),
}
"""Functions from frames and k to centroids."""
