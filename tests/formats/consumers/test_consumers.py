"""Every export, loaded as its consumer loads it, with today's libraries and with old ones."""

import os
import subprocess
import sys
from pathlib import Path

import faiss
import numpy as np
import pytest

from kmassets.core.codebook import Codebook, FrameKind
from kmassets.core.moments import Moments
from kmassets.formats.codebooks import CODEBOOK_FORMATS, read_codebook
from kmassets.formats.retrieval import write_rvc_index, write_so_vits_index
from kmassets.formats.statistics import STATISTICS_FORMATS
from tests.formats.consumers import loaders
from tests.reference import nearest

RNG = np.random.default_rng(0)
FRAMES = RNG.normal(1, 2, size=(600, 24)).astype(np.float32)
ROWS = RNG.normal(1, 2, size=(900, 24)).astype(np.float32)
CENTRES = np.asfortranarray(RNG.normal(1, 2, size=(50, 24)))  # scikit-learn would refuse this order, and float64.
WIDE = FRAMES.astype(np.float64)
EXPORTS = [name for name in CODEBOOK_FORMATS if name != "npz"]


def distances(frames, points):
    return np.square(frames[:, None].astype(np.float64) - points).sum(axis=2)


def first_rows(rows, k):
    return rows[:k]


@pytest.fixture(scope="module", params=["current", pytest.param("old", marks=pytest.mark.slow)])
def folder(request, tmp_path_factory):
    """The exports, and what one environment made of them."""
    python = request.getfixturevalue("old_python") if request.param == "old" else sys.executable
    folder = tmp_path_factory.mktemp(request.param)
    np.save(folder / "frames.npy", FRAMES)
    model = Codebook(CENTRES, FrameKind("mfcc", {"dither": 0.0, "energy": False}, 100.0))
    for name in EXPORTS:
        codebook = {"a": Codebook(ROWS[:7]), "派蒙 (v2)": model} if name == "so-vits-svc" else model
        CODEBOOK_FORMATS[name].write(folder / f"{name}.codebook", codebook)
    for name, form in STATISTICS_FORMATS.items():
        form.write(folder / f"{name}.statistics", Moments(len(WIDE), WIDE.mean(0), WIDE.var(0)))
    write_rvc_index(folder / "rvc.index", ROWS, fit=first_rows, assign=nearest)
    write_so_vits_index(
        folder / "so-vits-svc.index", [(0, FRAMES), (np.int64(3), ROWS)], fit=first_rows, assign=nearest
    )
    # so-vits-svc's users must set this too, from torch 2.6 on.
    environment = os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
    subprocess.run([python, "-I", Path(loaders.__file__)], cwd=folder, env=environment, check=True)
    assert result(folder, "numpy") == ("1.23.5" if request.param == "old" else np.__version__)
    return folder


def result(folder, name):
    with np.load(folder / "results.npz") as results:
        return results[name]


@pytest.mark.parametrize("name", EXPORTS)
def test_codebooks_give_the_labels_of_brute_force(folder, name):
    np.testing.assert_array_equal(result(folder, f"{name}.codebook"), distances(FRAMES, CENTRES).argmin(axis=1))


@pytest.mark.parametrize("name", loaders.RETRIEVERS)
def test_indexes_give_the_eight_nearest_rows_of_the_nearest_list(folder, name):
    index = faiss.read_index(str(folder / "rvc.index"))
    centroids = index.quantizer.reconstruct_n(0, index.nlist)
    same_list = distances(FRAMES, centroids).argmin(axis=1)[:, None] == distances(ROWS, centroids).argmin(axis=1)
    closest = np.where(same_list, distances(FRAMES, ROWS), np.inf).argsort(axis=1)[:, :8]
    np.testing.assert_array_equal(result(folder, f"{name}.index"), ROWS[closest])


@pytest.mark.parametrize("name", STATISTICS_FORMATS)
def test_statistics_normalise_the_frames(folder, name):
    expected = (WIDE - WIDE.mean(0)) / WIDE.std(0)
    np.testing.assert_allclose(result(folder, f"{name}.statistics"), expected, atol=2e-6)  # Two work in float32.


@pytest.mark.parametrize("name", ["theirs.bin", "theirs.z", "theirs.pt"])
def test_we_read_the_models_that_they_save(folder, name):
    codebook = read_codebook(folder / name)
    model = codebook["a"] if name == "theirs.pt" else codebook
    np.testing.assert_array_equal(model.centroids, result(folder, "theirs"), strict=True)
