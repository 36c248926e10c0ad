"""Fits by groups: a small one, which is a single group, and the two levels of a large k."""

import io

import numpy as np
import pytest

from kmassets.backends.cpu.backend import CpuBackend
from kmassets.backends.cpu.groups import CpuGroupFitter
from kmassets.core.errors import NonFiniteError
from kmassets.core.kmeans.fit import fit_centroids
from kmassets.core.kmeans.plan import LARGE_K, FitSettings
from kmassets.core.kmeans.state import Progress
from kmassets.core.rows import Rows
from tests import reference
from tests.core.kmeans.test_fit import AWKWARD, EFFORTS, fit, groups, some_rows


@pytest.fixture(autouse=True)
def _two_levels_for_narrow_rows(monkeypatch):
    monkeypatch.setattr("kmassets.core.kmeans.plan._LARGE_CODEBOOK", 0)


def nearest(frames, centroids):
    """By products in float64, which are quick and, for tame data, right."""
    frames, centroids = frames.astype(np.float64), centroids.astype(np.float64)
    squares = np.square(centroids).sum(axis=1)
    return np.concatenate([(squares - 2 * part @ centroids.T).argmin(axis=1) for part in np.array_split(frames, 20)])


def inertia(frames, centroids):
    return np.square(frames - centroids[nearest(frames, centroids)], dtype=np.float64).sum(axis=1).mean()


@pytest.mark.parametrize("dim", [8, 100])
def test_a_small_fit_beats_lloyd_and_gives_the_means_of_its_clusters(dim):
    frames = groups(950, dim, 30, apart=1)[0]
    result = fit(frames, 50)
    assert len(result.history) == 1
    lloyds = reference.lloyd(frames, some_rows(frames, 50), 25)
    assert reference.inertia(frames, result.centroids) < 0.97 * reference.inertia(frames, lloyds)
    centroids = fit(frames, 50, "thorough").centroids
    np.testing.assert_allclose(centroids, reference.lloyd(frames, centroids, 1), atol=1e-5)


def test_a_small_fit_finds_separated_groups():
    frames, centres = groups(2000, 8, 60, apart=50)
    assert len(set(reference.nearest(centres, fit(frames, 60).centroids))) == 60


