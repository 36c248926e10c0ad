from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch.utils._python_dispatch import TorchDispatchMode

from kmassets.backends.gpu import choice, search
from kmassets.backends.gpu.backend import TorchBackend
from kmassets.backends.gpu.check.cases import hard_cases, speech_like
from kmassets.backends.gpu.check.exactness import matmul_precision
from kmassets.core.errors import InputError, NonFiniteError
from kmassets.core.origin import Origin
from tests import reference

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")  # Its interpreter overflows through numpy.
CASES = hard_cases(200, 70, 140)  # More than one tile of the Triton kernel in each direction.


def search_of(centroids, kernel="torch"):
    backend = TorchBackend(["cpu"], 10**9, kernel)
    return backend.searches(centroids, Origin.among(centroids), centroids.dtype)(backend.devices.each[0])


@pytest.mark.parametrize("case", CASES)
def test_labels_equal_brute_force(kernel, case):
    frames, centroids = CASES[case]
    labels = TorchBackend(["cpu"], 10**9, kernel).labeller(centroids)(frames)
    assert labels.dtype == np.int32
    np.testing.assert_array_equal(labels, reference.nearest(frames, centroids))


@settings(max_examples=25)
@given(
    st.data(), st.sampled_from(["f2", "f4", "f8", "i1", "u8", "?"]), st.sampled_from(["f4", "f8"]), st.integers(1, 5)
)
def test_any_finite_values_get_their_label(kernel, data, frame_type, centroid_type, dim):
    finite = {"allow_nan": False, "allow_infinity": False}
    frames = data.draw(arrays(frame_type, (9, dim), elements=finite))
    centroids = data.draw(arrays(centroid_type, (data.draw(st.integers(1, 7)), dim), elements=finite))
    labels = TorchBackend(["cpu"], 10**9, kernel).labeller(centroids)(frames)
    np.testing.assert_array_equal(labels, reference.nearest(frames, centroids))


def test_real_features_with_outlier_columns(kernel, data):
    frames = np.load(data / "fairseq/hubert_tests/sample.large.L20.npy")[:256]
    centroids = (frames[:120:2] + frames[1:120:2]) / 2
    labels = TorchBackend(["cpu"], 10**9, kernel).labeller(centroids)(frames)
    np.testing.assert_array_equal(labels, reference.nearest(frames, centroids))


def test_small_blocks_on_several_devices_from_several_threads():
    frames, centroids = CASES["near-ties in float32"]
    label = TorchBackend(["cpu"] * 3, 0).labeller(centroids)
    with ThreadPoolExecutor(3) as pool:
        labels = np.concatenate(list(pool.map(label, [frames[:90], frames[:0], frames[90:]])))
    np.testing.assert_array_equal(labels, reference.nearest(frames, centroids))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_the_first_bad_row_is_named(kernel, bad):
    frames, centroids = (array.copy() for array in CASES["speech-like"])
    frames[[31, 33, 70], 5] = bad
    with pytest.raises(NonFiniteError) as caught:
        TorchBackend(["cpu"] * 2, 0, kernel).labeller(centroids)(frames)
    assert caught.value.row == 31


def test_global_flags_change_no_label_and_stay_as_set():
    frames, centroids = CASES["near-ties in float32"]
    assert search.product_type(torch.device("cuda")) == search.product_type(torch.device("cpu")) == torch.float32
    with matmul_precision("medium"), torch.autocast("cpu"), torch.inference_mode():
        assert search.product_type(torch.device("cuda")) == search.product_type(torch.device("cpu")) == torch.float64
        labels = TorchBackend(["cpu"], 10**9).labeller(centroids)(frames)
        assert (torch.get_float32_matmul_precision(), torch.is_autocast_enabled("cpu")) == ("medium", True)
    np.testing.assert_array_equal(labels, reference.nearest(frames, centroids))


@pytest.mark.parametrize("variable", ["NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"])
def test_tf32_forced_by_the_environment_is_avoided(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    assert search.product_type(torch.device("cuda")) == torch.float64


@pytest.mark.parametrize("case", ["speech-like", "repeated centroids", "near-ties in float32"])
def test_only_true_ties_reach_the_host(monkeypatch, case):
    frames, centroids = CASES[case]
    settled = []
    monkeypatch.setattr(choice, "prove", lambda *_: None)
    monkeypatch.setattr(search, "settle", lambda rows, *_: settled.extend(rows))
    TorchBackend(["cpu"], 10**9).labeller(centroids)(frames)
    for row in settled:
        nearest, next_nearest = np.sort(reference.distances([row], np.unique(centroids, axis=0))[0])[:2]
        assert next_nearest - nearest < 1e-12 * nearest
    assert len(settled) < len(frames) / 2


@pytest.mark.parametrize("scale", [1, 1e30])
def test_no_tensor_is_as_large_as_frames_by_k(scale):
    class Largest(TorchDispatchMode):
        values = 0

        def __torch_dispatch__(self, function, _types, arguments=(), keywords=None):
            result = function(*arguments, **(keywords or {}))
            self.values = max(self.values, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    frames = speech_like(2000, 4)
    found = search_of(frames[:1500])
    with Largest() as largest:  # Scaled, every centroid is a candidate for every frame.
        found.label(torch.as_tensor(frames * np.float32(scale)))
    assert 0 < largest.values <= 2000 * 1500 / 10


def test_frames_of_another_width_are_refused(kernel):
    frames, centroids = CASES["speech-like"]
    with pytest.raises(InputError, match="same number of columns"):
        TorchBackend(["cpu"], 10**9, kernel).labeller(centroids)(frames[:, :5])


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("Triton Error [CUDA]: out of memory"),
    ],
)
def test_out_of_memory_shrinks_the_block(monkeypatch, error):
    monkeypatch.setattr(choice, "prove", lambda *_: None)
    frames, centroids = CASES["speech-like"]
    label, room = search.Search.label, 50

    def label_if_room(self, rows):
        if len(rows) > room:
            raise error
        return label(self, rows)

    monkeypatch.setattr(search.Search, "label", label_if_room)
    labeller = TorchBackend(["cpu"], 10**8).labeller(centroids)
    np.testing.assert_array_equal(labeller(frames), reference.nearest(frames, centroids))
    room = 0
    with pytest.raises(InputError, match="too little free memory"):
        labeller(frames)


def test_a_gpu_that_fails_in_mid_job_is_named_in_a_line(monkeypatch):
    frames, centroids = CASES["speech-like"]
    labeller = TorchBackend(["cpu"], 10**8).labeller(centroids)
    labeller(frames)

    def fail(_self, _rows):
        raise RuntimeError("CUDA error: unspecified launch failure\nCUDA kernel errors might be reported later")

    monkeypatch.setattr(search.Search, "label", fail)
    with pytest.raises(InputError, match=r"during the job: CUDA error: unspecified launch failure\. Run it again"):
        labeller(frames)
