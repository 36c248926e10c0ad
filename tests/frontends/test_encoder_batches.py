"""The GPU's kernels and batches, run by Triton's interpreter."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from kmassets.core.errors import InputError, KmassetsError
from kmassets.frontends.encoder.batcher import Batcher
from kmassets.frontends.encoder.check.__main__ import sounds, verdicts
from kmassets.frontends.encoder.encoder import Encoder
from kmassets.frontends.encoder.lanes import Lane, Request, without_tf32
from kmassets.frontends.encoder.layers import Layers
from kmassets.frontends.encoder.network import Network
from tests.frontends.tiny_models import tiny

os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is first imported.
interpreter = pytest.importorskip("triton.runtime.interpreter")

from kmassets.frontends.encoder.packed_layers import PackedLayers  # noqa: E402

CPU = torch.device("cpu")
OUT_OF_MEMORY = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB")


@pytest.fixture(autouse=True)
def rows_treated_alike(monkeypatch):
    """Tensor cores sum every row of a tile in one order. The BLAS behind Triton's interpreter does not."""

    def dot(_, left, right, total, *__):
        product = left.data.astype(np.float64) @ right.data.astype(np.float64)
        return interpreter.TensorHandle(product.astype(np.float32) + total.data, total.dtype.scalar)

    monkeypatch.setattr(interpreter.InterpreterBuilder, "create_dot", dot)


def encode(lane, cases, layers=(2,)):
    requests = [Request(lane.network.prepare(torch.from_numpy(case)), layers) for case in cases]
    return [frames[0] for frames in lane(requests)]


@pytest.mark.parametrize(
    ("name", "reach", "precision", "tolerance"),
    [
        ("base", 6, "float32", 1e-5),
        ("base", 5, "16bit", 5e-3),
        ("large", 6, "16bit", 5e-3),
        ("wavlm", 6, "float32", 1e-5),
    ],
)
def test_a_pack_gives_the_cpus_frames_and_neighbours_change_no_bit(name, reach, precision, tolerance):
    model = tiny(name, reach)
    window, hop = model.architecture.window, model.architecture.hop
    cases = sounds([window + 65 * hop + 5, window, 4 * hop, window + hop - 1])
    packed = Lane(model.network(PackedLayers(CPU, precision), 2))
    together, reference = encode(packed, cases), model.on_cpu(2)
    for case, ours in zip(cases, together, strict=True):
        [expected] = encode(reference, [case])
        assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(ours, expected, rtol=0, atol=tolerance * np.abs(expected).max())
    np.testing.assert_array_equal(encode(packed, cases[2:3])[0], together[2])
    with np.errstate(all="ignore"):
        _, first, _, last = encode(packed, [cases[1] * np.nan, cases[3], cases[2] * np.nan, cases[0]])
    np.testing.assert_array_equal(first, together[3])
    np.testing.assert_array_equal(last, together[0])


def test_the_check_passes_batches_and_fails_frames_that_follow_their_batch(monkeypatch):
    model, cases = replace(tiny("base"), blocks=1), sounds([30, 45])
    encoder = Encoder(model, CPU, "float32", packed=True)
    assert encoder.packs
    assert [holds for _, holds in verdicts(model, encoder, 1e-5, cases)] == [True, True]
    monkeypatch.setattr("kmassets.frontends.encoder.pack.Pack.spread", lambda pack, _: torch.arange(len(pack.frames)))
    assert [holds for _, holds in verdicts(model, encoder, 1e-5, cases)] == [True, False]


def fail(error):
    def failing(*_, **__):
        raise error

    return failing


@pytest.mark.parametrize(
    ("attend", "cause"),
    [
        (fail(RuntimeError("Failed to find C compiler.")), "C compiler"),
        (lambda _, inputs, *__: inputs[:, :24] * 0, "differ from the CPU's"),
    ],
)
def test_kernels_that_fail_or_are_wrong_give_way_to_torch(attend, cause, monkeypatch, caplog):
    model, [case] = tiny("base"), sounds([200])
    monkeypatch.setattr(PackedLayers, "attend", attend)
    frames = Encoder(model, CPU, "16bit", packed=True)(case, [2])
    np.testing.assert_array_equal(frames, encode(model.on_cpu(2), [case]))
    assert cause in caplog.text


