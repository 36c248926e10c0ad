import faiss
import numpy as np
import pytest
from sklearn.cluster import MiniBatchKMeans
from threadpoolctl import threadpool_limits

from kmassets.backends.engines import fit_with_library
from kmassets.core.errors import InputError, NonFiniteError
from kmassets.core.kmeans.plan import FitSettings
from tests import reference

FRAMES = np.random.default_rng(0).normal(size=(3000, 6)).astype(np.float32)


def fit(engine, frames=FRAMES, *, start=None, options=None, devices=("cpu",), **settings):
    settings = FitSettings(5, **settings)
    return fit_with_library(
        engine, frames, settings, threads=1, devices=list(devices), start=start, options=options or {}
    )


def learn_kmeans(seed, **changes):
    """fairseq's script at its defaults, which seeds only numpy's global generator."""
    np.random.seed(seed)  # noqa: NPY002
    model = MiniBatchKMeans(5, max_iter=100, batch_size=10000, tol=0.0, max_no_improvement=100, n_init=20)
    with threadpool_limits(1):
        return model.set_params(reassignment_ratio=0.0, compute_labels=False, **changes).fit(FRAMES).cluster_centers_


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"restarts": 3}, {"n_init": 3}),
        ({"options": {"batch_size": 100, "max_iter": 2}}, {"batch_size": 100, "max_iter": 2}),
        ({"start": FRAMES[:5]}, {"init": FRAMES[:5], "n_init": 1}),
    ],
)
def test_sklearn_equals_the_script(ours, theirs):
    np.testing.assert_array_equal(fit("sklearn", seed=7, **ours), learn_kmeans(7, **theirs))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"restarts": 3}, {"nredo": 3}),
        ({"spherical": True}, {"spherical": True}),
        ({"options": {"niter": 2}}, {"niter": 2}),
        ({"passes": 4}, {"niter": 4, "max_points_per_centroid": 10**6}),
    ],
)
def test_faiss_equals_the_library(ours, theirs):
    model = faiss.Kmeans(6, 5, seed=7, **theirs)
    with threadpool_limits(1):
        model.train(FRAMES)
    np.testing.assert_array_equal(fit("faiss", seed=7, **ours), model.centroids)


def test_faiss_passes_from_a_start_are_lloyd_over_all_rows():
    start = FRAMES[:5].astype(np.float64)
    expected = reference.lloyd(FRAMES, start, 3)
    np.testing.assert_allclose(fit("faiss", start=start, passes=3), expected, atol=1e-5)  # It sums in float32.


@pytest.mark.skipif(faiss.get_num_gpus(), reason="needs a faiss that finds no GPU")
def test_faiss_without_gpus_runs_on_the_cpu():
    np.testing.assert_array_equal(fit("faiss", devices=["cuda:1"]), fit("faiss"))


@pytest.mark.parametrize(
    ("engine", "arguments", "message"),
    [
        ("sklearn", {"passes": 3}, "Lloyd passes"),
        ("sklearn", {"spherical": True}, "spherical"),
        ("sklearn", {"options": {"batch_size": -1}}, "batch_size"),
        ("sklearn", {"options": {"colour": 1}}, "colour"),
        ("faiss", {"options": {"colour": 1}}, "colour"),
        ("faiss", {"effort": "quick"}, "effort quick"),
        ("faiss", {"seed": 2**31}, "31 bits"),
        ("faiss", {"start": FRAMES[:4]}, "shape"),
        ("faiss", {"frames": FRAMES[:4]}, "5 clusters cannot be fitted to 4 frames"),
    ],
)
def test_what_an_engine_cannot_do_is_refused(engine, arguments, message):
    with pytest.raises(InputError, match=message):
        fit(engine, **arguments)


@pytest.mark.parametrize("engine", ["sklearn", "faiss"])
def test_a_bad_row_is_named(engine):
    frames = FRAMES.copy()
    frames[123, 2] = np.nan
    with pytest.raises(NonFiniteError, match="Row 123"):
        fit(engine, frames)
