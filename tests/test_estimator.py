import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn import cluster
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from kmassets import KMeans
from kmassets.core.errors import InputError, NonFiniteError
from tests import reference

FRAMES = np.random.default_rng(0).normal(size=(2000, 5)).astype(np.float32)
SPREAD = FRAMES.astype(np.float64) * (1, 2, 3, 4, 5) + 100
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(FRAMES)).astype(float)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{"effort": "quick"}, {"max_iter": 5, "n_init": 2}])
def test_every_check_that_scikit_learns_own_passes(options):
    theirs = check_estimator(cluster.KMeans(2, n_init=2, max_iter=5), on_fail=None)
    ours = check_estimator(KMeans(2, **options), on_fail=None)
    passed = [{check["check_name"] for check in checks if check["status"] == "passed"} for checks in (theirs, ours)]
    excused = {check["check_name"] for check in theirs if check["status"] == "failed"}
    failed = {check["check_name"]: check["exception"] for check in ours if check["status"] == "failed"}
    assert {name: error for name, error in failed.items() if name not in excused} == {}
    assert len(passed[0]) > 30
    assert passed[0] <= passed[1]


@pytest.mark.parametrize("offset", [0, 1e5])
def test_outputs_equal_brute_force(offset):
    frames = FRAMES + np.float32(offset)
    model = KMeans(7, random_state=0).fit(frames, sample_weight=WEIGHTS)
    table = reference.distances(frames, model.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, table.argmin(axis=1))
    np.testing.assert_array_equal(model.predict(frames), model.labels_)
    np.testing.assert_allclose(model.transform(frames), np.sqrt(table), rtol=1e-6)
    assert model.inertia_ == pytest.approx(WEIGHTS @ table.min(axis=1), rel=1e-12)
    assert model.score(frames) == pytest.approx(-table.min(axis=1).sum(), rel=1e-12)
    assert model.n_iter_ == len(model.history_) > 0


def test_plain_passes_equal_scikit_learns():
    frames, options = FRAMES.astype(np.float64), {"init": FRAMES[:6], "max_iter": 4, "n_init": 1}
    ours = KMeans(6, **options).fit(frames, sample_weight=WEIGHTS)
    theirs = cluster.KMeans(6, tol=0, **options).fit(frames, sample_weight=WEIGHTS)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert (ours.n_iter_, ours.inertia_) == (4, pytest.approx(theirs.inertia_))


def test_every_argument_of_scikit_learns_is_taken_with_its_value():
    arguments = cluster.KMeans(3, random_state=0).get_params()
    assert KMeans(**arguments).fit(FRAMES).get_params().items() >= arguments.items()


def some_rows(rows, k, random_state):
    return rows[random_state.permutation(len(rows))[:k]]


@pytest.mark.parametrize("weights", [None, WEIGHTS + 1])
@pytest.mark.parametrize(
    "options",
    [
        {"init": "random", "algorithm": "elkan"},
        {"init": "random", "tol": 0, "n_init": 2},
        {"init": some_rows, "tol": 0.01},
        {"init": SPREAD[:6], "max_iter": 10**9, "copy_x": False},
    ],
)
def test_from_the_same_starts_it_stops_where_scikit_learns_does(options, weights):
    ours, theirs = (
        kind(6, random_state=7, **options).fit(SPREAD.copy(), sample_weight=weights)
        for kind in (KMeans, cluster.KMeans)
    )
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize(("n_init", "calls"), [("auto", 10), (3, 3)])
def test_each_restart_of_an_effort_draws_its_own_start(n_init, calls):
    starts = []

    def init(rows, k, random_state):
        starts.append(some_rows(rows, k, random_state))
        return starts[-1]

    KMeans(3, init=init, n_init=n_init, effort="quick", random_state=0).fit(FRAMES)
    assert len({start.tobytes() for start in starts}) == len(starts) == calls


