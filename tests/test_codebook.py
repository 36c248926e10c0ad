import pickle

import joblib
import numpy as np
import pytest

import kmassets
from tests import reference


def test_the_published_codebook_gives_the_known_labels(data):
    codebook = kmassets.Codebook.load(data / "kmeans/km_100h_c500/km_feat_layer_20")
    labels = codebook.label(np.load(data / "fairseq/hubert_tests/sample.large.L20.npy", mmap_mode="r"))
    assert (len(set(labels)), labels.sum()) == (231, 126_162)
    assert codebook.front_end is None


def test_a_case_worked_by_hand_with_a_tie():
    assert kmassets.assign([[0, 0], [5, 0], [9, 1]], [[10, 0], [0, 0]]).tolist() == [1, 0, 0]
    assert kmassets.assign(np.empty((0, 2)), [[1, 2]]).shape == (0,)


def test_a_codebook_survives_saving_pickling_and_changes_to_its_source(tmp_path):
    rng = np.random.default_rng(0)
    frames, centroids = rng.normal(size=(200, 9)).astype(np.float32), rng.normal(size=(7, 9)).astype(np.float32)
    wanted, codebook = reference.nearest(frames, centroids), kmassets.Codebook(centroids)
    centroids[:] = 0
    np.testing.assert_array_equal(codebook.label(frames), wanted)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(codebook)).label(frames), wanted)
    for name in ("a.npz", "a.npy", "a.bin", "a.index"):
        codebook.save(tmp_path / "new" / name)
        np.testing.assert_array_equal(kmassets.Codebook.load(tmp_path / "new" / name).label(frames), wanted)
    np.testing.assert_array_equal(joblib.load(tmp_path / "new/a.bin").predict(frames), wanted)


@pytest.mark.parametrize(
    ("frames", "centroids", "message"),
    [
        ([[1, 2, 3]], [[1, 2]], r"\(1, 3\).*\(1, 2\)"),
        ([1, 2], [[1, 2]], "rows"),
        ([["a", "b"]], [[1, 2]], "real numbers"),
        ([[1, 2], [1, np.nan]], [[1, 2]], "Row 1"),
        ([[1, 2]], [[1, np.inf]], "finite"),
    ],
)
def test_bad_arrays_get_our_own_error(frames, centroids, message):
    with pytest.raises(kmassets.KmassetsError, match=message):
        kmassets.assign(frames, centroids)
