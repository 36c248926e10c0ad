import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmassets.backends.cpu.backend import CpuBackend
from kmassets.core.errors import InputError, NonFiniteError
from kmassets.core.kmeans.fit import fit_centroids
from kmassets.core.kmeans.plan import FitSettings
from kmassets.core.kmeans.state import Progress
from kmassets.core.rows import Rows
from tests import reference
from tests.backends.cpu.cases import problems

EFFORTS = ["quick", "standard", "thorough"]


def fit(frames, k, effort="standard", *, cuts=(), threads=2, weights=None, run=None, start=None, **options):
    parts = np.split(frames, cuts)
    return fit_centroids(
        CpuBackend(threads),
        lambda sample: Rows(parts, sample, weights),
        frames.shape,
        FitSettings(k, effort, **options),
        start=start,
        **run or {},
    )


def groups(count=4000, dim=8, number=12, apart=2.0, seed=0):
    """Frames, sorted by their group of unit spread, and the groups' centres. Sizes differ up to twentyfold."""
    rng = np.random.default_rng(seed)
    centres, sizes = rng.normal(0, apart, (number, dim)), rng.uniform(1, 20, number)
    members = np.repeat(np.arange(number), np.ceil(count * sizes / sizes.sum()).astype(int))
    return (centres[members] + rng.normal(size=(len(members), dim))).astype(np.float32), centres


def some_rows(frames, k):
    return frames[np.random.default_rng(0).choice(len(frames), k, replace=False)]


def clusters_used(frames, centroids):
    return len(np.unique(reference.nearest(frames, centroids)))


def test_four_points_worked_by_hand():
    result = fit(np.float32([[0, 0], [0, 2], [10, 0], [10, 2]]), 2, start=np.float32([[0, 0], [10, 0]]), passes=2)
    assert result.centroids.tolist() == [[0, 1], [10, 1]]
    assert result.history == [(4, 2.0, 1.0, 0), (4, 1.0, 1.0, 0)]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-6), ("f8", 1e-12)])  # The centroids' own rounding.
def test_passes_are_lloyds(dtype, tolerance, weighted):
    frames = groups()[0].astype(dtype)
    weights = np.random.default_rng(1).uniform(0.01, 5, len(frames)) if weighted else None
    start = some_rows(frames, 10)
    result = fit(frames, 10, start=start, passes=6, weights=weights)
    np.testing.assert_allclose(result.centroids, reference.lloyd(frames, start, 6, weights), rtol=0, atol=tolerance)
    assert [step.rows for step in result.history] == [len(frames)] * 6
    assert result.history[0].objective == pytest.approx(reference.inertia(frames, start, weights), rel=1e-12)


@pytest.mark.parametrize("effort", EFFORTS)
@pytest.mark.parametrize(("dim", "k"), [(3, 20), (32, 100)])
def test_separated_groups_each_get_a_centroid(effort, dim, k):
    frames, centres = groups(20_000, dim, k, apart=100 if dim == 3 else 5)
    assert clusters_used(centres, fit(frames, k, effort).centroids) == k


def test_sorted_shards_are_all_seen_by_a_fit_that_samples():
    frames, centres = groups(400_000, 4, 10, apart=50)
    result = fit(frames, 10, "quick", cuts=range(40_000, 400_000, 40_000))
    assert result.sampled < len(frames) / 2
    assert reference.distances(centres, result.centroids).min(axis=1).max() < 0.5


def test_more_effort_gives_less_inertia():
    frames = groups(30_000, 16, 200, apart=1)[0]
    quick, standard, thorough = (reference.inertia(frames, fit(frames, 60, effort).centroids) for effort in EFFORTS)
    assert quick > standard > thorough


