import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from kmassets.backends.gpu.bounds import UNDECIDED, Bounds
from kmassets.backends.gpu.check.cases import speech_like
from kmassets.backends.gpu.devices import Device
from kmassets.core.origin import Origin
from tests import reference

pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")

COMPILE = """
import sys, triton
from triton.backends.compiler import GPUTarget
from kmassets.backends.gpu import fused, kernels, sum_kernels

target, dim = GPUTarget("cuda", int(sys.argv[1]), 32), int(sys.argv[2])
types = {
    name: kind
    for kind, names in {
        "*fp16": "codes centroid_codes", "*i32": "labels queued candidates counts", "fp32": "gain slack far",
        "*i64": "queue order offsets positions", "*fp64": "table weights distances", "i32": "count k",
    }.items()
    for name in names.split()
}
for name in sys.argv[3:]:
    kernel = getattr(kernels, name, None) or getattr(sum_kernels, name)
    given = {"dim": dim, "width": dim + -dim % 64, **fused.TILES[name]}
    constants = {key: value for key, value in given.items() if key in kernel.arg_names}
    options = {key: value for key, value in fused.TILES[name].items() if key not in constants}
    signature = {key: "constexpr" if key in constants else types.get(key, "*fp32") for key in kernel.arg_names}
    aligned = {(index,): [["tt.divisibility", 16]] for index, kind in enumerate(signature.values()) if kind[0] == "*"}
    compiled = triton.compile(triton.compiler.ASTSource(kernel, signature, constants, aligned), target, options)
    print(name, compiled.metadata.shared, *compiled.asm["ptx"].split())
"""


def screened(frames, centroids):
    from kmassets.backends.gpu.fused import FusedSearch

    search = FusedSearch(Bounds(centroids, Origin.among(centroids), Device("cpu")))
    return search.screen(torch.as_tensor(frames)).numpy()


@pytest.mark.parametrize("scale", [1, 1e5, 1e-20])
def test_the_kernels_alone_decide_nearly_every_row(scale):
    frames, centroids = np.split(speech_like(500, 100) * np.float32(scale), [300])
    labels = screened(frames, centroids)
    decided = labels != UNDECIDED
    assert decided.mean() > 0.98
    np.testing.assert_array_equal(labels[decided], reference.nearest(frames, centroids)[decided])


def test_calls_too_close_for_float16_are_rechecked_in_the_kernel():
    rng = np.random.default_rng(0)
    centroids = rng.standard_normal((200, 64), np.float32)
    shares = 0.5 + rng.choice([-1e-4, 1e-4], (100, 1)).astype(np.float32)
    frames = centroids[:100] * shares + centroids[100:] * (1 - shares)
    np.testing.assert_array_equal(screened(frames, centroids), reference.nearest(frames, centroids))


@pytest.mark.parametrize("rivals", [3, 8, 9, 140])
def test_a_row_with_more_candidates_than_the_list_holds_is_passed_on(rivals):
    rng = np.random.default_rng(0)
    centroids = rng.standard_normal((200, 64), np.float32)
    close = rng.choice(200, rivals, replace=False)
    centroids[close] = centroids[close[0]] + 1e-5 * centroids[close]
    frames = centroids[close[:1]] + 0.1 * rng.standard_normal((20, 64), np.float32)
    expected = reference.nearest(frames, centroids) if rivals <= 8 else UNDECIDED
    np.testing.assert_array_equal(screened(frames, centroids), expected)


def compiled(folder, capability, dim, *names):
    """Each kernel's bytes of shared memory, and its assembly."""
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(folder)}
    command = [sys.executable, "-c", COMPILE, str(capability), str(dim), *names]
    lines = (
        line.split(maxsplit=2) for line in subprocess.check_output(command, env=environment).decode().splitlines()
    )
    return {name: (int(shared), assembly) for name, shared, assembly in lines}


@pytest.mark.parametrize(("capability", "dim", "instruction"), [(80, 39, "mma.sync"), (90, 768, "wgmma.mma_async")])
def test_the_screen_compiles_for_the_tensor_cores(tmp_path, capability, dim, instruction):
    shared_bytes, assembly = compiled(tmp_path, capability, dim, "screen")["screen"]
    assert shared_bytes <= 99 * 1024  # What the smallest GPUs from Ampere on give a block.
    assert instruction in assembly


def test_the_other_kernels_compile_and_the_sums_fuse_no_rounding(tmp_path):
    kernels = compiled(tmp_path, 80, 768, "encode", "shortlist", "narrow", "measure", "add_rows")
    assert max(shared_bytes for shared_bytes, _ in kernels.values()) <= 99 * 1024
    assert "fma.rn.f64" in kernels["narrow"][1]
    assert "fma.rn.f64" not in kernels["measure"][1] + kernels["add_rows"][1]
