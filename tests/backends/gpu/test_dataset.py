from dataclasses import astuple

import numpy as np
import pytest
import torch

from kmassets.backends.gpu import backend as gpu_backend
from kmassets.backends.gpu import choice
from kmassets.backends.gpu.backend import TorchBackend
from kmassets.backends.gpu.check.cases import speech_like
from kmassets.backends.gpu.devices import Device
from kmassets.backends.gpu.search import Search
from kmassets.core.errors import NonFiniteError
from kmassets.core.kmeans.fit import fit_centroids
from kmassets.core.kmeans.plan import FitSettings
from kmassets.core.rows import Batch, Rows
from tests import reference

FRAMES = speech_like(1500, 11).astype(np.float64) / 3  # Values that fill float64, so that any reordering shows.
WEIGHTS = np.random.default_rng(0).uniform(0.1, 3, len(FRAMES))
EVERY_ROW = Batch(len(FRAMES), len(FRAMES))


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(gpu_backend, "_MOST_CHUNK_ROWS", 400)
    monkeypatch.setattr(choice, "prove", lambda *_: None)  # Its rows would count as the test's.


def tally_bytes(dataset):
    return [field.tobytes() for field in astuple(dataset.tally(FRAMES[:9], EVERY_ROW))]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_tally_and_gaps_equal_brute_force(dtype):
    frames = np.tile(FRAMES[:300], (5, 1)).astype(dtype)  # Repeats, so that the first among equals matters.
    centroids = np.vstack([frames[:6], frames[:1]])
    sample, batch = Batch(1500, 1200, 3), Batch(1200, 700, 5, 1)
    dataset = TorchBackend(["cpu"] * 2, 10**6).load(Rows(np.array_split(frames, 4), sample, WEIGHTS))
    tally, positions = dataset.tally(centroids, batch), batch.positions()
    rows, weights = frames[sample.at(positions)].astype(np.float64), WEIGHTS[sample.at(positions)]
    table = reference.distances(rows, centroids)
    labels, distances = table.argmin(axis=1), table.min(axis=1)
    np.testing.assert_allclose(dataset.gaps(centroids, batch), distances * weights, rtol=1e-13)
    for label in range(6):
        mine = np.flatnonzero(labels == label)
        np.testing.assert_allclose(tally.pulls[label], weights[mine] @ (rows[mine] - centroids[label]), atol=1e-10)
        np.testing.assert_allclose(tally.counts[label], weights[mine].sum(), rtol=1e-13)
        np.testing.assert_allclose(tally.errors[label], weights[mine] @ distances[mine], rtol=1e-13)
        extremes = mine[[distances[mine].argmin(), distances[mine].argmax()]]
        np.testing.assert_array_equal(tally.extreme_rows[label], positions[extremes])
        np.testing.assert_allclose(tally.extreme_distances[label], distances[extremes], rtol=1e-13)
    assert (tally.counts[6], tally.errors[6], *tally.extreme_rows[6]) == (0, 0, -1, -1)


@pytest.mark.parametrize(
    ("devices", "memory", "shards", "keep_rows"), [(1, 0, 1, True), (3, 10**9, 1, True), (2, 2 * 10**6, 7, False)]
)
def test_no_bit_of_a_tally_depends_on_how_the_work_is_split(devices, memory, shards, keep_rows):
    backend = TorchBackend(["cpu"] * devices, memory, keep_rows=keep_rows)
    dataset = backend.load(Rows(np.array_split(FRAMES, shards), weights=WEIGHTS))
    assert len(dataset.kept) == devices * keep_rows
    assert tally_bytes(dataset) == tally_bytes(TorchBackend(["cpu"], 10**9).load(Rows([FRAMES], weights=WEIGHTS)))


