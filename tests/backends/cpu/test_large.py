"""Sizes past 32-bit indices, from arrays that take almost no memory."""

import numpy as np

from kmassets.backends.cpu.backend import CpuBackend
from kmassets.core.kmeans.fit import fit_centroids
from kmassets.core.kmeans.plan import FitSettings
from kmassets.core.rows import Rows
from tests import reference


def test_labels_of_more_than_two_billion_values():
    rng = np.random.default_rng(0)
    dim, period = 1024, 101
    count = 2**31 // dim + 500
    values = np.resize(rng.normal(size=period).astype(np.float32), count + dim)
    frames = np.lib.stride_tricks.sliding_window_view(values, dim)[:count]
    centroids = rng.normal(size=(5, dim)).astype(np.float32)
    expected = np.resize(reference.nearest(frames[:period], centroids), count)
    np.testing.assert_array_equal(CpuBackend(2).labeller(centroids)(frames), expected)


def test_rows_that_lie_more_than_two_billion_values_into_a_file(tmp_path):
    stored = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=(40, 2**26))
    frames = stored[:, :8]
    frames[:] = np.arange(40)[:, None]
    backend, start = CpuBackend(2), np.array(frames[[0, 39]])
    assert backend.labeller(start)(frames).tolist() == [0] * 20 + [1] * 20
    settings = FitSettings(2, "quick")
    result = fit_centroids(backend, lambda sample: Rows([frames], sample), frames.shape, settings, start=start)
    np.testing.assert_allclose(result.centroids[:, 0], [9.5, 29.5], atol=0.51)  # Row 19 or 20 may go either way.


def test_a_fit_samples_all_of_five_billion_rows():
    parts = [np.broadcast_to(np.float32([value, 0]), (10**9, 2)) for value in range(5)]
    result = fit_centroids(CpuBackend(2), lambda sample: Rows(parts, sample), (5 * 10**9, 2), FitSettings(5, "quick"))
    np.testing.assert_allclose(np.sort(result.centroids[:, 0]), range(5), atol=1e-3)
    assert result.sampled < 10**6
