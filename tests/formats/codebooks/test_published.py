"""Files in the shapes that published codebooks have, written by torch and faiss."""

from collections import OrderedDict
from pathlib import Path

import faiss
import numpy as np
import pytest
import torch

from kmassets import Codebook, assign
from kmassets.core.errors import InputError
from kmassets.formats.codebooks import read_codebook
from tests import reference

RNG = np.random.default_rng(0)
FRAMES = (RNG.normal(size=(1500, 24)) * np.linspace(0.2, 3, 24) + RNG.normal(0, 5, 24)).astype(np.float32)
CENTRES = torch.from_numpy(FRAMES[:7])


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    "content",
    [
        CENTRES,
        {"n_features_in_": 24, "_n_threads": 8, "cluster_centers_": CENTRES},
        {"codebook": CENTRES},
        OrderedDict(centroids=CENTRES, counts=torch.ones(7)),
    ],
    ids=["bare", "Soft-VC", "WavLM-codebooks", "state dict"],
)
def test_tensors(tmp_path, content, zipped):
    torch.save(content, tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    np.testing.assert_array_equal(read_codebook(tmp_path / "a.pt").centroids, FRAMES[:7])


def test_two_candidates_are_not_guessed_between(tmp_path):
    torch.save({"codebook": CENTRES, "centroids": -CENTRES}, tmp_path / "a.pt")
    with pytest.raises(InputError, match="cluster centres"):
        read_codebook(tmp_path / "a.pt")


def trained(recipe, metric=faiss.METRIC_L2):
    index = faiss.index_factory(24, recipe, metric)
    if recipe.startswith("OPQ"):
        rotation = faiss.downcast_VectorTransform(index.chain.at(0))
        rotation.niter, rotation.niter_pq_0, rotation.max_train_points = 1, 1, 300
    index.train(FRAMES)
    index.add(FRAMES)
    return index


def exhaustive_labels(index):
    """faiss's own projections and centroids, and a search that is not approximate."""
    frames, quantizer = FRAMES, faiss.extract_index_ivf(index).quantizer
    for step in range(index.chain.size() if isinstance(index, faiss.IndexPreTransform) else 0):
        frames = index.chain.at(step).apply(frames)
    return reference.distances(frames, quantizer.reconstruct_n(0, quantizer.ntotal)).argmin(axis=1)


@pytest.mark.parametrize(
    "recipe",
    [
        "OPQ2_8,IVF20_HNSW32,PQ2x4fsr",
        "OPQ2_32,IVF20,SQ8",
        "PCA8,IVF20_HNSW8,Flat",
        "PCAR12,RR6,IVF20,SQ4",
        "IVF20_HNSW32,PQ2x4fs",
    ],
)
def test_an_inverted_file_gives_the_labels_of_its_coarse_centroids(tmp_path, recipe):
    index = trained(recipe)
    faiss.write_index(index, str(tmp_path / "a"))
    np.testing.assert_array_equal(Codebook.load(tmp_path / "a").label(FRAMES), exhaustive_labels(index))


def test_what_a_projection_drops_casts_no_doubt_on_the_codebook(kmassets):
    faiss.write_index(trained("PCA8,IVF20,SQ8"), "a.index")
    np.save("frames.npy", FRAMES)
    assert reference.inertia(FRAMES, read_codebook(Path("a.index")).centroids) > 2 * FRAMES.var(axis=0).sum()
    assert "misfit" not in kmassets("label", "frames.npy", "--model", "a.index", "-o", "labels")


def test_a_file_is_needed_up_to_its_last_centroid_and_no_further(tmp_path):
    index = trained("OPQ2_8,IVF20_HNSW32,PQ2x4fsr")
    content, path = faiss.serialize_index(index).tobytes(), tmp_path / "a"
    last = faiss.extract_index_ivf(index).quantizer.reconstruct(19).tobytes()
    end = content.index(last) + len(last)
    path.write_bytes(content[:end])
    np.testing.assert_array_equal(assign(FRAMES, read_codebook(path).centroids), exhaustive_labels(index))
    for size in range(end - 1, 0, -97):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match="cannot be read"):
            read_codebook(path)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: trained("PCAW8,IVF20,SQ8"), "distorts distances"),
        (lambda: trained("L2norm,IVF20,SQ8"), "'VNrm' is not OPQ"),
        (lambda: trained("PCA8,IVF20,SQ8", faiss.METRIC_INNER_PRODUCT), "inner product"),
        (lambda: trained("IVF20,SQ8", faiss.METRIC_L1), "another measure"),
        (lambda: trained("IMI2x2,SQ8"), "no plain centroids"),
        (lambda: trained("HNSW8"), "no plain centroids"),
        (lambda: trained("IVF20,Flat"), "retrieval index"),
    ],
)
def test_an_index_that_no_centroids_stand_for_is_refused(tmp_path, make, cause):
    faiss.write_index(make(), str(tmp_path / "a"))
    with pytest.raises(InputError, match=cause):
        read_codebook(tmp_path / "a")
