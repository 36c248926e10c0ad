"""Cluster centres that were saved as torch's tensors."""

import pickle
from functools import partial

import joblib
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kmassets.core.errors import InputError
from kmassets.formats import pickled_tensors
from kmassets.formats.codebooks import read_codebook
from tests.formats.codebooks.damage import altered, cut

CENTRES = torch.from_numpy(np.random.default_rng(0).normal(size=(6, 10)))


def with_attribute(tensor):
    tensor.note = "kept"
    return tensor


TENSORS = {
    "float64": CENTRES,
    "float32": CENTRES.float(),
    "float16": CENTRES.half(),
    "bfloat16": CENTRES.bfloat16(),
    "transposed": CENTRES.float().T,
    "sliced": CENTRES.half()[1::2, 3::3],
    "parameter": torch.nn.Parameter(CENTRES.float()),
    "parameter with state": with_attribute(torch.nn.Parameter(CENTRES.float())),
    "with state": with_attribute(CENTRES.float()),
}
SAVERS = {
    "zip": torch.save,
    "older": partial(torch.save, _use_new_zipfile_serialization=False),
    "joblib": partial(joblib.dump, compress=3),
    "pickle": lambda value, path: path.write_bytes(pickle.dumps(value, 2)),
}


def assert_holds(model, tensor):
    expected = tensor.detach() if tensor.dtype == torch.float64 else tensor.detach().float()
    np.testing.assert_array_equal(model.centroids, expected.numpy(), strict=True)


@pytest.mark.parametrize("device", ["cpu", "cuda:1"])
@pytest.mark.parametrize("saver", SAVERS)
def test_every_kind_of_tensor_beside_other_tensors(tmp_path, monkeypatch, saver, device):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda _: device)  # All that a file keeps of a device.
    others = {"counts": torch.arange(7), "used": torch.ones(3, dtype=torch.bool)}
    SAVERS[saver]({name: others | {"cluster_centers_": tensor} for name, tensor in TENSORS.items()}, tmp_path / "a")
    speakers = read_codebook(tmp_path / "a")
    assert list(speakers) == list(TENSORS)
    for name, tensor in TENSORS.items():
        assert_holds(speakers[name], tensor)


@pytest.mark.parametrize("saver", SAVERS)
@pytest.mark.parametrize("value", [CENTRES, {"n_features_in_": 10, "cluster_centers_": CENTRES}])
def test_one_codebook(tmp_path, saver, value):
    SAVERS[saver](value, tmp_path / "a")
    assert_holds(read_codebook(tmp_path / "a"), CENTRES)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (None, "speaker 'b' has no cluster centres"),
        ({"cluster_centers_": CENTRES.long()}, "speaker 'b', its cluster centres are not a dense tensor of floats"),
        ({"cluster_centers_": CENTRES.to_sparse()}, "not a dense tensor"),
        ({"cluster_centers_": CENTRES[None]}, r"shape \(1, 6, 10\)"),
        ({"cluster_centers_": CENTRES / 0}, "speaker 'b', centroid 0 holds NaN"),
        ({"cluster_centers_": torch.ones(1).expand(2**20, 2**15)}, "larger than its stored values"),
    ],
)
def test_a_refusal_names_the_speaker(tmp_path, entry, cause):
    torch.save({"a": {"cluster_centers_": CENTRES}, "b": entry}, tmp_path / "a")
    with pytest.raises(InputError, match=cause):
        read_codebook(tmp_path / "a")


def test_views_cannot_fill_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(pickled_tensors, "SPARE_BYTES", 0)
    torch.save({str(number): {"cluster_centers_": CENTRES.T} for number in range(101)}, tmp_path / "a")
    with pytest.raises(InputError, match="more than 100 times"):
        read_codebook(tmp_path / "a")


@pytest.fixture(scope="module", params=["zip", "older"])
def sample(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("tensors") / "a"
    SAVERS[request.param](CENTRES, path)
    return path, path.read_bytes()


@given(draws=st.data(), damage=st.sampled_from([cut, altered]))
def test_damage_gives_sound_centroids_or_our_error(sample, draws, damage):
    path, content = sample
    path.write_bytes(draws.draw(damage(content)))
    try:
        model = read_codebook(path)
    except InputError:
        return
    assert np.isfinite(model.centroids).all()
    if damage is cut:
        assert_holds(model, CENTRES)
