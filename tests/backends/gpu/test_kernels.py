import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from kmassets.backends.gpu.backend import TorchBackend
from kmassets.backends.gpu.bounds import UNDECIDED
from kmassets.backends.gpu.check.cases import speech_like
from kmassets.core.origin import Origin
from tests import reference

pytest.importorskip("triton")

COMPILE = """
import sys, triton
from triton.backends.compiler import GPUTarget
from kmassets.backends.gpu import fused, kernels

target, dim = GPUTarget("cuda", int(sys.argv[1]), 32), int(sys.argv[2])
types = dict(codes="*fp16", centroid_codes="*fp16", labels="*i64", gain="fp32", slack="fp32", count="i32", k="i32")
for kernel, tiles in (kernels.encode, fused.ENCODE_TILES), (kernels.screen, fused.SCREEN_TILES):
    constants = {"dim": dim, "width": dim + -dim % 64, **tiles}
    signature = {name: "constexpr" if name in constants else types.get(name, "*fp32") for name in kernel.arg_names}
    aligned = {(index,): [["tt.divisibility", 16]] for index, kind in enumerate(signature.values()) if kind[0] == "*"}
    compiled = triton.compile(triton.compiler.ASTSource(kernel, signature, constants, aligned), target, fused.OPTIONS)
print(compiled.metadata.shared, len(compiled.asm["cubin"]), compiled.asm["ptx"])
"""


def screened(frames, centroids):
    backend = TorchBackend(["cpu"], 10**9, "triton")
    search = backend.searches(centroids, Origin.among(centroids))(backend.devices.each[0])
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


@pytest.mark.parametrize(("capability", "dim", "instruction"), [(80, 39, "mma.sync"), (90, 768, "wgmma.mma_async")])
def test_the_kernels_compile_for_the_tensor_cores(tmp_path, capability, dim, instruction):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output(
        [sys.executable, "-c", COMPILE, str(capability), str(dim)], env=environment, text=True
    )
    shared_bytes, binary_bytes, assembly = output.split(maxsplit=2)
    assert int(shared_bytes) <= 99 * 1024  # What the smallest GPUs from Ampere on give a block.
    assert int(binary_bytes) > 0
    assert instruction in assembly
