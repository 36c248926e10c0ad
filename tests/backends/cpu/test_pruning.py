import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmassets.backends.cpu import backend, pruning
from kmassets.backends.cpu.backend import CpuBackend
from kmassets.backends.cpu.pruning import Pruner, principal_axes
from kmassets.backends.cpu.screen import PRECISIONS, Screen
from kmassets.backends.cpu.workers import Workers
from kmassets.core.errors import NonFiniteError
from kmassets.core.origin import Origin
from kmassets.core.rows import Batch, Rows
from tests import reference
from tests.backends.cpu.cases import SHAPES, problems

pytestmark = pytest.mark.skipif("int8" not in PRECISIONS, reason="pruning needs products of bytes")


def pruned(frames, centroids, count=64):
    screen = Screen(centroids, Origin.among(centroids), "int8", Workers(1))
    screen.drop_repeats()
    screen.shortcut = Pruner(screen, principal_axes(screen.packed.centred, screen.workers)[:count])
    labels = np.empty(len(frames), np.int32)
    screen.label(frames, labels, exact=True)
    return labels, screen.shortcut.left / len(frames)


def spectrum(rng, count, dim, rank, rest):
    """Points with a spread of 1 along some hidden axes, and ``rest`` along the others."""
    rotation = np.linalg.qr(np.random.default_rng(dim).normal(size=(dim, dim)))[0]
    return (rng.normal(size=(count, dim)) * np.where(np.arange(dim) < rank, 1, rest) @ rotation).astype(np.float32)


@settings(max_examples=100)
@given(problems())
def test_labels_equal_brute_force_on_data_that_does_not_prune(problem):
    np.testing.assert_array_equal(pruned(*problem)[0], reference.nearest(*problem))


@settings(max_examples=100)
@given(
    st.integers(0, 2**32),
    st.sampled_from(["plain", "near ties", "outlier rows", "outlier centroids", "repeated centroids", "sphere"]),
    st.sampled_from([130, 200]),
    st.sampled_from([1, 3, 20, 64]),
    st.sampled_from([0, 1e-3, 0.05, 0.3]),
)
def test_labels_equal_brute_force_on_data_that_prunes_well(seed, shape, dim, rank, rest):
    rng = np.random.default_rng(seed)
    arrays = SHAPES[shape](rng, *(spectrum(rng, count, dim, rank, rest) for count in (100, 150)))
    frames, centroids = (array.astype(np.float32) for array in arrays)
    labels, left = pruned(frames, centroids)
    np.testing.assert_array_equal(labels, reference.nearest(frames, centroids))
    assert left < 20 or shape != "plain" or rank != 20 or rest > 0.05


def test_a_winner_that_only_the_other_axes_show():
    """Each row lies wholly along what the axes leave of its nearest centroid, so that the bound is met exactly."""
    rng = np.random.default_rng(0)
    centroids = np.zeros((400, 200), np.float32)
    centroids[:, :64] = rng.normal(0, 1, (400, 64))
    centroids[200:, :64] = centroids[:200, :64] + rng.normal(0, 0.3, (200, 64))
    hidden = np.eye(200, dtype=np.float32)[64 + np.arange(200) % 136]
    centroids[200:] += 2 * hidden
    tie = (np.square(centroids[200:] - centroids[:200]).sum(axis=1, keepdims=True)) / 4
    frames = centroids[:200] + hidden * (tie + rng.choice([-1e-4, 1e-4], (200, 1))).astype(np.float32)
    expected = reference.nearest(frames, centroids)
    assert 50 < np.count_nonzero(expected >= 200) < 150
    np.testing.assert_array_equal(pruned(frames, centroids)[0], expected)


@pytest.fixture
def trials(monkeypatch):
    """What each trial chose. Few rows repay one here."""
    chosen, best_axes = [], pruning.best_axes
    monkeypatch.setattr(pruning, "_REPAID", 0.4)
    monkeypatch.setattr(backend, "best_axes", lambda *given: chosen.append(best_axes(*given)) or chosen[-1])
    return chosen


def problem(rest, count=3000):
    return np.split(spectrum(np.random.default_rng(0), count + 1000, 320, 16, rest), [count])


def test_it_switches_on_once_calls_add_up_and_off_for_rows_that_defeat_it(trials):
    frames, centroids = problem(0.05)
    label = CpuBackend(2).labeller(centroids)
    label(frames[:100])
    assert not trials
    labels = np.concatenate([label(part) for part in np.split(frames, 30)])
    assert trials == [64]
    assert label.screen.shortcut.rows > 0
    np.testing.assert_array_equal(labels[-300:], reference.nearest(frames[-300:], centroids))
    frames[7, 3] = np.nan
    with pytest.raises(NonFiniteError, match="Row 7 "):
        label(frames)
    assert label.screen.shortcut
    other = 30 * problem(1)[0]
    np.testing.assert_array_equal(label(other)[::20], reference.nearest(other[::20], centroids))
    assert not label.screen.shortcut


@pytest.mark.parametrize(("rest", "expected"), [(1, []), (0.3, [0])], ids=["at a glance", "after one trial"])
def test_it_switches_off_on_data_that_does_not_prune(trials, rest, expected):
    frames, centroids = problem(rest)
    label = CpuBackend(2).labeller(centroids)
    label(frames), label(frames)
    assert (trials, label.screen.shortcut) == (expected, None)


def test_it_switches_nothing_on_for_few_rows(monkeypatch):
    monkeypatch.setattr(backend, "principal_axes", None)
    frames, centroids = problem(0.05)
    label = CpuBackend(2).labeller(centroids)
    label(frames)
    assert label.screen.shortcut is None


def test_a_step_of_a_fit_switches_it_on_alike_at_any_threads(trials):
    frames, centroids = problem(0.05)
    everything = Batch(len(frames), len(frames))
    one, other = (
        CpuBackend(threads).load(Rows(np.split(frames, cuts))).tally(centroids, everything)
        for threads, cuts in ((1, []), (3, [5, 999]))
    )
    assert trials == [64, 64]
    assert one.pulls.tobytes() == other.pulls.tobytes()
    wide = frames.astype(np.float64)
    nearest = (np.square(centroids, dtype=np.float64).sum(axis=1) - 2 * wide @ centroids.T).argmin(axis=1)
    assert one.errors.sum() == pytest.approx(np.square(wide - centroids[nearest]).sum(), rel=1e-7)