def test_passes_are_lloyds():
    backend, settings = TorchBackend(["cpu"] * 2, 10**9), FitSettings(8, passes=3)
    fit = fit_centroids(backend, lambda sample: Rows([FRAMES], sample), FRAMES.shape, settings, start=FRAMES[:8])
    np.testing.assert_allclose(fit.centroids, reference.lloyd(FRAMES, FRAMES[:8], 3), atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_both_kernels_give_the_same_bits(kernel, dtype):
    frames = np.tile(speech_like(30, 150).astype(dtype) / 3, (2, 1))
    rows, centroids = Rows([frames], weights=WEIGHTS[:60]), frames[[0, 1, 0, 2]] + 1
    found, expected = (
        [field.tobytes() for field in astuple(backend.load(rows).tally(centroids, Batch(60, 60)))]
        for backend in (TorchBackend(["cpu"], 15 * 10**5, kernel), TorchBackend(["cpu"], 10**9))
    )
    assert found == expected


def test_an_empty_batch_has_an_empty_tally():
    tally = TorchBackend(["cpu"], 10**9).load(Rows([FRAMES])).tally(FRAMES[:3], Batch(1500, 2).window(0, 0))
    assert not tally.counts.any()
    assert (tally.extreme_rows == -1).all()


def test_a_scheduled_fit_is_good_and_repeatable():
    def fit(backend):
        return fit_centroids(backend, lambda sample: Rows([FRAMES], sample), FRAMES.shape, FitSettings(12, "quick"))

    centroids = fit(TorchBackend(["cpu"], 10**9)).centroids
    assert centroids.tobytes() == fit(TorchBackend(["cpu"] * 2, 2 * 10**6, keep_rows=False)).centroids.tobytes()
    lloyds = reference.inertia(FRAMES, reference.lloyd(FRAMES, FRAMES[:12], 25))
    assert reference.inertia(FRAMES, centroids) < 1.03 * lloyds


def test_every_device_works_and_kept_rows_are_not_sent_again(monkeypatch):
    dataset = TorchBackend(["cpu"] * 3, 10**9).load(Rows([FRAMES]))
    uploads, upload = [], Device.upload
    monkeypatch.setattr(Device, "upload", lambda self, rows: uploads.append((self, len(rows))) or upload(self, rows))
    dataset.tally(FRAMES[:9], EVERY_ROW)
    assert len({device for device, _ in uploads}) == 3
    assert max(rows for _, rows in uploads) <= FRAMES.shape[1]  # Only the centroids and the origin.


def test_a_bad_row_is_named_by_its_position():
    frames = FRAMES.copy()
    frames[[701, 1203], 2] = np.nan
    dataset = TorchBackend(["cpu"] * 2, 10**6).load(Rows(np.array_split(frames, 3)))
    for read in (dataset.tally, dataset.gaps, lambda *_: dataset.take(np.array([5, 701]))):
        with pytest.raises(NonFiniteError, match="Row 701 "):
            read(FRAMES[:4], EVERY_ROW)


def test_rows_that_do_not_fit_are_streamed(monkeypatch):
    expected, empty = tally_bytes(TorchBackend(["cpu"], 10**9).load(Rows([FRAMES]))), torch.empty

    def empty_if_room(shape, **options):
        if shape == FRAMES.shape:
            raise torch.OutOfMemoryError
        return empty(shape, **options)

    monkeypatch.setattr(torch, "empty", empty_if_room)
    dataset = TorchBackend(["cpu"], 10**9).load(Rows([FRAMES]))
    assert not dataset.kept
    assert tally_bytes(dataset) == expected


def test_memory_lost_in_mid_fit_changes_nothing(monkeypatch):
    dataset, label = TorchBackend(["cpu"], 10**7).load(Rows([FRAMES])), Search.label
    expected = tally_bytes(dataset)

    def label_if_room(self, rows):
        if dataset.kept or len(rows) > 150:
            raise torch.OutOfMemoryError
        return label(self, rows)

    monkeypatch.setattr(Search, "label", label_if_room)
    assert tally_bytes(dataset) == expected
    assert not dataset.kept


def test_the_callers_torch_modes_change_nothing():
    expected = tally_bytes(TorchBackend(["cpu"], 10**9).load(Rows([FRAMES])))
    with torch.inference_mode(), torch.autocast("cpu"):
        assert tally_bytes(TorchBackend(["cpu"], 10**9).load(Rows([FRAMES]))) == expected