def test_given_centroids_are_one_start():
    with pytest.warns(RuntimeWarning, match="n_init=5 counts as 1"):
        KMeans(2, init=FRAMES[:2], n_init=5).fit(FRAMES)


@pytest.mark.parametrize("options", [{"effort": "quick"}, {"tol": 0.01}])
def test_verbose_prints_each_step_and_changes_nothing(options, capsys):
    quiet = KMeans(3, random_state=0, **options).fit(FRAMES)
    assert not capsys.readouterr().out
    loud = KMeans(3, random_state=0, verbose=1, **options).fit(FRAMES)
    assert capsys.readouterr().out.count("Step ") == loud.n_iter_
    np.testing.assert_array_equal(loud.cluster_centers_, quiet.cluster_centers_)


@pytest.mark.parametrize("scale", [1e-300, 1e-3, 7, 1e300])
def test_scaling_all_weights_changes_nothing(scale):
    weights = np.random.default_rng(2).uniform(size=len(FRAMES))
    plain, scaled = (
        KMeans(30, effort="quick", random_state=0).fit(FRAMES, sample_weight=weights * factor) for factor in (1, scale)
    )
    np.testing.assert_array_equal(scaled.labels_, plain.labels_)
    np.testing.assert_allclose(scaled.cluster_centers_, plain.cluster_centers_, atol=1e-6)
    assert scaled.inertia_ / scale == pytest.approx(plain.inertia_)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "as_tensor",
    [
        lambda values: values.bfloat16(),
        lambda values: values.to(torch.float8_e4m3fn),
        lambda values: torch.nn.Parameter(values) * 1,
        lambda values: torch.stack([values, values], dim=-1)[..., 0],
        lambda values: values.to_sparse(),
        lambda values: torch.complex(values, -values).conj().imag,
    ],
)
def test_any_tensor_gives_the_result_of_its_values(as_tensor):
    arrays = np.round(FRAMES * 2), np.round(FRAMES[:4] * 2), WEIGHTS.astype(np.float32)  # Exact in 8 bits.
    tensors = [as_tensor(torch.from_numpy(array)) for array in arrays]
    plain, model = (
        KMeans(4, init=start, max_iter=3).fit(frames, sample_weight=weights)
        for frames, start, weights in (arrays, tensors)
    )
    assert model.cluster_centers_.tobytes() == plain.cluster_centers_.tobytes()
    np.testing.assert_array_equal(model.predict(tensors[0]), plain.labels_)


def test_a_centroid_is_at_no_distance_from_itself():
    model = KMeans(20, effort="quick", random_state=0).fit(FRAMES)
    assert not model.transform(model.cluster_centers_).diagonal().any()


def test_a_model_that_was_pickled_with_fewer_parameters_can_be_cloned():
    model = KMeans(2)
    for name in ("tol", "algorithm", "verbose", "copy_x"):
        delattr(model, name)
    assert clone(pickle.loads(pickle.dumps(model))).get_params() == KMeans(2).get_params()


def test_rows_without_weight_take_no_part():
    frames, kept = np.where(WEIGHTS[:, None] > 0, FRAMES, 1e6), WEIGHTS > 0
    whole = KMeans(5, random_state=0).fit(frames, sample_weight=WEIGHTS)
    without = KMeans(5, random_state=0).fit(frames[kept], sample_weight=WEIGHTS[kept])
    np.testing.assert_array_equal(whole.cluster_centers_, without.cluster_centers_)
    assert (whole.n_samples_in_, whole.n_samples_seen_) == (2000, kept.sum())


def test_partial_fit_keeps_the_mean_of_all_rows_so_far():
    members = np.arange(len(FRAMES)) % 3
    frames, model = FRAMES + 100.0 * members[:, None], KMeans(3, random_state=0)
    for part in np.split(np.arange(len(frames)), [50, 51, 900]):
        model.partial_fit(frames[part], sample_weight=WEIGHTS[part] + 1)
    means = [np.average(frames[members == m], axis=0, weights=WEIGHTS[members == m] + 1) for m in range(3)]
    np.testing.assert_allclose(np.sort(model.cluster_centers_, axis=0), means, atol=1e-10)
    assert (model.n_samples_seen_, len(model.labels_)) == (2000, 1100)


