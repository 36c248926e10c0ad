from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings

from kmassets.backends.cpu.backend import CpuBackend
from kmassets.backends.cpu.screen import PRECISIONS
from kmassets.core.arrays import MAX_WIDTH
from kmassets.core.errors import InputError, NonFiniteError
from kmassets.core.rows import Batch, Rows
from tests import reference
from tests.backends.cpu.cases import problems


@pytest.fixture(params=[*PRECISIONS, None], scope="module")
def backend(request):
    return CpuBackend(2, request.param)


def assert_exact(backend, frames, centroids):
    np.testing.assert_array_equal(backend.labeller(centroids)(frames), reference.nearest(frames, centroids))


@settings(max_examples=400)
@given(problem=problems())
def test_labels_equal_brute_force(backend, problem):
    assert_exact(backend, *problem)


def test_a_case_worked_by_hand(backend):
    centroids = np.array([[0, 0], [2, 0], [2, 0], [0, 3]], np.float32)
    frames = np.array([[1, 0], [1.5, 0], [0, 1.5], [0, 2]], np.float32)
    assert backend.labeller(centroids)(frames).tolist() == [0, 1, 0, 3]


def test_real_hubert_features(backend, data):
    frames = np.load(data / "fairseq/hubert_tests/sample.large.L20.npy")
    model = data / "kmeans/km_100h_c500/km_feat_layer_20"
    labels = backend.labeller(np.fromfile(model, "<f4", 500 * 1024, offset=767).reshape(500, 1024))(frames)
    assert (labels[:5].tolist(), len(set(labels)), labels.sum()) == ([40, 92, 92, 92, 135], 231, 126_162)


def test_more_clusters_than_16_bits_count(backend):
    rng = np.random.default_rng(0)
    centroids = rng.normal(size=(70_000, 4)).astype(np.float32)
    frames = centroids[-60:] + rng.normal(0, 0.02, (60, 4)).astype(np.float32)
    assert backend.labeller(centroids)(frames).max() > 65_535
    assert_exact(backend, frames, centroids)


def test_the_widest_rows_do_not_overflow_the_sums(backend):
    signs = np.random.default_rng(0).choice([-1, 1], (3, MAX_WIDTH)).astype(np.float32)
    signs[0] = 1
    points = np.concatenate([signs, -signs])
    assert_exact(backend, points[::-1], points)


def test_more_close_calls_than_there_is_room_for(backend):
    assert_exact(backend, np.zeros((200, 40), np.float32), np.eye(40, dtype=np.float32))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_the_first_bad_row_is_named(backend, value, dtype):
    frames = np.random.default_rng(0).normal(size=(30_000, 19)).astype(dtype)
    label = backend.labeller(frames[:70].astype(np.float32))
    frames[[20_000, 29_999], -1] = value
    with pytest.raises(NonFiniteError, match="Row 20000 "):
        label(frames)


def test_no_rows(backend):
    assert backend.labeller(np.ones((3, 2), np.float32))(np.empty((0, 2), np.float32)).shape == (0,)


@pytest.mark.parametrize(("columns", "dim"), [(3, 4), (5, 4), (0, 0), (MAX_WIDTH + 1, MAX_WIDTH + 1)])
def test_a_wrong_width_never_reaches_the_kernel(columns, dim):
    with pytest.raises(InputError, match="columns"):
        CpuBackend(1).labeller(np.ones((2, dim), np.float32))(np.ones((2, columns), np.float32))


def test_one_labeller_serves_many_threads(backend):
    parts = np.random.default_rng(0).normal(size=(6, 8000, 8)).astype(np.float32)
    centroids = parts[0, :20]
    with ThreadPoolExecutor(4) as pool:
        labels = np.concatenate(list(pool.map(backend.labeller(centroids), parts)))
    np.testing.assert_array_equal(labels, reference.nearest(parts.reshape(-1, 8), centroids))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_a_tally_adds_up_its_rows(backend, dtype):
    rng = np.random.default_rng(0)
    frames, weights = rng.normal(500, 30, (3000, 21)).astype(dtype), rng.uniform(0.1, 3, 3000)
    centroids, batch = frames[:9] + np.float32(0.5), Batch(3000, 1000, seed=3)
    tally = backend.load(Rows(np.split(frames, [7, 7, 2000]), weights=weights)).tally(centroids, batch, exact=True)
    rows = batch.positions()
    table = reference.distances(frames[rows], centroids)
    for label, centroid in enumerate(centroids.astype(np.float64)):
        members, distances = rows[table.argmin(axis=1) == label], table[table.argmin(axis=1) == label, label]
        assert tally.counts[label] == pytest.approx(weights[members].sum(), rel=1e-12)
        assert tally.errors[label] == pytest.approx(weights[members] @ distances, rel=1e-12)
        np.testing.assert_allclose(tally.pulls[label], weights[members] @ (frames[members] - centroid), atol=1e-9)
        assert tally.extreme_rows[label].tolist() == [members[distances.argmin()], members[distances.argmax()]]
