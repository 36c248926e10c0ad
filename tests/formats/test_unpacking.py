import joblib
import numpy as np
import pytest

from kmassets.core.errors import InputError
from kmassets.formats import unpacking
from kmassets.formats.codebooks import read_codebook
from kmassets.formats.statistics import read_statistics


@pytest.fixture(autouse=True)
def _small_allowance(monkeypatch):
    monkeypatch.setattr(unpacking, "SPARE_BYTES", 2**16)


@pytest.mark.parametrize("method", ["zlib", "gzip", "bz2", "xz"])
def test_a_pickle_may_not_unpack_without_bound(tmp_path, method):
    centres = np.random.default_rng(0).normal(size=(100, 256)).astype(np.float32)
    joblib.dump(centres, tmp_path / "km", compress=(method, 9))
    np.testing.assert_array_equal(read_codebook(tmp_path / "km").centroids, centres)
    joblib.dump(np.zeros((4000, 256), np.float32), tmp_path / "km", compress=(method, 9))
    with pytest.raises(InputError, match="more than 100 times its size"):
        read_codebook(tmp_path / "km")


def test_nor_may_a_member_of_a_zip(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", mean=np.zeros(80), std=np.ones(80))
    assert read_statistics(tmp_path / "a.npz").variance.tolist() == [1] * 80
    np.savez_compressed(tmp_path / "a.npz", mean=np.zeros(60_000), std=np.ones(60_000))
    with pytest.raises(InputError, match="more than 100 times its size"):
        read_statistics(tmp_path / "a.npz")