@pytest.mark.parametrize("case", AWKWARD)
@pytest.mark.parametrize("dim", [8, 104])
def test_awkward_data_gets_a_small_fit_as_good_as_lloyds(case, dim):
    frames = np.hstack([AWKWARD[case](groups(1300, seed=seed)[0][:1300]) for seed in range(dim // 8)])
    lloyds = reference.lloyd(frames, some_rows(frames, 24), 8)
    assert reference.inertia(frames, fit(frames, 24).centroids) <= 1.01 * reference.inertia(frames, lloyds)


def test_a_longer_effort_is_no_worse_on_new_rows_and_all_beat_plain_passes():
    frames = np.random.default_rng(0).permutation(groups(30_000, 24, 40, apart=1)[0])
    train, new = frames[:20_000], frames[20_000:]
    quick, standard, thorough = (fit(train, LARGE_K, effort).centroids for effort in EFFORTS)
    plain = fit(train, LARGE_K, passes=5).centroids
    assert inertia(new, thorough) / 1.002 < inertia(new, standard) < inertia(new, quick) < inertia(new, plain)
    assert inertia(train, standard) < inertia(train, plain)


def test_tight_clusters_are_found_and_not_drawn_together():
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 100, (LARGE_K, 6))
    frames = (np.repeat(centres, 5, axis=0) + rng.normal(size=(5 * LARGE_K, 6))).astype(np.float32)
    centroids = fit(frames, LARGE_K, "thorough").centroids
    assert np.median(np.square(centres - centroids[nearest(centres, centroids)]).sum(axis=1)) < 6 / 5
    assert len(set(nearest(centres, centroids))) > 0.99 * LARGE_K


@pytest.mark.parametrize(("dim", "dtype"), [(8, "f4"), (100, "f4"), (8, "f8"), (8, "i2")])
def test_two_levels_give_the_same_bytes_at_any_threads_and_after_resuming(dim, dtype):
    frames, checkpoints = (20 * groups(7000, dim)[0]).astype(dtype), []

    def save(progress, _record):
        np.savez(file := io.BytesIO(), **progress.to_arrays())
        checkpoints.append(file.getvalue())

    expected = fit(frames, LARGE_K, threads=1, run={"on_step": save})
    assert (len(checkpoints), len(set(nearest(frames, expected.centroids)))) == (4, LARGE_K)
    for progress in None, *(Progress.from_arrays(np.load(io.BytesIO(checkpoints[step]))) for step in (0, 3)):
        result = fit(frames, LARGE_K, threads=3, cuts=[1, 999], run={"progress": progress})
        assert (result.centroids.tobytes(), result.history) == (expected.centroids.tobytes(), expected.history)


def test_a_repeated_row_wastes_no_centroids_and_no_group_outgrows_its_memory(monkeypatch):
    others, sizes, real = groups(8000)[0], [], CpuGroupFitter.fit
    monkeypatch.setattr(CpuGroupFitter, "fit", lambda *given: sizes.append(len(given[1])) or real(*given))
    frames = np.concatenate([others, np.repeat(others[:1], 20_000, axis=0)])
    result = fit(frames, LARGE_K)
    assert max(sizes) <= 3 * LARGE_K
    assert inertia(others, result.centroids) < 1.05 * inertia(others, fit(others, LARGE_K).centroids)


def test_a_repeated_row_does_not_thin_the_batches():
    others = groups(30_000, 64, 500, apart=1)[0]
    frames = np.concatenate([others, np.repeat(others[:1], len(others), axis=0)])
    with_copies, without = (fit(rows, 300, "quick") for rows in (frames, others))
    assert with_copies.history[0].rows >= 1.9 * without.history[0].rows
    assert inertia(others, with_copies.centroids) < 1.01 * inertia(others, without.centroids)


@pytest.mark.parametrize("distinct", [1, 700, LARGE_K + 1])
def test_two_levels_use_as_many_clusters_as_there_are_different_rows(distinct):
    rows = np.random.default_rng(0).normal(size=(distinct, 4)).astype(np.float32)
    result = fit(np.resize(rows, (4 * LARGE_K, 4)), LARGE_K)
    assert np.isfinite(result.centroids).all()
    assert (
        len(set(reference.nearest(rows, result.centroids))) == min(distinct, LARGE_K) == LARGE_K - len(result.unused)
    )


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_data_gets_two_levels_as_good_as_plain_passes(case):
    frames = AWKWARD[case](groups(6000)[0])
    results = fit(frames, LARGE_K), fit(frames, LARGE_K, passes=2)
    labels = (CpuBackend(2).labeller(result.centroids)(frames) for result in results)
    ours, plain = (
        np.square(frames.astype(np.float64) - result.centroids[own]).sum()
        for result, own in zip(results, labels, strict=True)
    )
    assert ours <= 1.2 * plain  # Three rows a cluster are shrunk the most.


def test_two_levels_name_a_bad_row():
    frames = groups(6000)[0]
    frames[4321, 2] = np.inf
    with pytest.raises(NonFiniteError, match="Row 4321 "):
        fit(frames, LARGE_K)


def test_a_backend_without_groups_and_a_start_and_weights_still_fit_a_large_k():
    frames, flat = groups(8000)[0], CpuBackend(2)
    flat.group_fitter, expected = None, fit(frames, LARGE_K).centroids
    others = (
        fit_centroids(flat, lambda sample: Rows([frames], sample), frames.shape, FitSettings(LARGE_K, "quick")),
        fit(frames, LARGE_K, "quick", weights=np.full(len(frames), 2.0)),
        started := fit(frames, LARGE_K, "quick", start=expected),
    )
    assert all(inertia(frames, other.centroids) < 1.25 * inertia(frames, expected) for other in others)
    assert np.mean(nearest(expected, started.centroids) == np.arange(LARGE_K)) > 0.99