@pytest.mark.parametrize("options", [{}, {"passes": 2}, {"restarts": 2, "spherical": True}])
@pytest.mark.parametrize(("dim", "dtype"), [(39, "f4"), (128, "f4"), (128, "f2"), (39, "f8")])
def test_the_same_bytes_at_any_threads_and_split(options, dim, dtype):
    frames = groups(40_000, dim, 50, apart=1)[0].astype(dtype)
    expected = fit(frames, 70, "quick", threads=1, **options)
    for threads, cuts, layout in (2, [1, 1, 9000], "C"), (5, range(100, 40_000, 777), "C"), (3, [], "F"):
        result = fit(np.asarray(frames, order=layout), 70, "quick", threads=threads, cuts=cuts, **options)
        assert result.centroids.tobytes() == expected.centroids.tobytes()
        assert result.history == expected.history
    assert fit(frames, 70, "quick", seed=1, **options).centroids.tobytes() != expected.centroids.tobytes()


@pytest.mark.parametrize("options", [{}, {"restarts": 3}, {"passes": 3}, {"spherical": True}])
def test_resuming_after_any_step_gives_the_same_bytes(options):
    frames, checkpoints = groups(1500)[0], []

    def save(progress, _record):
        np.savez(file := io.BytesIO(), **progress.to_arrays())
        checkpoints.append(file.getvalue())

    expected = fit(frames, 15, "quick", run={"on_step": save}, **options)
    assert len(checkpoints) >= 3
    for done, checkpoint in enumerate(checkpoints, 1):
        steps = []
        progress = Progress.from_arrays(np.load(io.BytesIO(checkpoint)))
        run = {"progress": progress, "on_step": lambda _, record, steps=steps: steps.append(record)}
        result = fit(frames, 15, "quick", run=run, **options)
        assert result.centroids.tobytes() == expected.centroids.tobytes()
        assert (result.history, len(steps)) == (expected.history, len(checkpoints) - done)


@pytest.mark.parametrize("effort", EFFORTS)
def test_weights_draw_the_centroids(effort):
    frames = np.random.default_rng(0).uniform(size=(5000, 1)).astype(np.float32)
    weights = np.where(frames[:, 0] < 0.5, 1, 1e-6)
    centroids = np.sort(fit(frames, 2, effort, weights=weights).centroids[:, 0])
    np.testing.assert_allclose(centroids, [0.125, 0.375], atol=0.02)


@pytest.mark.parametrize("effort", EFFORTS)
def test_a_start_keeps_its_ids_and_is_not_written_to(effort):
    frames, centres = groups(apart=10)
    start = (centres + 0.5).astype(np.float32)
    start.flags.writeable = False
    centroids = fit(frames, 12, effort, start=start).centroids
    assert reference.nearest(centres, centroids).tolist() == list(range(12))
    assert reference.inertia(frames, centroids) < 0.85 * reference.inertia(frames, start)


def test_restarts_keep_the_best():
    frames = groups(1000, 2, 30, apart=8)[0]
    inertias = [reference.inertia(frames, fit(frames, 20, passes=2, restarts=n).centroids) for n in range(1, 9)]
    assert inertias == sorted(inertias, reverse=True)
    assert inertias[-1] < inertias[0]


@pytest.mark.parametrize("effort", ["quick", "standard"])
@pytest.mark.parametrize("length", [1e-3, 1, 1e3])
def test_spherical_is_as_good_as_lloyd_on_the_sphere_for_rows_of_any_length(effort, length):
    frames = groups(20_000, 32, 60, apart=0.7)[0]
    frames /= np.linalg.norm(frames, axis=1, keepdims=True)
    expected = some_rows(frames, 20)
    for _ in range(10):
        labels = (frames @ expected.T).argmax(axis=1)
        sums = np.array([frames[labels == label].sum(axis=0) for label in range(20)])
        expected = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    centroids = fit(frames * np.float32(length), 20, effort, spherical=True).centroids
    np.testing.assert_allclose(np.linalg.norm(centroids, axis=1), 1, rtol=1e-6)
    ours, theirs = ((frames @ codebook.T).max(axis=1).mean() for codebook in (centroids, expected))
    assert ours > 0.99 * theirs