@pytest.mark.parametrize(
    "name", ["feed_forward.output_dense.weight", "final_layer_norm.bias", "attention.k_proj.bias"]
)
@pytest.mark.parametrize("packed", [True, False])
def test_weights_that_do_not_fit_never_reach_a_kernel(name, packed):
    model = tiny("base")
    model.tensors[f"encoder.layers.1.{name}"] = model.tensors[f"encoder.layers.1.{name}"][..., 1:]
    with pytest.raises(InputError, match="do not load as its settings"):
        Encoder(model, CPU, "float32", packed=packed)


@pytest.mark.parametrize(
    "error", [OUT_OF_MEMORY, RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), MemoryError()]
)
@pytest.mark.parametrize("at_load", [True, False])
def test_running_out_of_memory_blames_no_file(error, at_load, monkeypatch):
    model = tiny("base")
    encoder = Encoder(model, CPU, "float32")
    monkeypatch.setattr(*((Layers, "layer_norm") if at_load else (Network, "__call__")), fail(error))
    with pytest.raises(KmassetsError, match="ran out of memory") as caught:
        Encoder(model, CPU, "float32") if at_load else encoder(sounds([200])[0], [2])
    assert not isinstance(caught.value, InputError)


def batched(work, items, lanes, limit):
    """Each item's result or error. The lanes are held up until every call has come."""
    opened = threading.Event()

    def lane(batch):
        opened.wait()
        return work(batch)

    batcher = Batcher([lane] * lanes, limit)
    with ThreadPoolExecutor(len(items)) as pool:
        futures = [pool.submit(batcher, item, item) for item in items]
        while not all(future.running() for future in futures):
            time.sleep(0.001)
        opened.set()
        return [future.exception() or future.result() for future in futures]


def test_waiting_calls_share_batches_up_to_the_limit():
    batches, items = [], [*range(1, 21), 99]
    results = batched(lambda batch: batches.append(batch) or [-item for item in batch], items, lanes=2, limit=40)
    assert results == [-item for item in items]
    assert sorted(item for batch in batches for item in batch) == items
    assert len(batches) < len(items)
    assert all(sum(batch) <= 40 or batch == [99] for batch in batches)


def test_only_what_does_not_fit_alone_runs_out_of_memory():
    held, lock = [], threading.Lock()

    def on_a_small_gpu(batch):
        with lock:
            if sum(held) + sum(batch) > 20:
                raise OUT_OF_MEMORY
            held.append(sum(batch))
        time.sleep(0.002)
        with lock:
            held.remove(sum(batch))
        return batch

    assert batched(on_a_small_gpu, range(10, 22), lanes=2, limit=100) == [*range(10, 21), OUT_OF_MEMORY]


def test_a_programs_tf32_settings_are_put_back():
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    matmul.allow_tf32 = True
    try:
        with without_tf32():
            assert matmul.fp32_precision == cudnn.conv.fp32_precision == "ieee"
        assert (matmul.allow_tf32, cudnn.allow_tf32) == (True, True)
    finally:
        matmul.allow_tf32 = False


def test_the_check_needs_only_numpy_and_torch():
    absent = ["av", "click", "huggingface_hub", "numba", "psutil", "safetensors", "scipy", "soundfile", "soxr"]
    code = f"import runpy, sys; sys.modules.update(dict.fromkeys({absent})); "
    code += "runpy.run_module(sys.argv.pop(), None, '__main__')"
    command = [sys.executable, "-c", code, "--device", "cpu", "kmassets.frontends.encoder.check"]
    assert "needs a GPU" in subprocess.run(command, capture_output=True, text=True, check=False).stderr