def test_partial_fit_after_fit_remembers_the_fit():
    model = KMeans(1).fit(np.zeros((99, 1))).partial_fit([[100.0]])
    assert model.cluster_centers_.tolist() == [[1.0]]


@pytest.mark.parametrize("dtype", ["f4", "f2", "u1"])
def test_a_mapped_file_is_neither_copied_nor_scanned(tmp_path, dtype):
    frames = np.memmap(tmp_path / "sparse", dtype, "w+", shape=(4_000_000, 64))
    frames[::2000] = np.random.default_rng(0).integers(1, 255, (2000, 64))
    model = KMeans(2, effort="quick", random_state=0, compute_labels=False, threads=1)
    model.fit(frames[:4000])  # Loads the kernels.
    tracemalloc.start()
    model.fit(frames)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    assert model.n_samples_seen_ < model.n_samples_in_ / 10
    assert model.cluster_centers_.dtype == np.float32
    assert not hasattr(model, "labels_")


def test_compute_labels_changes_nothing_else():
    model = KMeans(4, random_state=3).fit(FRAMES)
    labels = model.labels_
    np.testing.assert_array_equal(model.set_params(compute_labels=False, threads=1).fit_predict(FRAMES), labels)
    assert not hasattr(model, "inertia_")


def test_in_a_pipeline_a_search_and_a_pickle():
    pipeline = make_pipeline(StandardScaler(), KMeans(effort="quick", random_state=0))
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [2, 9]}, cv=2).fit(FRAMES)
    assert search.best_estimator_.get_feature_names_out().tolist() == [f"kmeans{label}" for label in range(9)]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(FRAMES), search.predict(FRAMES))


def test_sparse_input_gives_the_dense_result_within_the_memory_budget():
    dense, from_sparse = (KMeans(4, random_state=0).fit(frames) for frames in (FRAMES, sparse.csc_array(FRAMES)))
    np.testing.assert_array_equal(dense.cluster_centers_, from_sparse.cluster_centers_)
    with pytest.raises(InputError, match="making sparse input dense needs"):
        KMeans(4, memory="1GB").fit(sparse.csr_array((10**6, 10**4)))


def test_too_few_distinct_rows_is_a_warning():
    with pytest.warns(ConvergenceWarning, match="Only 2 of 3"):
        KMeans(3).fit([[0], [0], [1], [1]])


@pytest.mark.parametrize("weights", [None, np.tile([0, 1], 250_000)])
def test_a_bad_row_is_numbered_as_given_when_the_fit_samples(weights):
    frames = np.ones((500_000, 2), np.float32)
    frames[400_000:] = np.nan
    with pytest.raises(NonFiniteError) as caught:
        KMeans(2, effort="quick", compute_labels=False).fit(frames, sample_weight=weights)
    assert np.isnan(frames[caught.value.row]).all()


@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": 2.5},
        {"n_clusters": 0},
        {"n_init": "many"},
        {"tol": -1},
        {"tol": "small"},
        {"algorithm": "hamerly"},
        {"init": FRAMES[:3]},
        {"init": lambda rows, k, **_: rows[:k, :2]},
        {"max_iter": 0},
        {"random_state": -1},
        {"init": "farthest"},
        {"effort": "slow"},
        {"threads": 0},
        {"memory": "plenty"},
        {"device": "tpu"},
    ],
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises(InputError, match=f"^{next(iter(options))}: "):
        KMeans(**options).fit(FRAMES)


def test_a_negative_weight_is_refused():
    with pytest.raises(InputError, match="negative"):
        KMeans().fit(FRAMES, sample_weight=WEIGHTS - 1)