@pytest.mark.parametrize("options", [{"passes": 15}, {"effort": "quick"}, {"effort": "standard"}])
@pytest.mark.parametrize("count", [2000, 300_000])
def test_empty_clusters_are_put_to_work(count, options):
    frames = groups(count, apart=1)[0]
    start = np.concatenate([some_rows(frames, 2), np.full((6, 8), 1000, np.float32)])
    result = fit(frames, 8, start=start, **options)
    assert clusters_used(frames, result.centroids) == 8
    assert sum(step.splits for step in result.history) >= 6
    assert reference.inertia(frames, result.centroids) < 1.1 * reference.inertia(frames, fit(frames, 8).centroids)


def _with_row(frames, value):
    frames[1234] = value
    return frames


AWKWARD = {
    "far from the origin": lambda frames: frames + np.float32(1e5),
    "tiny": lambda frames: frames * np.float32(1e-30),
    "huge": lambda frames: frames * np.float32(1e30),
    "outlier column": lambda frames: frames * np.float32([1e4, *[1] * 7]),
    "constant column": lambda frames: frames * np.float32([0, *[1] * 7]) + np.float32([1e9, *[0] * 7]),
    "outlier row": lambda frames: _with_row(frames, 1e9),
    "a row of the largest float32": lambda frames: _with_row(frames, np.finfo(np.float32).max),
    "only the largest float32": lambda frames: np.sign(frames) * np.finfo(np.float32).max,
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_data_gets_a_codebook_as_good_as_lloyds(case):
    frames = AWKWARD[case](groups()[0])
    centroids = fit(frames, 16).centroids
    lloyds = reference.lloyd(frames, some_rows(frames, 16), 25)
    assert reference.inertia(frames, centroids) <= 1.01 * reference.inertia(frames, lloyds)
    labels = CpuBackend(2).labeller(centroids)(frames)
    np.testing.assert_array_equal(labels, reference.nearest(frames, centroids))


@pytest.mark.parametrize("effort", EFFORTS)
@pytest.mark.parametrize(("repeats", "others"), [(2000, 2000), (4000, 0), (4000, 5), (200_000, 19)])
def test_identical_rows_use_as_many_clusters_as_they_can(effort, repeats, others):
    distinct = np.random.default_rng(0).normal(size=(others + 1, 4)).astype(np.float32)
    result = fit(np.repeat(distinct, [repeats] + [1] * others, axis=0), 20, effort)
    assert np.isfinite(result.centroids).all()
    assert clusters_used(distinct, result.centroids) == min(20, others + 1) == 20 - len(result.unused)


@settings(max_examples=150)
@given(problems(), st.integers(1, 40), st.sampled_from([None, 2]), st.booleans())
def test_any_fit_ends_finite_and_knows_its_unused_clusters(problem, k, passes, spherical):
    frames = problem[0]
    k = min(k, len(frames))
    result = fit(frames, k, "quick", passes=passes, spherical=spherical)
    assert result.centroids.shape == (k, frames.shape[1])
    assert np.isfinite(result.centroids).all()
    assert result.unused.tolist() == sorted(set(range(k)) - set(reference.nearest(frames, result.centroids)))
    if not spherical:
        apart = reference.distances(frames, frames) > 1e-300  # Nearer than this, squares underflow.
        distinct = sum(apart[row, :row].all() for row in range(len(frames)))
        assert k - len(result.unused) >= min(k, distinct)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_bad_row_is_named(dtype):
    with pytest.raises(NonFiniteError, match="Row 1234 "):
        fit(_with_row(groups()[0], np.nan).astype(dtype), 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 11}, "11 clusters cannot be fitted to 10 frames"),
        ({"k": 0}, "0 clusters"),
        ({"effort": "slow"}, "'slow' is unknown"),
        ({"seed": -1}, "seed"),
        ({"restarts": 0}, "restarts"),
        ({"passes": 0}, "passes"),
        ({"start": np.ones((2, 3))}, "shape"),
        ({"start": np.full((2, 2), np.nan)}, "starting codebook: it holds NaN"),
    ],
)
def test_a_fit_that_cannot_be_done_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        fit(np.ones((10, 2), np.float32), **{"k": 2, **options})
